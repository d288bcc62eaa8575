import numpy as np
import pandas as pd
import pytest

import pbnn
from tests.cases import briefly_fitted, data, every_method, fitted
from tests.truths import LINEAR, NOISE, design, linear_data, linear_regression

GRID = np.stack(np.meshgrid(*[np.linspace(-1.4, 1.4, 15)] * 2), -1).reshape(-1, 2)
pytestmark = pytest.mark.filterwarnings("ignore:.* outside what the fit saw")


def test_the_first_pick_has_the_greatest_expected_improvement():
    (X, y), candidates = linear_data(6), linear_data(40, seed=1)[0]
    truth, posterior = linear_regression(X, y), pbnn.fit(LINEAR, X, y, pbnn.GPLimit())
    weights = np.random.default_rng(0).multivariate_normal(*truth[:2], 20_000)
    for goal, sign in {"max": 1, "min": -1}.items():
        best = (sign * weights @ design(X).T).max(1, keepdims=True)
        gains = (sign * weights @ design(candidates).T - best).clip(0)
        (chosen,) = pbnn.suggest(posterior, candidates, goal=goal).index
        regret = gains[:, gains.mean(0).argmax()] - gains[:, chosen]
        assert regret.mean() <= 5 * regret.std() / np.sqrt(1_000)


def test_learning_picks_a_batch_that_tells_as_much_as_the_exact_greedy_one():
    (X, y), candidates = linear_data(8), linear_data(60, seed=1)[0]
    cov = design(candidates) @ linear_regression(X, y).covariance @ design(candidates).T

    def information(rows):
        return np.linalg.slogdet(np.eye(len(rows)) + cov[np.ix_(rows, rows)] / NOISE**2)[1]

    greedy = []
    for _ in range(4):
        greedy.append(max(set(range(60)) - set(greedy), key=lambda at: information([*greedy, at])))
    chosen = pbnn.suggest(pbnn.fit(LINEAR, X, y, pbnn.Laplace()), candidates, goal="learn", n=4)
    naive, error = information(np.diag(cov).argsort()[-4:]), np.sqrt(2 / 1_000)  # of a log variance
    assert information(chosen.index) > information(greedy) - 5 * error > naive


@every_method
def test_every_method_picks_by_the_improvement_under_its_own_draws(method):
    draws = fitted(method).mean_draws(np.vstack([GRID, data()[0]])).reshape(-1, len(GRID) + 48)
    for goal, sign in {"max": 1, "min": -1}.items():
        gains = (sign * draws[:, :-48] - (sign * draws[:, -48:]).max(1, keepdims=True)).clip(0)
        chosen = pbnn.suggest(fitted(method), GRID, goal=goal, n=2).index
        regret = gains[:, gains.mean(0).argmax()] - gains[:, chosen[0]]
        assert chosen.is_unique and regret.mean() <= 5 * regret.std() * np.sqrt(2 / 1_000)


def test_rows_keep_their_index_and_columns_and_are_not_repeated():
    posterior, measured = fitted("gp"), data()[0]
    rows = np.vstack([measured[np.argsort(-data()[1])[:2]], GRID[:3], GRID[:3]])
    table = pd.DataFrame(rows, list("abcdefgh"), ["x0", "x1"]).assign(mean="mine")
    chosen = pbnn.suggest(posterior, table, n=5)
    assert set(chosen.index[:3]) == set("cde") and set(chosen.index[3:]) == set("ab")
    pd.testing.assert_frame_equal(chosen[table.columns], table.loc[chosen.index])
    np.testing.assert_allclose(chosen["predicted_mean"], posterior.predict(chosen).mean)
    with pytest.raises(pbnn.InputError, match="n is 6, but the candidates hold only 5 different"):
        pbnn.suggest(posterior, table, n=6)


def test_a_long_list_is_shortlisted_without_losing_the_best(monkeypatch):
    posterior = fitted("nuts")
    expected = pbnn.suggest(posterior, GRID).index
    monkeypatch.setattr("pbnn._workflow.suggestion._SHORTLIST", 40)
    monkeypatch.setattr("pbnn._workflow.suggestion._INCUMBENTS", 20)
    assert pbnn.suggest(posterior, GRID).index.equals(expected)


def test_one_of_several_targets_or_classes():
    assert pbnn.suggest(fitted("gp", "two-targets"), 2 * GRID, target="y1")["x1"].item() > 2
    classes = fitted("gp", "categorical")
    assert pbnn.suggest(classes, GRID, target="low")["label"].item() == "low"
    assert pbnn.suggest(classes, GRID, goal="learn", n=3).shape[0] == 3


@pytest.mark.parametrize(
    ("likelihood", "options", "message"),
    [
        ("gaussian", {"candidates": GRID[:, :1]}, "candidates: .*1 column, but the fit had 2"),
        ("gaussian", {"candidates": GRID[:0]}, "candidates: .*no rows"),
        ("gaussian", {"n": 0}, "n must be a whole number"),
        ("gaussian", {"goal": "best"}, "goal must be one of"),
        ("gaussian", {"target": "z"}, "no target 'z'"),
        ("two-targets", {}, "several targets.*'y0', 'y1'"),
        ("categorical", {}, "classes, which have no maximum.*'high', 'low', 'mid'"),
        ("categorical", {"target": "y", "goal": "min"}, "classes, which have no minimum"),
        ("categorical", {"target": "lo"}, "no class 'lo'. Did you mean 'low'"),
    ],
)
def test_bad_requests_are_named(likelihood, options, message):
    with pytest.raises(pbnn.InputError, match=message):
        pbnn.suggest(briefly_fitted("gp", likelihood), **{"candidates": GRID} | options)


@pytest.mark.filterwarnings("ignore:.*missing value")
@pytest.mark.parametrize("goal", ["max", "min", "learn"])
def test_a_candidate_with_a_gap_comes_last(goal):
    candidates = np.vstack([[np.nan, np.nan], 0.1 * GRID[:3], data()[0][:1]])
    assert pbnn.suggest(fitted("gp"), candidates, goal=goal, n=5).index[3:].tolist() == [4, 0]


def test_one_row_of_a_frame_is_one_candidate():
    row = pd.DataFrame({"id": ["a"], "x0": 0.1, "x1": 0.2}, index=[7]).iloc[0]
    assert pbnn.suggest(fitted("gp"), row).loc[7, ["id", "x1"]].tolist() == ["a", 0.2]
