"""The beta-binomial's forms, against sums over every count of SciPy's masses."""

import numpy as np
import pytest
import torch
from scipy import special, stats

from pbnn.models.likelihoods import beta_binomial

SHAPES = [(0.3, 2.0), (0.02, 0.5), (0.5, 0.01), (0.5, 30.0), (0.001, 3e3), (0.9, 1e6)]
every_shape = pytest.mark.parametrize(("chance", "total"), SHAPES)


@every_shape
@pytest.mark.parametrize("n", [0, 1, 47, 300, 20_000])
def test_information_is_the_variance_of_the_score(n, chance, total):
    counts, logit, step = np.arange(n + 1), special.logit(chance), 1e-3

    def log_mass(at):
        return stats.betabinom.logpmf(
            counts, n, total * special.expit(at), total * special.expit(-at)
        )

    exact = (
        np.exp(log_mass(logit)) @ ((log_mass(logit + step) - log_mass(logit - step)) / 2e-3) ** 2
    )
    cell = torch.tensor([total * chance, total * (1 - chance), n], dtype=torch.float64)
    assert beta_binomial.information(*cell) == pytest.approx(exact, rel=1e-4 if n < 48 else 0.03)


@every_shape
@pytest.mark.parametrize("n", [0, 12, 900, 20_000])
def test_mixtures_equal_sums_over_the_counts(n, chance, total):
    chances = special.expit(special.logit(chance) + np.array([-0.3, 0.0, 0.1]))
    a, b, weights = total * chances, total * (1 - chances), np.array([0.2, 0.5, 0.3])
    counts = np.arange(n + 1)
    masses = stats.betabinom.pmf(counts[:, None], n, a, b) @ weights
    below = masses.cumsum()
    y = np.array([0, 0.001 * n, 0.004 * n, chance * n + 0.25, 0.999 * n, n]).clip(max=n)
    shapes = (torch.tensor(one)[:, None, None].expand(-1, len(y), 1) for one in (a, b))
    mixture = beta_binomial.BetaBinomialMixture(*shapes, np.full((len(y), 1), n), weights)
    np.testing.assert_allclose(mixture.cdf(y[:, None])[:, 0], below[y.astype(int)], atol=2e-6)
    assert not mixture.cdf(-0.5).any() and (mixture.cdf(n + 3) == 1).all()
    for q in (0.01, 0.45, 0.999):
        assert (mixture.quantile(q) == np.searchsorted(below, q)).all()
    distances = np.abs(counts - y[:, None])
    exact = distances @ masses - below @ (1 - below)
    error = np.sqrt(distances**2 @ masses / 16_384) if n > 5_000 else 1e-6 * n  # if it is simulated
    assert (np.abs(mixture.crps(y[:, None], None)[:, 0] - exact) <= 5 * error).all()


def test_with_hardly_any_noise_it_is_the_binomial():
    counts = torch.arange(41.0, dtype=torch.float64)
    found = beta_binomial.log_mass(counts, *counts.new_tensor([3e13, 7e13, 40]))
    np.testing.assert_allclose(found, stats.binom.logpmf(counts, 40, 0.3), atol=1e-9)
