"""pbnn's R-hat and effective sample sizes are ArviZ's."""

import warnings

import arviz as az
import numpy as np
import pytest
import xarray
from scipy import signal

from pbnn._results import mixing as module
from pbnn._results.mixing import mixing


def awkward_chains(chains, draws):
    rng = np.random.default_rng(chains * draws)
    noise = rng.normal(size=(chains, draws, 8))
    correlated = [signal.lfilter([1], [1, -r], noise, axis=1) for r in (-0.9, -0.4, 0, 0.6, 0.99)]
    of_chain = rng.normal(size=(chains, 1, 8))
    apart, unequal, heavy = noise + of_chain, noise * np.exp(of_chain), np.tan(noise)
    tied, one_stuck = np.round(2 * correlated[3]), noise * (np.arange(chains) > 0)[:, None, None]
    return np.concatenate([*correlated, apart, unequal, heavy, tied, one_stuck], axis=-1)


def by_arviz(draws):
    dataset = xarray.Dataset({"value": (("chain", "draw", "quantity"), draws)})
    with warnings.catch_warnings(action="ignore"):
        tail = az.ess(dataset, method="tail", prob=(0.05, 0.95))
        return [one["value"] for one in (az.rhat(dataset), az.ess(dataset, method="bulk"), tail)]


@pytest.mark.parametrize("shape", [(2, 4), (2, 9), (3, 10), (2, 13), (4, 51), (2, 400)], ids=str)
def test_the_figures_are_arvizs(shape):
    draws = awkward_chains(*shape)
    np.testing.assert_allclose(mixing(draws), by_arviz(draws), rtol=1e-9)


def test_one_chain_is_compared_half_with_half():
    draws = awkward_chains(2, 30)
    np.testing.assert_array_equal(mixing(draws.reshape(1, 60, -1)), mixing(draws))


def test_chunks_change_nothing(monkeypatch):
    whole = mixing(draws := awkward_chains(2, 30))
    monkeypatch.setattr(module, "_WORKING_COPIES", 10_000)
    np.testing.assert_allclose(mixing(draws), whole)


def test_chains_that_cannot_be_judged_get_no_good_figure():
    draws = awkward_chains(2, 30)[..., :3]
    draws[..., 0], draws[0, 3, 1] = [[1.0], [2.0]], np.nan
    found = np.array(mixing(draws))
    assert found[0, 0] > 1e6 and np.isnan(found[:, 1]).all() and np.isfinite(found[:, 2]).all()
    assert np.isnan(mixing(draws[:, :3])).all()
