"""Answers worked out without pbnn, and Monte Carlo errors to compare within."""

from typing import NamedTuple

import numpy as np
from scipy import stats

import pbnn

WEIGHT, BIAS, NOISE = 0.8, 1.5, 0.4
LINEAR = pbnn.BNN(
    pbnn.MLP(()),
    pbnn.Gaussian(NOISE),
    pbnn.Prior(weight=WEIGHT, bias=BIAS, fan_in=False),
    standardize=False,
)


def linear_data(rows=30, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3)) @ np.array([[1, 0.7, 0], [0, 0.7, 0], [0, 0, 2.0]]) + 0.3
    return X, X @ [0.5, -1.0, 0.2] + 0.7 + NOISE * rng.normal(size=rows)


def design(X):
    return np.column_stack([X, np.ones(len(X))])


class LinearPosterior(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray
    log_evidence: float

    def at(self, X):
        """The mean and the variance of the function."""
        return design(X) @ self.mean, np.sum(design(X) @ self.covariance * design(X), axis=1)


def linear_regression(X, y, weight=WEIGHT, bias=BIAS, noise=NOISE):
    A, prior = design(X), np.diag([weight**2] * X.shape[1] + [bias**2])
    covariance = np.linalg.inv(A.T @ A / noise**2 + np.linalg.inv(prior))
    mean, zeros = covariance @ A.T @ y / noise**2, np.zeros(len(prior))
    # Bayes's rule at the mean: likelihood times prior, over the posterior.
    log_evidence = stats.norm.logpdf(y, A @ mean, noise).sum()
    log_evidence += stats.multivariate_normal.logpdf(mean, zeros, prior)
    log_evidence -= stats.multivariate_normal.logpdf(zeros, zeros, covariance)
    return LinearPosterior(mean, covariance, log_evidence)


def z_scores(draws, expected, batches=40):
    """How many standard errors the mean of (draws, ...) lies from `expected`, by batch means."""
    draws = np.asarray(draws, dtype=float)
    means = np.array([batch.mean(0) for batch in np.array_split(draws, batches)])
    return (draws.mean(0) - expected) / (means.std(0, ddof=1) / np.sqrt(batches))


# With 40 batches, a right answer exceeds this about once in 80,000 comparisons.
MAX_Z = 5


def assert_mean(draws, expected):
    z = z_scores(draws, expected)
    assert np.abs(z).max() < MAX_Z, f"standard errors from the truth: {z.round(1)}"
