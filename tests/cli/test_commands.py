import io
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import image

import pbnn
from pbnn._cli import choices
from pbnn.inference.built_in import METHODS as BUILT_IN_METHODS
from pbnn.models.likelihoods.built_in import LIKELIHOODS
from tests.cases import METHODS, ROOT, run_python, shared_file


def frame(text):
    return pd.read_csv(io.StringIO(text))


def test_fit_predict_and_diagnose_equal_the_api(run):
    fit = run(
        "fit data.csv --target Y --ignore grade --inference laplace --hidden 4,3 --bins 2 --seed 2",
        "-o fit.pbnn",
    )
    assert (
        fit.code == 0
        and "Regression of 'y', with the gaussian" in fit.err
        and "MLP([4, 3], skip=True, bins=2)" in fit.out
    )
    table = pbnn.read_table("data.csv")
    X, y = table[["a", "b"]], table["y"]
    chosen = replace(pbnn.BNN.for_data(X, y), network=pbnn.MLP([4, 3], skip=True, bins=2))
    expected = pbnn.fit(chosen, X, y, pbnn.Laplace(), seed=2)
    predicted = run("predict fit.pbnn data.csv --level 0.5")
    assert predicted.out.startswith("mean,std,epistemic_std,lower,upper\n") and predicted.err == ""
    np.testing.assert_allclose(frame(predicted.out), expected.predict(table).to_frame(0.5))
    assert run("predict fit.pbnn data.csv --level 0.5 -o out.csv").out == ""
    assert pd.read_csv("out.csv").equals(frame(predicted.out))
    assert run("diagnose fit.pbnn").out.strip() == repr(expected.diagnostics())


@pytest.mark.parametrize(
    ("options", "said", "header"),
    [
        (
            "--target grade",
            "Classification of 'grade', with the categorical",
            "label,p_high,p_low,p_mid,entropy,mutual_information",
        ),
        (
            "--target y --target b",
            "Regression of 'y', 'b'",
            "y_mean,y_std,y_epistemic_std,y_lower,y_upper,b_mean",
        ),
        ("--target y --likelihood student-t", "student-t likelihood", "mean,std"),
        (f"--target y --model {ROOT}/models/mackay-toy.toml", "gaussian", "mean,std"),
    ],
)
@pytest.mark.slow
def test_the_command_says_what_it_chose(run, options, said, header):
    assert (
        said
        in run(
            "fit data.csv --hidden 3 -o fit.pbnn --inference",
            ROOT / "inference/laplace-textbook.toml",
            options,
        ).err
    )
    assert run("predict fit.pbnn data.csv").out.startswith(header)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("fit data.csv --target grdae -o f", "no column 'grdae'. Did you mean 'grade'?"),
        ("fit data.csv --target y --ignore c -o f", "no column 'c'"),
        ("fit absent.csv --target y -o f", "Cannot read absent.csv"),
        ("fit data.csv --target y -o nowhere/f", "Cannot write nowhere/f"),
        ("fit data.csv --target y -o data.csv", "also an input"),
        ("fit data.csv --target y --inference nut -o f", "Did you mean 'nuts'?"),
        ("fit data.csv --target y --bins -1 -o f", "--bins must be a whole number"),
        ("fit data.csv --target y --hidden wide -o f", "--hidden must be widths"),
        ("fit data.csv --target grade --likelihood gaussian -o f", "holds labels"),
        ("fit data.csv --target y --model data.csv -o f", "not valid TOML"),
        ("predict data.csv data.csv", "not a pbnn archive"),
        ("predict data.csv data.csv --level 90", "--level must be"),
        ("compare data.csv --target y --folds 100", "only 48 rows"),
    ],
)
def test_bad_input_exits_2_with_one_message_before_any_fit(run, monkeypatch, arguments, message):
    monkeypatch.setattr(pbnn.NUTS, "_infer", lambda *_: pytest.fail("the fit began"))
    outcome = run(arguments)
    assert (outcome.code, outcome.out, outcome.err.count("error:")) == (2, "", 1)
    assert message in outcome.err.splitlines()[-1]


def test_prediction_reads_only_the_fits_columns_as_their_types(run, tmp_path):
    rows = [
        f"{code},{n},{value + n / 100}"
        for n in range(8)
        for code, value in [("01", 0), ("1", 5), ("x", 9)]
    ]
    (tmp_path / "codes.csv").write_text("\n".join(["code,n,y", *rows]))
    (tmp_path / "new.csv").write_text("junk;N;Code\n1;0;1\n2;0;01\noops;0;1\n")
    assert (
        run("fit codes.csv --target y --text code --hidden 0 --inference gp -o fit.pbnn").code == 0
    )
    np.testing.assert_allclose(
        frame(run("predict fit.pbnn new.csv").out)["mean"], [5, 0, 5], atol=0.1
    )


def test_codes_with_gaps_stay_whole_and_a_skipped_line_is_pointed_out(run, tmp_path):
    (tmp_path / "codes.csv").write_text("x,y\n1,1\n2,1\n,\n3,NA\n4,2\n5,2\n")
    run("fit codes.csv --target y --likelihood categorical --inference gp -o fit.pbnn")
    outcome = run("predict fit.pbnn codes.csv")
    assert outcome.out.startswith("label,p_1,p_2,") and "from line 4" in outcome.err


def test_labels_stay_text(run):
    table = pd.read_csv("data.csv").rename(columns={"grade": "[red]\x1bc"})
    table.iloc[:, 3] = table.iloc[:, 3].map({"low": "=SUM(A1)", "mid": "$x^2$", "high": "[red]"})
    table.to_csv("odd.csv", index=False)
    fit = run("fit odd.csv --target [red]\x1bc --hidden 3 --inference laplace -o fit.pbnn")
    assert "Posterior of [red]\\x1bc" in fit.out and "\x1b" not in fit.out + fit.err
    assert set(frame(run("predict fit.pbnn odd.csv").out)["label"]) == {
        "'=SUM(A1)",
        "$x^2$",
        "[red]",
    }


def test_a_failed_fit_is_saved_and_warns_wherever_it_is_used(run, tmp_path):
    (tmp_path / "short.toml").write_text("method = 'nuts'\ndraws = 10\nwarmup = 30")
    for arguments in ("fit data.csv --target y --inference short.toml -o f", "predict f data.csv"):
        outcome = run(arguments)
        assert (outcome.code, outcome.err.count("warning: The fit failed")) == (0, 1)


@pytest.mark.slow
def test_compare_and_report(run, tmp_path):
    quick = ROOT / "inference/nuts-quick.toml"
    lines = run(
        "compare data.csv --target y --hidden 3 --folds 2 --inference gp --inference", quick
    ).out.splitlines()
    assert {"gp", "linear", "constant"} < {line.split()[0] for line in lines[1:5]}
    assert {"diff_se", "rmse", "mean_gap", "verdict"} <= set(lines[0].split())
    run("fit data.csv --target grade --hidden 3 --inference laplace -o fit.pbnn")
    assert run("report fit.pbnn --test data.csv -o page.html").code == 0
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert "The fit has seen them all" in page and "AUC" in page and "Linear model" in page


@pytest.mark.slow
def test_demo(run, monkeypatch):
    for name in ("Laplace", "Dropout", "NUTS"):
        monkeypatch.setattr(pbnn, name, lambda name=name: METHODS[name.lower()])
    outcome = run("demo")
    assert outcome.code == 0 and "R-hat" in outcome.out
    ranked = [line.split()[0] for line in outcome.out.splitlines()[-4:]]
    assert set(ranked) == {"Laplace", "Dropout", "NUTS", "Linear"} and ranked[0] != "Linear"
    assert "\nLinear, " in outcome.out and "does not reproduce" not in outcome.err
    assert image.imread("pbnn-demo.png").std() > 0.05


def test_help_imports_no_torch():
    code = """
import sys
from pbnn._cli import main
for arguments in (["--help"], ["fit", "--help"], ["--version"]):
    try:
        main(arguments)
    except SystemExit as stopped:
        assert not stopped.code
assert not {"torch", "pandas", "numpy"} & set(sys.modules)
"""
    assert "--target" in run_python(code)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("target", ["species", "body_mass_g"])
@pytest.mark.slow
def test_penguins_need_no_preparation(run, monkeypatch, target, method):
    path = shared_file("penguins.csv")
    monkeypatch.setattr("pbnn._cli.choices._method", METHODS.get)
    assert (
        run("fit", path, "--target", target, "--inference", method, "--hidden 5 -o fit.pbnn").code
        == 0
    )
    predicted, truth = frame(run("predict fit.pbnn", path).out), pd.read_csv(path)[target]
    assert len(predicted.dropna()) == 344
    if target == "species":
        assert (predicted["label"] == truth).mean() > 0.97
    else:
        assert (predicted["mean"] - truth).std() < 320


def test_help_names_every_method_and_likelihood(run):
    words = set(re.findall(r"[\w-]+", run("fit --help").out))
    assert {*BUILT_IN_METHODS, *LIKELIHOODS} <= words


def test_the_commands_name_methods_and_likelihoods_as_files_do():
    assert (choices.METHODS, choices.LIKELIHOODS) == (BUILT_IN_METHODS, LIKELIHOODS)


def test_encoding_skip_and_missing_reach_the_reader(run):
    table = pd.read_csv("data.csv").assign(town=["Plzeň", "Šťáhlavy"] * 24)
    table.loc[3, "a"] = -999
    Path("cz.csv").write_bytes(("a,b,c,d,e\n" + table.to_csv(index=False)).encode("cp1250"))
    flags = "--encoding cp1250 --skip 1 --missing -999"
    run("fit cz.csv --target y --ignore grade --hidden 0 --inference gp -o cz.pbnn", flags)
    X = pbnn.load("cz.pbnn").training_data[0]
    assert X["a"].isna().sum() == 1 and set(X["town"]) == {"Plzeň", "Šťáhlavy"}
    assert len(run("predict cz.pbnn cz.csv", flags).out.splitlines()) == 49


@pytest.mark.slow
def test_a_report_reads_the_columns_that_qualified_the_fit(run, tmp_path):
    table = pd.read_csv("data.csv")[["a", "y"]]
    table = table.assign(
        y=table["y"].clip(upper=11), cut=1 * (table["y"] > 11), w=0.5 + table.index % 2
    )
    table.to_csv("cut.csv", index=False)
    table.rename(columns={"cut": "other"}).drop(columns="w").to_csv("renamed.csv", index=False)
    run("fit cut.csv --target y --hidden 0 --inference gp --censored cut --sample-weight w -o f")
    predictive = pbnn.load("f").predict(table)
    for options, weight in [("cut.csv", table["w"]), ("renamed.csv --censored other", None)]:
        outcome = run("report f -o page.html --test", options)
        assert outcome.code == 0 and ("scored without it" in outcome.err) == (weight is None)
        scores = predictive.score(table["y"], censored=table["cut"], sample_weight=weight)
        page = (tmp_path / "page.html").read_text(encoding="utf-8")
        assert f"<th>Log-likelihood</th><td>{scores['log_likelihood']:.2f}<" in page
    assert "censored from 'cut', which is not here" in run("report f --test renamed.csv -o p").err
    assert "names a column of --test" in run("report f --censored cut -o p").err
