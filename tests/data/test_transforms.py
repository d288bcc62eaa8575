"""Transformed targets, with every result in the user's units."""

from dataclasses import replace
from functools import cache

import numpy as np
import pyro
import pyro.distributions as dist
import pytest
import torch
from scipy import integrate, stats

import pbnn
from pbnn._data.transforms import Power
from pbnn._results import archive
from pbnn._storage import container
from tests.cases import (
    BRIEF,
    LIKELIHOODS,
    ROOT,
    data,
    every_method,
    expects_misfit,
    expects_outside,
    quiet_fit,
)
from tests.truths import LINEAR, NOISE, assert_mean, linear_data, linear_regression


@pytest.mark.parametrize("method", [pbnn.Laplace(), pbnn.GPLimit()], ids=repr)
def test_a_log_linear_model_is_the_lognormal(method):
    (X, z), (X_new, z_new) = linear_data(), linear_data(6, seed=1)
    posterior = pbnn.fit(replace(LINEAR, transform="log"), X, np.exp(z), method)
    truth, predictive, y = linear_regression(X, z), posterior.predict(X_new), np.exp(z_new)
    mean, variance = truth.at(X_new)
    spread = np.sqrt(variance + NOISE**2)
    exact = stats.lognorm(spread, scale=np.exp(mean))
    of_mean = stats.lognorm(np.sqrt(variance), scale=np.exp(mean + NOISE**2 / 2))

    assert posterior.log_evidence == pytest.approx(truth.log_evidence - z.sum(), abs=1e-8)
    for found, expected in [
        (predictive.mean, exact.mean()),
        (predictive.median, exact.median()),
        (predictive.std, exact.std()),
        (predictive.epistemic_std, of_mean.std()),
        (predictive.interval(0.8), exact.interval(0.8)),
        (predictive.log_prob(y), exact.logpdf(y)),
        (predictive.cdf(y), exact.cdf(y)),
    ]:
        np.testing.assert_allclose(found, expected, rtol=1e-7)
    w, below = (z_new - mean) / spread, stats.norm.cdf
    crps = y * (2 * below(w) - 1) - 2 * exact.mean() * (below(w - spread) - below(-spread / 2**0.5))
    assert predictive.score(y)["crps"] == pytest.approx(crps.mean(), rel=1e-3)
    assert_mean(posterior.mean_draws(X_new)[0], exact.mean())


def test_the_export_and_the_program_are_in_the_users_units():
    X, z = linear_data()
    posterior = pbnn.fit(replace(LINEAR, transform="log"), X, np.exp(z), pbnn.Laplace())
    export, program = posterior.to_arviz(), posterior.to_pyro()
    each = stats.lognorm(NOISE, scale=export.posterior["f"].to_numpy())
    np.testing.assert_allclose(export.log_likelihood["y"], each.logpdf(np.exp(z)))
    np.testing.assert_allclose(export.observed_data["y"], np.exp(z))
    assert_mean(export.posterior_predictive["y"][0], posterior.predict(X).mean)
    draws = pyro.infer.Predictive(program, guide=posterior.guide, num_samples=2000, parallel=True)
    simulated = program.restore(draws(X[:3])["y"]).reshape(-1, 3)
    assert_mean(simulated, posterior.predict(X[:3]).mean)


def skewed(rows=48, seed=0):
    X, y = data(rows=rows, seed=seed)
    return X, (y / 4) ** 3


@cache
def fitted(method, likelihood, transform):
    bnn = pbnn.BNN(pbnn.MLP([4]), LIKELIHOODS[likelihood], transform=transform)
    return quiet_fit(bnn, *skewed(), BRIEF[method])


@every_method
@expects_outside
@pytest.mark.slow
def test_every_method_stays_positive_and_reloads(method, tmp_path):
    posterior, (X, y) = fitted(method, "gaussian", "power"), skewed(20, seed=1)
    assert (posterior.predict(5 * X).quantile(1e-3) > 0).all()
    assert (posterior.predict(5 * X).sample(50) > 0).all()
    posterior.save(tmp_path / "fit.pbnn")
    loaded = pbnn.load(tmp_path / "fit.pbnn")
    assert loaded.predict(X).score(y) == posterior.predict(X).score(y)
    assert loaded.model == posterior.model and "transform='power'" in repr(loaded.model)


@pytest.mark.parametrize("likelihood", ["gaussian", "student-t", "heteroscedastic"])
@pytest.mark.parametrize("method", ["laplace", "hmc"])
@expects_outside
@pytest.mark.slow
def test_the_density_gives_the_quantiles_the_mean_and_the_crps(method, likelihood):
    posterior, (X, y) = fitted(method, likelihood, "power"), skewed(1, seed=3)
    one = posterior.predict(X)
    grid = one.median * np.exp(0.05 * np.sinh(np.linspace(-5.5, 5.5, 601)))
    density = np.exp(posterior.predict(X.repeat(len(grid), 0)).log_prob(grid))
    below = integrate.cumulative_trapezoid(density, grid, initial=0) + one.cdf(grid[0])
    assert below[-1] == pytest.approx(1, abs=2e-3)
    assert np.interp(one.quantile(0.9), grid, below) == pytest.approx(0.9, abs=3e-3)
    assert one.mean == pytest.approx(integrate.trapezoid(grid * density, grid), rel=5e-3)
    variance = integrate.trapezoid((grid - one.mean) ** 2 * density, grid)
    assert one.std == pytest.approx(variance**0.5, rel=0.02)
    draws = one.sample(40_000)[:, 0]
    assert_mean(np.abs(draws - y) - np.abs(draws - np.roll(draws, 1)) / 2, one.score(y)["crps"])


@pytest.mark.parametrize("power", [0.0, 0.3, 1.0])
def test_the_power_is_found_and_the_map_is_one_to_one(power):
    z = np.random.default_rng(0).normal(1.0, 0.5, 20_000).clip(-0.9)
    y = 1e-9 * (np.exp(z) if power == 0 else (1 + power * z) ** (1 / power))
    transform = Power.learn(y, None, None)
    assert transform.power == pytest.approx(np.clip(stats.boxcox(1e9 * y)[1], 0, 1), abs=0.026)
    wide = np.geomspace(1e-14, 1e-4, 200)
    np.testing.assert_allclose(transform.inverse(transform.forward(wide)), wide, rtol=1e-9)
    slopes = (transform.forward(wide * (1 + 1e-6)) - transform.forward(wide)) / (1e-6 * wide)
    np.testing.assert_allclose(np.exp(transform.log_slope(wide)), slopes, rtol=1e-4)
    at = transform.forward(wide)
    np.testing.assert_allclose(transform.inverse(torch.from_numpy(at)), wide, rtol=1e-9)


@expects_misfit
def test_zeros_are_taken_and_nothing_is_predicted_below_them():
    X, y = skewed(120)
    y = np.maximum(y - np.quantile(y, 0.3), 0)
    predictive = pbnn.fit(pbnn.BNN(pbnn.MLP([4]), transform="power"), X, y, pbnn.GPLimit()).predict(
        X
    )
    assert predictive.interval(0.99)[0].min() == 0 == predictive.cdf(-1e-9).max()
    assert_mean(predictive.take([0, 1]).sample(20_000), predictive.mean[:2])
    assert predictive.score(y)["coverage"] > 0.85


def test_a_likelihood_of_ones_own_takes_a_transform():
    class Normal(pbnn.Likelihood):
        outputs = 1

        def distribution(self, f):
            return dist.Normal(f[..., 0], NOISE)

    X, z = linear_data()
    own, built_in = (
        pbnn.fit(replace(LINEAR, likelihood=one, transform="log"), X, np.exp(z), pbnn.Laplace())
        .predict(X[:3])
        .score(np.exp(z[:3]))
        for one in (Normal(), LINEAR.likelihood)
    )
    assert own == pytest.approx(built_in, rel=0.02)


@expects_outside
@pytest.mark.parametrize("likelihood", ["gaussian", "student-t", "heteroscedastic", "mixture"])
def test_far_from_the_data_the_mean_of_a_logarithm_grows_only_linearly(likelihood):
    X, z = linear_data()
    bnn = pbnn.BNN(pbnn.MLP([3], skip=True), LIKELIHOODS[likelihood], transform="log")
    prior, far = pbnn.sample_prior(bnn, X, np.exp(z), draws=20), np.ones((2, X.shape[1]))
    near, farther = prior.predict(far * [[1e3], [1e4]]).mean
    assert near < farther < 12 * near


@pytest.mark.parametrize("side", [-1, 1])
@pytest.mark.parametrize("power", [0.0, 1.0])
def test_a_pile_of_bounds_does_not_pass_for_a_shape(power, side):
    z = np.random.default_rng(0).normal(1.0, 0.5, 5_000).clip(-0.9)
    y = np.exp(z) if power == 0 else 1 + z
    sides = side * (side * (y - np.median(y)) > 0)
    found = Power.learn(np.where(sides, np.median(y), y), None, sides).power
    assert abs(found - power) < 0.3  # with half of the curve unseen, its error is about 0.1


def test_a_logarithm_that_version_2_stored_gains_its_straight_tail():
    stored, arrays, _ = container.unpacked(ROOT / "tests/archives/v2-laplace.pbnn", container.FIT)
    stored["targets"]["transforms"] = [{}, {}]
    arrays["data/observed"] = np.exp(arrays["data/observed"])
    outline = archive._outline(stored, arrays, arrays)
    transform, y = outline.targets.transforms[0], outline.observed[:, 0]
    np.testing.assert_allclose(transform.forward(10 * y), np.log(10 * y))
    assert transform.inverse(np.array([1e3])) < 1e5 * y.max()


@pytest.mark.parametrize(
    ("transform", "value", "message"),
    [("log", 0.0, "row 7: 0.0 has no logarithm"), ("power", -1.0, "row 7: -1.0 is negative")],
)
def test_a_target_outside_the_support_stops_a_fit_but_not_a_score(transform, value, message):
    X, y = skewed()
    y[7] = value
    with pytest.raises(pbnn.InputError, match=message):
        pbnn.fit(pbnn.BNN(transform=transform), X, y)
    predictive = fitted("laplace", "gaussian", transform).predict(X)
    with pytest.warns(pbnn.InputWarning, match="outside .* 1 row, first in row 7"):
        log_probs, scores = predictive.log_prob(y), predictive.score(y)
    assert log_probs[7] == scores.pop("log_likelihood") == -np.inf
    assert np.isfinite([*np.delete(log_probs, 7), *scores.values()]).all()


def test_only_real_targets_have_a_transform():
    with pytest.raises(pbnn.InputError, match=r"real targets, not for Poisson\(\)"):
        pbnn.BNN(likelihood=pbnn.Poisson(), transform="log")
    with pytest.raises(pbnn.InputError, match="transform must be one of 'log', 'power'"):
        pbnn.BNN(transform="sqrt")
