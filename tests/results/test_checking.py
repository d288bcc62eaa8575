"""`check` finds each kind of misfit and nothing else, and its advice mends what it finds."""

import shutil
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyro.distributions as dist
import pytest
from sklearn.linear_model import Ridge

import pbnn
from pbnn import _report
from pbnn._results import posterior as posterior_module
from pbnn._results.checking import baselines, tuning
from pbnn._results.left_out import LeftOut
from pbnn._workflow.comparison import beside_baselines
from tests.cases import METHODS, every_pair, fitted, quiet_fit

pytestmark = pytest.mark.filterwarnings("ignore::pbnn.InputWarning")
LINE, LAPLACE = pbnn.MLP(()), pbnn.Laplace(guard=False)


def table(rows=600, seed=0):
    """Two inputs, the sum of their effects, and a generator for the noise."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 2))
    return X, X @ [0.6, -0.3], rng


def fit_line(X, y, likelihood=None, transform=None, method=LAPLACE, **given):
    model = pbnn.BNN(LINE, likelihood or pbnn.Gaussian(), transform=transform)
    return quiet_fit(model, X, y, method, **given)


def failures(posterior):
    return set(posterior.check().query("not ok").index)


def assert_misfit(posterior, check, advice):
    with pytest.warns(pbnn.ConvergenceWarning, match="does not reproduce its data"):
        found = posterior.diagnostics()
    assert found.verdict == "misfit" and check in failures(posterior)
    assert advice in found.advice


@every_pair
@pytest.mark.slow
def test_every_method_and_likelihood_passes_on_data_that_suit_it(method, likelihood):
    checks = fitted(method, likelihood).check()
    assert checks.columns.tolist() == ["observed", "lower", "upper", "ok"]
    assert (
        len(checks) >= 5 and checks["ok"].all() and np.isfinite(checks.iloc[:, :3]).all(axis=None)
    )


def test_negative_lifetimes():
    X, f, rng = table()
    life, limit = np.exp(f + 0.6 * rng.normal(size=len(f))), rng.uniform(0.5, 5, len(f))
    y, censored = np.minimum(life, limit), (life > limit).astype(int)
    assert_misfit(fit_line(X, y, censored=censored), "out of bounds", 'transform="power"')
    assert not failures(fit_line(X, y, transform="power", censored=censored))


def test_counts_that_scatter_more_than_poissons():
    X, f, rng = table()
    y = rng.poisson(np.exp(2 + f) * rng.gamma(1.5, 1 / 1.5, len(f)))
    assert_misfit(fit_line(X, y, pbnn.Poisson()), "far tails", "NegativeBinomial()")
    assert not failures(fit_line(X, y, pbnn.NegativeBinomial()))


@pytest.mark.slow
def test_amounts_that_are_mostly_zero():
    X, f, rng = table()
    y = (rng.random(len(f)) < 0.2) * np.exp(5 + f + rng.normal(size=len(f)))
    posterior = fit_line(X, y, transform="power")
    assert_misfit(posterior, "zeros", "Use Hurdle()")
    assert "BNN.for_data chooses Hurdle(" in posterior._diagnostics.advice
    assert posterior.check().loc["zeros", "observed"] == pytest.approx((y == 0).mean())
    assert not failures(fit_line(X, y, pbnn.Hurdle()))
    assert_misfit(fit_line(X, y, y_std=1.0), "zeros", "Leave out y_std")


@pytest.mark.slow
def test_a_long_tail_that_is_taken_for_outliers():
    X, f, rng = table(1_000)
    y = f + rng.normal(size=len(f)) + (rng.random(len(f)) < 0.15) * rng.normal(15, 4, len(f))
    assert_misfit(fit_line(X, y, pbnn.StudentT()), "total per row", "Use Mixture()")
    assert not failures(fit_line(X, y, pbnn.Mixture(), method=METHODS["hmc"]))


def test_shares_that_crowd_the_ends():
    X, f, rng = table()
    y = rng.beta(4 / (1 + np.exp(-2 * f)), 4 / (1 + np.exp(2 * f)))
    assert_misfit(fit_line(X, y), "out of bounds", "Proportion()")
    assert_misfit(fit_line(X, 100 * y), "out of bounds", "divide by 100")
    assert not failures(fit_line(X, y, pbnn.Proportion()))


def test_a_pile_at_a_limit_of_detection():
    X, f, rng = table()
    y = np.maximum(10 + f + rng.normal(size=len(f)), 10)
    posterior = fit_line(X, y)
    assert_misfit(posterior, "at bounds", "`censored`")
    assert posterior.check().loc["at bounds", "observed"] == pytest.approx((y == 10).mean())
    assert not failures(fit_line(X, y, censored=-1 * (y == 10)))


def test_a_rating_that_is_mostly_the_top_one():
    X, f, rng = table()
    y = 1 + np.digitize(f + rng.logistic(size=len(f)), [-2.0, -1.5, -1.0, -0.4])
    assert_misfit(fit_line(X, y), "at bounds", "Ordinal()")
    assert not failures(fit_line(X, y, pbnn.Ordinal()))


@pytest.mark.parametrize("noise", [0.2, 2.0])
def test_a_noise_fixed_too_small_or_too_large(noise):
    X, f, rng = table()
    y = f + 0.5 * rng.normal(size=len(f))
    assert_misfit(fit_line(X, y, pbnn.Gaussian(noise)), "calibration", "noise to be learnt")
    assert not failures(fit_line(X, y))


@pytest.mark.parametrize("has_labels", [False, True])
def test_a_fit_that_misses_what_a_line_finds(has_labels):
    X, f, rng = table()
    y = f + 0.3 * rng.normal(size=len(f))
    likelihood, y = (pbnn.Bernoulli(), y > 0) if has_labels else (pbnn.Gaussian(), y)
    posterior = quiet_fit(pbnn.BNN(LINE, likelihood, pbnn.Prior(weight=1e-4)), X, y, LAPLACE)
    assert_misfit(posterior, "against a linear model", "vaguer prior")
    assert posterior.check().loc["against a constant", "observed"] == pytest.approx(1, abs=0.01)


def test_a_fit_that_has_learnt_its_rows_by_heart():
    X, y = np.random.default_rng(0).normal(size=(2, 120, 100))
    model = pbnn.BNN(LINE, pbnn.Gaussian(0.2), pbnn.Prior(weight=10.0))
    posterior = quiet_fit(model, X, y := y[:, 0], pbnn.GPLimit())
    assert posterior.predict(X).score(y)["rmse"] < y.std() / 2
    assert {"against a constant", "far tails"} <= failures(posterior)


def test_classes_predicted_in_the_wrong_shares():
    X, _, rng = table()
    prior, y = pbnn.Prior(weight=1e-4, bias=1e-4), rng.choice(["a", "b"], len(X), p=[0.8, 0.2])
    posterior = quiet_fit(pbnn.BNN(LINE, pbnn.Categorical(), prior), X, y, LAPLACE)
    assert_misfit(posterior, "total per row", "but it predicts 50%")


def test_classes_that_are_surer_than_it_says():
    X, f, _ = table()
    model = pbnn.BNN(LINE, pbnn.Bernoulli(), pbnn.Prior(weight=0.1))
    assert_misfit(quiet_fit(model, X, f > 0, LAPLACE), "calibration", "sure of its labels")


def test_only_the_target_at_fault_is_blamed():
    X, f, rng = table()
    y = pd.DataFrame({"good": f + rng.normal(size=len(f)), "<b>": rng.exponential(size=len(f))})
    y.loc[::3, "good"] = np.nan
    posterior = fit_line(X, y)
    assert_misfit(posterior, "out of bounds[<b>]", "for '<b>'")
    assert not any("good" in name for name in failures(posterior))
    assert posterior.check()["observed"]["total per row[good]"] == pytest.approx(y["good"].mean())
    assert "<b>" not in posterior._diagnostics._repr_html_()


class Laplacian(pbnn.Likelihood):
    outputs = 1

    def distribution(self, f):
        return dist.Laplace(f[..., 0], 0.3)


def test_a_likelihood_of_ones_own():
    X, f, rng = table()
    assert not failures(fit_line(X, f + rng.laplace(0, 0.3, len(f)), Laplacian()))
    assert "far tails" in failures(fit_line(X, f + rng.laplace(0, 1, len(f)), Laplacian()))


def harmless(name):
    X, f, rng = table(1_500)
    noise, count = rng.normal(size=len(f)), len(f)
    y, errors = f + 0.5 * noise, rng.lognormal(0, 1, count)
    return X, *{
        "rounded": (np.round(5 + y), {}),
        "rounded, through zero": (np.round(y), {}),
        "rounded to fives": (5 * np.round(20 + y), {}),
        "no noise": (f - f.min(), {}),
        "one wild value": (np.r_[1e6, y[1:]], {"likelihood": pbnn.StudentT(df=10)}),
        "slightly heavy tails": (f + rng.standard_t(6, count), {}),
        "known errors": (f + errors * noise, {"y_std": errors}),
        "uneven weights": (y, {"sample_weight": errors}),
        "mostly censored": (np.minimum(y, -0.4), {"censored": 1 * (y > -0.4)}),
    }[name]


@pytest.mark.parametrize(
    "name",
    [
        "rounded", "rounded, through zero", "rounded to fives", "no noise", "one wild value",
        "slightly heavy tails", "known errors", "uneven weights", "mostly censored",
    ],
)  # fmt: skip
def test_what_is_no_misfit(name):
    X, y, given = harmless(name)
    assert not failures(fit_line(X, y, **given))


def test_a_table_of_frequencies_is_no_misfit():
    X, y, counts = [0, 0, 1, 1], ["no", "yes", "no", "yes"], [90, 10, 30, 70]
    assert not failures(
        fit_line(X, y, pbnn.Bernoulli(), sample_weight=counts, weight_kind="counts")
    )


@pytest.mark.parametrize("classes", [2, 3])
def test_classes_that_tie_are_no_misfit(classes):
    y = np.arange(300) % classes
    model = pbnn.BNN(LINE, pbnn.Categorical(), pbnn.Prior(weight=1e-4, bias=1.0))
    assert not failures(quiet_fit(model, table(300)[0], y, LAPLACE))


def test_several_labels():
    X, f, rng = table()
    y = f[:, None] * [3, -1] + rng.logistic(size=(len(f), 2)) > 0
    assert not failures(fit_line(X, y, pbnn.Bernoulli()))
    model = pbnn.BNN(LINE, pbnn.Bernoulli(), pbnn.Prior(weight=1e-4))
    assert failures(quiet_fit(model, X, y, LAPLACE)) == {"against a linear model[y0]"}


def test_counts_are_checked_at_their_own_exposures_and_trials():
    X, f, rng = table()
    X = pd.DataFrame(X, columns=["a", "b"]).assign(n=(n := rng.integers(1, 60, len(f))))
    assert not failures(fit_line(X, rng.poisson(n * np.exp(f)), pbnn.Poisson(exposure="n")))
    assert not failures(fit_line(X, rng.binomial(n, 1 / (1 + np.exp(-f))), pbnn.Binomial("n")))


@pytest.mark.slow
def test_the_spread_of_dropout_is_not_taken_for_leverage():
    X, f, rng = table(300)
    y, method = f + 0.3 * rng.normal(size=len(f)), pbnn.Dropout(rate=0.3, steps=1_000)
    posterior = quiet_fit(pbnn.BNN(pbnn.MLP([20])), X, y, method)
    truth = posterior.predict(X).score(y)["rmse"] / y.std()
    assert posterior.check()["observed"]["against a constant"] == pytest.approx(truth, rel=0.05)


def test_a_large_fault_on_few_rows_may_be_chance():
    X, f, _ = table(12)
    assert not failures(fit_line(X, np.exp(np.random.default_rng(1).normal(f))))


def test_the_baselines_are_those_of_refits():
    X, f, rng = table(30)
    X = (X - X.mean(0)) / X.std(0)
    y, weight = f + rng.normal(size=30), np.full(30, 1 / 30)
    target = SimpleNamespace(clusters=None, values=y[:, None], x=X, weight=weight, own_share=1.0)

    def errors(penalty):
        rest = [(np.delete(X, row, 0), np.delete(y, row)) for row in range(30)]
        found = [Ridge(30 * penalty).fit(*own).predict(X)[row] for row, own in enumerate(rest)]
        return (y - np.clip(found, y.min(), y.max())) ** 2

    np.testing.assert_allclose(baselines.constant_errors(target), errors(1e12), atol=1e-8)
    best = min(map(errors, baselines._PENALTIES), key=np.mean)
    np.testing.assert_allclose(baselines.linear_errors(target), best, atol=1e-8)


def test_a_long_table_is_sampled_but_its_total_is_whole(monkeypatch):
    X, f, rng = table(3 * tuning.MAX_ROWS)
    y, sizes, of = f + rng.exponential(size=len(f)), [], LeftOut.of
    monkeypatch.setattr(LeftOut, "of", lambda *given: sizes.append(len(given[1])) or of(*given))
    total = fit_line(X, y).check().loc["total per row"]
    assert (
        sizes == [tuning.MAX_ROWS] and total["ok"] and total["observed"] == pytest.approx(y.mean())
    )


@pytest.fixture(scope="module")
def misfit():
    X, _, rng = table()
    with pytest.warns(pbnn.ConvergenceWarning, match="no target is negative"):
        return pbnn.fit(pbnn.BNN(LINE), X, rng.exponential(size=len(X)), LAPLACE)


def test_the_verdict_leads_with_the_model_and_ends_with_the_figures(misfit):
    model, computation, *figures = repr(misfit._diagnostics).splitlines()
    assert model.startswith("Misfit. The model does not reproduce its data: no target is negative")
    assert computation.startswith("The computation converged.") and "curvature" in figures[0]
    assert "misfit: the model does not reproduce" in repr(misfit).splitlines()[1]
    assert repr(fitted("gp").diagnostics()).startswith("Converged. The model reproduces its data")


def test_a_failed_computation_comes_first_but_the_misfit_is_told(misfit):
    posterior = quiet_fit(misfit.model, *misfit.training_data, pbnn.SVI(steps=60, lr=0.1))
    with pytest.warns(pbnn.ConvergenceWarning, match="failed its diagnostics.*does not reproduce"):
        assert posterior.diagnostics().verdict == "failed"


def test_a_fit_without_its_rows_keeps_its_checks(misfit, tmp_path):
    misfit.save(tmp_path / "fit.pbnn")
    alone = pbnn.load(shutil.copy(tmp_path / "fit.pbnn", tmp_path / "alone.pbnn"))
    pd.testing.assert_frame_equal(alone.check(), misfit.check())
    assert alone._diagnostics == misfit._diagnostics


def test_an_update_of_a_loaded_fit_is_checked_afresh(tmp_path):
    X, f, rng = table()
    y = f + rng.normal(size=len(f))
    fit_line(X[:500], y[:500]).save(tmp_path / "fit.pbnn")
    with pytest.warns(pbnn.ConvergenceWarning, match="does not reproduce"):
        pbnn.load(tmp_path / "fit.pbnn").update(X[500:], y[500:] + 30)


def test_folds_and_the_prior_are_not_checked(misfit, monkeypatch):
    monkeypatch.delattr(posterior_module, "check")
    X, y = misfit.training_data
    with warnings.catch_warnings(action="error", category=pbnn.ConvergenceWarning):
        folds = pbnn.cross_validate(misfit.model, X, y, LAPLACE, folds=2)
        prior = pbnn.sample_prior(misfit.model, X, y, draws=5)
        assert {*folds["verdict"], prior.diagnostics().verdict} == {"converged"}
    with pytest.raises(pbnn.InputError, match="prior have not been fitted"):
        prior.check()


def test_a_constant_target_has_nothing_to_check():
    posterior = fit_line(np.arange(40.0), np.full(40, 3.0))
    assert posterior.check().empty and "nothing to check" in repr(posterior._diagnostics)


@pytest.mark.slow
def test_the_report_gives_the_model_then_the_computation_and_its_figures_last(misfit):
    page = _report.render(misfit, None, beside_baselines)
    parts = "Verdict: misfit", "does not reproduce", "computation converged", "fails", "curvature"
    places = [page.index(part) for part in parts]
    assert places == sorted(places) and places[-1] > page.rindex("<figure>")
