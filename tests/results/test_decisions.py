"""What is joint over rows or about the inputs, against Bayesian linear regression."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats

import pbnn
from tests.cases import (
    METHODS,
    briefly_fitted,
    data,
    every_method,
    expects_misfit,
    expects_outside,
    fitted,
    quiet_fit,
)
from tests.truths import LINEAR, NOISE, assert_mean, design, linear_data, linear_regression

X, y = linear_data()
NEW, TRUTH = 0.8 * linear_data(12, seed=1)[0], linear_regression(X, y)
COV = design(NEW) @ TRUTH.covariance @ design(NEW).T
exact_methods = pytest.mark.parametrize("method", ["laplace", "gp"])
pytestmark = expects_outside


@cache
def linear(method):
    return pbnn.fit(LINEAR, X, y, pbnn.NUTS(draws=1_000) if method == "nuts" else METHODS[method])


@exact_methods
def test_closed_forms(method):
    predictive, (mean, variance) = linear(method).predict(NEW), TRUTH.at(NEW)
    np.testing.assert_allclose(predictive.cov, COV, atol=1e-9)
    np.testing.assert_allclose(
        predictive.cdf(1.0), stats.norm.cdf(1, mean, np.sqrt(variance + NOISE**2)), atol=1e-9
    )
    errors = predictive.interval(0.9, of="mean") - np.array(
        stats.norm.interval(0.9, mean, variance**0.5)
    )
    assert np.abs(errors / variance**0.5).max() < 0.005
    slopes = linear(method).gradient(NEW)
    np.testing.assert_allclose(slopes.mean, np.tile(TRUTH.mean[:3], (12, 1)), atol=1e-7)
    np.testing.assert_allclose(
        slopes.std, np.tile(np.diag(TRUTH.covariance)[:3] ** 0.5, (12, 1)), rtol=1e-4
    )


def test_a_samplers_covariance_and_slopes_are_those_of_its_draws():
    weights = linear("nuts").to_arviz(weights=True).posterior["weight_1"].to_numpy().reshape(-1, 3)
    slopes, means = linear("nuts").gradient(NEW), linear("nuts").mean_draws(NEW).reshape(-1, 12)
    np.testing.assert_allclose(slopes.mean.iloc[3], weights.mean(0))
    np.testing.assert_allclose(slopes.std.iloc[3], weights.std(0))
    np.testing.assert_allclose(linear("nuts").predict(NEW).cov, np.cov(means.T, ddof=0))


@pytest.mark.parametrize("method", ["laplace", "gp", "nuts"])
def test_a_total_over_rows_has_the_right_spread_only_if_joint(method):
    rows = np.repeat(NEW, 5, axis=0)
    predictive, mean = linear(method).predict(rows), TRUTH.at(rows)[0].sum()
    for joint, epistemic in [(True, 25 * COV.sum()), (False, 5 * COV.trace())]:
        totals = predictive.sample(2_000, joint=joint).sum(1)
        assert_mean((totals - mean) ** 2, epistemic + 60 * NOISE**2)


@pytest.mark.parametrize(
    "method", ["laplace", "gp", "nuts", "dropout"]
)  # each kind of approximation
@pytest.mark.parametrize("likelihood", ["gaussian", "two-targets", "poisson", "categorical"])
@pytest.mark.slow
def test_joint_quantities_agree_with_the_marginal_ones(method, likelihood):
    posterior, rows = briefly_fitted(method, likelihood), data()[0][:4]
    predictive, member = posterior.predict(rows), "probs" if likelihood == "categorical" else "mean"
    centre, (lower, upper) = getattr(predictive, member), predictive.interval(0.99, of="mean")
    assert lower.shape == centre.shape and (lower <= centre).all() and (centre <= upper).all()
    assert predictive.sample(3, joint=True).shape == predictive.sample(3).shape
    is_exact = likelihood in ("gaussian", "two-targets") or method not in ("laplace", "gp")
    if member == "mean":
        spread = np.sqrt(np.einsum("nn...->n...", predictive.cov))
        np.testing.assert_allclose(
            spread, predictive.epistemic_std, rtol=1e-6 if is_exact else 0.03
        )
    up, down = (
        getattr(posterior.predict(np.add(rows, [step, 0])), member) for step in (1e-4, -1e-4)
    )
    slopes = posterior.gradient(rows).mean.filter(like="x0").to_numpy().reshape(centre.shape)
    expected = (up - down) / 2e-4
    np.testing.assert_allclose(
        slopes, expected, atol=(1e-4 if is_exact else 0.05) * abs(expected).max()
    )


def test_slopes_are_in_the_users_units_through_squashing_and_a_transform():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": 100 * rng.lognormal(0, 1.5, 80), "site": ["a", "b"] * 40})
    target = np.sqrt(frame["dose"]) * rng.lognormal(0, 0.1, 80)
    bnn = pbnn.BNN(pbnn.MLP(()), standardize="robust", transform="log")
    posterior, rows = quiet_fit(bnn, frame, target.rename("y"), METHODS["hmc"]), frame[10:15]
    assert posterior._bound.inputs.used[0].squash
    up, down = (posterior.predict(rows.assign(dose=rows["dose"] + h)).mean for h in (0.01, -0.01))
    found = posterior.gradient(rows).mean
    assert list(found) == ["dose"] and found.index.equals(rows.index)
    np.testing.assert_allclose(found["dose"], (up - down) / 0.02, rtol=1e-4)
    draws, _ = quiet_fit(bnn, frame[["dose"]], target.rename("y"), METHODS["hmc"]).to_torch()(
        torch.tensor([[50.0]])
    )
    assert draws.dtype == torch.float32 and 5 < draws.mean() < 10


def test_the_interval_of_a_probability_is_that_of_its_logit():
    posterior, rows = fitted("gp", "bernoulli"), data()[0][:5]
    logits = posterior._approximation.outputs(
        torch.from_numpy(posterior._bound.inputs.encode(rows))
    )
    ends = stats.norm.interval(0.8, logits.mean[0, :, 0], logits.variance[0, :, 0].sqrt())
    found = np.array(posterior.predict(rows).interval(0.8, of="mean"))
    np.testing.assert_allclose(found[..., 1], special.expit(ends), atol=2e-3)


@exact_methods
def test_importance_in_a_linear_model_is_the_slope_times_the_spread_of_a_shuffle(method):
    table = linear(method).importance()
    assert table["importance"].is_monotonic_decreasing
    shuffles, errors = 2**0.5 * X.std(0), np.sqrt(np.diag(TRUTH.covariance)[:3])
    sizes = table.sort_index().div(shuffles, axis=0)
    # 500 pairs give the shuffle's spread to 3%, and 200 draws a bound to 0.15 sd.
    for name, z in {"importance": 0, "lower": -1.645, "upper": 1.645}.items():
        expected = abs(TRUTH.mean[:3]) + z * errors
        assert (abs(sizes[name] - expected) < 5 * np.hypot(0.03 * expected, 0.15 * errors)).all()


@pytest.mark.slow
@every_method
def test_importance_ranks_friedmans_five_inputs_first(method):
    rng = np.random.default_rng(0)
    x = rng.random((10, 250))
    signal = 10 * np.sin(np.pi * x[0] * x[1]) + 20 * (x[2] - 0.5) ** 2 + 10 * x[3] + 5 * x[4]
    longer = {"dropout": pbnn.Dropout(steps=2_000), "svi": pbnn.SVI(steps=400, draws=100, lr=0.03)}
    bnn, target = pbnn.BNN(pbnn.MLP([8])), signal + rng.normal(size=250)
    table = quiet_fit(bnn, x.T, target, (METHODS | longer)[method]).importance()
    assert set(table.index[:5]) == {"x0", "x1", "x2", "x3", "x4"}
    assert table["lower"].iloc[4] > table["importance"].iloc[5]


@expects_misfit
def test_what_does_not_apply_says_why():
    text = pbnn.fit(LINEAR, pd.DataFrame({"site": ["a", "b"] * 15}), y, pbnn.Laplace())
    for call, message in [
        (lambda: text.gradient({"site": "a"}), "a column of numbers"),
        (text.to_torch, "reads 'site'"),
        (lambda: linear("gp").to_torch()(torch.zeros(2, 2)), "rows by 3 columns"),
        (lambda: linear("gp").predict(NEW).interval(of="noise"), "of must be one of"),
        (lambda: linear("gp").predict(np.tile(NEW, (500, 1))).cov, "joint=True"),
        (lambda: fitted("gp", "bernoulli").predict(NEW[:, :2]).cov, "applies to numbers"),
    ]:
        with pytest.raises(pbnn.InputError, match=message):
            call()


def test_cdf_takes_one_limit_for_each_target():
    predictive = fitted("gp", "two-targets").predict(NEW[:2, :2])
    expected = predictive.cdf([[11, 0.5], [11, 0.5]])
    for limits in ([11, 0.5], {"y1": 0.5, "y0": 11}, pd.Series({"y1": 0.5, "y0": 11})):
        np.testing.assert_array_equal(predictive.cdf(limits), expected)


def test_targets_in_another_order_than_their_rows_are_refused():
    rows = pd.DataFrame(NEW, index=range(100, 112))
    predictive, backwards = linear("gp").predict(rows), pd.Series(y[:12], rows.index[::-1])
    for member in (predictive.score, predictive.cdf, predictive.log_prob):
        with pytest.raises(pbnn.InputError, match="same index in different orders"):
            member(backwards)


def test_the_torch_function_of_whole_numbers_is_not_rounded():
    function, whole = linear("laplace").to_torch(8), torch.ones(1, X.shape[1], dtype=torch.int64)
    torch.testing.assert_close(function(whole), function(whole.double()))
