"""Weights, known errors, censoring, and targets that are only partly measured."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from pyro import poutine
from scipy import optimize, stats

import pbnn
from pbnn._workflow.splits import split_rows
from tests.cases import (
    BRIEF,
    LIKELIHOODS,
    METHODS,
    data,
    every_method,
    expects_outside,
    model,
    program_for,
    qualified,
    quiet_fit,
)
from tests.truths import BIAS, LINEAR, NOISE, WEIGHT, assert_mean, design, linear_data

EXACT = [pbnn.Laplace(), pbnn.GPLimit()]
COUNTS = np.arange(48) % 4  # how often each row is repeated


def log_joint(program):
    weights = program.model.network.initial(torch.Generator().manual_seed(0))
    alpha, beta = (
        one.starting_at(0.7)
        for one in (program.model.prior.precisions, program.model.likelihood.parameters)
    )
    conditioned = poutine.condition(program, program.model.site_values(weights, alpha, beta))
    return poutine.trace(conditioned).get_trace().log_prob_sum().item()


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.parametrize("standardize", [True, "robust"])
def test_a_weight_is_a_repeated_row_in_the_density_and_in_standardising(standardize, likelihood):
    X, y = data(likelihood)
    X = pd.DataFrame(
        {"a": X[:, 0], "b": np.exp(2 * X[:, 1]), "c": np.where(X[:, 0] > 0.3, "u", "v")}
    )
    is_real = likelihood in ("gaussian", "student-t", "heteroscedastic")
    bnn = replace(
        model(likelihood), standardize=standardize, transform="power" if is_real else None
    )
    rows = np.arange(48).repeat(COUNTS)
    weighted, repeated = (
        program_for(bnn, X, y, sample_weight=COUNTS),
        bnn.to_pyro(X.iloc[rows], y[rows]),
    )
    torch.testing.assert_close(weighted.encode(X), repeated.encode(X))
    assert log_joint(weighted) == pytest.approx(log_joint(repeated))


@pytest.mark.parametrize("likelihood", ["gaussian", "negative-binomial", "categorical", "ordinal"])
@pytest.mark.parametrize("method", [pbnn.Laplace(guard=False), pbnn.GPLimit()], ids=repr)
@pytest.mark.slow
def test_and_in_the_evidence_and_the_learnt_scales(method, likelihood):
    (X, y), rows = data(likelihood), np.arange(48).repeat(COUNTS)
    bnn = pbnn.BNN(pbnn.MLP(()), LIKELIHOODS[likelihood])
    weighted = pbnn.fit(bnn, X, y, method, sample_weight=COUNTS, weight_kind="counts")
    repeated = pbnn.fit(bnn, X[rows], y[rows], method, weight_kind="counts")
    assert weighted.log_evidence == pytest.approx(repeated.log_evidence, abs=0.02)
    np.testing.assert_allclose(
        *(one.predict(X).log_prob(y) for one in (weighted, repeated)), atol=0.02
    )


def errors_problem():
    X, y = linear_data()
    errors = np.random.default_rng(1).uniform(0, 2, len(y))
    A, variances = design(X), NOISE**2 + errors**2
    prior = np.diag([WEIGHT**2] * 3 + [BIAS**2])
    covariance = np.linalg.inv(A.T @ (A / variances[:, None]) + np.linalg.inv(prior))
    evidence = stats.multivariate_normal(cov=A @ prior @ A.T + np.diag(variances)).logpdf(y)
    return (
        X,
        y,
        errors,
        A @ covariance @ A.T @ (y / variances),
        np.diag(A @ covariance @ A.T),
        evidence,
    )


@pytest.mark.parametrize("method", [*EXACT, pbnn.Laplace(engine="pyro")], ids=repr)
def test_known_errors_give_bayesian_linear_regression(method):
    X, y, errors, mean, variance, evidence = errors_problem()
    posterior = pbnn.fit(LINEAR, X, y, method, y_std=errors)
    np.testing.assert_allclose(posterior.predict(X).mean, mean, atol=1e-7)
    np.testing.assert_allclose(posterior.predict(X).std ** 2, variance + NOISE**2)
    assert posterior.log_evidence == pytest.approx(evidence)


@pytest.mark.slow
def test_and_so_do_they_under_nuts_with_the_right_export():
    X, y, errors, mean, variance, _ = errors_problem()
    export = pbnn.fit(LINEAR, X, y, pbnn.NUTS(draws=2000), y_std=errors).to_arviz()
    f, spread = np.vstack(export.posterior["f"].to_numpy()), np.hypot(NOISE, errors)
    assert_mean(f, mean)
    assert_mean((f - mean) ** 2, variance)
    np.testing.assert_allclose(
        np.vstack(export.log_likelihood["y"]), stats.norm.logpdf(y, f, spread)
    )
    assert_mean((np.vstack(export.posterior_predictive["y"]) - f) ** 2, spread**2)


def test_known_errors_are_in_the_units_of_y():
    (X, y), c = data(), 1024.0
    plain, scaled = (pbnn.fit(model(), X, k * y, pbnn.GPLimit(), y_std=0.4 * k) for k in (1, c))
    np.testing.assert_allclose(scaled.predict(X).std, c * plain.predict(X).std)
    logged = program_for(pbnn.BNN(transform="log", standardize=False), X, y, y_std=0.1 * y)
    np.testing.assert_allclose(logged.rows.known_variance, 0.01)


@pytest.mark.parametrize("method", EXACT, ids=repr)
def test_the_noise_beside_known_errors_maximises_the_evidence(method):
    X, y, errors, *_ = errors_problem()
    errors, learnt = errors / 4, pbnn.Learned(0.1, shape=1.0)
    kernel = design(X) @ np.diag([WEIGHT**2] * 3 + [BIAS**2]) @ design(X).T

    def cost(noise):
        evidence = stats.multivariate_normal(cov=kernel + np.diag(noise**2 + errors**2)).logpdf(y)
        return 2 * np.log(noise) + 0.01 / noise**2 - evidence

    found = pbnn.fit(replace(LINEAR, likelihood=pbnn.Gaussian(learnt)), X, y, method, y_std=errors)
    best = optimize.minimize_scalar(cost, bounds=(0.01, 2)).x
    assert found.hyperparameters["noise"] == pytest.approx(best, rel=0.01)


LONGER = METHODS | {
    "svi": pbnn.SVI(steps=250, lr=0.05, draws=100),
    "dropout": pbnn.Dropout(rate=0.002, steps=600),
}


@every_method
@pytest.mark.slow
def test_a_detection_limit_does_not_bend_the_line(method):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 300)
    y = 5 + 2 * x + rng.normal(size=300)
    side = (y > 8).astype(int) - (y < 5)
    posterior = quiet_fit(pbnn.BNN(pbnn.MLP(())), x, y.clip(5, 8), LONGER[method], censored=side)
    predictive = posterior.predict([-2.0, 2.0])
    # Four standard errors of the fit to these rows. Taken as exact, they give 4.2, 7.4 and 0.7.
    np.testing.assert_allclose(predictive.mean, [1, 9], atol=1.0)
    np.testing.assert_allclose(predictive.aleatoric_std, 1, atol=0.25)


@pytest.mark.parametrize("name", ["gaussian", "student-t", "heteroscedastic"])
def test_a_censored_density_is_the_probability_of_its_tail(name):
    X, y, given = qualified(name)
    program = program_for(replace(model(name), standardize=False), X, y, **given)
    f = torch.from_numpy(np.column_stack([y + X[:, 0], X[:, 1]])[:, : program.model.network.width])
    noise = np.logaddexp(0, X[:, 1]) + 1e-3 if name == "heteroscedastic" else 0.5
    scale = np.hypot(noise, given["y_std"])
    each = stats.t(4, f[:, 0], scale) if name == "student-t" else stats.norm(f[:, 0], scale)
    expected = np.choose(given["censored"] + 1, [each.logcdf(y), each.logpdf(y), each.logsf(y)])
    found = program.model.likelihood.log_prob(f, torch.tensor([4.0]).double(), program.rows)
    np.testing.assert_allclose(found, given["sample_weight"] * expected, rtol=1e-6)


def test_a_likelihood_of_ones_own_is_censored_through_its_cdf():
    class Waiting(pbnn.Likelihood):
        outputs = 1

        def distribution(self, f):
            return dist.Exponential((-f[..., 0]).exp())

    y = np.random.default_rng(0).exponential(3.0, 400)
    bnn = pbnn.BNN(pbnn.MLP(()), Waiting(), pbnn.Prior(weight=1.0, bias=100.0))
    posterior = pbnn.fit(bnn, np.zeros(400), y.clip(max=2), pbnn.Laplace(), censored=1 * (y > 2))
    mode = np.exp(posterior.guide.median()["bias_1"].item())
    assert mode == pytest.approx(y.clip(max=2).sum() / (y <= 2).sum(), rel=1e-4)


@every_method
@pytest.mark.slow
def test_every_measured_cell_is_used(method):
    rng = np.random.default_rng(0)
    x = rng.uniform(-2, 2, 120)
    y = pd.DataFrame({"whole": np.abs(x), "half": np.where(x > 0, np.nan, x)})
    y += 0.1 * rng.normal(size=y.shape)
    with pytest.warns(pbnn.InputWarning, match=r"'half': \d+ cells not measured"):
        posterior = quiet_fit(model(), x, y, LONGER[method])
    predictive = posterior.predict(x)
    errors = predictive.mean - np.column_stack([np.abs(x), x])
    assert errors[:, 0].std() < 0.2 and errors[x < 0, 1].std() < 0.2  # without x > 0, over 1
    assert predictive.score(y)["rmse"] < 0.25
    pd.testing.assert_frame_equal(posterior.training_data[1], y)


def test_partly_measured_targets_equal_separate_fits_of_a_linear_model():
    X, y = linear_data()
    both = pd.DataFrame({"a": y, "b": np.where(np.arange(30) % 3, -y, np.nan)})
    with pytest.warns(pbnn.InputWarning):
        joint, *apart = (
            pbnn.fit(LINEAR, X, part, pbnn.Laplace()) for part in (both, both.a, both.b)
        )
    assert joint.log_evidence == pytest.approx(sum(one.log_evidence for one in apart))
    np.testing.assert_allclose(joint.predict(X).std.T, [one.predict(X).std for one in apart])


@pytest.mark.filterwarnings("ignore::pbnn.InputWarning")
@pytest.mark.parametrize(
    "method", [*BRIEF.values(), pbnn.Dropout(rate=0.1, steps=2, engine="pyro")], ids=repr
)
@pytest.mark.slow
def test_everything_at_once_fits_exports_and_reloads(method, tmp_path):
    X, y, given = qualified("two-targets")
    posterior = quiet_fit(model(), X, y, method, **given)
    posterior.save(tmp_path / "fit.pbnn")
    before, after = (one.to_arviz(draws=4) for one in (posterior, pbnn.load(tmp_path / "fit.pbnn")))
    assert np.isfinite(before.log_likelihood["y"]).all()
    np.testing.assert_allclose(after.log_likelihood["y"], before.log_likelihood["y"], atol=1e-3)
    np.testing.assert_array_equal(after.constant_data["censored"], given["censored"] * y.notna())


@expects_outside
def test_cross_validation_scores_with_the_weights_the_errors_and_the_bounds():
    X, y = linear_data(40)
    weight, side = 1 + np.arange(40) % 3, np.where(np.arange(40) % 5, 0, 1)
    given = {"sample_weight": weight, "y_std": np.full(40, 0.5), "censored": side}
    found = pbnn.cross_validate(LINEAR, X, y, pbnn.Laplace(), folds=2, **given).iloc[0]
    held = np.isin(range(40), split_rows(LINEAR._encode(X, y), y, 2, None, 0)[0].held_out)
    rest = {name: values[~held] for name, values in given.items()}
    predictive = pbnn.fit(LINEAR, X[~held], y[~held], pbnn.Laplace(), **rest).predict(X[held])
    each, exact = stats.norm(predictive.mean, np.hypot(predictive.std, 0.5)), side[held] == 0
    log_probs = np.where(exact, each.logpdf(y[held]), each.logsf(y[held]))
    assert found["log_likelihood"] == pytest.approx(
        np.average(log_probs, weights=weight[held]), abs=2e-3
    )
    assert list(found.index[:3]) == ["log_likelihood", "coverage", "concordance"]


def at_row_5(value, rest=1.0):
    return np.where(np.arange(48) == 5, value, rest)


@pytest.mark.parametrize(
    ("likelihood", "given", "message"),
    [
        ("gaussian", {"sample_weight": at_row_5(-1)}, "sample_weight, row 5: -1 is not a weight"),
        ("gaussian", {"sample_weight": at_row_5(np.nan)}, "row 5: a gap is not a weight"),
        ("gaussian", {"sample_weight": at_row_5(np.inf)}, "row 5: the value is infinite"),
        ("gaussian", {"sample_weight": np.ones(47)}, "has 47 values, but y has 48 rows"),
        ("gaussian", {"sample_weight": np.ones((48, 2))}, "has 2 columns, but y has 1"),
        ("gaussian", {"sample_weight": 0}, "zero for every value"),
        ("gaussian", {"sample_weight": "w"}, "not a column's name"),
        ("gaussian", {"y_std": at_row_5(-0.5)}, "y_std, row 5: -0.5 is not a standard deviation"),
        ("gaussian", {"censored": at_row_5(2, 0)}, r"censored, row 5: 2 is not -1 \(at most"),
        ("gaussian", {"censored": at_row_5(True, False)}, "does not say on which side"),
        ("poisson", {"y_std": 1.0}, r"Poisson\(\) has none"),
        ("categorical", {"censored": 1}, "censored is for real targets"),
    ],
)
def test_bad_values_are_named_before_any_work(likelihood, given, message):
    with pytest.raises(pbnn.InputError, match=message):
        pbnn.fit(model(likelihood), *data(likelihood), pbnn.NUTS(draws=10**5), **given)


def test_weights_in_another_order_than_y_are_refused():
    X, y = data()
    y = pd.Series(y, 100 + np.arange(48))
    with pytest.raises(pbnn.InputError, match=r"sample_weight.loc\[y.index\]"):
        pbnn.fit(model(), X, y, sample_weight=y[::-1])


def two_targets():
    X, y = data()
    return X, pd.DataFrame({"p": np.exp(y / 9), "r": np.exp(X[:, 0])})


@pytest.mark.parametrize("names", [["r"], ["r", "other"]], ids=str)
@pytest.mark.parametrize("argument", ["sample_weight", "y_std", "censored"])
def test_what_is_named_for_one_target_does_not_go_to_another(argument, names):
    X, Y = two_targets()
    with pytest.raises(pbnn.InputError, match="names the target 'r' but not 'p'"):
        pbnn.fit(model(), X, Y, **{argument: pd.DataFrame(1, Y.index, names)})


@pytest.mark.filterwarnings("ignore:Target 'p'. 1 cell not measured")
def test_a_cell_of_no_weight_is_a_gap():
    X, Y = two_targets()
    bnn, weights = pbnn.BNN(pbnn.MLP(()), transform="log"), np.ones(Y.shape)
    Y.iloc[3, 0], weights[3, 0] = -1, 0
    weighted = quiet_fit(bnn, X, Y, pbnn.Laplace(), sample_weight=weights)
    with_gap = quiet_fit(bnn, X, Y.mask(Y < 0), pbnn.Laplace())
    assert weighted.log_evidence == pytest.approx(with_gap.log_evidence)


def test_plots_use_every_row_that_has_their_target():
    X, Y = two_targets()
    predictive = quiet_fit(pbnn.BNN(pbnn.MLP(())), X, Y, pbnn.Laplace()).predict(X)
    Y.iloc[:20, 0] = Y.iloc[20:, 1] = np.nan
    for target, rows in [("p", 28), ("r", 20)]:
        with pytest.warns(pbnn.InputWarning, match=f"{48 - rows} rows with no {target!r}"):
            bars = pbnn.plot.pit(predictive, Y, target=target).containers[0]
        assert bars.datavalues.sum() == rows
