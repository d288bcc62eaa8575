"""Averages over a Gaussian output, far into the tails, against a fine grid."""

import numpy as np
import pytest
import torch
from scipy import special, stats

import pbnn
from pbnn.models.outputs import OutputMixture
from pbnn.models.rows import Rows
from tests.cases import bound, data, expects_misfit, expects_outside

GRID = np.linspace(-45, 45, 90_001)
LOG_WEIGHTS = stats.norm.logpdf(GRID) + np.log(GRID[1] - GRID[0])


def rates_of(log_rates, ceiling):
    excess = log_rates - np.log(ceiling)
    return ceiling * (np.exp(excess.clip(max=0)) + excess.clip(min=0))


def log_prob(likelihood, name, mean, covariance, y, beta=(), table=None):
    net, _ = bound(pbnn.BNN(pbnn.MLP(()), likelihood, standardize=False), *(table or data(name)))
    mean, covariance, beta, y = (
        torch.tensor(part, dtype=torch.float64) for part in (mean, covariance, beta, y)
    )
    outputs = OutputMixture(
        mean.expand(1, len(y), -1), covariance.expand(1, len(y), -1, -1), beta[None, None]
    )
    return net.likelihood.predictive_log_prob(outputs, Rows(y, y.view(len(y), -1))).numpy()


@pytest.mark.parametrize(("mean", "spread"), [(6.0, 0.3), (3.0, 1.0), (0.0, 0.05)])
@pytest.mark.parametrize(("largest", "ceiling"), [(10**7, 2**24), (300, 512)])
def test_poisson(largest, ceiling, mean, spread):
    y = rates_of(mean + spread * np.array([-6, -3.5, 0, 1, 3.5, 6, 10]), ceiling).round()
    exact = stats.poisson.logpmf(y[:, None], rates_of(mean + spread * GRID, ceiling)) + LOG_WEIGHTS
    table = [0.0, 1.0], [0, largest]
    found = log_prob(pbnn.Poisson(), "poisson", [mean], [[spread**2]], y, table=table)
    np.testing.assert_allclose(found, special.logsumexp(exact, 1), atol=0.02)


@pytest.mark.parametrize("df", [2.1, 4, 1000])
@pytest.mark.parametrize("noise", [0.01, 0.1, 1.0])
def test_student_t(noise, df):
    y = np.array([0.0, 1.0, 2.5, 3.5, -4.5, 5.5, 7.0, 10.0, 30.0])
    exact = stats.t.logpdf(y[:, None], df, GRID, noise) + LOG_WEIGHTS
    found = log_prob(pbnn.StudentT(df), "student-t", [0.0], [[1.0]], y, [noise**-2])
    np.testing.assert_allclose(found, special.logsumexp(exact, 1), atol=1e-4)


def test_heteroscedastic():
    y, s = np.array([0.0, 1.0, 3.0, -6.0, 20.0]), -3 + 0.5 * GRID
    # Given s, the mean is Gaussian about 0.4 (s + 3), with the variance 0.25 − 0.4² × 0.25.
    scale = np.sqrt((np.logaddexp(0, s) + 1e-3) ** 2 + 0.21)
    exact = stats.norm.logpdf(y[:, None], 0.4 * (s + 3), scale) + LOG_WEIGHTS
    covariance = [[0.25, 0.1], [0.1, 0.25]]
    found = log_prob(pbnn.Heteroscedastic(), "heteroscedastic", [0.0, -3.0], covariance, y)
    np.testing.assert_allclose(found, special.logsumexp(exact, 1), atol=0.05)


def test_two_counts_at_once():
    class Pair(pbnn.Likelihood):
        outputs = 2

        def distribution(self, f):
            return pbnn.Poisson().distribution(f)

    y = np.exp(5 + 0.3 * np.array([[0, 0], [4, -4], [0, 6.0]])).round()
    exact = stats.poisson.logpmf(y[..., None], np.exp(5 + 0.3 * GRID)) + LOG_WEIGHTS
    outputs = OutputMixture(
        torch.full((1, 3, 2), 5.0).double(),
        0.09 * torch.eye(2).double().expand(1, 3, 2, 2),
        torch.zeros(1, 1, 0),
    )
    net, rows = bound(pbnn.BNN(pbnn.MLP(()), Pair()), np.arange(len(y)), y)
    found = net.likelihood.predictive_log_prob(outputs, rows)
    np.testing.assert_allclose(found, special.logsumexp(exact, -1).sum(1), atol=0.05)


@pytest.mark.parametrize("method", [pbnn.Laplace(), pbnn.GPLimit()], ids=repr)
@expects_outside
@expects_misfit
def test_a_fits_far_counts_and_quantiles(method):
    X, y = data("poisson", rows=12)
    posterior = pbnn.fit(pbnn.BNN(pbnn.MLP(()), pbnn.Poisson()), X, 30 * y, method)
    row = np.array([[12.0, -12.0]])
    outputs = posterior._approximation.outputs(posterior.to_pyro().encode(row))
    targets = posterior._bound.targets
    centre = outputs.mean.item() + targets.offsets[0]
    rates = rates_of(centre + outputs.variance.sqrt().item() * GRID, targets.ceilings[0])
    predictive, count = posterior.predict(row), np.round(rates[np.searchsorted(GRID, 3.5)])
    exact = special.logsumexp(stats.poisson.logpmf(count, rates) + LOG_WEIGHTS)
    assert predictive.log_prob([count])[0] == pytest.approx(exact, abs=0.02)
    beyond = np.exp(LOG_WEIGHTS) @ stats.poisson.sf(predictive.quantile(1 - 1e-4)[0], rates)
    assert beyond == pytest.approx(1e-4, rel=0.25)
