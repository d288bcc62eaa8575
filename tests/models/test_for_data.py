"""The model chosen for the data, robust scaling, and the linear path."""

import warnings

import numpy as np
import pandas as pd
import pytest

import pbnn
from pbnn.sklearn import BNNRegressor
from tests.cases import METHODS, data, every_method, expects_misfit, expects_outside, quiet_fit

RNG = np.random.default_rng(0)
NORMAL = RNG.normal(size=300)
LEVELS = pd.Categorical.from_codes(RNG.integers(3, size=300), ["low", "mid", "high"], ordered=True)


@pytest.mark.parametrize(
    ("y", "likelihood", "transform"),
    [
        (NORMAL, pbnn.Mixture(), None),
        (NORMAL[:50], pbnn.Gaussian(), None),
        (100 + NORMAL, pbnn.Mixture(), None),
        (np.exp(NORMAL), pbnn.Mixture(), "power"),
        (np.exp(NORMAL) - 1, pbnn.Mixture(), None),
        (np.exp(NORMAL + 8).round(), pbnn.Mixture(), "power"),
        (np.append(100 + NORMAL, 1e6), pbnn.StudentT(), None),
        (RNG.poisson(np.exp(NORMAL)), pbnn.NegativeBinomial(), None),
        (RNG.integers(5, size=300), pbnn.Gaussian(), None),
        (1 * (NORMAL > 1), pbnn.Gaussian(), None),
        (NORMAL.clip(min=0), pbnn.Hurdle(pbnn.Mixture()), "power"),
        ((NORMAL > 1) * np.exp(NORMAL + 6).round(), pbnn.Hurdle(pbnn.Gaussian()), "power"),
        ((NORMAL > -2) * np.exp(NORMAL + 11).round(), pbnn.Hurdle(pbnn.Mixture()), "power"),
        ((NORMAL > -1.5) * np.exp(NORMAL / 2 + 4.5).round(), pbnn.Hurdle(pbnn.Mixture()), "power"),
        ((NORMAL > 0.5) * RNG.poisson(6, 300), pbnn.Hurdle(pbnn.NegativeBinomial()), None),
        (np.column_stack([NORMAL.clip(min=0), 0 * NORMAL]), pbnn.Gaussian(), "power"),
        (np.append(np.exp(NORMAL), 0), pbnn.Mixture(), "power"),
        (RNG.beta(2, 1, 300), pbnn.Proportion(), None),
        (RNG.beta(1, 30, 300), pbnn.Mixture(), "power"),
        (RNG.standard_t(3, 300), pbnn.Mixture(), None),
        (NORMAL.clip(max=1), pbnn.Gaussian(), None),
        (pd.DataFrame({"a": NORMAL > 0, "b": NORMAL}), pbnn.Gaussian(), None),
        (pd.Series(NORMAL, range(600, 0, -2)).astype(str), pbnn.Mixture(), None),
        (NORMAL > 0, pbnn.Bernoulli(), None),
        (np.asarray(LEVELS), pbnn.Categorical(), None),
        (pd.Series(LEVELS), pbnn.Ordinal(), None),
        (pd.Series(LEVELS.codes, dtype="category"), pbnn.Categorical(), None),
        (np.column_stack([np.exp(NORMAL), NORMAL]), pbnn.Mixture(), None),
    ],
)
def test_the_rules(y, likelihood, transform):
    chosen = pbnn.BNN.for_data(np.arange(len(y)), y)
    assert (chosen.likelihood, chosen.transform) == (likelihood, transform)
    assert eval(repr(chosen), dict(vars(pbnn.models))) == chosen
    assert len(chosen.to_pyro(np.arange(len(y)), y).rows) == len(y)


def test_the_choice_heeds_the_weights():
    x, y, weights = np.arange(300), np.exp(NORMAL), np.ones(300)
    plain = pbnn.BNN.for_data(x, y)
    y[0], weights[0] = -999, 0
    assert pbnn.BNN.for_data(x, y, sample_weight=weights) == plain != pbnn.BNN.for_data(x, y)
    assert pbnn.BNN.for_data(x, y, sample_weight=2 * weights).likelihood == pbnn.Gaussian()
    with pytest.warns(pbnn.InputWarning, match="count over one"):
        quiet_fit(
            plain, x, y, pbnn.Dropout(steps=5), sample_weight=2 * weights, weight_kind="counts"
        )


def under_a_limit(y, share):
    limit = np.quantile(y, share)
    return np.maximum(y, limit), -1 * (y < limit)


@pytest.mark.parametrize("share", [0.4, 0.6])
def test_the_choice_sees_what_is_censored(share):
    x, noise = np.exp(NORMAL / 2), 0.3 * np.random.default_rng(1).normal(size=300)
    for y, transform in [(x + noise, None), (x + noise - 2, None), (np.exp(x + noise), "power")]:
        seen, censored = under_a_limit(y, share)
        chosen = pbnn.BNN.for_data(x, seen, censored=censored)
        assert (chosen.likelihood, chosen.transform) == (pbnn.Mixture(), transform)
    days = np.ceil(10 * x)  # whole, and piled up where the study ended
    end = np.quantile(days, 1 - share)
    chosen = pbnn.BNN.for_data(x, days.clip(max=end), censored=1 * (days > end))
    assert chosen.transform == "power"


@pytest.mark.slow
@expects_outside
def test_the_truth_under_a_limit_of_detection_is_covered():
    rng = np.random.default_rng(0)
    x = rng.normal(5, 1, 2400)
    y = x + 0.5 * rng.normal(size=2400)
    seen, censored = under_a_limit(y[:400], 0.5)
    bnn = pbnn.BNN.for_data(x[:400], seen, censored=censored)
    posterior = quiet_fit(bnn, x[:400], seen, METHODS["hmc"], censored=censored)
    low = 400 + np.flatnonzero(x[400:] < 4.5)
    assert posterior.predict(x[low]).score(y[low], censored=0)["coverage"] > 0.85


def smooth(rows, seed):
    rng = np.random.default_rng(seed)
    X = rng.uniform(-2, 2, (rows, 2))
    return X, np.sin(1.5 * X[:, 0]) + 0.5 * X[:, 1] + 0.1 * rng.normal(size=rows)


@pytest.mark.parametrize("wild", [[-999.0], [-999.0] * 3, [1e6]], ids=str)
@pytest.mark.parametrize("standardize", [True, False, "robust"])
@pytest.mark.slow
def test_wild_cells_are_named_once_and_robust_scaling_survives_them(standardize, wild):
    (X, y), (X_new, y_new) = smooth(200, 0), smooth(500, 1)
    X[10 : 10 + len(wild), 0] = wild
    bnn = pbnn.BNN(pbnn.MLP([8]), standardize=standardize)
    with pytest.warns(pbnn.InputWarning, match=r"cells? far from .*'x0', row 10 \(") as caught:
        bnn.to_pyro(X, y)
    assert len(caught) == 1 and str(caught[0].message).count("row") == len(wild)
    if standardize == "robust":
        with pytest.warns(pbnn.InputWarning):
            posterior = quiet_fit(bnn, X, y, METHODS["hmc"])
        assert posterior.predict(X_new).score(y_new)["rmse"] < 0.2
        np.testing.assert_allclose(posterior.training_data[0], X)


def test_ordinary_skewed_and_sparse_columns_are_not_called_wild():
    X = np.column_stack([np.exp(NORMAL), NORMAL > 2, np.where(NORMAL > 2, 500 * NORMAL, 0)])
    with warnings.catch_warnings(action="error"):
        pbnn.BNN(standardize="robust").to_pyro(X, NORMAL)


@every_method
@pytest.mark.slow
def test_student_t_shrugs_off_a_wild_target(method):
    if method == "gp":
        with pytest.warns(pbnn.InputWarning, match=r"'y', row 0 \(1e\+06\).*StudentT"):
            pbnn.BNN().to_pyro(np.arange(301), np.append(1e6, NORMAL))
        return
    (X, y), bnn = smooth(200, 0), pbnn.BNN(pbnn.MLP([6]), pbnn.StudentT())
    clean, wild = (
        quiet_fit(bnn, X, targets, METHODS[method]).predict(X[1:])
        for targets in (y, np.append(1e6, y[1:]))
    )
    assert wild.std.mean() < 1.3 * clean.std.mean()
    assert wild.score(y[1:])["rmse"] < 1.3 * clean.score(y[1:])["rmse"]


@expects_misfit
def test_a_fixed_noise_in_the_wrong_units_is_pointed_out():
    X, y = data()
    with pytest.warns(pbnn.InputWarning, match=r"noise=2 means \d+ .* y_std"):
        pbnn.fit(pbnn.BNN(pbnn.MLP(()), pbnn.Gaussian(2.0)), X, 25 * y, pbnn.Laplace())
    with warnings.catch_warnings(action="error", category=pbnn.InputWarning):
        pbnn.fit(pbnn.BNN(pbnn.MLP(()), pbnn.Gaussian(0.2)), X, 25 * y, pbnn.Laplace())


@pytest.mark.parametrize("method", ["laplace", "nuts", "gp"])
@pytest.mark.slow
@expects_outside
def test_the_linear_path_carries_a_trend_on_and_counts_as_relevance(method):
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (150, 3))
    y = 3 * X[:, 0] + np.sin(2 * X[:, 1]) + 0.1 * rng.normal(size=150)
    bnn = pbnn.BNN(pbnn.MLP([6], skip=True), standardize="robust")
    posterior = quiet_fit(bnn, X, y, METHODS[method])
    assert posterior.predict([[12.0, 0, 0]]).mean[0] == pytest.approx(36, rel=0.15)
    assert posterior.relevance().idxmin() == "x2"
    assert posterior.relevance()["x0"] > 3 * posterior.relevance()["x2"]


def test_the_automatic_regressor_takes_truth_values_as_numbers():
    X, y = smooth(30, 0)
    estimator = BNNRegressor("auto", pbnn.Laplace(), hidden=[]).fit(X, pd.Series(y > 0))
    assert estimator.posterior_.model.likelihood == pbnn.Gaussian()
    assert estimator.predict(X).shape == (30,)
