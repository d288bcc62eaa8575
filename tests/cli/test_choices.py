"""The model that a command chooses, and the columns that qualify its target."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pbnn
from tests.cases import BRIEF, SIZED, data, qualified, sized_data


@pytest.fixture
def table(run, monkeypatch):
    monkeypatch.setattr("pbnn._cli.choices._method", BRIEF.get)
    (X, y, given), (_, counts) = qualified("gaussian", 120), data("negative-binomial", 120)
    columns = {"a": X[:, 0], "b": X[:, 1], "price": np.exp(y / 3), "visits": counts}
    columns["spent"] = columns["price"] * (X[:, 0] > np.median(X[:, 0]))
    table = pd.DataFrame(columns | given | {"grade": data("ordinal", 120)[1]})
    table.to_csv("data.csv", index=False)
    return pbnn.read_table("data.csv")


@pytest.mark.parametrize(
    ("options", "likelihood", "transform", "skip"),
    [
        ("--target price", pbnn.Mixture(), "power", True),
        ("--target price --inference gp", pbnn.Gaussian(), "power", True),
        ("--target price --hidden 0", pbnn.Gaussian(), None, False),
        ("--target price --likelihood gaussian", pbnn.Gaussian(), None, False),
        ("--target price --likelihood gaussian --transform log", pbnn.Gaussian(), "log", False),
        ("--target price --transform none", pbnn.Mixture(), None, True),
        ("--target spent --transform log", pbnn.Hurdle(pbnn.Gaussian()), "log", True),
        ("--target visits", pbnn.NegativeBinomial(), None, True),
        ("--target visits --y-std y_std", pbnn.Gaussian(), "power", True),
        ("--target grade --order low,mid,high", pbnn.Ordinal(["low", "mid", "high"]), None, False),
    ],
)
@pytest.mark.slow
def test_what_is_chosen(run, table, options, likelihood, transform, skip):
    outcome = run("fit data.csv --inference hmc --hidden 2 -o fit.pbnn", options)
    chosen = pbnn.load("fit.pbnn").model
    assert (chosen.likelihood, chosen.transform, chosen.network.skip) == (
        likelihood,
        transform,
        skip,
    )
    assert (repr(chosen) in outcome.err and "The target" in outcome.err) == skip
    header = run("predict fit.pbnn data.csv").out.partition("\n")[0]
    assert header in (
        "mean,std,epistemic_std,lower,upper",
        "label,p_low,p_mid,p_high,entropy,mutual_information",
    )


@pytest.mark.slow
def test_qualifying_columns_equal_the_apis_arguments_and_are_no_inputs(run, table):
    flags = "--sample-weight sample_weight --y-std y_std --censored censored --ignore grade"
    assert run("fit data.csv --target price --hidden 0 --inference gp -o f", flags).code == 0
    X, names = table[["a", "b", "visits", "spent"]], ("sample_weight", "y_std", "censored")
    given = {name: table[name] for name in names}
    expected = pbnn.fit(pbnn.BNN(pbnn.MLP(())), X, table["price"], pbnn.GPLimit(), **given)
    np.testing.assert_allclose(pbnn.load("f").predict(X).mean, expected.predict(X).mean)
    assert (
        "concordance" in run("compare data.csv --target price --hidden 0 --inference gp", flags).out
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--target price --sample-weight a", "sample_weight, row 3: -0.535669 is not a weight"),
        ("--target price --y-std error", "no column 'error'"),
        ("--target price --y-std price", "both --target and --y-std"),
        ("--target price --sample-weight a --ignore a", "both --sample-weight and --ignore"),
        ("--target price --censored grade", "censored: Column 'grade'"),
        ("--target a --transform log", "row 3: -0.535669"),
        ("--target grade --transform log", "transform is for real targets"),
        ("--target grade --likelihood ordinal", "--order"),
        ("--target grade --order low,high", "row 1: mid is not in the order"),
        ("--target grade --likelihood categorical --order low,high", "--order is for"),
        ("--target visits --exposure a", "Column 'a', row 3: -0.535669"),
        ("--target price --likelihood hurdle --transform none", "cannot keep a hurdle's amounts"),
        ("--target visits --likelihood binomial", "--trials COL"),
        (
            "--target visits --likelihood poisson --trials a",
            "--trials is for --likelihood binomial",
        ),
    ],
)
def test_bad_values_are_named(run, table, options, message):
    outcome = run("fit data.csv --inference hmc -o f", options)
    assert outcome.code == 2 and message in outcome.err.splitlines()[-1]


@pytest.mark.parametrize("target", ["price", "visits"])
@pytest.mark.slow
def test_a_test_target_outside_the_chosen_support_is_a_warning(run, table, target):
    run("fit data.csv --inference hmc --hidden 2 -o f --target", target)
    table.assign(**{target: table[target] - 10.5}).to_csv("test.csv", index=False)
    outcome = run("report f --test test.csv -o page.html")
    assert outcome.code == 0 and "warning: y is outside what the fit can predict" in outcome.err
    page = Path("page.html").read_text(encoding="utf-8")
    assert "rows impossible" in page and "<th>Log-likelihood</th><td>−∞</td>" in page


@pytest.mark.parametrize(
    ("options", "name"),
    [
        ("--exposure size", "negative-binomial with exposure"),
        ("--exposure size --likelihood poisson", "poisson with exposure"),
        ("--trials size --hidden 0", "binomial"),
        ("--model model.toml", "binomial"),
    ],
)
@pytest.mark.slow
def test_an_exposure_or_trials_stay_with_the_fit(run, table, options, name):
    X, y = sized_data(name)
    X.assign(count=y)[:40].to_csv("old.csv", index=False)
    X.assign(count=y)[40:].to_csv("new.csv", index=False)
    Path("model.toml").write_text('[likelihood]\nkind = "binomial"\ntrials = "size"')
    assert run("fit old.csv --target count --inference hmc --hidden 2 -o f", options).code == 0
    assert run("update f new.csv").code == run("predict f new.csv -o out.csv").code == 0
    posterior = pbnn.load("f")
    assert posterior.model.likelihood == SIZED[name]
    np.testing.assert_array_equal(posterior.training_data[0]["size"], X["size"])
    expected = posterior.predict(X[40:]).mean
    np.testing.assert_allclose(pd.read_csv("out.csv")["mean"], expected, rtol=1e-5)
    X.assign(size=-X["size"]).to_csv("bad.csv", index=False)
    assert "Column 'size', row 1: -" in run("predict f bad.csv").err


@pytest.mark.slow
def test_with_no_model_or_method_it_fits_a_stack(run):
    done = run("fit data.csv --target y --ignore grade --effort 0.2 -o f.pbnn")
    assert done.code == 0 and done.out.startswith("Stack of 4 fits") and "weight 0." in done.out
    assert run("predict f.pbnn data.csv").out.startswith("mean,std,")
    Path("page.html").write_text("<!doctype html>\n<title>Stack of y</title>")
    assert run("report f.pbnn -o page.html").code == 0  # over an earlier report
    assert "<title>Stack of y</title>" in Path("page.html").read_text(encoding="utf-8")
    refused = run("fit data.csv --target y --effort 2 --inference laplace -o g.pbnn")
    assert refused.code == 2 and "--effort is for the default stack" in refused.err
    refused = run("fit data.csv --target y --inference auto --draws 50 -o g.pbnn")
    assert refused.code == 2 and "auto chooses the draws and chains itself" in refused.err
    one = run("fit data.csv --target y --ignore grade --hidden 0 --inference auto -o g.pbnn")
    assert one.out.startswith("Posterior of y") and "nuts" in one.out
