"""Files and frames that are easily misread."""

import datetime
import io
import warnings
from decimal import Decimal

import dask.dataframe
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pbnn

pytestmark = pytest.mark.filterwarnings("error::pbnn.InputWarning")
STRAIGHT = pbnn.BNN(pbnn.MLP(()))


def workbook(*rows):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    book.save(buffer)
    return buffer.getvalue()


def parquet(**columns):
    pyarrow.parquet.write_table(pa.table(columns), buffer := io.BytesIO())
    return buffer.getvalue()


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
@pytest.mark.parametrize("remark", ["", "run 5 of\n"])
@pytest.mark.parametrize("width", [1, 2, 4])
def test_savetxt(read, delimiter, remark, width):
    values, names = np.random.default_rng(0).normal(size=(3, width)), list("abcd")[:width]
    options = {"header": remark + delimiter.join(names), "footer": "end", "delimiter": delimiter}
    np.savetxt(buffer := io.BytesIO(), values, **options)
    pd.testing.assert_frame_equal(read(buffer.getvalue()), pd.DataFrame(values, columns=names))


PEOPLE = pd.DataFrame(
    {"x": [1.5, -2.5, 30.0], "n": [1, 20, 3], "town": ["New York", "Rome", "Rio"]}
)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('x   n  town\n1.5   1\t"New York"\n-2.5  20\t"Rome"\n30.   3\t"Rio"\n', PEOPLE),
        ("x     n   town\n1.5   1   New York\n-2.5  20  Rome\n30    3   Rio\n", PEOPLE),
        (PEOPLE[["x", "n"]].to_string(), PEOPLE[["x", "n"]]),
        (PEOPLE[["town", "x", "n"]].to_string(index=False), PEOPLE[["town", "x", "n"]]),
        (
            "name  x     y\na     1.5   2\nb           3\nc     2.5   4\n",
            {"name": list("abc"), "x": [1.5, np.nan, 2.5], "y": [2, 3, 4]},
        ),
        (",sex,age\nAnn,f,NA\nBob,m,33\n", {"sex": ["f", "m"], "age": [np.nan, 33]}),
        (",y\n10,1.5\n25,2.5\n10,1.6\n", {"column_1": [10, 25, 10], "y": [1.5, 2.5, 1.6]}),
        (",y\n0,1\n1,2\n2,3\n0,4\n1,5\n", {"y": [1, 2, 3, 4, 5]}),
        ("land,2019,2020\nFR,1.5,2.5\n", {"land": ["FR"], "2019": [1.5], "2020": [2.5]}),
        ("k,2020-01,2020-02\na,1,2\n", {"k": ["a"], "2020-01": [1], "2020-02": [2]}),
        ("# of rooms,y\n3,1\n4,2\n", {"# of rooms": [3, 4], "y": [1, 2]}),
        ("#,y\n3,1\n4,2\n", {"#": [3, 4], "y": [1, 2]}),
        ("t\n8:00:00\n1 days 02:00:30\n", {"t": pd.to_timedelta([28_800, 93_630], unit="s")}),
        (parquet(a=[Decimal("1.250")] * 2, b=["1,5"] * 2), {"a": [1.25] * 2, "b": [1.5] * 2}),
        (parquet(a=[1, 2], b=[[1], [2, 3]]), {"a": [1, 2], "b": [[1], [2, 3]]}),
        (workbook(["a", "b"], [1, True], [0, False]), {"a": [1, 0], "b": [True, False]}),
        (workbook(["a"], [1.234], ["1,5"], [1500]), {"a": [1.234, 1.5, 1500]}),
        (
            workbook(["t", "d"], [datetime.time(8, 30), datetime.timedelta(hours=26)]),
            {"t": [pd.Timedelta(hours=8.5)], "d": [pd.Timedelta(hours=26)]},
        ),
    ],
    ids=lambda value: repr(value)[:24] if isinstance(value, str) else "",
)
def test_it_is_read_without_help(read, content, expected):
    found, expected = read(content), pd.DataFrame(expected)
    assert [one.kind for one in found.dtypes] == [one.kind for one in expected.dtypes]
    pd.testing.assert_frame_equal(found, expected, check_dtype=False)


@pytest.mark.parametrize(
    ("content", "message", "shape"),
    [
        (
            "Title,,\nYr, Mn, level\n , , [ppm]\n2001,1,370.0\n2001,2,370.2\n",
            "Line 3 .* units",
            (2, 3),
        ),
        ("site,mass,area\nname,kg,m2\na,1,2\nb,3,4\n", "Line 2 .* units", (2, 3)),
        ("t,y\n" + "".join(f"8:{n}0,1\n" for n in range(6)), "'8:00' .* hours and min", (6, 2)),
        (",y\n7,1.5\n2,2.5\n40,1.6\n", "no name, and is left out", (3, 1)),
        ("town\nPlzeň\nBrno\n".encode("cp1250"), "'Plzeò' is garbled, give --encoding", (2, 1)),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_a_doubt_is_a_warning_that_names_its_cause(read, content, message, shape):
    with pytest.warns(pbnn.InputWarning, match=message):
        assert read(content).shape == shape


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("name x y\na 1.5 2\nb 3\nc 2.5 4\n", {}, "line 3 has 2 cells"),
        (workbook(["x", "z"], [1, "=A2*2"], [2, "=A3*2"]), {}, "'z', row 2: .* no saved result"),
        ("dob,y\n25/03/55,1\n30/01/69,3\n", {}, "line 2: '25/03/55' has a year of two digits"),
        ("dob,y\n25-Mar-85,1\n30-Jan-62,3\n", {}, "line 3: '30-Jan-62' has a year of two digits"),
        ("t\n8:00:00\n9:00:00\n45\n", {}, "line 4: '45' has no colon"),
        ("t\n8:00:00\n" + "9" * 24 + ":00:00\n", {}, "line 3: .* too long for a duration"),
        ("x,y\n<0.5,<1\n1.5,2.5\n2.5,3.5\n", {}, "line 2: '<0.5' is not a number"),
        ("a\nŠťáhlavy\n".encode("cp1250"), {}, "give --encoding"),
        ("a\né\n".encode("cp1252"), {"encoding": "utf-8"}, "encoding 'utf-8'.* position 2"),
        ("a\n1\n", {"encoding": "klingon"}, "unknown encoding"),
        ("a\n1\n", {"skip": -1}, "skip must be a whole number"),
    ],
    ids=lambda value: value[:20] if isinstance(value, str) else "",
)
def test_what_cannot_be_read_names_its_cause(read, content, options, message):
    with pytest.raises(pbnn.InputError, match=message):
        read(content, **options)


@pytest.mark.parametrize(
    ("encoding", "label"), [("cp1250", "Šťáhlavy"), ("cp1251", "Москва"), ("shift_jis", "東京")]
)
def test_encoding(read, encoding, label):
    content = f"town;price\n{label};1,5\n".encode(encoding)
    assert read(content, encoding=encoding).iloc[0].tolist() == [label, 1.5]


def test_skip_keeps_the_numbers_of_the_lines(read):
    for content in ("a,b\n1,2\nx,y\n3,4\n", workbook(["a", "b"], [1, 2], ["x", "y"], [3, 4])):
        assert read(content, skip=2).to_dict("list") == {"x": [3], "y": [4]}
    with pytest.raises(pbnn.InputError, match="line 4 has 1 cell"):
        read("junk\nx,y\n1,2\n3\n4,5\n", skip=1)


@pytest.mark.parametrize("missing", [[-999, "oops"], ["-999", "OOPS"]])
@pytest.mark.parametrize(
    "content",
    [
        "a,b\n-999.0,oops\n1.5,u\n2,-999\n",
        "a;b\n-999,0;oops\n1,5;u\n2;-999\n",
        workbook(["a", "b"], [-999, "oops"], [1.5, "u"], [2, -999]),
        parquet(a=[-999, 1.5, 2], b=["oops", "u", "-999"]),
    ],
    ids=["comma", "semicolon", "xlsx", "parquet"],
)
def test_missing(read, content, missing):
    found = read(content, missing=missing)
    assert found.isna().to_dict("list") == {"a": [True, False, False], "b": [True, False, True]}
    assert found["a"].sum() == 3.5


def test_a_code_of_zero_is_not_falsehood(read):
    found = read("a,b\n0,false\n1,true\n", missing=0)
    assert found.isna().to_dict("list") == {"a": [True, False], "b": [False, False]}


class Homemade:
    columns = ("b", "a")

    def __init__(self, frame):
        self.frame = frame

    def __getitem__(self, name):
        return self.frame[name].tolist()


@pytest.mark.parametrize(
    "convert",
    [
        pa.Table.from_pandas,
        pa.RecordBatch.from_pandas,
        lambda frame: dask.dataframe.from_pandas(frame, npartitions=2),
        lambda frame: frame.to_records(index=False),
        Homemade,
    ],
)
def test_any_frame_with_names_matches_by_name(convert):
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(60, 2)), columns=["a", "b"])
    y = X["a"] - 3 * X["b"] + 0.1 * np.sin(np.arange(60))
    posterior = pbnn.fit(STRAIGHT, X, y, pbnn.GPLimit())
    expected = posterior.predict(X).mean
    # A Dask frame's partitions are multiplied apart, and so rounded differently.
    np.testing.assert_allclose(posterior.predict(convert(X[["b", "a"]])).mean, expected, 1e-11)
    refitted = pbnn.fit(STRAIGHT, convert(X[["b", "a"]]), y, pbnn.GPLimit())
    np.testing.assert_allclose(refitted.predict(X).mean, expected, atol=1e-6)


def test_arrow_columns_keep_their_meaning():
    table = pa.table(
        {
            "wait": pa.array(range(60), pa.duration("s")),
            "code": pa.array([10, 20, 30] * 20).dictionary_encode(),
        }
    )
    for X in (table, table.to_pandas(types_mapper=pd.ArrowDtype)):
        found = pbnn.fit(STRAIGHT, X, np.sin(np.arange(60)), pbnn.GPLimit()).training_data[0]
        np.testing.assert_allclose(found["wait"], range(60), atol=1e-9)
        assert found["code"].cat.categories.tolist() == ["10", "20", "30"]


PIECES = [*',;\t| "#\n\n\n\r', "  ", "# ", "sep=", "NA", "a", "é", "true", "%", "-", "(", ")", "0"]
PIECES += [
    "1",
    "2.5",
    "1,234",
    "1e999",
    "inf",
    "2020",
    "Total",
    " kg",
    "*",
    "20200229",
    "8:00",
    "01/02/55",
    "2024-13-45",
    "99999999999:00:00",
]


@settings(max_examples=600)
@given(
    st.lists(st.sampled_from(PIECES), max_size=30).map("".join).map(str.encode) | st.binary(),
    st.fixed_dictionaries(
        {}, optional={"header": st.booleans(), "skip": st.integers(0, 3), "missing": st.just(1)}
    ),
)
def test_any_bytes_give_a_table_or_an_input_error(tmp_path_factory, content, options):
    path = tmp_path_factory.getbasetemp() / "fuzz"
    path.write_bytes(content)
    with warnings.catch_warnings(action="ignore", category=pbnn.InputWarning):
        try:
            assert len(pbnn.read_table(path, **options)) > 0
        except pbnn.InputError as error:
            assert str(error).startswith(str(path))


@pytest.mark.parametrize("missing", [[-99.9, "2199-12-31"], {-99.9, "2199-12-31"}])
def test_a_code_for_gaps_holds_in_typed_columns(read, missing):
    days = pd.to_datetime(["2020-01-01", "2199-12-31"])
    frame = read(parquet(a=np.float32([-99.9, 1]), day=days), missing=missing)
    assert frame.isna().to_numpy().tolist() == [[True, False], [False, True]]
    with pytest.raises(pbnn.InputError, match="every column"):
        read("a\n1\n", missing={"a": 1})


def test_a_first_row_of_codes_is_a_row_and_a_rule_is_none(read):
    assert len(read("a,b\nBDL,BDL\n1,0.5\n2,1\n", missing="BDL")) == 3
    for text in ("a    b\n---  ---\n1    2\n3    4\n", "|a|b|\n|:---|---:|\n|1|2|\n|3|4|\n"):
        with pytest.warns(pbnn.InputWarning, match="Line 2 .* a rule"):
            assert read(text).to_dict("list") == {"a": [1, 3], "b": [2, 4]}


def test_text_whose_labels_hold_spaces_is_not_taken_for_one_column(read):
    with pytest.raises(pbnn.InputError, match="line 2 has 4 cells"):
        read("town x n\nNew York 1.5 1\nRome -2.5 20\nRio 30 3\n")


def test_a_gap_in_parquet_merges_no_long_identifiers(read):
    ids = [2**60, 2**60 + 1, None]
    frame = read(parquet(a=ids, b=ids, c=[1, 2, 3]), text="b")
    assert frame["a"][:2].tolist() == frame["b"][:2].tolist() == ids[:2]
    assert frame["c"].dtype == "int64"


def test_a_parquet_index_that_repeats_a_column_is_read_once(read):
    assert list(read(PEOPLE.set_index("n", drop=False).to_parquet())) == list(PEOPLE)
