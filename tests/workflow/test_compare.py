import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.model_selection import GroupKFold, KFold, PredefinedSplit, TimeSeriesSplit

import pbnn
from pbnn._workflow.comparison import beside_baselines
from pbnn._workflow.splits import split_rows
from tests.cases import data, expects_misfit, fitted, model, quiet_fit
from tests.truths import LINEAR, NOISE, design, linear_data, linear_regression


def fits(likelihood="gaussian"):
    return {method: fitted(method, likelihood) for method in ("laplace", "dropout", "nuts")}


@pytest.mark.slow
def test_held_out_table_has_paired_errors_and_distances_from_the_sampler():
    X, y = data(rows=100, seed=1)
    table = pbnn.compare(fits(), X, y)
    predictions = {name: posterior.predict(X) for name, posterior in fits().items()}
    best, nuts = predictions[table.index[0]].log_prob(y), predictions["nuts"]
    assert table["log_likelihood"].is_monotonic_decreasing
    for name, predictive in predictions.items():
        row, own = table.loc[name], predictive.log_prob(y)
        assert row[list(predictive.score(y))].to_dict() == pytest.approx(predictive.score(y))
        assert (row["diff"], row["diff_se"]) == pytest.approx(
            (np.mean(own - best), stats.sem(own - best))
        )
        assert row["mean_gap"] == pytest.approx(
            np.linalg.norm(predictive.mean - nuts.mean) / np.linalg.norm(nuts.std)
        )
        assert row["spread_ratio"] == pytest.approx(np.median(predictive.std / nuts.std))
    assert "mean_gap" not in pbnn.compare({name: fitted(name) for name in ("gp", "svi")}, X, y)


@pytest.mark.parametrize("likelihood", ["gaussian", "categorical"])
def test_loo_table_says_where_it_is_optimistic(likelihood):
    table = pbnn.compare(fits(likelihood))
    assert table["note"].str.contains("optimistic").to_dict() == {
        "laplace": True,
        "dropout": True,
        "nuts": False,
    }
    assert table["note"].str.contains("K-fold").equals(table["bad_pareto_k"] > 0.05)


def test_loo_recommends_k_fold_when_every_row_is_influential():
    X, y = linear_data(4)
    row = pbnn.compare({"fit": pbnn.fit(LINEAR, X, y, pbnn.Laplace())}).iloc[0]
    assert row["bad_pareto_k"] > 0.2 and "K-fold" in row["note"]


def test_unlike_fits_are_refused():
    other_rows = quiet_fit(model(), *data(seed=3), pbnn.GPLimit())
    for arguments, message in [
        ([{"a": fitted("gp"), "b": other_rows}], "different rows"),
        ([{"a": fitted("gp"), "b": fitted("gp", "bernoulli")}], "different targets"),
        ([[fitted("gp")]], "fits by name"),
        ([fits(), data()[0]], "both X and y"),
    ]:
        with pytest.raises(pbnn.InputError, match=message):
            pbnn.compare(*arguments)


def test_one_row_a_fold_is_exact_leave_one_out():
    X, y = linear_data(12)
    table = pbnn.cross_validate(LINEAR, X, y, pbnn.Laplace(), folds=12)
    parts = [linear_regression(np.delete(X, n, 0), np.delete(y, n)).at(X[[n]]) for n in range(12)]
    mean, variance = np.array(parts)[..., 0].T
    np.testing.assert_allclose(
        sorted(table["log_likelihood"]),
        sorted(stats.norm.logpdf(y, mean, np.sqrt(variance + NOISE**2))),
    )


def held_out_rows(training, folds, groups=None):
    splits = split_rows(training, training.observed, folds, groups, 0)
    return np.array([np.isin(range(len(training.rows)), one.held_out) for one in splits])


@expects_misfit
def test_a_fold_is_standardised_by_its_own_training_rows():
    (X, y), bnn = (
        data(),
        pbnn.BNN(pbnn.MLP(()), pbnn.Gaussian(0.5), pbnn.Prior(weight=0.1, bias=0.1)),
    )
    held = held_out_rows(bnn._encode(X, y), 3)[1]
    expected = pbnn.fit(bnn, X[~held], y[~held], pbnn.GPLimit()).predict(X[held]).score(y[held])
    assert pbnn.cross_validate(bnn, X, y, pbnn.GPLimit(), folds=3).loc[
        1, list(expected)
    ].to_dict() == pytest.approx(expected)


def test_folds_keep_class_shares_and_survive_a_class_of_one():
    X, y = data("categorical")
    y[0] = "odd"
    masks = held_out_rows(model("categorical")._encode(X, y), 4)
    assert (masks.sum(0) == 1).all()
    assert all(np.ptp(masks[:, y == label].sum(1)) <= 1 for label in set(y))
    table = pbnn.cross_validate(
        pbnn.BNN(pbnn.MLP(()), pbnn.Categorical()), X, y, pbnn.Laplace(), folds=4
    )
    assert table["rows"].sum() == 48 and np.isfinite(table["log_likelihood"]).all()


@pytest.mark.parametrize("splitter", [TimeSeriesSplit(3), GroupKFold(3)], ids=repr)
def test_a_splitters_folds_are_scored_as_if_fitted_by_hand(splitter):
    (X, y), groups = linear_data(40), np.arange(40) // 5
    groups = groups if isinstance(splitter, GroupKFold) else None
    table = pbnn.cross_validate(LINEAR, X, y, pbnn.Laplace(), folds=splitter, groups=groups)
    for (_, found), (kept, held) in zip(
        table.iterrows(), splitter.split(X, y, groups), strict=True
    ):
        mean, _ = linear_regression(X[kept], y[kept]).at(X[held])
        assert found["rmse"] == pytest.approx(np.sqrt(np.mean((mean - y[held]) ** 2)))


@pytest.mark.parametrize("seed", [0, 2**40])
def test_there_may_be_more_folds_than_any_class_has_rows(seed):
    X, y = data("categorical", 12)
    splits = split_rows(model("categorical")._encode(X, y), y, 12, None, seed)
    assert sorted(one.held_out.item() for one in splits) == list(range(12))


def test_a_number_of_folds_keeps_groups_whole():
    (X, y), groups = linear_data(40), pd.Series(np.arange(40) % 7)
    masks = held_out_rows(LINEAR._encode(X, y), 3, groups)
    assert (masks.sum(0) == 1).all()
    assert sum(groups[mask].nunique() for mask in masks) == 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"groups": [1, 2]}, "one label for each of 30 rows"),
        ({"groups": "subject"}, "not a column's name"),
        ({"groups": [1] * 29 + [None]}, "row 29: there is no label"),
        ({"groups": [1, 2] * 15}, "folds is 5, but the rows form 2 groups"),
        ({"folds": GroupKFold(3)}, "cannot split these rows.*groups"),
        ({"folds": "five"}, "if not a splitter"),
    ],
)
def test_bad_folds_are_named(options, message):
    with pytest.raises(pbnn.InputError, match=message):
        pbnn.cross_validate(LINEAR, *linear_data(), pbnn.Laplace(), **options)


def test_baselines_are_the_mean_and_least_squares_and_a_network_is_told_if_it_ties():
    X, y = data(rows=300, seed=1)
    table, shortfall = beside_baselines(fitted("gp"), X, y)
    old_X, old_y = data()
    line = design(X) @ np.linalg.lstsq(design(old_X), old_y)[0]
    expected = [np.sqrt(np.mean((guess - y) ** 2)) for guess in (line, old_y.mean())]
    np.testing.assert_allclose(table.loc[["linear", "constant"], "rmse"], expected, rtol=0.02)
    assert shortfall is None
    X, y = linear_data(300)
    straight = pbnn.fit(model(), X[:100], y[:100], pbnn.GPLimit())
    assert (
        "not clearly better than a linear model" in beside_baselines(straight, X[100:], y[100:])[1]
    )
    assert "not clearly better than a constant" in beside_baselines(straight, X[100:], y[:99:-1])[1]


def test_auc_is_the_share_of_pairs_in_the_right_order():
    (X, y), posterior = data("bernoulli", seed=1), fitted("gp", "bernoulli")
    p = posterior.predict(X).probs[:, 1]
    expected = (p[y == "yes", None] > p[y == "no"]).mean()
    assert pbnn.compare({"gp": posterior}, X, y).loc["gp", "auc"] == pytest.approx(expected)


@pytest.mark.filterwarnings("ignore:Target 'y'")
def test_a_splitter_counts_the_rows_that_have_no_target():
    X, y = linear_data(40)
    gappy, method = pd.Series(y).mask(np.isin(range(40), [0, 1, 2, 39])), pbnn.GPLimit()
    last = PredefinedSplit([-1] * 30 + [0] * 10)
    found = pbnn.cross_validate(LINEAR, X, gappy, method, folds=last)
    expected = pbnn.fit(LINEAR, X[3:30], y[3:30], method).predict(X[30:39]).score(y[30:39])
    assert found.loc[0, list(expected)].to_dict() == pytest.approx(expected)
    for folds, cause in [(PredefinedSplit([0] * 9 + [1] * 41), "cannot split"), (KFold, "folds")]:
        with pytest.raises(pbnn.InputError, match=cause):
            pbnn.cross_validate(LINEAR, X, gappy, method, folds=folds)
