"""Predictions at a Dask frame, against those at the same rows in memory."""

import pickle
import warnings

import cloudpickle
import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import torch
from pandas.testing import assert_frame_equal

import pbnn
from pbnn._results.lazy import _Sent
from tests.cases import BRIEF, briefly_fitted, data, quiet_fit, run_python, sized_data
from tests.shared_fits import shared

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::pbnn.InputWarning")]


def table(rows, seed=0):
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["a", "b"])
    X["site"] = rng.choice(["north", "south"], rows)
    X["name"] = [f"Patient {at % 12}" for at in range(rows)]
    return X, (np.sin(2 * X["a"]) + X["b"] + np.arange(rows) % 12 / 9).rename("y")


def awkward_rows(rows=60):
    """With gaps, unseen labels, new groups, a far row, and an index of their own."""
    X = table(rows, seed=1)[0].set_axis(pd.Index(np.arange(rows) * 3 + 7, name="id"))
    X.iloc[::7, 0], X.iloc[::9, 2], X.iloc[5, 1] = np.nan, "west", 50
    X.iloc[::4, 3], X.iloc[::11, 3] = "Stranger", None
    return X


@shared
def fit_of(name):
    model = pbnn.BNN(pbnn.MLP([4], bins=3 * (name == "hmc")), random_effects=["name"])
    if name == "stack":
        line = pbnn.BNN(pbnn.MLP(()), random_effects=["name"], standardize="robust")
        members = [quiet_fit(line, *table(80), pbnn.GPLimit()), fit_of("hmc"), fit_of("laplace")]
        pool = pbnn.Stack(dict(zip("abc", members, strict=True)))
        vars(pool)["_weights"] = np.array([0, 0.4, 0.6])  # the first still reads the rows
        return pool
    if name == "laplace":
        model = pbnn.BNN(pbnn.MLP(()), random_effects=["name"])
    return quiet_fit(model, *table(80), BRIEF[name])


def sent(fit):
    return pickle.loads(cloudpickle.dumps(_Sent(fit))).fit


@pytest.mark.parametrize("name", ["laplace", "hmc", "stack"])
def test_partitions_give_the_local_result(name):
    fit, X = fit_of(name), awkward_rows()
    expected, rows = fit.predict(X), dd.from_pandas(X, npartitions=7)
    lazy = fit.predict(rows)
    frame = lazy.to_frame(0.8)
    assert frame.divisions == rows.divisions
    assert_frame_equal(frame._meta, expected.to_frame(0.8)[:0])
    assert_frame_equal(frame.compute(scheduler="threads", num_workers=4), expected.to_frame(0.8))
    assert lazy.outside.compute().tolist() == expected.outside.tolist()
    assert_frame_equal(sent(sent(fit)).predict(X).to_frame(), expected.to_frame(), rtol=1e-12)


@pytest.mark.parametrize("likelihood", ["gaussian", "two-targets", "categorical"])
def test_each_member_is_the_local_one(likelihood):
    fit, X = briefly_fitted("dropout", likelihood), pd.DataFrame(data()[0]).add_prefix("x")
    local, lazy = fit.predict(X), sent(fit).predict(dd.from_pandas(X, npartitions=2))
    names = ["mean", "median", "std", "epistemic_std", "aleatoric_std"]
    if likelihood == "categorical":
        names = ["probs", "entropy", "mutual_information"]
        assert lazy.labels.compute().tolist() == local.labels.tolist()
        assert lazy.probs.columns.tolist() == lazy.classes.tolist() == local.classes.tolist()
        assert_frame_equal(lazy.to_frame().compute(), local.to_frame())
    else:
        np.testing.assert_allclose(lazy.quantile(0.2).compute(), local.quantile(0.2))
        np.testing.assert_allclose(dask.compute(*lazy.interval(0.5)), local.interval(0.5))
    for name in names:
        np.testing.assert_allclose(getattr(lazy, name).compute(), getattr(local, name))
    np.testing.assert_allclose(dask.compute(*lazy.interval(of="mean")), local.interval(of="mean"))


def test_an_exposure_a_module_and_an_empty_partition():
    X, y = sized_data("poisson")
    network = torch.nn.Linear(2, 1)
    fit = quiet_fit(pbnn.BNN(network, pbnn.Poisson(exposure="size")), X, y, pbnn.Laplace())
    rows = dd.from_pandas(X, npartitions=4)
    for one in (fit, sent(fit)):
        found = one.predict(rows.map_partitions(lambda part: part.loc[20:])).to_frame().compute()
        assert_frame_equal(found, fit.predict(X[20:]).to_frame())


def test_nothing_is_computed_and_mistakes_are_told_at_once():
    def unreadable(_):
        pytest.fail("a partition was read")

    fit, X = fit_of("hmc"), awkward_rows()
    lazy = fit.predict(rows := dd.from_map(unreadable, range(3), meta=X[:0]))
    assert lazy.to_frame().npartitions == lazy.mean.npartitions == 3
    assert repr(lazy) == "Lazy predictive of y at 3 partitions"
    for call, message in [
        (lambda: fit.predict(rows.drop(columns="b")), "no column 'b'"),
        (lambda: fit.predict(rows.astype({"b": str})), "'b' is text.*astype"),
        (lambda: np.asarray(lazy), "lazy"),
        (lambda: lazy.to_frame(90), "level"),
        (lambda: lazy.probs, "applies to classes"),
        (lambda: lazy.score(X["a"]), r"score needs all the rows.*X\.compute\(\)"),
        (lambda: lazy.cov, "cov needs all the rows"),
    ]:
        with pytest.raises(pbnn.InputError, match=message):
            call()


def test_errors_name_the_row_and_warnings_claim_no_count():
    fit, X = fit_of("hmc"), awkward_rows()
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit.predict(dd.from_pandas(X, npartitions=5)).mean.compute()
    assert sorted(str(one.message).split(",")[0].split(".")[0] for one in caught) == [
        "Column 'a' has missing values",
        "Column 'name' has missing values",
        "Column 'site' has levels that the fit never saw",
        "Some rows are outside what the fit saw",
    ]
    X.loc[157, "b"] = np.inf
    with pytest.raises(pbnn.InputError, match="Partition 4: Column 'b', row 157"):
        fit.predict(dd.from_pandas(X, npartitions=5)).mean.compute()


@pytest.mark.parametrize("name", ["laplace", "hmc", "stack"])
def test_the_graph_holds_no_training_row(name):
    def found_in(content):
        values = [*X["a"], *X["b"], *y, *fit._training.features[:, 0]]
        return sum(np.float64(one).tobytes() in content for one in values), b"Patient" in content

    fit, (X, y) = fit_of(name), table(80)
    rows = dd.from_pandas(awkward_rows().assign(name="Stranger"), npartitions=3)
    values, has_names = found_in(cloudpickle.dumps(fit.predict(rows).to_frame().optimize().dask))
    assert values < 10 and not has_names  # a median, or a knot, may be a row's value
    assert found_in(cloudpickle.dumps(fit)) == (320, True)  # so the search can find them


def test_whatever_needs_all_the_rows_still_takes_a_dask_frame():
    fit, (X, y) = fit_of("hmc"), table(30, seed=2)
    rows = dd.from_pandas(X, npartitions=2)
    assert_frame_equal(pbnn.compare({"fit": fit}, rows, y), pbnn.compare({"fit": fit}, X, y))
    assert_frame_equal(fit.gradient(rows).mean, fit.gradient(X).mean)
    estimator = pbnn.sklearn.BNNRegressor(method=pbnn.GPLimit()).fit(X[["a", "b"]], y)
    found = estimator.predict(rows)
    assert isinstance(found, np.ndarray) and found.tolist() == estimator.predict(X).tolist()


def test_dask_is_imported_only_for_its_frames(tmp_path):
    briefly_fitted("laplace").save(tmp_path / "fit.pbnn")
    code = "import sys, pbnn; pbnn.load('fit.pbnn').predict([[0, 0]]).to_frame()\n"
    assert run_python(code + "print('dask' in sys.modules)", cwd=tmp_path).strip() == "False"
