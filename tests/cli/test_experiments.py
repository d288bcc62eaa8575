"""A lab's loop, from two spreadsheets."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pbnn

pytestmark = pytest.mark.slow

CANDIDATES = "id;a;b;note\n007;1,0;1,5;=1+1\nNA;-1,0;-1,5;-3\n010;50,0;0,0;\n"


@pytest.fixture
def fit(run):
    run("fit data.csv --target y --ignore grade --hidden 3 --inference gp -o fit.pbnn")
    Path("next.csv").write_text(CANDIDATES)
    return Path("fit.pbnn")


def cells(text):
    return pd.read_csv(io.StringIO(text), dtype=str, keep_default_na=False)


def test_predict_carries_cells_through_as_written_and_marks_far_rows(run, fit):
    plain = cells(run("predict fit.pbnn next.csv").out)
    outcome = run("predict fit.pbnn next.csv --keep id --keep a --keep note --outside")
    found = cells(outcome.out)
    assert list(found) == ["id", "a", "note", *plain, "outside"]
    assert found[["id", "a", "note", "outside"]].T.to_numpy().tolist() == [
        ["007", "NA", "010"],
        ["1,0", "-1,0", "50,0"],
        ["'=1+1", "-3", ""],
        ["False", "False", "True"],
    ]
    assert outcome.err.count("outside what the fit saw: 'a', first in row 3") == 1
    assert "no column 'ids'. Did you mean 'id'" in run("predict fit.pbnn next.csv --keep ids").err


def test_suggest_writes_the_candidates_own_cells_and_then_predictions(run, fit):
    Path("near.csv").write_text(CANDIDATES.rsplit("010", 1)[0])
    for goal, order in {"max": ["007", "NA"], "min": ["NA", "007"]}.items():
        found = cells(run(f"suggest fit.pbnn near.csv --goal {goal} -n 2").out)
        assert found["id"].tolist() == order and list(found)[3:6] == ["note", "mean", "std"]
    Path("short.csv").write_text("id,a\nx,1\ny,2\n")
    for command, message in {
        "next.csv -n 4": "only 3 different rows",
        "short.csv": "short.csv: There is no column 'b'",
        "next.csv --goal best": "goal must be one of",
        "next.csv -o next.csv": "also an input",
    }.items():
        outcome = run("suggest fit.pbnn", command)
        assert (outcome.code, outcome.out) == (2, "") and message in outcome.err


def test_update_adds_the_rows(run, fit):
    Path("new.csv").write_text("y,b,a,error,id\n12.5,1.5,1,0.5,r1\n,0,0,,r2\n")
    assert run("update fit.pbnn new.csv --y-std error -o more.pbnn").code == 0
    X, y = (updated := pbnn.load("more.pbnn")).training_data
    assert (len(y), y.iloc[-1], X["b"].iloc[-1]) == (49, 12.5, pytest.approx(1.5))
    assert updated.to_arviz().constant_data["y_std"][-2:].to_numpy().tolist() == [0, 0.5]
    assert len(pbnn.load(fit).training_data[1]) == 48
    assert run("update fit.pbnn new.csv").code == 0 and len(pbnn.load(fit).training_data[1]) == 49


@pytest.mark.parametrize(
    "text", ["a,b\n1,2\n", "a,y\n1,2\n", "a,b,y\n1,2,high\n", "a,b,y\n1,2,\n", None]
)
def test_a_failed_update_leaves_the_fit_whole(run, fit, text, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    before = fit.read_bytes()
    Path("new.csv").write_text(text or "a,b,y\n1,2,3\n")
    if text is None:
        monkeypatch.setattr(pbnn.GPLimit, "_infer", interrupted)
    assert run("update fit.pbnn new.csv").code == (2 if text else 130)
    assert fit.read_bytes() == before


def test_compare_keeps_groups_whole_and_does_not_learn_from_them(run):
    table = pd.read_csv("data.csv")[["a", "y"]].assign(batch=list(range(6)) * 8)
    table["a"] = table["batch"] + table["a"] / 100  # which tells the batch, and nothing more
    table["y"] = 9 * (table["batch"] % 2) + table["y"] / 10
    table.to_csv("batches.csv", index=False)
    command = "compare batches.csv --target y --inference gp --likelihood gaussian --folds 3"
    assert "not clearly better" not in run(command, "--ignore batch").out
    assert "The network is not clearly better than a constant" in run(command, "--group batch").out


def test_a_level_that_was_guarded_against_spreadsheets_comes_back_as_itself(run):
    pd.read_csv("data.csv").assign(salt=["+Mg", "-Mg"] * 24).to_csv("salts.csv", index=False)
    run("fit salts.csv --target y --ignore grade --hidden 0 --inference gp -o fit.pbnn")
    run("suggest fit.pbnn salts.csv -n 4 -o next.csv")
    assert set(pd.read_csv("next.csv")["salt"]) <= {"'+Mg", "'-Mg"}
    outcome = run("update fit.pbnn next.csv --force")
    assert outcome.code == 0 and "never saw" not in outcome.err
    assert pbnn.load("fit.pbnn").training_data[0]["salt"].cat.categories.tolist() == ["+Mg", "-Mg"]


@pytest.mark.parametrize(
    ("option", "cells"),
    [("--censored", [0, 0, 1, -1]), ("--y-std", [0, 0, 1, 2]), ("--sample-weight", [0.5, 1, 2, 3])],
)
def test_update_is_a_fit_of_both_files(run, option, cells):
    table = pd.read_csv("data.csv").drop(columns="grade")
    table["extra"] = np.repeat(cells, 12)
    table["catalyst"] = [f"cat{row % 8}" for row in range(48)]
    table["stirring"] = table["a"].pow(2).where(table.index >= 8)
    for name, part in {"all": table, "first": table[:8], "rest": table[8:]}.items():
        part.to_csv(f"{name}.csv", index=False)
    for name in ("all", "first"):
        run(f"fit {name}.csv --target y --hidden 0 --inference gp {option} extra -o {name}.pbnn")
    table[8:].drop(columns="extra").to_csv("short.csv", index=False)
    assert "from 'extra', which is not here" in run("update first.pbnn short.csv").err
    assert run("update first.pbnn rest.csv").code == 0
    found, expected = (pbnn.load(f"{name}.pbnn") for name in ("first", "all"))
    pd.testing.assert_frame_equal(found.training_data[0], expected.training_data[0])
    assert found.log_evidence == pytest.approx(expected.log_evidence)
    assert "already holds these rows" in run("update first.pbnn rest.csv").err
    assert "88 rows" in run("update first.pbnn rest.csv --force").out
