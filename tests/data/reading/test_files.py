import csv
import gzip
import io
import sys
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pbnn

HEADER = ["mass", "price", "site", "day", "ok"]
ROWS = [
    ["1.5", "1200.25", "Genève", "2024-01-02", "true"],
    ["-2.25", "15", "New York", "2024-03-25", "false"],
    ["", "1234567.5", "Genève", "2023-12-01", "true"],
    ["0.125", "999", "", "2024-02-29", "true"],
    ["40", "2000", "Genève", "", "false"],
]
CLEAN = pd.DataFrame(
    {
        "mass": [1.5, -2.25, np.nan, 0.125, 40],
        "price": [1200.25, 15, 1234567.5, 999, 2000],
        "site": ["Genève", "New York", "Genève", None, "Genève"],
        "day": pd.to_datetime([row[3] for row in ROWS]).as_unit("us"),
        "ok": [True, False, True, True, False],
    }
)


def text(delimiter=",", rows=ROWS, header=HEADER, **changes):
    buffer = io.StringIO()
    edit = [changes.get(name, str) for name in HEADER]
    body = [
        [change(cell) if cell else cell for change, cell in zip(edit, row, strict=True)]
        for row in rows
    ]
    csv.writer(buffer, delimiter=delimiter, lineterminator="\n").writerows([header, *body])
    return buffer.getvalue()


def comma(cell):
    return cell.replace(".", ",")


def grouped(separator, mark="."):
    return lambda cell: f"{float(cell):,.2f}".translate({ord(","): separator, ord("."): mark})


def dated(form):
    return lambda cell: pd.Timestamp(cell).strftime(form)


def each_line(change, source=None):
    return "".join(change(n, line) + "\n" for n, line in enumerate((source or text()).splitlines()))


def binary(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


FORMS = {
    "clean": text(),
    "semicolon": text(";"),
    "tab": text("\t"),
    "bar": text("|"),
    "spaces": text(" ", [[cell or "NA" for cell in row] for row in ROWS]).replace(" ", "   "),
    "decimal commas": text(";", mass=comma, price=comma),
    "quoted decimal commas": text(mass=comma, price=comma),
    "thousands by comma": text(price=grouped(",")),
    "thousands by point": text(";", mass=comma, price=grouped(".", ",")),
    "thousands by space": text(";", mass=comma, price=grouped("\u202f", ",")),
    "thousands by apostrophe": text(price=grouped("'")),
    "currency": text(price=lambda cell: "$" + grouped(",")(cell)),
    "full-width digits": text().replace("1.5", "１．５"),
    "true minus": text().replace("-2.25", "−2.25"),
    "byte-order mark": text().encode("utf-8-sig"),
    "utf-16": text("\t").encode("utf-16"),
    "utf-16 without a mark": text().encode("utf-16-be"),
    "windows-1252": text().encode("cp1252"),
    "crlf": text().replace("\n", "\r\n"),
    "cr": text().replace("\n", "\r"),
    "no last newline": text().rstrip(),
    "title": "Survey of 2024, final\n\n" + text(),
    "padded title": "Survey;;;;\nExported by:;Lab 3;;;\n;;;;\n" + text(";"),
    "excel's hint": "sep=;\n" + text(";"),
    "empty rows": each_line(lambda _, line: line + "\n,,,,\n"),
    "lines of spaces": each_line(lambda _, line: line + "\n   "),
    "trailing columns": each_line(lambda _, line: line + ",,"),
    "spaces around cells": each_line(lambda _, line: line.replace(",", " , ") + " "),
    "index column": each_line(lambda n, line: f"{n - 1 if n else ''},{line}"),
    "row names of R": each_line(lambda n, line: f'"{n}",{line}' if n else line),
    "upper-case truth": text(ok=str.upper),
    **{
        f"missing as {gap}": text(rows=[[cell or gap for cell in row] for row in ROWS])
        for gap in ("NA", "n/a", "NaN", "NULL", "#N/A", "?", "-", " ")
    },
    **{
        f"dates as {form}": text(day=dated(form))
        for form in (
            "%d/%m/%Y",
            "%m/%d/%Y",
            "%d.%m.%Y",
            "%Y/%m/%d",
            "%d-%b-%y",
            "%B %d, %Y",
            "%m/%d/%y 00:00",
            "%Y-%m-%dT00:00:00Z",
        )
    },
    "gzip": gzip.compress(text().encode()),
    "xlsx": binary(lambda file: CLEAN.to_excel(file, index=False)),
    "xlsx with an index, lower down": binary(lambda file: CLEAN.to_excel(file, startrow=2)),
    "parquet": binary(CLEAN.to_parquet),
}


def assert_clean(frame):
    assert [column.dtype.kind for _, column in frame.items()] == list("ffOMb")
    pd.testing.assert_frame_equal(
        *(one.astype(object).where(one.notna(), None) for one in (frame, CLEAN))
    )


@pytest.mark.filterwarnings("ignore:The file is read as Windows-1252")
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_clean_table(read, form):
    title = pytest.warns(pbnn.InputWarning, match="left out, as a title")
    with title if form in ("title", "padded title") else nullcontext():
        assert_clean(read(FORMS[form]))


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FORMS["utf-16"])))
    assert_clean(pbnn.read_table("-"))


def test_labels_that_differ_in_case_are_merged_aloud_unless_declared(read):
    content = text().replace("Genève", "GENÈVE", 1)
    with pytest.warns(pbnn.InputWarning, match="'site': 1 label differed.*--text"):
        assert_clean(read(content))
    assert read(content, text=["site"])["site"].nunique() == 3


@pytest.mark.parametrize(
    ("content", "message", "option", "column"),
    [
        (
            "d,y\n01/02/2024,1\n03/04/2024,2\n",
            "'01/02/2024'.*--dayfirst",
            {"dayfirst": True},
            ["2024-02-01", "2024-04-03"],
        ),
        (
            "d,y\n01/02/2024,1\n03/04/2024,2\n",
            "--monthfirst",
            {"dayfirst": False},
            ["2024-01-02", "2024-03-04"],
        ),
        ("a;y\n1,234;1\n5;2\n", "line 2: '1,234'.*--decimal", {"decimal": ","}, ["1.234", "5.0"]),
        ("a;y\n1.234;1\n5;2\n", "line 2: '1.234'.*--decimal", {"decimal": ","}, ["1234", "5"]),
        ('a,y\n"1,234",1\n5,2\n', "--decimal", {"decimal": "."}, ["1234", "5"]),
        (
            "a,a\n1,2\n3,4\n",
            "columns 1 and 2 are both called 'a'.*--number-dup",
            {"number_duplicates": True},
            ["1", "3"],
        ),
        (
            "a,y\n1.5,1\n2.O,2\n3,3\n",
            "'a', line 3: '2.O' is not a number.*--text",
            {"text": "a"},
            ["1.5", "2.O", "3"],
        ),
    ],
)
def test_ambiguity_names_the_option_that_settles_it(read, content, message, option, column):
    with pytest.raises(pbnn.InputError, match=r"table\.dat: .*" + message):
        read(content)
    assert read(content, **option).iloc[:, 0].astype(str).tolist() == column


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        (b"\x89PNG\r\n\x1a\n\x00\x00\x00\rIHDR" + bytes(range(256)), "not a text table"),
        ("a,b\nx\0y,1\n", "not a text table"),
        (FORMS["xlsx"][:900], "not a readable xlsx"),
        (FORMS["parquet"][:900], "not a readable Parquet"),
        (b"\xd0\xcf\x11\xe0\x00", "old or encrypted Excel"),
        (text() + "1,2,x,2024-01-01,true,extra\n", "line 7 has 6 cells"),
        (text() + "1,2\n", "line 7 has 2 cells"),
        (text().replace("New York", '"New York'), "line 3 opens a quotation"),
        ('x,c\n1,a\n2,"b\n3,a\n', "line 3 opens a quotation"),
        ("x\n0.5\n1.5\n2.5\n<0.5\n<0.5\n", "line 5: '<0.5' is not a number"),
        ("x\n5%\n7\n", "line 3: '7' has no per cent sign"),
        (text().replace("2024-02-29", "2023-02-29"), "'day', line 5: '2023-02-29' is not a date"),
        (text().replace("0.125", '"0,12"'), "'mass', line 5: '0,12' is not a number"),
        ("d,y\n25/01/2024,1\n26/01/2024,1\n01/27/2024,2\n", "line 4: '01/27/2024' is not a date"),
    ],
)
def test_broken_files_name_the_place(read, content, message):
    with pytest.raises(pbnn.InputError, match=message):
        read(content)


def test_lookalikes_are_not_lost(read):
    assert read(",a\n1.5,2\n7.5,4\n").to_dict("list") == {"column_1": [1.5, 7.5], "a": [2, 4]}
    assert read("x y\n1,5 2,5\n3,5 4,5\n").to_dict("list") == {"x": [1.5, 3.5], "y": [2.5, 4.5]}
    assert read("r,y\nNA,1\nEU,2\n", text=["r"])["r"].tolist() == ["NA", "EU"]


def test_a_line_of_totals_is_left_out_aloud(read):
    with pytest.warns(pbnn.InputWarning, match="Line 4 is left out, as a summary"):
        assert len(read("site,y\nnorth,1\nsouth,2\nTotal,3\n")) == 2


def test_a_file_of_numbers_alone_loses_no_row(read):
    with pytest.warns(pbnn.InputWarning, match="Line 1 holds values"):
        assert read(" 1.5  2\t3\n4 5 6\n").to_numpy().tolist() == [[1.5, 2, 3], [4, 5, 6]]
    assert list(read("2020,2021\n4,5\n", header=True)) == ["2020", "2021"]


@pytest.mark.parametrize(
    ("content", "values"),
    [
        ("x\n1,5\n2,25\n", [1.5, 2.25]),
        ("x\nNew York\nSan Remo\n", ["New York", "San Remo"]),
        ("x\n1\n2\n3+\n3+\n1\n", ["1", "2", "3+", "3+", "1"]),
        ("x\nNone\nSome\n", ["None", "Some"]),
        ("x\n+\n-\n", ["+", "-"]),
        ("x\nAA\nAa\naa\nAa\n", ["AA", "Aa", "aa", "Aa"]),
        ("x\n12%\n(50%)\n", [0.12, -0.5]),
        ("x\n1.2.10\n1.3.11\n", ["1.2.10", "1.3.11"]),
    ],
)
def test_single_columns(read, content, values):
    assert read(content).to_dict("list") == {"x": values}


def test_several_sheets_must_be_chosen_from(read):
    def write(file):
        with pd.ExcelWriter(file) as book:
            CLEAN[:2].to_excel(book, sheet_name="old", index=False)
            CLEAN.to_excel(book, sheet_name="new", index=False)

    with pytest.raises(pbnn.InputError, match="'old', 'new' all hold data.*--sheet"):
        read(binary(write))
    assert_clean(read(binary(write), sheet="new"))


@st.composite
def tables(draw):
    rows = draw(st.integers(3, 12))

    def column(values):  # the first cell is no gap, so that the column keeps its type
        return [
            draw(values),
            *draw(st.lists(values | st.none(), min_size=rows - 1, max_size=rows - 1)),
        ]

    labels = st.sampled_from(["a,b", 'say "hi"', "x;y|z", "naïve", "=SUM(A1)", "two\nlines"])
    return pd.DataFrame(
        {
            "number": pd.Series(column(st.floats(-1e12, 1e12)), dtype=float),
            "label": column(labels),
            "when": pd.to_datetime(
                column(st.dates(pd.Timestamp("1900").date(), pd.Timestamp("2200").date()))
            ),
            "flag": column(st.booleans()),
            "target": np.arange(rows) + 0.5,
        }
    )


@pytest.mark.filterwarnings("ignore::pbnn.InputWarning")
@given(
    tables(),
    st.sampled_from([",.", ";,", "\t.", "|.", "\t,"]),
    st.sampled_from(["utf-8", "utf-16", "cp1252"]),
)
def test_a_written_and_reread_table_encodes_the_same(tmp_path_factory, table, marks, encoding):
    path = tmp_path_factory.mktemp("tables") / "table.csv"
    table.to_csv(path, sep=marks[0], decimal=marks[1], encoding=encoding, index=False)
    before, after = (
        pbnn.BNN()._encode(frame.drop(columns="target"), frame["target"])
        for frame in (table, pbnn.read_table(path))
    )
    assert after.inputs == before.inputs
    np.testing.assert_array_equal(after.features, before.features)
