"""An exported file, run by ONNX Runtime, against `predict`."""

import warnings

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pyro.distributions as dist
import pytest
import torch
from scipy import special

import pbnn
from pbnn._cli import main
from pbnn._results.onnx_export import special as in_onnx
from pbnn._results.onnx_export.graph import Graph
from tests.cases import BRIEF, LIKELIHOODS, ROOT, SIZED, data, fitted, quiet_fit, sized_data

pytestmark = [
    pytest.mark.slow,
    pytest.mark.filterwarnings("ignore::pbnn.InputWarning"),
    pytest.mark.filterwarnings("ignore::pbnn.ConvergenceWarning"),
]

ALL = 10_000  # draws, which leave only the error of the arithmetic
QUICK = pbnn.HMC(draws=20, warmup=40, chains=2, steps=10)


@pytest.fixture(autouse=True)
def few_probes(monkeypatch):
    monkeypatch.setattr("pbnn._results.onnx_export.export._ROWS", 20)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.onnx"


def run(path, X):
    """As the manual says to."""
    session, feed = onnxruntime.InferenceSession(path), {}
    X = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X).add_prefix("x")
    for one in session.get_inputs():
        cells = X[one.name]
        if one.type == "tensor(string)":
            feed[one.name] = cells.astype(object).fillna("").map(str).to_numpy(object)
        elif cells.dtype.kind == "M":
            feed[one.name] = ((cells - pd.Timestamp(0)) / pd.Timedelta(days=1)).to_numpy()
        else:
            feed[one.name] = cells.to_numpy(float)
    names = [one.name for one in session.get_outputs()]
    return pd.DataFrame(dict(zip(names, session.run(None, feed), strict=True)), X.index)


def differences(posterior, path, X, level=0.9):
    """Of the numbers, in standard deviations where there are any."""
    found, predictive = run(path, X), posterior.predict(X)
    expected = predictive.to_frame(level)
    assert list(found) == [*expected, "outside"]
    np.testing.assert_array_equal(found["outside"], predictive.outside)
    errors = {}
    for name in (name for name in expected if not name.endswith("label")):
        errors[name] = (found[name] - expected[name]).abs()
        if hasattr(predictive, "std"):
            target = name.removesuffix(name.split("_")[-1]).removesuffix("epistemic_")
            errors[name] /= expected[f"{target}std"].clip(lower=1e-6)
    return pd.DataFrame(errors)


def assert_matches(posterior, path, X, most=0.01, level=0.9):
    assert posterior.to_onnx(path, draws=ALL, level=level) < most
    onnx.checker.check_model(path, full_check=True)
    errors = differences(posterior, path, X, level)
    assert run(path, X[:0]).shape == (0, run(path, X[:1]).shape[1])
    assert errors.notna().all(axis=None)
    if posterior._outline.targets.kind == "count":
        found, expected = run(path, X), posterior.predict(X).to_frame(level)
        ends = [name for name in expected if name.endswith(("lower", "upper"))]
        is_next = (found[ends] - expected[ends]).abs() == 1
        assert (found[ends] % 1 == 0).all(axis=None)
        assert (is_next & (errors[ends] > most)).mean(axis=None) < 0.05
        errors[ends] = errors[ends].mask(is_next, 0)
    assert errors.max(axis=None) < most


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_all_the_draws_give_what_predict_does(likelihood, path):
    assert_matches(fitted("nuts", likelihood), path, data(likelihood, seed=1)[0])


@pytest.mark.parametrize("likelihood", LIKELIHOODS)
def test_laplace_differs_only_by_its_fewer_points(likelihood, path):
    assert_matches(fitted("laplace", likelihood), path, data(likelihood, seed=1)[0], most=0.1)


@pytest.mark.parametrize("method", ["hmc", "sghmc", "dropout", "svi"])
def test_the_other_methods(method, path):
    assert_matches(fitted(method), path, 3 * data(seed=1)[0], level=0.99)


@pytest.mark.parametrize(
    ("name", "likelihood"),
    [
        *SIZED.items(),
        ("poisson", pbnn.Hurdle(pbnn.Poisson(exposure="size"))),
        ("negative-binomial", pbnn.Hurdle(pbnn.NegativeBinomial(exposure="size"))),
    ],
    ids=str,
)
def test_exposures_and_trials_from_none_to_millions(name, likelihood, path):
    posterior = quiet_fit(pbnn.BNN(pbnn.MLP([4]), likelihood), *sized_data(name), QUICK)
    X = sized_data(name, seed=1)[0]
    X.loc[2:6, "size"] = 1, 300, 1_000, 1e5, 1e7
    assert_matches(posterior, path, X, most=0.03)


@pytest.mark.parametrize(
    ("likelihood", "transform"),
    [
        (pbnn.Gaussian(shared=True), "log"),
        (pbnn.StudentT(5), "power"),
        (pbnn.Heteroscedastic(), "power"),
        (pbnn.Mixture(2), "log"),
        (pbnn.Hurdle(pbnn.Mixture()), None),
        (pbnn.Proportion(), None),
        (pbnn.NegativeBinomial(), None),
        (pbnn.Bernoulli(), None),
    ],
    ids=str,
)
def test_two_targets_through_their_transforms(likelihood, transform, path):
    name = "mixture" if transform else likelihood._name
    (X, y), other = data(name), data(name, seed=2)[1]
    y = pd.DataFrame({"a": y, "b": other * 40 if transform else other})
    posterior = quiet_fit(pbnn.BNN(pbnn.MLP([4]), likelihood, transform=transform), X, y, QUICK)
    assert_matches(posterior, path, data(seed=1)[0], most=0.03)


@pytest.mark.parametrize("name", ["hurdle", "proportion"])
def test_an_interval_ends_exactly_on_a_zero_or_a_one(name, path):
    X, posterior = data(seed=1)[0], fitted("nuts", name)
    posterior.to_onnx(path, draws=ALL)
    found, ends = run(path, X)[["lower", "upper"]], np.transpose(posterior.predict(X).interval())
    assert (ends == (name == "proportion")).any()
    np.testing.assert_array_equal(found % 1 == 0, ends % 1 == 0)


@pytest.mark.parametrize("labels", [["no", "yes"], [False, True], [3, 10]], ids=str)
def test_labels_keep_their_type(labels, path):
    X, y = data("bernoulli")
    posterior = quiet_fit(
        pbnn.BNN(pbnn.MLP(()), pbnn.Bernoulli()), X, np.take(labels, 1 * (y == "yes")), QUICK
    )
    posterior.to_onnx(path)
    assert repr(run(path, X)["label"].tolist()) == repr(posterior.predict(X).labels.tolist())


def messy(rows=200, seed=0):
    rng = np.random.default_rng(seed)
    days = pd.bdate_range("2020-01-01", "2022-12-31")
    X = pd.DataFrame(
        {
            "who": np.char.add("Person ", rng.integers(30, size=rows).astype(str)),
            "size": (size := rng.lognormal(0, 1.2, rows)),
            "twin": 1e9 + np.log(size) + 0.2 * rng.normal(size=rows),
            "când": rng.choice(days, rows),
            "site": rng.choice(["north", "Süd", "7"], rows),
            "patchy": np.where(rng.random(rows) < 0.3, np.nan, rng.normal(size=rows)),
            "kind": np.where(rng.random(rows) < 0.3, None, rng.choice(["a", "b"], rows)),
            "flag": rng.random(rows) < 0.5,
        }
    )
    signal = (
        np.log(size)
        + (X["site"] == "north")
        + X["patchy"].isna()
        + X["who"].str[-1].astype(int) / 5
    )
    return X, signal + np.sin(X["când"].dt.day_of_year / 58) + 0.3 * rng.normal(size=rows)


def awkward_rows():
    X = messy(40, seed=1)[0].astype({"flag": object})
    X.loc[0, "size"] = X.loc[1, ["size", "twin"]] = np.nan
    X.loc[2, "site"] = X.loc[3, ["site", "flag", "size", "când"]] = X.loc[4, "who"] = None
    X.loc[5, "who"], X.loc[6, "site"], X.loc[7, "site"] = "Nobody", "NORTH", "NA"
    X.loc[8:10, "când"] = pd.to_datetime(["2023-06-01", "2030-01-01", "2021-05-02"])
    X.loc[11, "size"], X.loc[12, ["size", "twin"]] = 1e4, (0.1, 1e9 + 2)
    X.iloc[13] = None
    return X.astype({"size": float, "twin": float, "patchy": float})


def messy_model(activation="tanh", standardize="robust", likelihood=pbnn.Heteroscedastic()):  # noqa: B008
    network = pbnn.MLP([5, 3], skip=True, bins=4, activation=activation)
    return pbnn.BNN(network, likelihood, standardize=standardize, random_effects=["who"])


@pytest.fixture(scope="module")
def of_messy():
    with warnings.catch_warnings(action="ignore"):
        return pbnn.fit(messy_model(), *messy(), pbnn.HMC(draws=32, warmup=60, chains=2, steps=20))


@pytest.mark.parametrize(
    ("activation", "curvature"),
    [("tanh", "full"), ("relu", "kron"), ("erf", "diag"), ("sigmoid", "diag")],
)
def test_text_gaps_dates_groups_and_bins(activation, curvature, path):
    """Laplace averages over every completion, as the file does, so it is exact at gaps too."""
    bnn = messy_model(activation, likelihood=pbnn.Gaussian())
    posterior = quiet_fit(bnn, *messy(), pbnn.Laplace(curvature=curvature))
    assert posterior.predict(awkward_rows()).outside[8:13].tolist() == [False] + [True] * 4
    assert_matches(posterior, path, awkward_rows(), most=0.05)


def test_draws_know_the_groups_and_a_gap_widens_them(of_messy, path):
    X = awkward_rows()
    is_whole = ~of_messy._read(X).unknown.any(1)
    assert_matches(of_messy, path, X[is_whole])
    # `predict` gives each draw one completion, so it has a Monte Carlo error of 1/√64 there.
    assert differences(of_messy, path, X[~is_whole])[["mean", "std"]].max(axis=None) < 4 / 8


def test_a_new_level_is_any_of_the_others_and_outside(of_messy, path):
    X = messy(1, seed=3)[0].iloc[[0] * 4].assign(site=["north", "Süd", "7", "east"])
    of_messy.to_onnx(path)
    found = run(path, X)
    assert found["outside"].tolist() == [False, False, False, True]
    assert found["mean"].iloc[3] == pytest.approx(found["mean"].iloc[:3].mean(), abs=0.02)


def test_a_stack_of_methods_and_encoders(of_messy, path):
    other = quiet_fit(messy_model("erf", True, pbnn.Gaussian()), *messy(), pbnn.Laplace())
    pool = pbnn.stack([of_messy, other])
    assert min(pool.weights) > 0.02
    assert_matches(pool, path, messy(40, seed=1)[0], most=0.05)


def test_members_share_a_likelihood_only_if_they_read_it_alike(path):
    (X, y), methods = data(), (QUICK, pbnn.Laplace())
    logged = quiet_fit(pbnn.BNN(pbnn.MLP([3]), transform="log"), X, np.exp(y / 5), QUICK)
    plain = [quiet_fit(pbnn.BNN(pbnn.MLP([4])), X, np.exp(y / 5), one) for one in methods]
    pool = pbnn.stack([plain[0], logged, plain[1]])
    assert min(pool.weights) > 0.02
    assert_matches(pool, path, data(seed=1)[0], most=0.02)


def test_a_stack_whose_members_order_the_classes_differently(path):
    pool = pbnn.stack([fitted("nuts", "categorical"), fitted("nuts", "ordinal")])
    assert min(pool.weights) > 0.02
    assert_matches(pool, path, data(seed=1)[0], most=1e-4)


@pytest.mark.parametrize(("method", "draws"), [("nuts", 20), ("laplace", 6)])
def test_the_reported_error_is_the_real_one(method, draws, path, monkeypatch):
    monkeypatch.undo()
    posterior = fitted(method)
    error, X = posterior.to_onnx(path, draws=draws), data(rows=2_000, seed=1)[0]
    found = differences(posterior, path, X)[~posterior.predict(X).outside].max(axis=1)
    assert found.quantile(0.8) < error < found.max() * 1.5
    assert {one.key: one.value for one in onnx.load(path).metadata_props}["error"] == f"{error:.3g}"
    assert posterior.to_onnx(path, draws=3 * draws) < error


def test_chosen_draws_beat_random_ones(path, monkeypatch):
    monkeypatch.undo()
    posterior, X = fitted("nuts"), data(seed=1)[0]
    posterior.to_onnx(path, draws=30)
    predictive = posterior.predict(X)
    by_chance = np.mean((predictive.epistemic_std / predictive.std) ** 2) / 30
    assert (differences(posterior, path, X)["mean"] ** 2).mean() < by_chance / 4


def test_it_holds_no_training_row_and_only_standard_operators(of_messy, path):
    of_messy.to_onnx(path)
    content, (X, y) = path.read_bytes(), messy()
    features = of_messy._training.features[:, :2]
    for values in (X["size"], X["patchy"].dropna(), y, *features.T):
        held = [one for one in values if np.float64(one).tobytes() in content]
        assert held in ([], [np.sort(values)[(len(values) - 1) // 2]])  # robust scaling's centre
    model = onnx.load(path)
    assert {one.domain for one in model.opset_import} == {"", "ai.onnx.ml"} and not model.functions


@pytest.mark.parametrize("name", ["v1-laplace", "v2-nuts"])
def test_an_old_archive_fills_gaps_from_its_rows_but_its_export_does_not(name, path):
    posterior = pbnn.load(ROOT / "tests" / "archives" / f"{name}.pbnn")
    X = posterior.training_data[0].dropna()
    assert_matches(posterior, path, X, most=0.05)
    content, training = path.read_bytes(), posterior._training
    for column in (*training.features.T[:1], *training.inputs.values(training.features).T[:1]):
        assert not any(one.tobytes() in content for one in column if abs(one) > 1e-9 and one % 0.25)


@pytest.mark.parametrize("column", ["site", "size"])
def test_a_row_of_nothing_but_gaps(column, path):
    X, y = messy()
    posterior = quiet_fit(pbnn.BNN(pbnn.MLP(())), X[[column]], y, pbnn.Laplace())
    assert_matches(posterior, path, X[[column]][:2].mask([[True], [False]]), most=0.02)


@pytest.mark.parametrize(("level", "most"), [(0.9, 0.1), (0.99, 0.2)])
def test_few_draws_keep_the_shape_of_a_new_group(level, most, path):
    """At 0.99, the 400 draws of `predict` themselves lie 0.15 standard deviations apart."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.random(120), "g": np.arange(120) // 6})
    y = X["x"] + rng.normal(0, 3, 20)[X["g"]] + rng.normal(0, 0.3, 120)
    bnn = pbnn.BNN(pbnn.MLP(()), random_effects=["g"])
    posterior = quiet_fit(bnn, X, y, pbnn.HMC(draws=200, warmup=100, chains=2, steps=30))
    posterior.to_onnx(path, level=level)
    assert differences(posterior, path, X[:5].assign(g="new"), level).max(axis=None) < most


def test_the_low_end_of_a_very_skewed_amount_is_right_as_a_ratio(path):
    X, y = data()[0], np.random.default_rng(0).lognormal(0, 3, 48)
    posterior = quiet_fit(pbnn.BNN(pbnn.MLP(()), transform="log"), X, y, QUICK)
    assert_matches(posterior, path, X)
    np.testing.assert_allclose(run(path, X)["lower"], posterior.predict(X).interval()[0], 1e-3)


def test_a_large_error_is_warned_of_and_a_saved_fit_is_not_replaced(path):
    with pytest.warns(pbnn.ConvergenceWarning, match="Give more draws than 2"):
        fitted("nuts").to_onnx(path, draws=2)
    fitted("nuts").save(saved := path.with_name("fit.pbnn"))
    for one in (saved, f"{saved}.rows"):
        with pytest.raises(pbnn.InputError, match="holds a saved fit"):
            fitted("nuts").to_onnx(one)


def test_a_fit_without_its_rows_exports_unless_they_have_its_labels(of_messy, tmp_path, path):
    for posterior, name in (fitted("nuts"), "plain.pbnn"), (of_messy, "grouped.pbnn"):
        posterior.save(tmp_path / name)
        (tmp_path / f"{name}.rows").unlink()
    assert_matches(pbnn.load(tmp_path / "plain.pbnn"), path, data(seed=1)[0])
    with pytest.raises(pbnn.InputError, match="labels of 'who', which are kept with the fit's"):
        pbnn.load(tmp_path / "grouped.pbnn").to_onnx(path)


def test_a_column_may_have_the_name_of_an_output(path):
    X, y = data()
    X = pd.DataFrame(X, columns=["mean", "pbnn/1"])
    posterior = quiet_fit(pbnn.BNN(pbnn.MLP(())), X, y, pbnn.Laplace())
    posterior.to_onnx(path)
    np.testing.assert_allclose(run(path, X)["predicted_mean"], posterior.predict(X).mean, 1e-5)


@pytest.mark.parametrize(
    ("column", "value"), [("a", np.inf), ("size", -1), ("size", np.nan), ("size", 0.5)]
)
def test_a_value_that_no_row_can_have_stops_the_run(column, value, path):
    X, y = sized_data("binomial")
    quiet_fit(pbnn.BNN(pbnn.MLP(()), SIZED["binomial"]), X, y, BRIEF["hmc"]).to_onnx(path, draws=2)
    X.loc[6, column] = value
    with pytest.raises(Exception, match="the row numbered idx.* idx=7 "):
        run(path, X)


class Laplacian(pbnn.Gaussian):
    def distribution(self, f):
        return dist.Laplace(f[..., 0], 1.0)


@pytest.mark.parametrize(
    ("bnn", "method", "reason"),
    [
        (pbnn.BNN(), pbnn.GPLimit(), "predicts from its training rows"),
        (pbnn.BNN(torch.nn.Linear(2, 1)), pbnn.Laplace(), "a module of your own"),
        (pbnn.BNN(pbnn.MLP(()), Laplacian(1.0)), BRIEF["svi"], "Only a built-in likelihood"),
    ],
    ids=["gp", "module", "likelihood"],
)
def test_anything_else_is_refused_with_the_reason(bnn, method, reason, path):
    with pytest.raises(pbnn.InputError, match=reason):
        quiet_fit(bnn, *data(), method).to_onnx(path)
    assert not path.exists()


def test_the_command_replaces_only_an_export(tmp_path, path, capsys):
    def command(*words):
        with pytest.raises(SystemExit) as stopped:
            main(["export", str(tmp_path / "fit.pbnn"), "-o", str(path), *words])
        return stopped.value.code, "".join(capsys.readouterr())

    fitted("laplace").save(tmp_path / "fit.pbnn")
    path.write_text("my notes")
    assert "something other than an export" in command()[1] and path.read_text() == "my notes"
    assert command("--force")[0] == 0
    code, said = command("--level", "0.5")
    assert code == 0 and "standard deviations of predict" in said
    assert differences(fitted("laplace"), path, data()[0], 0.5).max(axis=None) < 0.01


def test_the_incomplete_beta_function(path):
    shapes = np.geomspace(1e-3, 1e7, 21)
    a, b, level = (one.ravel() for one in np.meshgrid(shapes, shapes, np.linspace(0.01, 0.99, 9)))
    x, graph = special.betaincinv(a, b, level).clip(1e-90, 1 - 1e-15), Graph()
    cells = {"a": a, "b": b, "x": x, "rest": 1 - x}
    found = in_onnx.incomplete_beta(*(graph.input(name, float) for name in cells))
    onnx.save(graph.model({"p": found}), path)
    np.testing.assert_allclose(
        run(path, pd.DataFrame(cells))["p"], special.betainc(a, b, x), atol=1e-3
    )
