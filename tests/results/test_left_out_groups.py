"""Rows that are left out together, against fits that really do without them."""

import warnings

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge

import pbnn
from pbnn._data.clusters import ALONE
from pbnn._results.checking import baselines
from pbnn._results.checking.replicates import replicates
from pbnn._results.left_out import LeftOut
from pbnn.inference.holdout import Planner
from tests.cases import quiet_fit
from tests.grouped import exact, grouped_table, mixed_model
from tests.truths import MAX_Z

pytestmark = pytest.mark.slow


def visits(people=60, each=5, columns=6, seed=0, jitter=0.02):
    """The inputs say nothing of the target, but they tell who it is."""
    rng, who = np.random.default_rng(seed), np.arange(people).repeat(each)
    X = rng.normal(size=(people, columns))[who] + jitter * rng.normal(size=(len(who), columns))
    return X, rng.normal(size=people)[who] + 0.3 * rng.normal(size=len(who)), who


def clusters(X, model=pbnn.BNN(), y=None):  # noqa: B008
    return model._encode(X, np.arange(len(X)) if y is None else y).clusters


def left_out(posterior, draws=400):
    with torch.no_grad():
        rows = posterior._training_rows.grouped(posterior._training)
        return LeftOut.of(posterior._approximation, rows, draws)


def without_each_subject(X, y, columns=("subject", "site")):
    found = np.empty((2, len(X)))
    for out in ((X["subject"] == one).to_numpy() for one in X["subject"].unique()):
        truth = exact(X[~out], y[~out], X[out], columns)
        found[:, out] = truth.mean, truth.std
    return found


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("jitter", [0, 0.05])
def test_rows_with_nearly_the_same_inputs_are_a_cluster(seed, jitter):
    X, _, who = visits(seed=seed, jitter=jitter)
    found = clusters(X)
    assert (pd.Series(found).groupby(who).nunique() == 1).all() and len(set(found)) > 54
    np.testing.assert_array_equal(found, clusters(np.exp(X / 2), pbnn.BNN(standardize="robust")))


def test_ordinary_and_designed_tables_have_none():
    rng = np.random.default_rng(0)
    grid = np.indices((6, 6, 6)).reshape(3, -1).T
    curve = np.sin(rng.random((400, 1)) * np.arange(1, 6))
    sweeps = np.column_stack([rng.random((30, 4)).repeat(20, 0), np.tile(np.arange(20), 30)])
    plain = (rng.normal(size=(400, columns)) for columns in (1, 2, 3, 10))
    for X in (*plain, grid, grid.repeat(3, 0), curve, sweeps, rng.integers(2, size=(400, 6))):
        assert clusters(X) is None


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("rows", [100, 400, 2_000])
def test_columns_that_nearly_repeat_make_no_subjects(seed, rows):
    X, y = pbnn.datasets.robot_arm(rows, seed=seed)
    rng = np.random.default_rng(seed)
    surface = np.tanh(rng.normal(size=(rows, 2)) @ rng.normal(size=(2, 8)))
    assert clusters(X, y=y) is None and clusters(surface) is None


def test_the_year_of_a_visit_may_differ_unless_it_drives_the_target():
    X, y, who = visits()
    X = np.column_stack([X, year := np.arange(len(X)) % 5])
    assert (pd.Series(clusters(X, y=y)).groupby(who).nunique() == 1).all()
    assert clusters(X, y=y + year) is None


def test_few_or_large_levels_are_left_out_row_by_row():
    def of(sizes):
        X = pd.DataFrame({"who": np.arange(len(sizes)).repeat(sizes), "x": 1.0})
        return clusters(X, pbnn.BNN(random_effects=["who"]))

    assert of([4] * 10) is None and of([80] * 30) is None
    assert (of([4] * 30 + [80]) == [*np.arange(30).repeat(4), *[ALONE] * 80]).all()


def test_a_guards_folds_keep_clusters_whole():
    X, y, _ = visits(each=7)
    training = pbnn.BNN()._encode(X, y)
    rows = pbnn.BNN()._bind(training)[1].grouped(training)
    folds = Planner(min_rows=50, max_folds=5, max_fold_rows=500).plan(rows, torch.Generator())
    for fold in folds:
        assert torch.cat(fold).sort().values.equal(torch.arange(len(X)))
        assert not np.isin(*(training.clusters[part] for part in fold)).any()
    assert [len(fold.held_out) for fold in folds] == pytest.approx([84] * 5, abs=14)


@pytest.mark.parametrize(
    ("method", "columns"),
    [
        (pbnn.GPLimit(), ("subject", "site")),
        (pbnn.Laplace(), ("subject", "site")),
        (pbnn.Laplace(curvature="kron"), ("subject",)),
    ],
    ids=repr,
)
def test_a_gaussian_loses_a_whole_level_exactly(method, columns):
    X, y = grouped_table()
    outputs = left_out(quiet_fit(mixed_model(columns), X, y, method)).outputs
    found = outputs.mean.ravel(), outputs.variance.ravel() ** 0.5
    np.testing.assert_allclose(found, without_each_subject(X, y, columns), atol=1e-3)


def test_a_level_leaves_with_all_its_weight():
    (X, y), model = grouped_table(), mixed_model()
    counts = 1 + np.arange(len(X)) % 3
    posterior = quiet_fit(model, X, y, pbnn.Laplace(), sample_weight=counts, weight_kind="counts")
    mean, _ = without_each_subject(X.loc[X.index.repeat(counts)], y.repeat(counts))
    np.testing.assert_allclose(
        left_out(posterior).outputs.mean.ravel(), mean[counts.cumsum() - 1], atol=1e-3
    )


def test_chains_lose_it_to_their_monte_carlo_error():
    (X, y), draws = grouped_table(), 8_000
    posterior = quiet_fit(mixed_model(), X, y, pbnn.NUTS(draws=draws // 4, chains=4))
    found, (mean, std) = left_out(posterior, draws), without_each_subject(X, y)
    errors = ((found.weights * found.outputs.mean[..., 0]).sum(0).numpy() - mean) / std
    flattery = (found.outputs.mean[..., 0].mean(0).numpy() - mean) / std
    assert (np.abs(errors) < MAX_Z * found.weights.square().sum(0).sqrt().numpy()).all()
    assert errors.std() < flattery.std() / 4


def test_the_baselines_leave_out_the_same_clusters():
    X, y, _ = visits(30, 3)
    X = (X - X.mean(0)) / X.std(0)
    posterior = quiet_fit(pbnn.BNN(pbnn.MLP(()), standardize=False), X, y, pbnn.Laplace())
    fit = posterior._approximation, posterior._training, posterior._training_rows
    (target,) = replicates(*fit, np.random.default_rng(0))

    def errors(penalty):
        found = np.empty(len(y))
        for out in (target.clusters == one for one in set(target.clusters)):
            found[out] = Ridge(len(y) * penalty).fit(X[~out], y[~out]).predict(X[out])
        return (y - found.clip(y.min(), y.max())) ** 2

    np.testing.assert_allclose(baselines.constant_errors(target), errors(1e12), atol=1e-6)
    best = min(map(errors, baselines._PENALTIES), key=np.mean)
    np.testing.assert_allclose(baselines.linear_errors(target), best, atol=1e-6)
    assert 25 <= target.rows <= 45  # about one for each person


@pytest.mark.parametrize("seed", range(2))
def test_a_fit_that_learnt_who_is_who_is_found_out(seed):
    (X, y, _), (X_new, y_new, _) = visits(seed=seed), visits(400, 1, seed=seed + 10)
    line, guarded = (quiet_fit(pbnn.BNN(pbnn.MLP(n)), X, y, pbnn.Laplace()) for n in ((), [50]))
    learner = quiet_fit(pbnn.BNN(), X, y, pbnn.HMC(draws=100, warmup=60, chains=2, steps=60))
    assert learner.predict(X).score(y)["rmse"] < 0.4
    with warnings.catch_warnings(action="ignore"):
        fits = line, learner, guarded, pbnn.stack([line, learner])
        errors = [one.predict(X_new).score(y_new)["rmse"] for one in fits]
    assert max(errors[2:]) < 1.05 * errors[0] and errors[1] > 1.1 * errors[0]
