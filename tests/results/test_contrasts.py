"""`contrast`, against closed forms and against `predict` on edited tables."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import special, stats

import pbnn
from pbnn._results import contrasts
from tests.cases import (
    BRIEF,
    SIZED,
    briefly_fitted,
    data,
    every_method,
    expects_outside,
    fitted,
    quiet_fit,
    sized_data,
)
from tests.results.stacking.pools import pooled, table
from tests.truths import LINEAR, linear_data, linear_regression

pytestmark = pytest.mark.slow

LINE, LAPLACE = pbnn.BNN(pbnn.MLP(())), pbnn.Laplace(guard=False)
uncovered = pytest.mark.filterwarnings("ignore:The contrast of")


def predicted(posterior, X):
    found = posterior.predict(X)
    return (found.probs if hasattr(found, "probs") else found.mean).reshape(len(X), -1).mean(0)


def frame(X):
    return X if isinstance(X, pd.DataFrame) else pd.DataFrame(X).add_prefix("x")


@pytest.mark.parametrize("method", [pbnn.Laplace(), pbnn.GPLimit()], ids=repr)
@uncovered
def test_a_linear_model_gives_its_slope_times_the_step(method):
    X, y = linear_data()
    truth, steps = linear_regression(X, y), np.array([0, 1.5, -0.5])
    found = pbnn.fit(LINEAR, X, y, method).contrast(X, "x1", 0.2 + steps, level=0.8)
    assert found.columns.tolist() == ["mean", "lower", "upper"] and found.index.name == "x1"
    np.testing.assert_allclose(found["mean"], truth.mean[1] * steps, atol=1e-9)
    spreads = np.sqrt(truth.covariance[1, 1]) * np.abs(steps)
    error = np.sqrt(0.1 * 0.9 / 4_000) / stats.norm.pdf(z := stats.norm.ppf(0.9))
    for margin in (found["upper"] - found["mean"], found["mean"] - found["lower"]):
        np.testing.assert_allclose(margin, z * spreads, rtol=5 * error / z, atol=1e-12)


@every_method
@uncovered
def test_it_is_the_average_change_in_predict_and_its_draws(method):
    posterior, X = fitted(method), frame(data()[0])[:20]
    both = pd.concat([X.assign(x0=-0.5), X.assign(x0=0.5)])
    with warnings.catch_warnings(action="ignore"):
        means = posterior.predict(both).mean.reshape(2, -1)
        covariance = posterior.predict(both).cov
    mean, lower, upper = posterior.contrast(X, 0, [-0.5, 0.5]).loc[0.5]
    assert mean == pytest.approx(np.diff(means.mean(1))[0])
    signs = np.repeat([-1, 1], len(X)) / len(X)
    # The bounds are quantiles, of draws that need not be Gaussian.
    assert upper - lower == pytest.approx(3.29 * np.sqrt(signs @ covariance @ signs), rel=0.2)


@pytest.mark.parametrize(
    "network", [pbnn.MLP([4], skip=True, bins=4), pbnn.MLP([4, 4], activation="relu")], ids=repr
)
def test_a_gps_paths_have_its_covariance_and_repeat(network):
    X, y = data("categorical")
    gp = quiet_fit(pbnn.BNN(network, pbnn.Categorical()), X, y, pbnn.GPLimit())._approximation
    x, paths = 1.2 * gp.x[:4], gp.paths(2_000, torch.Generator().manual_seed(0))
    f, exact = paths.functions(x), gp.joint(x[None])
    np.testing.assert_allclose(paths.functions(x[1:2]), f[:, 1:2], atol=1e-9)
    spreads = exact.covariance[0, 0].diag().sqrt()
    z = (f.flatten(1) - exact.mean[0]) / spreads
    assert z.mean(0).abs().max() < 5 / len(z) ** 0.5
    # Beside the draws' error, there is that of a kernel from 512 units.
    error = (2 / len(z) + 2 / 512) ** 0.5
    assert (z.T.cov() - exact.covariance[0, 0] / spreads / spreads[:, None]).abs().max() < 5 * error


@pytest.mark.parametrize("name", ["mixture", "two-targets", "categorical", "bernoulli", "binomial"])
@expects_outside
@uncovered
def test_stacks_of_every_kind_of_target(name):
    pool, X = pooled(name), frame(table(name)[0])
    found = pool.contrast(X, column := X.columns[0], [0, 1])
    change = predicted(pool, X.assign(**{column: 1})) - predicted(pool, X.assign(**{column: 0}))
    if found.columns.nlevels == 1:
        assert found["mean"].tolist() == pytest.approx([0, change[-1]])
    else:
        names = pool.predict(X).classes.tolist() if name == "categorical" else ["y0", "y1"]
        assert [found[one]["mean"][1] for one in names] == pytest.approx(change)
    mean, lower, upper = found.to_numpy()[1].reshape(-1, 3).T
    assert (lower < mean).all() and (mean < upper).all()


@pytest.mark.parametrize("name", SIZED)
def test_counts_are_at_each_rows_own_size(name):
    X, y = sized_data(name)
    posterior = quiet_fit(pbnn.BNN(pbnn.MLP(()), SIZED[name]), X, y, BRIEF["hmc"])
    change = predicted(posterior, X.assign(b=0.5)) - predicted(posterior, X.assign(b=0))
    assert posterior.contrast(X, "b", [0, 0.5])["mean"][0.5] == pytest.approx(change[0])
    with pytest.raises(pbnn.InputError, match="'size' is no input"):
        posterior.contrast(X, "size", [1, 2])


@pytest.fixture(scope="module")
def mixed():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "age": rng.normal(50, 10, 200),
            "site": rng.choice(["north", "south", "=west"], 200),
            "day": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(0, 100, 200), "D"),
            "smokes": rng.random(200) < 0.5,
            "name": [f"Patient {row}" for row in range(200)],
        }
    )
    X["dose"] = X["age"] / 10 + rng.normal(size=200)
    y = X["age"] / 5 + X["dose"] + 2 * X["smokes"] + (X["site"] == "south") + rng.normal(size=200)
    with pytest.warns(pbnn.InputWarning, match="identifier"):
        return quiet_fit(LINE, X, y, LAPLACE), X


@pytest.mark.parametrize(
    ("column", "values"),
    [
        ("site", ["south", "=west", "NORTH"]),
        ("day", ["2024-02-01", "2024-03-01"]),
        ("day", pd.date_range("2024-02-01", periods=3)),
        ("smokes", [False, True]),
        ("smokes", np.array([1, 0])),
        ("age", ("48", "52")),
    ],
)
@expects_outside
def test_labels_dates_and_truth_values(mixed, column, values):
    posterior, X = mixed
    means = np.array([predicted(posterior, X.assign(**{column: one}))[0] for one in values])
    found = posterior.contrast(X, column, values)
    assert found.index.tolist() == list(values)
    np.testing.assert_allclose(found["mean"], means - means[0], atol=1e-9)


def test_gaps_are_filled_before_the_column_is_set(mixed):
    """Filled afterwards, a higher dose would stand for a greater age, and take its effect."""
    posterior, X = mixed
    rows, expected = (
        X[:6].assign(age=np.nan, site="east"),
        posterior.contrast(X, "dose", [4.5, 5.5]),
    )
    with pytest.warns(pbnn.InputWarning) as caught:
        found = posterior.contrast(rows.assign(dose=[np.nan, *X["dose"][:5]]), "dose", [4.5, 5.5])
    assert [str(one.message)[:12] for one in caught] == ["Column 'age'", "Column 'site"]
    np.testing.assert_allclose(found, expected, atol=0.02)
    np.testing.assert_allclose(found["mean"], expected["mean"])


@expects_outside
@uncovered
def test_every_row_of_a_long_table_counts(monkeypatch):
    posterior, X = briefly_fitted("nuts"), frame(data(rows=3_000, seed=1)[0])
    monkeypatch.setattr("pbnn._limits.chunks.__defaults__", (400_000,))
    exact = posterior.contrast(X, "x0", [-1, 1]).loc[1]
    monkeypatch.setattr(contrasts, "_ROWS", 10)
    monkeypatch.setattr(contrasts, "_FEW_DRAWS", 40)  # which are all of them
    assert posterior.contrast(X, "x0", [-1, 1])["mean"][1] == pytest.approx(exact["mean"], 1e-5)


def treated(kind, rows=400, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 30 if kind == "wide" else 4))).add_prefix("x")
    X["site"], a, b = rng.choice(list("abcd"), rows), X["x0"], X["x1"]
    kinds = {
        "threshold": a + b > 0,
        "extremes": a.abs() > 0.8,
        "site": (X["site"] != "a") & (rng.random(rows) < 0.6),
        "follows": a + 0.2 * rng.normal(size=rows),
        "rare": rng.random(rows) < 0.04,
        "wide": rng.random(rows) < 0.5,
        "confounded": rng.random(rows) < special.expit(a + b / 2),
        "correlated": 0.5 * a + rng.normal(0.5, 0.87, rows),
    }
    return X.assign(t=kinds[kind].astype(float)), a + rng.normal(size=rows)


@pytest.mark.parametrize("kind", ["threshold", "extremes", "site", "follows"])
def test_a_value_that_such_rows_never_had_is_flagged(kind):
    X, y = treated(kind)
    X["t"], values = (
        (X["t"], [0, 1]) if kind != "site" else (X["t"].astype(str) + "!", ["0.0!", "1.0!"])
    )
    with pytest.warns(pbnn.InputWarning, match="'t' has poor overlap at"):
        quiet_fit(LINE, X, y, LAPLACE).contrast(X, "t", values)


@pytest.mark.parametrize("kind", ["rare", "wide", "confounded", "correlated"])
def test_ordinary_confounding_is_not(kind):
    X, y = treated(kind, 100 if kind == "wide" else 400)
    with warnings.catch_warnings(action="error"):
        assert len(quiet_fit(LINE, X, y, LAPLACE).contrast(X, "t", [0, 1])) == 2


def test_overlap_is_of_the_given_rows_and_the_range_of_the_column(tmp_path):
    X, y = treated("site")
    posterior = quiet_fit(LINE, X, y, LAPLACE)
    posterior.contrast(X[X["site"] != "a"], "t", [0, 1])
    with pytest.warns(pbnn.InputWarning, match="poor overlap at '0.5': for 100%"):
        posterior.contrast(X[X["site"] != "a"], "t", [0, 0.5])
    with pytest.warns(pbnn.InputWarning, match="outside the range .* at '3', and .* at '1'"):
        expected = posterior.contrast(X[X["site"] == "a"], "t", [0, 1, 3])
    posterior.save(tmp_path / "fit")
    (tmp_path / "fit.rows").unlink()
    with pytest.warns(pbnn.InputWarning) as caught:
        found = pbnn.load(tmp_path / "fit").contrast(X[X["site"] == "a"], "t", [0, 1, 3])
    unchecked, outside = (str(one.message) for one in caught)
    assert "overlap is not checked" in unchecked and "outside the range" in outside
    pd.testing.assert_frame_equal(found, expected)


@pytest.mark.parametrize(
    ("column", "values", "message"),
    [
        ("agee", [1, 2], "Did you mean 'age'"),
        ("name", ["a", "b"], "left 'name' out"),
        (9, [1, 2], "from 0 to 5"),
        *(("age", one, "two or more") for one in (5, [5], "12", {1, 2}, [[1, 2], [3, 4]], None)),
        ("age", [50, None], "values: None is a gap"),
        ("age", [50, np.inf], "infinite"),
        ("age", [50, "old"], "'old' is not a number"),
        ("day", ["2024-02-01", "soon"], "'soon' is not a date"),
        ("site", ["north", "sout"], "never saw 'sout' in 'site'. Did you mean 'south'"),
    ],
)
def test_bad_arguments(mixed, column, values, message):
    with pytest.raises(pbnn.InputError, match=message):
        mixed[0].contrast(mixed[1], column, values)
