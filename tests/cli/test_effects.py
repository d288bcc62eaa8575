"""`pbnn contrast` and `pbnn explain`."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pbnn

QUICK = "--hidden 0 --inference laplace"


@pytest.fixture
def table(run):
    table = pd.read_csv("data.csv").rename(columns={"grade": "=grade"})
    table["=grade"] = table["=grade"].map({"low": "@low", "mid": "a,b", "high": "high"})
    table["day"] = pd.date_range("2024-01-01", periods=len(table))
    table["id"] = [f"=row{at}" for at in table.index]
    table.to_csv("data.csv", index=False)
    run("fit data.csv --target y", QUICK, "-o fit.pbnn")
    return table


def cells(outcome):
    assert outcome.code == 0, outcome.err
    return pd.read_csv(io.StringIO(outcome.out))


@pytest.mark.filterwarnings("ignore::pbnn.InputWarning")
@pytest.mark.parametrize(
    ("options", "column", "values", "written"),
    [
        ("--values -0.5,0.5", "a", [-0.5, 0.5], [-0.5, 0.5]),
        ('--values @low,"a,b"', "=grade", ["@low", "a,b"], ["'@low", "a,b"]),
        ("--values 3/1/2024,1/2/2024 --dayfirst", "day", ["2024-01-03", "2024-02-01"], None),
    ],
)
def test_contrast_writes_what_python_gives(run, table, options, column, values, written):
    found = cells(run("contrast fit.pbnn data.csv --level 0.5 --column", column, options))
    expected = pbnn.load("fit.pbnn").contrast(table, column, values, level=0.5)
    assert list(found) == [column.replace("=", "'="), "mean", "lower", "upper"]
    assert found.iloc[:, 0].tolist() == (written or ["3/1/2024", "1/2/2024"])
    np.testing.assert_allclose(found.iloc[:, 1:], expected)


def test_contrast_warns_and_refuses(run, table):
    assert (
        "'a' is outside the range" in run("contrast fit.pbnn data.csv --column a --values 0,40").err
    )
    for options, message in {
        "--column a --values 1": "two or more",
        "--column z --values 1,2": "no column 'z'",
        "--column a --values 1,x": "'x' is not a number",
        "--column a --values 1,2 --level 2": "--level must be",
    }.items():
        outcome = run("contrast fit.pbnn data.csv", options)
        assert (outcome.code, outcome.out) == (2, "") and message in outcome.err


@pytest.mark.slow
def test_explanations_add_up_to_the_predictions(run, table):
    table[:3].to_csv("few.csv", index=False)
    found = cells(run("explain fit.pbnn few.csv --keep id"))
    names = [f"{part}[{name}]" for part in ("mean", "std") for name in ("a", "b", "=grade", "day")]
    assert list(found) == ["id", "base", *names] and found["id"][0] == "'=row0"
    total = found["base"] + found[names[:4]].sum(axis=1)
    np.testing.assert_allclose(total, cells(run("predict fit.pbnn few.csv"))["mean"])
    run("fit data.csv --target =grade --ignore y", QUICK, "-o classes.pbnn")
    found = cells(run("explain classes.pbnn few.csv")).filter(regex="^'@low_(base|mean)")
    np.testing.assert_allclose(
        found.sum(axis=1), cells(run("predict classes.pbnn few.csv"))["p_@low"]
    )
    assert "a,b_upper" in cells(run("contrast classes.pbnn few.csv --column b --values 0,1"))


@pytest.mark.parametrize(
    "command",
    ["contrast fit.pbnn few.csv --column b --values 0,1", "explain fit.pbnn few.csv --keep id"],
)
@pytest.mark.slow
def test_each_replaces_only_its_own_output(run, table, command):
    table[:2].to_csv("few.csv", index=False)
    Path("mine.csv").write_text("group,mean,lower,upper\nx,2,1,3\n")
    run("predict fit.pbnn few.csv -o predictions.csv")
    assert run(command, "-o out.csv").code == run(command, "-o out.csv").code == 0
    pd.read_csv("out.csv").set_axis(["n", "m"]).to_csv("edited.csv", index_label="note")
    for name in ("mine.csv", "predictions.csv", "few.csv", "fit.pbnn", "edited.csv"):
        before = Path(name).read_bytes()
        assert "--force" in run(command, "-o", name).err and Path(name).read_bytes() == before


@pytest.mark.parametrize("options", [QUICK, "--effort 0.02"])
@pytest.mark.slow
def test_a_random_effect_is_named_and_predicts_known_and_new_levels(run, options):
    table = pd.read_csv("data.csv").assign(site=lambda rows: rows.index % 6)
    table.assign(y=table["y"] + 9 * table["site"]).to_csv("sites.csv", index=False)
    outcome = run("fit sites.csv --target y --random-effect site", options, "-o fit.pbnn")
    assert "Each level of 'site' gets a random effect." in outcome.err
    table.iloc[[0, 0, 0]].assign(site=["0", "5", "north"]).to_csv("new.csv", index=False)
    low, high, new = cells(run("predict fit.pbnn new.csv")).itertuples()
    assert high.mean - low.mean == pytest.approx(45, abs=5) and new.std > 2 * low.std


@pytest.mark.slow
def test_a_model_files_groups_are_text_and_compare_leaves_dropout_out(run):
    table = pd.read_csv("data.csv")
    table.assign(lot=[f"1.{1 + at % 10}" for at in table.index]).to_csv("lots.csv", index=False)
    Path("lots.toml").write_text('random_effects = ["lot"]\n[network]\nhidden = []')
    run("fit lots.csv --target y --model lots.toml --inference laplace -o fit.pbnn")
    assert pbnn.load("fit.pbnn").training_data[0]["lot"].nunique() == 10
    outcome = run("compare lots.csv --target y --model lots.toml --group LOT --folds 2 --draws 50")
    assert outcome.code == 0 and "nuts" in outcome.out and "dropout" not in outcome.out
