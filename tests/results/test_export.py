"""These tests run under ArviZ 0.23 and under 1.x."""

from dataclasses import replace
from functools import cache

import arviz as az
import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import pbnn
from pbnn._data.transforms import Power
from tests.cases import (
    BRIEF,
    LIKELIHOODS,
    METHODS,
    ROOT,
    briefly_fitted,
    data,
    every_method,
    every_pair,
    expects_misfit,
    fitted,
    model,
    qualified,
    quiet_fit,
)
from tests.truths import (
    BIAS,
    LINEAR,
    NOISE,
    WEIGHT,
    assert_mean,
    linear_data,
    linear_regression,
    mixture_components,
)

IS_OLD = az.__version__.startswith("0.")
only_new = pytest.mark.skipif(IS_OLD, reason="ArviZ 0.23 has no such function")
pytestmark = pytest.mark.filterwarnings("ignore:Estimated shape parameter")


def scipy_log_likelihood(posterior, exported, likelihood, y):
    f = exported.posterior["f"].to_numpy()
    if likelihood == "poisson":
        return stats.poisson.logpmf(y, np.exp(f))
    if likelihood == "bernoulli":
        return stats.bernoulli.logpmf(y == "yes", special.expit(f))
    if likelihood == "categorical":
        return special.log_softmax(f, axis=-1)[
            ..., range(len(y)), np.unique(y, return_inverse=True)[1]
        ]
    if likelihood == "ordinal":
        gap = exported.posterior.get("gaps", posterior.hyperparameters["gaps"])
        below = special.expit(np.asarray(gap)[..., None] * [-0.5, 0.5] - f[..., None])
        above = special.expit(f[..., None] - np.asarray(gap)[..., None] * [-0.5, 0.5])
        middle = np.where(f > 0, np.diff(below)[..., 0], -np.diff(above)[..., 0])
        return np.log(np.select([y == "low", y == "high"], [below[..., 0], above[..., 1]], middle))
    if likelihood == "negative-binomial":
        noise = exported.posterior.get("noise", posterior.hyperparameters["noise"])
        shape = np.asarray(noise)[..., None] ** -2
        return stats.nbinom.logpmf(y, shape, shape / (shape + np.exp(f)))
    if likelihood == "proportion":
        noise, zeros, ones = (
            np.asarray(exported.posterior.get(name, posterior.hyperparameters[name]))[..., None]
            for name in ("noise", "zeros", "ones")
        )
        centred = f - special.logit(y[(y > 0) & (y < 1)].mean())
        shares = special.log_softmax([np.log(zeros) - centred, 0 * f, np.log(ones) + centred], 0)
        between = stats.beta.logpdf(y, special.expit(f) / noise**2, special.expit(-f) / noise**2)
        return np.select([y == 0, y == 1], [shares[0], shares[2]], shares[1] + between)
    if likelihood == "mixture":
        shares, means, scales = mixture_components(f, y.std())
        return special.logsumexp(stats.norm.logpdf(y[:, None], means, scales), -1, shares)
    if likelihood == "hurdle":  # whose second output is in the units of y
        power, positive = Power.learn(y[y > 0], None, None), np.where(y > 0, y, 1)
        noise = posterior.hyperparameters["noise"] * power.forward(y[y > 0]).std()
        noise = np.asarray(exported.posterior.get("noise", noise))[..., None]
        density = stats.norm.logpdf(power.forward(positive), power.forward(f[..., 1]), noise)
        density += power.log_slope(positive) + special.log_expit(-f[..., 0])
        return np.where(y > 0, density, special.log_expit(f[..., 0]))
    if likelihood == "heteroscedastic":
        return stats.norm.logpdf(y, f[..., 0], (np.logaddexp(0, f[..., 1]) + 1e-3) * y.std())
    if "noise" in exported.posterior:
        noise = exported.posterior["noise"].to_numpy()[:, :, None]
    else:
        noise = np.array(posterior.hyperparameters["noise"]) * y.std(0)
    density = (
        stats.t.logpdf(y, 4, f, noise)
        if likelihood == "student-t"
        else stats.norm.logpdf(y, f, noise)
    )
    return density


@every_pair
def test_log_likelihood_equals_scipys_and_replicas_vary(method, likelihood):
    posterior, (_, y) = fitted(method, likelihood), data(likelihood)
    exported = posterior.to_arviz()
    found = exported.log_likelihood["y"]
    assert found.dims == ("chain", "draw", "row", "target")[: 2 + y.ndim]
    np.testing.assert_allclose(
        found, scipy_log_likelihood(posterior, exported, likelihood, y), atol=1e-8
    )
    replicas, observed = exported.posterior_predictive["y"], exported.observed_data["y"]
    assert float(replicas.std("draw").mean()) > 0 and bool((replicas != observed).any())
    assert replicas.shape[2:] == observed.shape == y.shape
    if y.dtype.kind != "U":
        np.testing.assert_array_equal(observed, y)


@cache
def rival(likelihood):
    """ArviZ compares by these scores, and takes them in place of an export."""
    return az.loo(fitted("laplace", likelihood).to_arviz(), pointwise=True)


@every_method
@pytest.mark.parametrize("likelihood", ["gaussian", "categorical"])
@pytest.mark.slow
def test_arviz_tools_accept_the_export(method, likelihood, tmp_path):
    exported = fitted(method, likelihood).to_arviz(weights=method != "gp")
    assert type(exported).__name__ == ("InferenceData" if IS_OLD else "DataTree")
    first_rows = {"var_names": ["f"], "coords": {"row": [0, 1]}}
    assert len(az.summary(exported, **first_rows)) == (2 if likelihood == "gaussian" else 6)
    loo = az.loo(exported)
    assert np.isfinite(loo.elpd_loo if IS_OLD else loo.elpd)
    assert len(az.compare({"one": exported, "other": rival(likelihood)})) == 2
    assert az.plot_trace(exported, **first_rows) is not None
    if IS_OLD:
        assert az.plot_ppc(exported, num_pp_samples=5).lines
    else:
        plot = az.plot_ppc_dist if likelihood == "gaussian" else az.plot_ppc_rootogram
        assert plot(exported, backend="matplotlib") is not None
    exported.to_netcdf(str(tmp_path / "fit.nc"))
    again = az.from_netcdf(str(tmp_path / "fit.nc"))
    for group, name in [("posterior", "f"), ("log_likelihood", "y"), ("posterior_predictive", "y")]:
        assert again[group][name].equals(exported[group][name])


def test_sample_stats_have_arvizs_names_and_thin_with_the_draws():
    whole, thinned = fitted("nuts").to_arviz(), fitted("nuts").to_arviz(draws=50)
    names = {"diverging", "energy", "n_steps", "step_size", "acceptance_rate", "tree_depth", "lp"}
    assert set(whole.sample_stats.data_vars) == names | {"reached_max_treedepth"}
    assert set(whole.posterior.data_vars) == {"f", "prior_scale", "noise"}
    np.testing.assert_array_equal(thinned.sample_stats["lp"], whole.sample_stats["lp"][:, ::3])
    np.testing.assert_allclose(thinned.posterior["f"], whole.posterior["f"][:, ::3])


def test_as_many_draws_as_rows_keep_their_axes():
    X, y = data()
    posterior = quiet_fit(model(), X, y, pbnn.HMC(draws=48, warmup=20, steps=10))
    exported = posterior.to_arviz()
    np.testing.assert_allclose(
        exported.log_likelihood["y"], scipy_log_likelihood(posterior, exported, "gaussian", y)
    )


def test_names_reach_the_coordinates():
    X, y = data("categorical")
    labels = pd.Series(y, name="grade").mask(np.arange(48) == 1)
    with pytest.warns(pbnn.InputWarning):
        posterior = quiet_fit(
            model("categorical"), pd.DataFrame(X, columns=["age", "dose"]), labels, METHODS["hmc"]
        )
    coords = posterior.to_arviz().posterior.coords
    assert list(coords["output"].values) == ["high", "low", "mid"]
    assert list(coords["prior_group"].values[:2]) == ["weight_1[age]", "weight_1[dose]"]
    assert list(coords["row"].values[:3]) == [0, 2, 3]


@pytest.mark.slow
def test_psis_loo_matches_brute_force():
    X, y = linear_data(40)
    exact = []
    for row in range(40):
        mean, variance = linear_regression(np.delete(X, row, 0), np.delete(y, row)).at(X[[row]])
        exact.append(stats.norm.logpdf(y[row], mean[0], np.sqrt(variance[0] + NOISE**2)))
    found = [
        pbnn.compare({"nuts": pbnn.fit(LINEAR, X, y, pbnn.NUTS(), seed=seed)}).loc["nuts"]
        for seed in range(8)
    ]
    values = np.array([row["log_likelihood"] for row in found])
    assert abs(values.mean() - np.mean(exact)) < 6 * stats.sem(values)  # of a t with 7 degrees
    assert np.mean([row["bad_pareto_k"] for row in found]) < 0.02


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
@pytest.mark.slow
def test_prior_groups_predictions_and_inputs(likelihood):
    posterior, (X, _) = briefly_fitted("hmc", likelihood), data(likelihood)
    exported = posterior.to_arviz(X[:5], prior=True)
    assert set(exported["prior"].data_vars) == set(exported["posterior"].data_vars)
    assert exported["prior_predictive"]["y"].shape[2:] == exported["observed_data"]["y"].shape
    np.testing.assert_allclose(exported["predictions"]["f"], exported["posterior"]["f"][:, :, :5])
    assert exported["predictions"]["y"].shape[:3] == (2, 20, 5)
    np.testing.assert_allclose(exported["constant_data"]["X"], X)
    np.testing.assert_allclose(exported["predictions_constant_data"]["X"], X[:5])


def test_prior_draws_have_the_declared_variance_and_arviz_plots_them():
    X, y = linear_data()
    exported = pbnn.fit(LINEAR, X, y, pbnn.GPLimit()).to_arviz(prior=True)
    variance = WEIGHT**2 * np.square(X).sum(1) + BIAS**2 + NOISE**2
    assert_mean(np.square(exported["prior_predictive"]["y"][0, :, :3]), variance[:3])
    if IS_OLD:
        assert az.plot_ppc(exported, group="prior", num_pp_samples=5).lines
    else:
        assert az.plot_ppc_dist(exported, group="prior_predictive", backend="matplotlib")


@expects_misfit
def test_text_and_dates_among_the_inputs_survive_netcdf(tmp_path):
    X, y = data()
    days = pd.date_range("2024-01-01", periods=48)
    frame = pd.DataFrame({"a/b": X[:, 0], "y ": ["é", "b"] * 24, "row": days})
    pbnn.fit(LINEAR, frame, y, pbnn.Laplace()).to_arviz(frame[:2]).to_netcdf(str(tmp_path / "f.nc"))
    found = az.from_netcdf(str(tmp_path / "f.nc"))["constant_data"]
    np.testing.assert_allclose(found["X"].sel(column="a/b"), X[:, 0])
    assert found["X_text"][0].to_numpy().tolist() == ["é", "2024-01-01 00:00:00"]


def test_log_prior_and_log_likelihood_add_up_to_the_log_joint():
    exported, (_, y) = fitted("nuts").to_arviz(), data()
    total = sum(exported["log_prior"].data_vars.values()) + exported["log_likelihood"]["y"].sum(
        "row"
    )
    np.testing.assert_allclose(
        total + len(y) * np.log(y.std()), exported["sample_stats"]["lp"], atol=2e-3
    )


@expects_misfit
@pytest.mark.slow
def test_power_scaling_tells_a_prior_that_fights_the_data_from_one_that_does_not():
    X, y = linear_data()
    found = []
    for scale in (0.03, 30.0):
        bnn = replace(LINEAR, prior=pbnn.Prior(weight=scale, bias=scale))
        exported = pbnn.fit(bnn, X, y, pbnn.NUTS(draws=500)).to_arviz(weights=True)
        psense = az.stats.stats.psens if IS_OLD else az.psense  # of the prior, by default
        found.append(float(psense(exported, var_names=["bias_1", "weight_1"])["bias_1"].max()))
    assert found[0] > 0.05 > found[1]  # ArviZ's own threshold


def test_exported_draws_go_back_through_from_draws():
    posterior, (X, y) = fitted("nuts"), data()
    exported = posterior.to_arviz(weights=True)
    for draws in (exported, exported["posterior"]):
        again = pbnn.Posterior.from_draws(posterior.model, X, y, draws)
        np.testing.assert_allclose(again.predict(X).std, posterior.predict(X).std)
    with pytest.raises(pbnn.InputError, match=r"to_arviz\(weights=True\)"):
        pbnn.Posterior.from_draws(posterior.model, X, y, posterior.to_arviz())


@only_new
@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "likelihood", "name"),
    [("nuts", "gaussian", "prior_scale"), ("hmc", "ordinal", "gaps"), ("laplace", "poisson", "f")],
)
def test_prior_and_posterior_plot_together(method, likelihood, name):
    exported = fitted(method, likelihood).to_arviz(prior=True, draws=100)
    some = {"row": [0]} if name == "f" else None
    plot = az.plot_prior_posterior(exported, var_names=[name], coords=some, backend="matplotlib")
    assert list(plot.viz["dist"][name].coords["group"].values) == ["prior", "posterior"]


@pytest.mark.slow
@pytest.mark.parametrize("form", ["one-column frame", "one-column array", "two targets"])
def test_loo_pit_is_that_of_refitting_without_each_cell(form):
    X, y = linear_data(60)
    other = X[:, 2] + NOISE * np.random.default_rng(1).normal(size=60)
    Y = np.column_stack([y, other][: 1 + (form == "two targets")])
    given = pd.DataFrame(Y, columns=["strength"]) if form == "one-column frame" else Y
    exported = pbnn.fit(LINEAR, X, given, pbnn.Laplace()).to_arviz(draws=(count := 2000))
    found = az.loo_pit(exported, y="y") if IS_OLD else az.loo_pit(exported)["y"]
    exact = np.empty_like(Y)
    for row, target in np.ndindex(Y.shape):
        rest = linear_regression(np.delete(X, row, 0), np.delete(Y[:, target], row))
        (mean,), (variance,) = rest.at(X[[row]])
        exact[row, target] = stats.norm.cdf(Y[row, target], mean, np.sqrt(variance + NOISE**2))
    np.testing.assert_allclose(found, exact.squeeze(), atol=5 * 0.5 / np.sqrt(count))


def test_each_cell_has_its_own_weight_error_and_bound():
    (X, Y), given = data("two-targets"), qualified("two-targets")[2]
    exported = quiet_fit(model(), X, Y, BRIEF["hmc"], weight_kind="counts", **given).to_arviz()
    noise = exported.posterior["noise"].to_numpy()[:, :, None]
    each = stats.norm(exported.posterior["f"].to_numpy(), np.hypot(noise, given["y_std"]))
    cells = np.choose(given["censored"] + 1, [each.logcdf(Y), each.logpdf(Y), each.logsf(Y)])
    np.testing.assert_allclose(
        exported.log_likelihood["y"], cells * given["sample_weight"], atol=1e-8
    )


def test_targets_with_gaps_are_left_out_by_rows():
    X, Y, _ = qualified("two-targets")
    with pytest.warns(pbnn.InputWarning, match="not measured"):
        exported = quiet_fit(model(), X, Y, pbnn.GPLimit()).to_arviz(draws=200)
    assert exported.log_likelihood["y"].dims == ("chain", "draw", "row")
    assert az.loo(exported).n_data_points == len(X)


@pytest.mark.parametrize("depth", [2, 5, "auto"])
def test_trees_that_reach_the_limit_are_marked(depth):
    method = pbnn.NUTS(draws=60, warmup=60, chains=2, max_depth=depth)
    posterior = quiet_fit(LINEAR, *linear_data(), method)
    exported, details = posterior.to_arviz(), posterior._diagnostics.details
    reached = exported.sample_stats["reached_max_treedepth"].to_numpy()
    assert reached.dtype == bool and reached.mean() == details["share_at_max_depth"]
    if depth != "auto":
        np.testing.assert_array_equal(reached, exported.sample_stats["tree_depth"] == depth)
        assert (exported.sample_stats["n_steps"].to_numpy()[reached] == 2**depth - 1).all()
    if not IS_OLD:
        _, found = az.diagnose(exported, show_diagnostics=False, return_diagnostics=True)
        assert found["treedepth"]["n_max"] == reached.sum()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["above", "below and above", "one-column frame"])
def test_the_observed_survival_curve_is_kaplan_and_meiers(kind):
    X, y = data()
    ends = np.random.default_rng(1).uniform(9, 16, len(y))
    floor = 7.0 if kind == "below and above" else -np.inf
    seen, censored = np.clip(y, floor, ends), 1 * (y > ends) - (y < floor)
    target = pd.DataFrame({"days": seen}) if kind == "one-column frame" else seen
    exported = quiet_fit(model(), X, target, BRIEF["hmc"], censored=censored).to_arviz()
    np.testing.assert_array_equal(exported.constant_data["y"], y <= ends)
    if not IS_OLD:
        plot = az.plot_ppc_censored(exported, num_samples=3, backend="matplotlib")
        times, survival = plot.viz["observed_km"]["y"].item().get_data()
        # Above a detection limit, the curve is that of the values which the limit hid.
        truth = stats.ecdf(stats.CensoredData.right_censored(np.minimum(y, ends), y > ends))
        np.testing.assert_allclose(survival, truth.sf.evaluate(times), atol=1e-12)


@pytest.mark.filterwarnings("ignore::pbnn.InputWarning")
@pytest.mark.parametrize(
    "path", sorted((ROOT / "tests" / "archives").glob("v[12]-*.pbnn")), ids=lambda path: path.stem
)
def test_old_archives_export(path):
    posterior = pbnn.load(path)
    exported = posterior.to_arviz(prior=True, draws=None if "nuts" in path.stem else 10)
    assert exported.log_likelihood["y"].shape[2] == len(exported.observed_data["y"])
    assert np.isfinite(exported.log_likelihood["y"]).all()
    if "nuts" in path.stem:
        share = posterior._diagnostics.details["share_at_max_depth"]
        assert float(exported.sample_stats["reached_max_treedepth"].mean()) == share
