"""`explain`, against closed forms and against the definition."""

from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from torch import nn

import pbnn
from pbnn._results.explaining.coalitions import Coalitions
from tests.cases import (
    BRIEF,
    SIZED,
    data,
    every_method,
    expects_outside,
    fitted,
    quiet_fit,
    sized_data,
)
from tests.results.stacking.pools import pooled, table
from tests.truths import LINEAR, MAX_Z, linear_regression

LINE, LAPLACE = pbnn.BNN(pbnn.MLP(())), pbnn.Laplace(guard=False)
pytestmark = [pytest.mark.slow, expects_outside]


def centre(posterior, X):
    found = posterior.predict(X)
    return (found.probs if hasattr(found, "probs") else found.mean).reshape(len(X), -1)


def by_definition(worth, players):
    """Each player's mean gain over every order of joining. `worth` takes a tuple of flags."""
    worths = {flags: worth(flags) for flags in product([False, True], repeat=players)}
    gains = [
        [
            worths[tuple(rank <= own for rank in ranks)]
            - worths[tuple(rank < own for rank in ranks)]
            for own in ranks
        ]
        for ranks in permutations(range(players))
    ]
    return np.mean(gains, 0)


def enumerated(posterior, row, X, columns):
    """(columns, outputs), with all of X for the background."""

    def worth(flags):
        own = [name for name in X if name not in columns or flags[columns.index(name)]]
        return centre(posterior, X.assign(**row[own])).mean(0)

    return by_definition(worth, len(columns))


def linear_table(rows, columns):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, columns)) + rng.exponential(size=(rows, 1))
    return X, X @ rng.normal(size=columns) + 0.4 * rng.normal(size=rows)


@pytest.mark.parametrize(
    ("method", "rows", "columns"),
    [(pbnn.GPLimit(), 30, 3), (pbnn.Laplace(), 30, 1), (pbnn.Laplace(), 1_500, 12)],
    ids=repr,
)
def test_a_linear_model_gives_its_slopes_times_the_offsets(method, rows, columns):
    X, y = linear_table(rows, columns)
    truth, offsets = linear_regression(X, y), X[:3] - X.mean(0)
    found = pbnn.fit(LINEAR, X, y, method).explain(X[:3])
    np.testing.assert_allclose(found.mean, truth.mean[:-1] * offsets, atol=1e-8)
    assert found.base == pytest.approx(truth.at(X)[0].mean())
    spreads = np.sqrt(truth.covariance.diagonal()[:-1]) * np.abs(offsets)
    np.testing.assert_allclose(found.std, spreads, rtol=MAX_Z / np.sqrt(2 * 300))


@pytest.mark.parametrize("players", [3, 7])
def test_coalitions_sum_to_shapley_values(players):
    """Sampled orders are exact for interactions of two, and enumeration for any."""
    rng, weights = np.random.default_rng(0), np.array([0.7, 0.3])
    pairs, is_sampled = rng.normal(size=(2, players, players)), players > 3

    def worth(flags, background):
        total = 1 + np.array(flags) @ pairs[background] @ flags
        return total if is_sampled else np.sin(total)

    coalitions = Coalitions.of(players, weights, 4, rng)
    worths = list(map(worth, coalitions.taken(slice(None)), coalitions.background))
    expected = by_definition(lambda flags: weights @ [worth(flags, 0), worth(flags, 1)], players)
    base = worth([False] * players, 0)
    np.testing.assert_allclose(coalitions.sums.T @ worths, [*expected, base], atol=1e-12)


@pytest.mark.parametrize("rows", [40, 300])
def test_five_columns_match_the_enumeration(rows):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(rows, 4)), columns=list("abcd"))
    X["site"] = rng.choice(["north", "south", "west"], rows)
    y = X["a"] * X["b"] + np.sin(2 * X["c"]) * (X["site"] == "west") + X["d"]
    model = pbnn.BNN(pbnn.MLP([8]))
    posterior = quiet_fit(model, X, y + 0.1 * rng.normal(size=rows), BRIEF["hmc"])
    found = posterior.explain(X[:2])
    expected = np.array([enumerated(posterior, X.iloc[at], X, list(X))[:, 0] for at in range(2)])
    # A short table is its own background; 64 rows of a longer one stand for it.
    np.testing.assert_allclose(found.mean, expected, atol=1e-5 if rows < 64 else 0.02 * y.std())
    assert found.base == pytest.approx(posterior.predict(X).mean.mean())


@every_method
def test_values_add_up_and_have_the_spread_of_the_draws(method):
    posterior, X = fitted(method), data()[0]
    found = posterior.explain(X[:3])
    np.testing.assert_allclose(found.mean.sum(axis=1) + found.base, posterior.predict(X[:3]).mean)
    hybrids = np.vstack([np.where(flags, X[0], X) for flags in product([False, True], repeat=2)])
    worths = posterior.mean_draws(hybrids).reshape(-1, 2, 2, len(X)).mean(-1)
    draws = by_definition(lambda flags: worths[:, int(flags[0]), int(flags[1])], 2).T
    error = np.sqrt(1 / len(draws) + 1 / 1_000)
    np.testing.assert_array_less(
        np.abs(found.mean.iloc[0] - draws.mean(0)) / draws.std(0), MAX_Z * error
    )
    np.testing.assert_allclose(found.std.iloc[0], draws.std(0), rtol=MAX_Z * error / 2**0.5)
    pd.testing.assert_frame_equal(posterior.explain(X[:1]).mean, found.mean[:1], atol=1e-6)


@pytest.mark.parametrize("name", ["mixture", "two-targets", "categorical", "bernoulli", "binomial"])
def test_stacks_of_every_kind_of_target(name):
    pool, X = pooled(name), table(name)[0]
    X = X if name == "binomial" else pd.DataFrame(X, columns=["x0", "x1"])
    found, columns = pool.explain(X[2:4]), [one for one in X if one != "size"]
    outputs = len(found.of)
    assert found.mean.columns.get_level_values(-1).tolist() == columns * outputs
    values, stds = (one.to_numpy().reshape(2, outputs, -1) for one in (found.mean, found.std))
    base = np.reshape(found.base, (-1, outputs))
    np.testing.assert_allclose(values.sum(-1) + base, centre(pool, X[2:4])[:, -outputs:])
    expected = enumerated(pool, X.iloc[2], X, columns).T[-outputs:]
    np.testing.assert_array_less(np.abs(values[0] - expected), 0.1 * stds[0])
    if name == "categorical":
        assert found.of == ("P(high)", "P(low)", "P(mid)")
        np.testing.assert_allclose(values.sum(1), 0, atol=1e-12)


@pytest.mark.parametrize("name", SIZED)
def test_the_base_of_counts_is_at_each_rows_own_size(name):
    X, y = sized_data(name)
    posterior = quiet_fit(pbnn.BNN(pbnn.MLP(()), SIZED[name]), X, y, BRIEF["hmc"])
    found, rate = posterior.explain(X[:3]), posterior.predict(X.assign(size=1)).mean.mean()
    assert found.mean.columns.tolist() == ["a", "b"] and not found.mean.loc[1].any()
    np.testing.assert_allclose(found.base, rate * X["size"][:3])
    np.testing.assert_allclose(found.mean.sum(axis=1) + found.base, posterior.predict(X[:3]).mean)


def mixed(rows=150):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "name": [f"Patient {row}" for row in range(rows)],
            "age": rng.normal(50, 10, rows),
            "site": rng.choice(["north", "south", "west"], rows),
            "day": pd.Timestamp("2024") + pd.to_timedelta(rng.integers(0, 10, rows), "D"),
            "same": 1.0,
        }
    )
    return X, X["age"] / 5 + 3 * (X["site"] == "south") + rng.normal(size=rows)


@pytest.mark.filterwarnings("ignore:Column")
def test_what_is_unknown_gets_its_average_and_its_doubt():
    X, y = mixed()
    posterior = quiet_fit(LINE, X, y, LAPLACE)
    rows = X.iloc[[0, 0, 0]].assign(age=[60, np.nan, 60], site=["south", "south", "east"])
    found = posterior.explain(rows.set_axis(["whole", "gap", "new"]))
    assert found.mean.columns.tolist() == list(X)
    np.testing.assert_allclose(found.mean[["name", "same"]], 0, atol=1e-12)
    np.testing.assert_allclose(found.mean.sum(axis=1) + found.base, posterior.predict(rows).mean)
    assert found.inputs.isna().sum(axis=1).tolist() == [0, 1, 1]
    spreads = posterior.predict(rows).epistemic_std  # nearly all of which is from that column
    for row, column, spread in [("gap", "age", spreads[1]), ("new", "site", spreads[2])]:
        assert found.std.loc[row, column] == pytest.approx(spread, rel=0.05)
        others = found.mean.drop(columns=column)
        np.testing.assert_allclose(others.loc[row], others.loc["whole"], atol=1e-3)
    assert "at 3 rows, from a base of" in repr(found)


def test_weights_count_in_the_background():
    X, y = linear_table(100, 3)
    weights = np.where(X[:, 0] > 1, 5, 1)
    posterior = quiet_fit(LINE, X, y, LAPLACE, sample_weight=weights)
    found = posterior.explain([np.average(X, 0, weights)])
    np.testing.assert_allclose(found.mean, 0, atol=1e-8)


@pytest.mark.filterwarnings("ignore:Column")
def test_without_its_rows_a_fit_makes_some_up_and_says_so(tmp_path):
    X, y = mixed()
    posterior = quiet_fit(LINE, X, y, LAPLACE)
    posterior.save(tmp_path / "before")
    expected = posterior.explain(X[:4])
    posterior.save(tmp_path / "fit")
    assert (tmp_path / "fit").stat().st_size == (tmp_path / "before").stat().st_size
    (tmp_path / "fit.rows").unlink()
    with pytest.warns(pbnn.InputWarning, match=r"fit\.rows, is missing. Made-up rows"):
        found = pbnn.load(tmp_path / "fit").explain(X[:4])
    np.testing.assert_allclose(found.mean.sum(axis=1) + found.base, posterior.predict(X[:4]).mean)
    np.testing.assert_allclose(found.mean, expected.mean, atol=MAX_Z * y.std() / 2_000**0.5)


def test_both_need_a_table(seeded_torch):
    X = np.random.default_rng(0).normal(size=(12, 2, 2))
    model = pbnn.BNN(nn.Sequential(nn.Flatten(), nn.Linear(4, 1)))
    posterior = quiet_fit(model, X, X.sum((1, 2)), LAPLACE)
    for call in (lambda: posterior.explain(X), lambda: posterior.contrast(X, 0, [0, 1])):
        with pytest.raises(pbnn.InputError, match="needs a fit to a table"):
            call()
