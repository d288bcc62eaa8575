"""Tables of groups, and the exact posterior of a linear mixed model."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

import pbnn

NOISE, SPREADS = 0.5, {"subject": 0.9, "site": 0.6}


def grouped_table(subjects=24, seed=0):
    """Subjects have one to five rows, and are crossed with four sites. `arm` is a subject's."""
    rng = np.random.default_rng(seed)
    subject = np.arange(subjects).repeat(1 + np.arange(subjects) % 5)
    site, dose = rng.integers(4, size=len(subject)), rng.normal(size=len(subject))
    y = dose + subject % 2 + NOISE * rng.normal(size=len(subject))
    y += rng.normal(0, SPREADS["subject"], subjects)[subject] + rng.normal(0, 0.6, 4)[site]
    X = {"subject": [f"S{one}" for one in subject], "dose": dose, "site": site, "arm": subject % 2}
    return pd.DataFrame(X), y


def mixed_model(columns=("subject", "site"), network=pbnn.MLP(())):  # noqa: B008
    scales = {f"random_effect[{name}]": SPREADS[name] for name in columns}
    prior = pbnn.Prior(weight=1.0, bias=1.0, fan_in=False, scales=scales)
    return pbnn.BNN(network, pbnn.Gaussian(NOISE), prior, standardize=False, random_effects=columns)


class Exact(NamedTuple):
    mean: np.ndarray
    covariance: np.ndarray
    log_evidence: float

    @property
    def std(self):
        return np.sqrt(self.covariance.diagonal())


def exact(X, y, new, columns=("subject", "site")):
    """Of the function at the new rows, from the joint Gaussian of all the rows."""
    both, known = pd.concat([X, new]), len(X)
    x = both.drop(columns=list(columns)).to_numpy(float)
    prior = 1 + x @ x.T
    for name in columns:
        codes = pd.factorize(both[name])[0]
        prior += SPREADS[name] ** 2 * (codes[:, None] == codes)
    noisy, cross = prior[:known, :known] + NOISE**2 * np.eye(known), prior[known:, :known]
    gain = np.linalg.solve(noisy, cross.T).T
    evidence = stats.multivariate_normal.logpdf(y, cov=noisy)
    return Exact(gain @ y, prior[known:, known:] - gain @ cross.T, evidence)
