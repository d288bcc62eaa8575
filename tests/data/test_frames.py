import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
import torch

import pbnn
from tests.cases import data, expects_misfit, expects_outside, fitted, model

LINEAR = pbnn.BNN(pbnn.MLP(()))


def table(rows=60):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {
            "dose": rng.normal(size=rows),
            "site": rng.choice(["north", "south", "east"], rows),
            "smoker": rng.random(rows) < 0.5,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, rows), "D"),
            "batch": 0.1,
        }
    )
    effects = X["dose"] + 2 * (X["site"] == "south") - X["smoker"] + X["day"].dt.day_of_year / 100
    return X, (effects + 0.01 * rng.normal(size=rows)).rename("response")


def fit(X, y, bnn=LINEAR):
    return pbnn.fit(bnn, X, y, pbnn.Laplace())


@pytest.fixture(scope="module")
def posterior():
    return fit(*table())


def test_text_truth_values_and_dates_are_all_used(posterior):
    X, y = table()
    assert np.abs(posterior.predict(X).mean - y).max() < 0.05
    assert list(posterior.relevance().index) == list(X) and posterior.relevance()["batch"] == 0
    assert sum("site" in name for name in posterior.hyperparameters) == 1


@expects_outside
def test_columns_match_by_name_and_constants_are_harmless(posterior):
    X, _ = table()
    other = X.iloc[:, ::-1].assign(
        extra="text", batch=1e6, site=" " + X["site"].str.upper(), day=X["day"].astype(str)
    )
    other = other.rename(columns={"dose": " Dose"}).set_index(X.index + 100)
    frame = posterior.predict(other).to_frame()
    np.testing.assert_allclose(frame, posterior.predict(X).to_frame())
    assert frame.index.equals(other.index)
    with pytest.raises(pbnn.InputError, match="no column 'dose'. Did you mean 'doze'"):
        posterior.predict(X.rename(columns={"dose": "doze"}))


def test_one_row_in_any_form(posterior):
    X, _ = table()
    row = X.iloc[3].to_dict()
    for form in (X.iloc[3], row, [row], row | {"smoker": int(row["smoker"])}):
        np.testing.assert_allclose(posterior.predict(form).mean, posterior.predict(X).mean[3:4])


@expects_misfit
def test_unstandardised_data_of_the_wrong_size_are_pointed_out():
    X, y = data()
    with pytest.warns(pbnn.InputWarning, match="y is not standardised"):
        fit(X, 1000 * y, pbnn.BNN(pbnn.MLP(()), standardize=False))


def test_polars_and_categoricals_equal_pandas(posterior):
    X, y = table()
    expected = posterior.predict(X).mean
    polars = pl.from_pandas(X).with_columns(
        pl.col("site").cast(pl.Categorical), pl.col("day").cast(pl.Date)
    )
    for inputs, targets in [
        (polars, pl.from_pandas(y)),
        (X.astype({"site": "category"}).convert_dtypes(), y),
    ]:
        np.testing.assert_allclose(fit(inputs, targets).predict(inputs).mean, expected)


@pytest.mark.parametrize("convert", [np.ndarray.tolist, torch.from_numpy, pd.DataFrame])
def test_lists_tensors_and_frames_equal_arrays(convert):
    X, y = data()
    found = fit(convert(X), convert(y), model()).predict(convert(X)).mean
    np.testing.assert_allclose(np.ravel(found), fitted("laplace").predict(X).mean, rtol=1e-6)


def test_a_column_keeps_its_type():
    X = pd.DataFrame({"code": pd.Categorical(["007", "12", "A"] * 5), "size": np.arange(15.0)})
    posterior = fit(X, np.tile([0.0, 5, 9], 5) + 0.01 * np.sin(np.arange(15)))
    as_numbers = posterior.predict(pd.DataFrame({"code": [7, 12.0], "size": ["1", "2"]}))
    np.testing.assert_allclose(as_numbers.mean, [0, 5], atol=0.1)
    with pytest.raises(pbnn.InputError, match="'size', row 0: 'big' is not a number"):
        posterior.predict(pd.DataFrame({"code": ["A"], "size": ["big"]}))


def test_each_repair_warns_once_with_its_column_and_count():
    X, y = table()
    X.loc[:2, "dose"], X.loc[10:13, "site"], y[58:] = np.nan, None, np.nan
    X["patient"] = [f"P{n}" for n in range(60)]
    with pytest.warns(pbnn.InputWarning) as caught:
        posterior = fit(X, y)
    expected = [
        "'response': 2 rows with no value",
        "'patient' is left out: with 58",
        "'dose': 3 missing",
        "'site': 4 missing",
    ]
    assert len(caught) == 4 and all(
        part in str(w.message) for part, w in zip(expected, caught, strict=True)
    )
    assert {warning.filename for warning in caught} == {__file__}

    new = X[10:20].assign(site="west").drop(columns="patient")
    with pytest.warns(pbnn.InputWarning, match="'site': 10 rows with a level .*'west'") as caught:
        unseen = posterior.predict(new).mean
    assert len(caught) == 1
    with warnings.catch_warnings(action="ignore"):
        each = [posterior.predict(new.assign(site=one)).mean for one in X["site"].dropna().unique()]
        assert np.isfinite(posterior.predict(X).mean).sum() == 60
    assert ((np.min(each, 0) < unseen) & (unseen < np.max(each, 0))).all()


@pytest.mark.filterwarnings("ignore::pbnn.InputWarning")
def test_the_network_is_told_which_values_were_missing():
    x = np.where(np.arange(40) % 4, np.linspace(-1, 1, 40), np.nan)
    y = np.nan_to_num(x, nan=5.0) + 0.01 * np.sin(np.arange(40))
    np.testing.assert_allclose(fit(x, y).predict([np.nan, 0.0]).mean, [5, 0], atol=0.05)


@pytest.mark.parametrize("labels", [[3, 10], [False, True], ["a", "A"], [1.0, 2.0]], ids=str)
def test_labels_come_back_as_they_went_in(labels, tmp_path):
    x = np.linspace(-1, 1, 20)
    y = np.array(labels)[(x > 0).astype(int)]
    fit(x, y, pbnn.BNN(pbnn.MLP(()), pbnn.Bernoulli())).save(tmp_path / "fit.pbnn")
    found = pbnn.load(tmp_path / "fit.pbnn").predict(x).labels
    assert found.dtype == y.dtype and (found == y).all()


def test_several_targets_match_by_name():
    X, y = data("two-targets")
    y = pd.DataFrame(y, columns=["a", "b"])
    predictive = fit(X, y).predict(X)
    np.testing.assert_array_equal(
        predictive.log_prob(y[["b", "a"]]), predictive.log_prob(y.to_numpy())
    )
    assert list(predictive.to_frame())[4:6] == ["a_upper", "b_mean"]


X4, Y4 = np.arange(8.0).reshape(4, 2), np.arange(4.0)
FRAME = pd.DataFrame({"a": Y4, "b": Y4**2}, index=[5, 6, 7, 8])


@pytest.mark.parametrize(
    ("X", "y", "likelihood", "message"),
    [
        (X4, [0, np.nan, 2, 3], "gaussian", "NaN in 1 row, first in row 1"),
        (X4, [0, 1, np.inf, 3], "gaussian", "row 2: the value is infinite"),
        (X4, pd.Series([np.nan] * 4), "gaussian", "No row has a value"),
        (X4, Y4[:3], "gaussian", "X has 4 rows, but y has 3"),
        (X4[:0], Y4[:0], "gaussian", "no rows"),
        (X4[:, :0], Y4, "gaussian", "no columns"),
        (X4, None, "gaussian", "Give the targets"),
        ("data.csv", Y4, "gaussian", "X must be an array"),
        ([[1, 2], [3], [4, 5], [6, 7]], Y4, "gaussian", "differ in length"),
        (np.where(X4 == 5, -np.inf, X4), Y4, "gaussian", "'x1', row 2: the value is infinite"),
        (X4 * 1j, Y4, "gaussian", "complex"),
        (X4.reshape(4, 2, 1), Y4, "gaussian", "an MLP takes rows by columns"),
        ({"a": ["1", "2", "3..5", "4"]}, Y4, "gaussian", "'a', row 2: '3..5' is not a number"),
        (FRAME[["a", "a"]], Y4, "gaussian", "more than one column called 'a'"),
        (FRAME, FRAME["b"], "gaussian", "'b' is also a column of X"),
        (FRAME[["a"]], FRAME["b"][::-1], "gaussian", "different orders"),
        (X4, list("abab"), "gaussian", r"holds labels.*Categorical\(\)"),
        (X4, list("aaaa"), "categorical", "only one class, 'a'"),
        (X4, list("abca"), "bernoulli", r"has 3.*Use Categorical"),
        (X4, Y4 / 2, "categorical", "row 1: 0.5 is no class"),
        (X4, X4, "categorical", "one column of labels"),
        (X4, Y4 - 1, "poisson", "row 0: -1.0 is not a count"),
    ],
)
def test_bad_data_are_refused_with_their_cause(X, y, likelihood, message):
    with pytest.raises(pbnn.InputError, match=message):
        pbnn.fit(model(likelihood), X, y)
