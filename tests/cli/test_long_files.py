"""A file that is read in batches gives what it gives when read whole, or one clear error."""

import gzip
import io
import os
import signal
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pandas.testing import assert_frame_equal

import pbnn
from pbnn import _limits
from pbnn._progress import Monitor
from tests.cases import BRIEF, briefly_fitted, expects_outside, quiet_fit
from tests.shared_fits import shared

pytestmark = [pytest.mark.slow, expects_outside]

ROWS = 700
PREDICT = "predict fit.pbnn rows.csv --keep id --outside"


def table(rows=ROWS, seed=1):
    """Sorted by time, so that only the last dates show that the day comes first."""
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "id": [f"{at:03}" for at in range(rows)],
            "site": rng.choice(["north", "south"], rows),
            "day": pd.Timestamp("2024-03-01") + pd.to_timedelta(np.arange(rows) * 14 // rows, "D"),
            "mass": rng.uniform(5, 90, rows).round(2),
            "count": rng.integers(2, 50, rows),
            "ward": [f"w{at % 8}" for at in range(rows)],
        }
    )


@shared
def fit_of(kind):
    X = table(96, seed=0).drop(columns="id")
    y = X["mass"] / 20 + np.sin(X["count"]) + np.arange(96) % 8 / 4
    model = pbnn.BNN(pbnn.MLP([3]), random_effects=["ward"])
    if kind == "numbers":
        return quiet_fit(model, X, y, BRIEF["hmc"])
    line = pbnn.BNN(pbnn.MLP(()), pbnn.Categorical(), random_effects=["ward"])
    classes = np.array(["-low", "mid", "high"])[np.digitize(y, [2.5, 4])]
    members = [quiet_fit(line, X, classes, BRIEF[name]) for name in ("hmc", "nuts")]
    return pbnn.Stack(dict(enumerate(members)))


@pytest.fixture
def both(run, monkeypatch):
    """The outcomes of a command with the file read whole, and in batches of about 100 rows."""

    def both(content, command=PREDICT):
        if content is not None:
            Path("rows.csv").write_bytes(content.encode() if isinstance(content, str) else content)
        whole = run(command)
        with monkeypatch.context() as patch:
            in_batches(patch)
            return whole, run(command)

    fit_of("numbers").save("fit.pbnn")
    return both


def in_batches(patch):
    for name, size in {"WHOLE_BYTES": 100, "BATCH_BYTES": 3_200, "BATCH_ROWS": 100}.items():
        patch.setattr(_limits, name, size)


def assert_same(whole, batched):
    assert (whole.code, batched.code) == (0, 0), batched.err
    frames = [pd.read_csv(io.StringIO(one.out), dtype={"id": str}) for one in (whole, batched)]
    assert_frame_equal(*frames, rtol=1e-9)
    assert sorted(batched.err.splitlines()) == sorted(whole.err.splitlines())
    return frames[1]


def csv(frame=None, **options):
    return (table() if frame is None else frame).to_csv(**{"index": False} | options)


def changed(frame=None, **columns):
    """Each column's new cells, by row or by a slice of the rows."""
    frame = (table() if frame is None else frame).astype(dict.fromkeys(columns, object))
    for name, changes in columns.items():
        for rows, cell in changes:
            frame.loc[rows, name] = cell
    return frame


def with_lines(text, **lines):
    """More lines, each after so many: with_lines(text, at300="a,b")."""
    found = text.splitlines(keepends=True)
    for at, line in sorted(((int(at[2:]), line) for at, line in lines.items()), reverse=True):
        found.insert(at, f"{line}\n")
    return "".join(found)


def named():
    """A word such as Total may then be a row's name, and only the numbers tell."""
    return csv(table().assign(id=lambda frame: "p" + frame["id"]))


def summary(label, statistic, rows=slice(None)):
    mass, count = table()[rows][["mass", "count"]].agg(statistic)
    return f"{label},,,{mass:.2f},{count:.2f},"


FORMS = {
    "plain": csv,
    "BOM and CRLF": lambda: csv(lineterminator="\r\n").encode("utf-8-sig"),
    "CR": lambda: csv(lineterminator="\r").rstrip(),
    "Windows-1252": lambda: csv(changed(id=[(0, "café"), (650, "thé")])).encode("cp1252"),
    "UTF-8": lambda: csv(table().assign(id="日本語é😀")),
    "UTF-16": lambda: csv(table().assign(id="é😀"), sep="\t").encode("utf-16"),
    "UTF-16 with no mark": lambda: csv().encode("utf-16-le"),
    "gzip": lambda: gzip.compress(csv().encode()),
    "decimal commas, day first": lambda: csv(sep=";", decimal=",", date_format="%d.%m.%Y"),
    "month first": lambda: csv(date_format="%m/%d/%Y"),
    "late decimal comma": lambda: csv(
        changed(mass=[(slice(None), 7), (400, "7,5"), (690, "1,234")]), sep=";"
    ),
    "Excel's hint": lambda: "sep=|\n" + csv(sep="|"),
    "quoted newlines": lambda: csv(table().assign(id='two\nlines, "quoted"')),
    "title and units": lambda: "Ward report\n\n" + with_lines(csv(), at1=",,,kg,,"),
    "spaces": lambda: csv(sep=" "),
    "printed": lambda: table().to_string(index=False),
    "an index": lambda: csv(index=True),
    "R's row names": lambda: csv(index=True, sep="\t").lstrip("\t"),
    "joined files": lambda: with_lines(csv(), at350=csv().splitlines()[0], at500="# more"),
    "empty lines": lambda: with_lines(csv(), at401="", at600=""),
    "notes": lambda: csv() + "\nSource: our own survey\n* estimated\n",
    "a total": lambda: named() + summary("Total", "sum") + "\n(700 rows)\n",
    "a total with no label": lambda: named() + summary("", "sum"),
    "statistics": lambda: (
        named() + "\n".join(summary(one.title(), one) for one in ["mean", "median", "std", "max"])
    ),
    "subtotals": lambda: with_lines(
        named(),
        at334=summary("Subtotal", "sum", slice(333)),
        at701=summary("Subtotal", "sum", slice(333, None)) + "\n" + summary("Total", "sum"),
    ),
    "subtotals above their rows": lambda: with_lines(
        named(),
        **{f"at{at + 1}": summary("Sum", "sum", slice(at, at + 70)) for at in range(0, ROWS, 70)},
    ),
    "a mean after each group": lambda: with_lines(
        named(),
        **{
            f"at{at + 36}": summary("Mean", "mean", slice(at, at + 35)) for at in range(0, ROWS, 35)
        },
    ),
    "a row called Total": lambda: csv(changed(site=[(ROWS - 1, "Total")])),
    "remarks and marks": lambda: with_lines(
        csv(changed(mass=[(at, "30.5*") for at in (5, 420, 690)])), at9="# checked"
    ),
    "unfamiliar rows": lambda: csv(
        changed(
            mass=[(3, "NA"), (410, ""), (411, "n/a"), (520, 900), (690, 901)],
            count=[(350, 4000), (660, "-")],
            site=[(at, f"site {at % 50}") for at in range(20, ROWS, 70)],
            ward=[(30, "new"), (430, "new"), (slice(640, 643), "")],
        )
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_whole_files_rows_and_warnings(both, form):
    assert len(assert_same(*both(FORMS[form]()))) == ROWS


def test_it_is_the_prediction_at_the_table_in_memory(both):
    found = assert_same(*both(FORMS["decimal commas, day first"]()))
    expected = fit_of("numbers").predict(table()).to_frame()
    assert_frame_equal(found[expected.columns], expected)
    assert found["id"].tolist() == table()["id"].tolist()


def test_a_stack_of_classes_at_unfamiliar_rows(both):
    fit_of("classes").save("fit.pbnn", force=True)
    whole, batched = both(FORMS["unfamiliar rows"]())
    assert "'-low" in set(assert_same(whole, batched)["label"])
    assert "'mass': 3 missing values" in batched.err and "10 rows with a level" in batched.err


def test_columns_without_names_go_by_position(both):
    briefly_fitted("hmc").save("fit.pbnn", force=True)
    rows = np.random.default_rng(0).uniform(-1, 1, (ROWS, 2))
    text = csv(pd.DataFrame(rows), header=False, sep=" ")
    found = assert_same(*both(text, "predict fit.pbnn rows.csv"))
    np.testing.assert_allclose(found["mean"], briefly_fitted("hmc").predict(rows).mean)


def test_a_column_without_a_name_may_not_begin_after_the_first_batch(both):
    briefly_fitted("hmc").save("fit.pbnn", force=True)
    text = ",0.5,0.25\n" * 600 + "0.1,0.5,0.25\n" * 100
    whole, batched = both(text, "predict fit.pbnn rows.csv --no-header")
    assert whole.code == batched.code == 2 and "has a value in line 601" in batched.err


FAULTS = {
    "line 601 has 7 cells": lambda: with_lines(csv(), at600="1,north,2024-03-05,7,5,3,w1"),
    "line 702 has 4 cells": lambda: csv() + "700,north,2024-03-05,7",
    "line 501 opens a quotation": lambda: with_lines(csv(), at500='"1,north'),
    "'mass', line 1103: 'x7' is not a number": lambda: (
        "Title\n" + csv(changed(table().assign(id="a\nb"), mass=[(550, "x7")]))
    ),
    "'mass', row 551: the value is infinite": lambda: csv(changed(mass=[(550, "inf")])),
    "'mass', line 552: '7,5' is not a number": lambda: csv(changed(mass=[(550, "7,5")]), sep="\t"),
    "'day', line 692: '03/13/2024' is not a date": lambda: csv(
        changed(day=[(slice(None), "13/03/2024"), (690, "03/13/2024")])
    ),
    "'mass', line 402: '50' has no per cent sign": lambda: csv(
        changed(mass=[(slice(399), "50%"), (slice(400, None), "50")])
    ),
    "'mass', line 2: '50' has no per cent sign": lambda: csv(
        changed(mass=[(slice(399), "50"), (slice(400, None), "50%")])
    ),
    "Give --dayfirst": lambda: csv(table().assign(day="01/03/2024")),
    "not a readable gzip file": lambda: gzip.compress(csv().encode())[:-200],
}
# These could be read whole, by going back on what the first rows were taken for.
LATE_FAULTS = {
    "'mass', line 2: '1.234' was read as 1.234, but lines": lambda: csv(
        changed(table().assign(mass="1.234"), count=[(600, "7,5")]), sep="\t"
    ),
    "line 652 is not in utf-8": lambda: (
        csv(changed(id=[(1, "é"), (650, "X")])).encode().replace(b"X", b"\xe9")
    ),
    "line 652 is not text": lambda: csv(changed(id=[(650, "X")])).replace("X", "\0"),
    "'day', line 652: '2024-03-05 10:00Z' has a time zone": lambda: csv(
        changed(day=[(650, "2024-03-05 10:00Z")])
    ),
}


@pytest.mark.parametrize("message", FAULTS | LATE_FAULTS)
def test_a_fault_is_named_and_leaves_the_earlier_output(both, message):
    Path("out.csv").write_text("earlier")
    whole, batched = both((FAULTS | LATE_FAULTS)[message](), f"{PREDICT} -o out.csv --force")
    assert batched.code == 2 and batched.err.count("error: ") == 1 and message in batched.err
    if message in FAULTS:
        assert message in whole.err and Path("out.csv").read_text() == "earlier"
    assert not [name for name in os.listdir() if name.startswith(".")]


def test_standard_output_says_where_it_ends(both):
    whole, batched = both(csv(changed(mass=[(550, "x7")])))
    rows = len(batched.out.splitlines()) - 1
    assert not whole.out and "incomplete" not in whole.err
    assert 0 < rows < 550 and f"is incomplete: it ends after {rows} rows" in batched.err


@pytest.mark.parametrize(("label", "statistic"), [("Total", "sum"), ("", "sum"), ("Avg", "mean")])
def test_a_total_far_above_its_rows_is_pointed_out(both, label, statistic):
    batched = both(with_lines(named(), at1=summary(label, statistic)))[1]
    assert "Line 2 is read as data, but may sum up other rows" in batched.err


def test_a_total_that_cannot_be_checked_does_not_hide_the_next_ones(both):
    lines = {f"at{at + 36}": summary("Sum", "sum", slice(at, at + 35)) for at in range(0, ROWS, 35)}
    for at in (175, 350):
        lines[f"at{at + 176}"] += "\n" + summary(f"Total {at}", "sum", slice(at, at + 175))
    batched = both(with_lines(named(), **lines))[1]
    ids = pd.read_csv(io.StringIO(batched.out))["id"]
    assert ids[~ids.str.startswith("p")].tolist() == ["Total 175", "Total 350"]
    assert "Lines 362, 543 are read as data" in batched.err


def test_standard_input_is_predicted_as_it_comes(run, both, monkeypatch):
    class Pipe(io.BytesIO):
        def seekable(self):
            return False

    def predict(self, X):
        positions.append(pipe.tell())
        return original(self, X)

    whole, positions, original = both(text := csv(table(2000)))[0], [], pbnn.Posterior.predict
    in_batches(monkeypatch)
    monkeypatch.setattr(pbnn.Posterior, "predict", predict)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(pipe := Pipe(text.encode())))
    assert_same(whole, run(PREDICT.replace("rows.csv", "-")))
    assert positions[0] < len(text) / 3


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interruption_leaves_nothing(run, both, monkeypatch, request, output, stop):
    def predict(self, X):
        if X.index[0] > 400:
            signal.raise_signal(stop)
        return original(self, X)

    # A shell's background job ignores Ctrl-C, and `nohup` a hang-up.
    inherited = signal.signal(stop, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(stop, inherited))
    both(csv(), f"{PREDICT} -o {output}")
    before, original = {one: Path(one).read_bytes() for one in os.listdir()}, pbnn.Posterior.predict
    in_batches(monkeypatch)
    monkeypatch.setattr(pbnn.Posterior, "predict", predict)
    assert run(PREDICT, "--level 0.5 -o", output).code == 128 + stop
    assert before == {one: Path(one).read_bytes() for one in os.listdir()}


@pytest.mark.parametrize("form", ["plain", "gzip"])
def test_the_bar_moves_evenly_to_its_end(run, both, monkeypatch, form):
    steps = []
    Path("rows.csv").write_bytes(FORMS["gzip"]() if form == "gzip" else csv().encode())
    in_batches(monkeypatch)
    monkeypatch.setattr(Monitor, "advance", lambda _, amount: steps.append(amount))
    assert run(PREDICT).code == 0
    assert sum(steps) == pytest.approx(1) and min(steps) >= 0 and len(steps) > 4


def test_parquet_in_and_out(both):
    frame = table().assign(id=np.arange(ROWS) + 2**60, note=[None] * 600 + ["=1+1"] * 100)
    frame.rename_axis("row").to_parquet("rows.parquet", row_group_size=250)
    command = "predict fit.pbnn rows.parquet --keep id --keep note --keep row --keep day"
    found = assert_same(*both(None, command))
    assert found["note"].iloc[-1] == "'=1+1" and found["row"].tolist() == list(range(ROWS))
    assert [one.code for one in both(None, f"{command} -o out.parquet")] == [0, 0]
    assert pq.ParquetFile("out.parquet").num_row_groups > 4
    expected = frame[["id", "note"]].assign(row=frame.index, day=frame["day"])
    expected = expected.join(fit_of("numbers").predict(table()).to_frame())
    assert_frame_equal(pd.read_parquet("out.parquet"), expected)


def test_kept_cells_are_the_files_own(both):
    cells = {
        "id": pa.array([2**60 + 1, None] * (ROWS // 2)),
        "note": ["a  b ", "e\u0301\xa0x", "two\nlines", "x\r=1"] * (ROWS // 4),
        "list": [list(range(1001))] + [[7]] * (ROWS - 1),
        "mean": ["0"] * ROWS,
        "predicted_mean": ["1"] * ROWS,
    }
    pq.write_table(pa.table(dict(table().items()) | cells), "rows.parquet")
    for outcome in both(None, "predict fit.pbnn rows.parquet --keep " + " --keep ".join(cells)):
        found = pd.read_csv(io.StringIO(outcome.out), dtype=str, na_filter=False)
        assert found["id"].tolist() == [str(2**60 + 1), ""] * (ROWS // 2)
        assert found["note"].tolist() == [one.replace("\r", "\n") for one in cells["note"]]
        assert found["list"][0] == str(cells["list"][0]) and "predicted_predicted_mean" in found


def test_kept_levels_may_outgrow_those_of_a_row_group(run, both):
    groups = [table(20).assign(id=lambda X, at=at: f"{at}-" + X["id"]) for at in range(10)]
    parts = [pa.Table.from_pandas(one.astype({"id": "category"})) for one in groups]
    with pq.ParquetWriter("rows.parquet", parts[0].schema) as writer:
        for part in parts:
            writer.write_table(part)
    assert run("predict fit.pbnn rows.parquet --keep id -o out.parquet").code == 0
    assert pq.read_table("out.parquet")["id"].to_pylist() == pd.concat(groups)["id"].tolist()


def test_text_stays_text_in_parquet(both):
    fit_of("classes").save("fit.pbnn", force=True)
    both(csv(), f"{PREDICT} -o out.parquet")
    found = pq.read_table("out.parquet")
    assert found["id"].to_pylist() == table()["id"].tolist()
    assert found["label"].to_pylist() == fit_of("classes").predict(table()).labels.tolist()
    assert found["outside"].type == pa.bool_()


def test_parquet_is_guarded_as_csv_is(run, both):
    both(csv(), f"{PREDICT} -o out.parquet")
    table().to_parquet("rows.parquet")
    Path("damaged.parquet").write_bytes(Path("out.parquet").read_bytes()[:-9])
    pd.read_parquet("out.parquet").rename(columns={"id": "mine"}).to_parquet("edited.parquet")
    for command, message in {
        f"{PREDICT} -o rows.parquet": "something other than predictions",
        f"{PREDICT} -o damaged.parquet": "something other than predictions",
        f"{PREDICT} -o edited.parquet": "cells of its own, under 'mine'",
        "predict fit.pbnn rows.parquet -o rows.parquet": "is also an input",
    }.items():
        assert message in run(command).err
    for command in [
        "suggest fit.pbnn rows.csv",
        "contrast fit.pbnn rows.csv --column count --values 3,9",
    ]:
        output = f"{command.split()[0]}.parquet"
        assert [run(command, "-o", output).code for _ in range(2)] == [0, 0]
        assert "upper" in pd.read_parquet(output)


@pytest.mark.parametrize("output", ["out.xlsx", "out.csv.gz", "out.TSV", "out.parquet"])
def test_a_format_that_cannot_be_written_is_refused_before_any_work(run, monkeypatch, output):
    monkeypatch.setattr(pbnn, "load", lambda _: pytest.fail("the work began"))
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    outcome = run("predict fit.pbnn data.csv --force -o", output)
    assert outcome.code == 2 and not Path(output).exists()
    assert ("pbnn[parquet]" if "parquet" in output else ".csv or .parquet") in outcome.err
