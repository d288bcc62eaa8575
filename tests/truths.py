"""Answers worked out without pbnn, and Monte Carlo errors to compare within."""

from typing import NamedTuple

import numpy as np
from scipy import special, stats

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


def mixture_components(f, spread):
    """The shares, means and scales of `Mixture`, from exported outputs, as in the manual."""
    count = f.shape[-1] // 3
    centre, width, offset, logit, level = np.split(f, [1, count + 1, 2 * count, 3 * count - 1], -1)
    offset, logit = (np.concatenate([0 * centre, one], -1) for one in (offset, logit))
    widths = np.logaddexp(0, level + width - 0.8 + 0.6 * np.arange(count))
    scales = spread * (widths + 0.04 * widths.sum(-1, keepdims=True) + 1e-3)
    return special.softmax(logit - 1.5 * np.arange(count), -1), centre + scales * offset, scales
