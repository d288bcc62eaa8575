"""No command destroys what it did not make."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import pbnn
from pbnn._cli import app
from pbnn._results.result import Interrupted

FIT = "fit data.csv --target y --ignore grade --hidden 0 --inference laplace"


@pytest.fixture(autouse=True)
def _files(run):
    run(FIT, "-o fit.pbnn")
    Path("other.csv").write_text("a,b,mean\n1,2,3\n")
    Path("new.csv").write_text("a,b,y\n0.5,0.25,12.5\n")
    Path("notes.html").write_text("<!doctype html>\n<title>My notes</title>")
    run("predict fit.pbnn data.csv -o predictions.csv")


def snapshot():
    return {name: Path(name).read_bytes() for name in os.listdir()}


@pytest.mark.parametrize(
    ("command", "output"),
    [
        *((FIT, name) for name in ("other.csv", "predictions.csv", "fit.pbnn.rows", "data.csv")),
        ("update fit.pbnn new.csv", "other.csv"),
        ("extend fit.pbnn --draws 5", "notes.html"),
        *(("predict fit.pbnn data.csv", name) for name in ("other.csv", "fit.pbnn.rows")),
        ("predict fit.pbnn data.csv", "fit.pbnn"),
        ("suggest fit.pbnn data.csv", "other.csv"),
        *(("report fit.pbnn", name) for name in ("notes.html", "data.csv")),
        ("demo", "other.csv"),
    ],
)
@pytest.mark.slow
def test_it_is_refused_before_any_work(run, monkeypatch, command, output):
    before = snapshot()
    for name in ("fit", "load"):
        monkeypatch.setattr(pbnn, name, lambda *_, **__: pytest.fail("the work began"))
    outcome = run(command, "-o", output)
    assert outcome.code == 2 and "--force" in outcome.err and snapshot() == before


def test_force_replaces_and_so_does_a_command_its_own_output(run):
    assert run(FIT, "-o other.csv --force").code == 0 and pbnn.load("other.csv")
    run("fit data.csv --target grade --hidden 0 --inference laplace -o classes.pbnn")
    run("fit data.csv --target y --target b --hidden 0 --inference laplace -o two.pbnn")
    for command in [
        "predict classes.pbnn data.csv --keep a --outside",
        "predict two.pbnn data.csv",
        "suggest fit.pbnn data.csv -n 3",
        "suggest fit.pbnn data.csv --goal min",
        "predict fit.pbnn data.csv",
    ]:
        assert run(command, "-o predictions.csv").code == 0
    assert run(FIT, "-o fit.pbnn").code == run(FIT, "-o", os.devnull).code == 0


def test_standard_input_is_an_input(run, monkeypatch):
    run("predict fit.pbnn data.csv --keep a --keep b -o predictions.csv")
    before = snapshot()
    for name in ("data.csv", "predictions.csv"):
        with open(name) as file:
            monkeypatch.setattr(sys, "stdin", file)
            assert "is also an input" in run("predict fit.pbnn - -o", name).err
    assert snapshot() == before


@pytest.mark.parametrize(("at", "column"), [(2, "y"), (2, "remark"), (0, "new"), (9, "new")])
def test_cells_typed_into_suggestions_are_kept(run, at, column):
    Path("candidates.csv").write_text("a,b,y,remark\n0,0,,\n1,1,,\n")
    assert run("suggest fit.pbnn candidates.csv -n 2 -o next.csv").code == 0
    edited = pd.read_csv("next.csv")
    edited = (
        edited if column in edited else edited.reindex(columns=edited.columns.insert(at, column))
    )
    edited.assign(**{column: 3.5}).to_csv("next.csv", index=False)
    before = snapshot()
    assert "--force" in run("suggest fit.pbnn candidates.csv -o next.csv").err
    assert snapshot() == before


def test_updates_at_once_lose_no_row(run):
    def update(row):
        Path(f"{row}.csv").write_text(f"a,b,y\n0.{row},0,1{row}.5\n")
        app(["update", "fit.pbnn", f"{row}.csv"], standalone_mode=False)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(update, range(4)))
    assert sorted(pbnn.load("fit.pbnn").training_data[1][48:]) == [10.5, 11.5, 12.5, 13.5]


def test_an_interrupted_fit_gets_a_name_of_its_own(run, monkeypatch):
    def interrupted(*_, **__):
        raise Interrupted(partial)

    partial, before = pbnn.fit(pbnn.BNN(), *pbnn.datasets.toy(), pbnn.GPLimit()), snapshot()
    monkeypatch.setattr(pbnn, "fit", interrupted)
    monkeypatch.setattr(pbnn.Posterior, "extend", interrupted)
    for command, name in {
        f"{FIT} -o fit.pbnn": "fit.partial.pbnn",
        f"{FIT} -o fit.pbnn --force": "fit.partial-2.pbnn",
        "extend fit.partial.pbnn --draws 5 -o fit.pbnn": "fit.partial-3.pbnn",
        f"{FIT} -o first.pbnn": "first.pbnn",
    }.items():
        outcome = run(command)
        assert outcome.code == 130 and f"so far to {name};" in outcome.err
        assert len(pbnn.load(name).training_data[1]) == 16
    assert before.items() <= snapshot().items()


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="there is no full device")
@pytest.mark.parametrize(
    "command",
    ["predict fit.pbnn data.csv", "diagnose fit.pbnn", "suggest fit.pbnn data.csv -o /dev/full"],
)
def test_a_full_disk_is_one_message(run, monkeypatch, command):
    with open("/dev/full", "w") as full, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", full)
        outcome = run(command)
    assert outcome.code == 2 and outcome.err.count("\n") == 1
    assert outcome.err.startswith("error: Cannot write") and "No space left" in outcome.err


def test_a_fit_alone_predicts_and_names_what_else_is_missing(run):
    expected = run("predict fit.pbnn data.csv --outside").out
    os.remove("fit.pbnn.rows")
    assert run("predict fit.pbnn data.csv --outside").out == expected
    assert run("diagnose fit.pbnn").code == 0
    for command in (
        "update fit.pbnn new.csv",
        "report fit.pbnn -o page",
        "suggest fit.pbnn new.csv",
    ):
        outcome = run(command)
        assert outcome.code == 2 and "fit.pbnn.rows, is missing" in outcome.err
