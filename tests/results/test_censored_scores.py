"""Scores of weighted and censored rows, and of rows that a fit rules out."""

from dataclasses import replace
from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pbnn
from pbnn._results.concordance import concordance
from pbnn._results.scoring import row_scores
from pbnn._workflow.comparison import beside_baselines
from tests.cases import data, expects_misfit, expects_outside, fitted
from tests.truths import LINEAR, NOISE, assert_mean, linear_data, linear_regression

pytestmark = [pytest.mark.slow, expects_outside]


@cache
def linear(transform=None):
    X, y = linear_data()
    return pbnn.fit(replace(LINEAR, transform=transform), X, np.exp(y), pbnn.Laplace())


def by_every_pair(predicted, y, side, weight):
    right = pairs = 0.0
    for i, j in np.ndindex(len(y), len(y)):
        is_below = y[i] < y[j] or (y[i] == y[j] and side[i] < side[j])
        if is_below and side[i] <= 0 <= side[j]:
            pairs += weight[i] * weight[j]
            right += weight[i] * weight[j] * (1 + np.sign(predicted[j] - predicted[i])) / 2
    return right / pairs


@pytest.mark.parametrize("sides", [[0], [0, 1], [-1, 0], [-1, 0, 1], [-1, 1]])
@pytest.mark.parametrize("digits", [0, 8])
def test_concordance_is_that_of_every_pair(sides, digits):
    rng = np.random.default_rng(0)
    truth = 2 * rng.normal(size=90)
    predicted, y = (truth + rng.normal(size=(2, 90))).round(digits)
    rows = predicted, y, rng.choice(sides, 90), rng.integers(0, 4, 90) / 3
    assert concordance(*rows) == pytest.approx(by_every_pair(*rows))


def test_concordance_of_many_exact_rows_is_kendalls_tau():
    x, noise = np.random.default_rng(0).normal(size=(2, 50_000))
    found = concordance(x, x + noise, 0 * x, 1 + 0 * x)
    assert 2 * found - 1 == pytest.approx(stats.kendalltau(x, x + noise).statistic)


@expects_misfit
def test_censored_scores_are_those_of_the_closed_form():
    (X, z), rng = linear_data(60, seed=1), np.random.default_rng(0)
    side, weight = rng.integers(-1, 2, 60), rng.uniform(0.2, 3, 60)
    mean, variance = linear_regression(*linear_data()).at(X)
    each, y = stats.lognorm(np.sqrt(variance + NOISE**2), scale=np.exp(mean)), np.exp(z)
    log_probs = np.choose(side + 1, [each.logcdf(y), each.logpdf(y), each.logsf(y)])
    start, end = np.where(side < 0, 0, each.cdf(y)), np.where(side > 0, 1, each.cdf(y))
    places = np.linspace(start, end, 20_001)
    expected = {
        "log_likelihood": np.average(log_probs, weights=weight),
        "coverage": np.average((abs(places - 0.5) < 0.45).mean(0), weights=weight),
        "concordance": by_every_pair(mean, y, side, weight),
    }
    given = {"sample_weight": weight, "censored": side}
    assert linear("log").predict(X).score(y, **given) == pytest.approx(expected, abs=2e-3)
    table = pbnn.compare({"plain": linear(), "log": linear("log")}, X, y, **given)
    assert table.iloc[0][list(expected)].to_dict() == pytest.approx(expected, abs=2e-3)
    assert "rmse" not in table


@pytest.mark.parametrize("side", [-1, 1])
def test_a_right_model_covers_nine_in_ten_however_its_rows_are_censored(side):
    predictive = linear().predict(linear_data(8_000, seed=1)[0])
    truth, limit = predictive.sample(1)[0], predictive.quantile(0.5 - 0.3 * side)
    censored = side * (side * truth > side * limit)
    found = row_scores(predictive, np.where(censored, limit, truth), censored=censored)
    assert_mean(found["coverage"], 0.9)
    assert found["coverage"][censored == 0].mean() < 0.8  # which the exact rows alone would give


@pytest.mark.parametrize("likelihood", ["gaussian", "two-targets", "poisson", "categorical"])
def test_a_whole_weight_scores_as_a_repeated_row(likelihood):
    posterior, (X, y) = fitted("gp", likelihood), data(likelihood, 20, seed=1)
    counts = np.arange(20) % 4
    expected = posterior.predict(X.repeat(counts, 0)).score(y.repeat(counts, 0))
    assert posterior.predict(X).score(y, sample_weight=counts) == pytest.approx(expected, rel=1e-3)


def test_a_cell_of_no_weight_scores_as_a_gap():
    (X, y), rng = data("two-targets", 20, seed=1), np.random.default_rng(0)
    predictive, is_gap = fitted("gp", "two-targets").predict(X), np.eye(20, 2, dtype=bool)
    for side in (0, rng.integers(-1, 2, y.shape)):
        expected = predictive.score(pd.DataFrame(y).mask(is_gap), censored=side)
        found = predictive.score(y, sample_weight=1.0 - is_gap, censored=side)
        assert found == pytest.approx(expected)


def test_a_bound_below_the_support_is_certain_or_impossible():
    predictive = linear("log").predict(linear_data(2)[0])
    with pytest.warns(pbnn.InputWarning, match="No two .* have a known order"):
        found = predictive.score([0.0, 2.0], censored=[1, -1], sample_weight=[1, 0])
    assert (found["log_likelihood"], found["coverage"]) == pytest.approx((0, 0.9))
    with pytest.warns(pbnn.InputWarning, match="outside what the fit can predict in 1 row"):
        assert predictive.score([0.0, 2.0], censored=[-1, 0])["log_likelihood"] == -np.inf


def test_leaving_out_the_censoring_that_a_fit_had_is_a_warning():
    X, y = linear_data()
    posterior = pbnn.fit(LINEAR, X, y.clip(max=1), pbnn.Laplace(), censored=1 * (y > 1))
    with pytest.warns(pbnn.InputWarning, match="take every y as exact"):
        found = posterior.predict(X).score(y)
    assert found == posterior.predict(X).score(y, censored=0)


def test_folds_with_no_bound_have_the_scores_of_the_others():
    X, y = linear_data()
    table = pbnn.cross_validate(LINEAR, X, y, pbnn.Laplace(), folds=3, censored=np.eye(30)[0])
    assert "rmse" not in table and table["concordance"].between(0.6, 1).all()


def test_bad_qualifiers_are_named():
    X, at_row_5 = data()[0], np.arange(48) == 5
    for likelihood, given, message in [
        ("gaussian", {"censored": 2 * at_row_5}, "censored, row 5: 2 is not"),
        ("gaussian", {"censored": at_row_5}, "does not say on which side"),
        ("gaussian", {"sample_weight": 1 - 2 * at_row_5}, "sample_weight, row 5: -1 is not"),
        ("gaussian", {"sample_weight": 0}, "zero for every value"),
        ("gaussian", {"censored": [0, 1]}, "2 values, but y has 48"),
        ("poisson", {"censored": 1 * at_row_5}, "censored is for real targets"),
        ("bernoulli", {"censored": 1 * at_row_5}, "censored is for real targets"),
    ]:
        with pytest.raises(pbnn.InputError, match=message):
            fitted("gp", likelihood).predict(X).score(data(likelihood)[1], **given)
    with pytest.raises(pbnn.InputError, match="censored is for held-out X and y"):
        pbnn.compare({"gp": fitted("gp")}, censored=0)


def test_a_fit_that_rules_out_a_row_ranks_below_one_that_does_not():
    (X, z), fits = linear_data(40, seed=1), {"log": linear("log"), "plain": linear()}
    y = np.append(-0.01, np.exp(z[1:]))
    assert pbnn.compare(fits, X[1:], y[1:]).index[0] == "log"
    with pytest.warns(pbnn.InputWarning, match="minus infinity"):
        table = pbnn.compare(fits, X, y)
    assert table["impossible"].to_dict() == {"plain": 0, "log": 1} and table.index[0] == "plain"
    assert table.loc["log", "log_likelihood"] == table.loc["log", "diff"] == -np.inf
    assert table.loc["plain", "log_likelihood"] == pytest.approx(
        linear().predict(X).log_prob(y).mean()
    )


def test_fits_that_rule_out_the_same_row_are_told_apart_by_the_others():
    X, z = linear_data(40, seed=1)
    y = np.append(-0.01, np.exp(z[1:]))
    expected, _ = beside_baselines(linear("log"), X[1:], y[1:])
    with pytest.warns(pbnn.InputWarning, match="minus infinity"):
        table, shortfall = beside_baselines(linear("log"), X, y)
    assert np.isneginf(table["log_likelihood"]).all() and "calls 1 row impossible" in shortfall
    # Beside an impossible row, the others' densities are by quadrature.
    np.testing.assert_allclose(table[["diff", "diff_se"]], expected[["diff", "diff_se"]], atol=1e-4)


@pytest.mark.parametrize("likelihood", ["gaussian", "two-targets", "poisson"])
@pytest.mark.parametrize("count", [1, 5, 7])
def test_a_column_of_values_gives_each_row_a_curve(likelihood, count):
    predictive = fitted("gp", likelihood).predict(data(rows=5, seed=1)[0])
    grid = np.linspace(-1, 12, count)
    expected = np.array([predictive.cdf(value) for value in grid])
    np.testing.assert_allclose(predictive.cdf(grid[:, None]), expected, strict=True)


def test_a_frame_or_the_predictions_own_shape_is_one_value_a_row():
    X, y = linear_data(6)
    flat, column = (pbnn.fit(LINEAR, X, one, pbnn.Laplace()).predict(X) for one in (y, y[:, None]))
    np.testing.assert_allclose(flat.cdf(pd.DataFrame(y)), flat.cdf(y), strict=True)
    np.testing.assert_allclose(column.cdf(y[:, None]), flat.cdf(y)[:, None], strict=True)
    np.testing.assert_allclose(column.cdf(y[:, None, None])[..., 0], flat.cdf(y[:, None]))
    with pytest.raises(pbnn.InputError, match="y is missing in row 1"):
        flat.cdf([[1.0], [np.nan]])


def test_several_yes_or_no_targets_take_a_weight_for_each_cell():
    (X, y), weight = data("two-targets"), np.random.default_rng(0).uniform(0.2, 3, (48, 2))
    y = y > np.median(y, 0)
    posterior = pbnn.fit(pbnn.BNN(pbnn.MLP(()), pbnn.Bernoulli()), X, y, pbnn.Laplace())
    probs = posterior.predict(X).probs
    found = pbnn.compare({"fit": posterior}, X, y, sample_weight=weight).iloc[0]
    assert found["brier"] == pytest.approx(np.average((probs - y) ** 2, weights=weight))
    areas = [
        by_every_pair(probs[:, at], 1 * y[:, at], 0 * y[:, at], weight[:, at]) for at in (0, 1)
    ]
    assert found["auc"] == pytest.approx(np.mean(areas))
