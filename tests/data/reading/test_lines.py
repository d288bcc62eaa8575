"""Which lines of a file are rows, and how they part into columns."""

import io
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import pbnn
from tests.data.reading.test_awkward_files import workbook

pytestmark = pytest.mark.filterwarnings("error::pbnn.InputWarning")

HEADER = "pond,fish,depth\n"
UPPER, LOWER = "east,4,1.5\nwest,7,2.25\neast,1,0.5\n", "west,9,3.5\neast,2,1.25\nwest,6,4\n"
ROWS = UPPER + LOWER
PONDS = {
    "pond": ["east", "west"] * 3,
    "fish": [4, 7, 1, 9, 2, 6],
    "depth": [1.5, 2.25, 0.5, 3.5, 1.25, 4],
}


def as_workbook(text):
    def typed(cell):
        return float(cell) if cell.replace(".", "", 1).isdecimal() else cell or None

    return workbook(*([*map(typed, line.split(","))] for line in text.splitlines()))


def aligned(text):
    lines = [line.split(",") for line in text.splitlines()]
    return "\n".join("".join(cell.ljust(12) for cell in cells).rstrip() for cells in lines)


FORMS = [str, as_workbook, aligned]
ASIDES = {
    "title": ("Survey of the ponds\nBy: Kim\n" + HEADER + ROWS, "Lines 1, 2 are .* a title"),
    "logger": (
        "LOG3,lake,X9,77,v2,main\n" + HEADER + "ID,RN,m\n,Tot,Avg\n" + ROWS,
        "Line 1 is .* a title.* Lines 3, 4 are .* units",
    ),
    "widths": (HEADER + "6s,3n,5n\n" + ROWS, "Line 2 is .* units or types"),
    "types": (HEADER + "str,int,float\n" + ROWS, "Line 2 is .* units or types"),
    "dashes for units": (HEADER + "-,-,-\n" + ROWS, "Line 2 is .* units"),
    "some dashes": (HEADER + ",-,m\n" + ROWS, "Line 2 is .* units"),
    "dashes in brackets": (HEADER + "[-],[-],[-]\n" + ROWS, "Line 2 is .* units"),
    "rules": (HEADER + "----,----,----\n" + ROWS + "----,----,----\n", "Lines 2, 9 are .* a rule"),
    "fences": ("```csv\n" + HEADER + ROWS + "```\n", "Lines 1, 9 are .* a rule"),
    "header again": (HEADER + UPPER + HEADER + LOWER, "Line 5 is .* a repeat"),
    "total": (HEADER + ROWS + "Total,29,13\n", r"Line 8 is .* a summary .*'Total 29 13'"),
    "total on top": (HEADER + "All ponds,29,13\n" + ROWS, "Line 2 is .* a summary"),
    "total of one column": (HEADER + ROWS + "Sum,29,\n", "Line 8 is .* a summary"),
    "total beside a mean": (HEADER + ROWS + "TOTAL,29,2.17\n", "Line 8 is .* a summary"),
    "total with no label": (HEADER + ROWS + ",29,13\n", "Line 8 is .* a summary"),
    "total in Finnish": (HEADER + ROWS + "Yhteensä,29,13\n", "Line 8 is .* a summary"),
    "subtotals": (
        HEADER + UPPER + "Subtotal,12,4.25\n" + LOWER + "Subtotal,17,8.75\nTotal,29,13\n",
        "Lines 5, 9, 10 are .* a summary",
    ),
    "totals by label": (HEADER + ROWS + "east total,7,3.25\nwest total,22,9.75\n", "Lines 8, 9"),
    "statistics": (HEADER + ROWS + "Mean,4.8,2.17\nSD,3.06,1.36\nMax,9,4\n", "Lines 8, 9, 10"),
    "notes": (HEADER + ROWS + "\nNotes\n2 nets were lost\n", "Lines 9, 10 are .* a note"),
    "a note within": (HEADER + UPPER + "The second day begins here\n" + LOWER, "Line 5 .* a note"),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("name", ASIDES)
def test_what_is_no_row_is_left_out_aloud(read, name, form):
    text, message = ASIDES[name]
    with pytest.warns(pbnn.InputWarning, match=message) as caught:
        assert read(form(text)).to_dict("list") == PONDS
    assert len(caught) == 1


def test_such_lines_are_found_deep_in_a_long_file(read):
    page = HEADER + ROWS * 50 + "Subtotal,1450,650\nPage 1 of 9\n"
    with pytest.warns(pbnn.InputWarning, match="Lines 304, 607, .* a repeat"):
        found = read(page * 9 + "Total,13050,5850\n")
    assert found.to_dict("list") == {name: cells * 450 for name, cells in PONDS.items()}


@pytest.mark.parametrize("form", [str, as_workbook])
@pytest.mark.parametrize(
    "text",
    [
        "NA,NA,NA\n" + ROWS,
        "east,-,-\n" + ROWS,
        "north,,\n" + ROWS,
        "-,-,-\n" + ROWS + "east,-,1\n",
        UPPER + "-,-,-\n" + LOWER,
        ROWS + "Lake Louise,,\n",
        UPPER + "Total,3,0.75\n" + LOWER,
        UPPER + "Total,12,4.25\nTotal,1,2\nTotal,5,1\n" + LOWER,
        ROWS + "Max,9,4\n",
        "east,4,1.5\nwest,7,2.25\nTotal,11,3.75\n" + LOWER,
        ROWS + ",8,2\n",
    ],
    ids=lambda text: text.replace(UPPER, "").replace(LOWER, ""),
)
def test_a_real_row_stays(read, text, form):
    assert len(read(form(HEADER + text))) == text.count("\n")


@pytest.mark.parametrize(("word", "chance"), [("Total", "29,13"), ("Mean", "4.83,2.17")])
def test_names_that_share_a_word_stay_although_one_adds_up(read, word, chance):
    rows = [f"{word} {at}a,{at % 7 + 1},{at % 4 + 1}\n{UPPER}" for at in range(20)]
    rows.insert(5, f"{word} Lyon,{chance}\n{ROWS}")
    text = HEADER + ROWS + "".join(rows)
    whole = pd.read_csv(io.StringIO(text))
    with pytest.warns(pbnn.InputWarning, match=f"Line {len(whole) + 2} is .* a summary"):
        found = read(f"{text}Grand total,{whole['fish'].sum()},{whole['depth'].sum()}\n")
    assert found["pond"].tolist() == whole["pond"].tolist()


def test_a_last_row_called_total_stays_if_it_is_none(read):
    with pytest.warns(pbnn.InputWarning, match="Line 8 is read as a row: it is called 'Total'"):
        assert read(HEADER + ROWS + "Total,5,2.5\n")["pond"].iloc[-1] == "Total"


def test_a_short_series_may_end_in_its_own_sum(read):
    assert read("a,b\n1,2\n2,4\n3,6\n6,12\n")["a"].tolist() == [1, 2, 3, 6]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("text", "place"),
    [
        ("north,4o,l.5\n" + ROWS, "'fish', (line|row) 2"),
        ("east,many,deep\n" + ROWS, "'fish', (line|row) 2"),
        ("north,BDL,BDL\n" + ROWS, "'fish', (line|row) 2"),
        (UPPER + "north,many,deep\n" + LOWER, "'fish', (line|row) 5"),
        (ROWS + "north,3,2..5\n", "'depth', (line|row) 8"),
        (ROWS + "north,many,deep\n", "'fish', (line|row) 8"),
    ],
    ids=lambda text: text.replace(UPPER, "").replace(LOWER, ""),
)
def test_a_row_with_a_typo_is_an_error(read, text, place, form):
    with pytest.raises(pbnn.InputError, match=place + ": .* is not a number"):
        read(form(HEADER + text))


def test_a_second_header_is_an_error_whose_advice_works(read):
    text = "Station,Hill\nSerial,812\n\npond,fish\neast,4\nwest,7\neast,1\n"
    with pytest.raises(pbnn.InputError, match="line 4: 'fish' .* give --skip 3"):
        read(text)
    assert read(text, skip=3).to_dict("list") == {
        "pond": ["east", "west", "east"],
        "fish": [4, 7, 1],
    }


@pytest.mark.parametrize(
    "text",
    [
        (HEADER + ROWS).replace(",", "\t", 1).replace("t,", "t\t").replace(",", "   "),
        (HEADER + ROWS).replace(",", "  ", 1).replace("t,", "t  ").replace(",", "\t"),
        (HEADER + ROWS).replace(",", ";", 1).replace("t,", "t;").replace(",", " "),
        HEADER.replace(",", " ") + ROWS.replace(",", "\t"),
        HEADER + ROWS.replace(",", ";"),
        (HEADER + UPPER).replace(",", "\t") + LOWER.replace(",", " "),
    ],
)
def test_mixed_separators(read, text):
    assert read(text).to_dict("list") == PONDS


def test_cells_that_line_up_by_chance_go_by_their_order(read):
    assert read("height  depth\n52  1\n51  7\n").to_dict("list") == {
        "height": [52, 51],
        "depth": [1, 7],
    }


def test_a_printed_row_with_gaps_is_not_the_header(read):
    frame = pd.DataFrame(PONDS | {"pond": ["Old Mill", "New Weir", "Fen"] * 2})
    frame.loc[0, "depth"] = np.nan
    pd.testing.assert_frame_equal(read(frame.to_string()), frame)


def test_a_label_that_ends_in_a_number_is_one_cell(read):
    found = read("Pond name\tfish\nPond 1\t4\nPond 2\t7\nPond 3\t1\n")
    assert found.to_dict("list") == {"Pond name": ["Pond 1", "Pond 2", "Pond 3"], "fish": [4, 7, 1]}


@pytest.mark.parametrize("form", [str, aligned])
@pytest.mark.parametrize("mark", ["*", "†", " [2]", "#"])
def test_marks_and_remarks_are_left_off(read, mark, form):
    text = HEADER + ROWS.replace("2.25", "2.25" + mark).replace("1.25\n", "1.25,unchecked\n")
    with pytest.warns(pbnn.InputWarning) as caught:
        assert read(form(text)).to_dict("list") == PONDS
    remark, footnote = (str(one.message) for one in caught)
    assert "'unchecked' in line 6" in remark and f"'2.25{mark}'" in footnote


def test_labels_keep_their_marks(read):
    assert read("room\n1(a)\n1(b)\n2(a)\n")["room"].tolist() == ["1(a)", "1(b)", "2(a)"]


def saved(frame, method):
    if method != "to_excel":
        return getattr(frame, method)()
    frame.to_excel(file := io.BytesIO())
    return file.getvalue()


@pytest.mark.parametrize("method", ["to_csv", "to_string", "to_excel"])
@pytest.mark.parametrize("levels", [2, 3])
def test_an_index_of_several_levels(read, levels, method):
    names = ["lake", "shore", "net"][-levels:]
    index = pd.MultiIndex.from_product([["big"], ["near", "far"], [1, 2, 3]][-levels:])
    frame = pd.DataFrame(PONDS, index)
    with pytest.warns(pbnn.InputWarning, match=f"first {levels} columns .* left out as an index"):
        assert read(saved(frame, method)).to_dict("list") == PONDS
    named = frame.rename_axis(names)
    assert read(saved(named, method)).to_dict("list") == named.reset_index().to_dict("list")


@pytest.mark.parametrize("method", ["to_csv", "to_string", "to_excel"])
def test_names_of_two_levels_are_joined(read, method):
    columns = pd.MultiIndex.from_product([["am", "pm"], ["low", "high"]])
    frame = pd.DataFrame(np.arange(12.5, 24).reshape(3, 4), columns=columns)
    found = read(saved(frame, method))
    assert list(found) == ["am low", "am high", "pm low", "pm high"]
    np.testing.assert_array_equal(found, frame)


@pytest.mark.parametrize("index", [[2019, 2020, 2021], [10, 20, 30], [170, 182, 165]])
def test_an_unnamed_column_that_may_be_data_is_not_dropped(read, index):
    text = pd.DataFrame({"y": [1.5, 2.5, 4]}, index).to_csv()
    with pytest.raises(pbnn.InputError, match="no name, and may hold data .* Name it"):
        read(text)
    assert read("x" + text)["x"].tolist() == index


def test_wavelengths_are_names(read):
    found = read("leaf,450,550,650\na,0.1,0.4,0.2\nb,0.2,0.5,0.1\nc,0.1,0.3,0.3\n")
    assert list(found) == ["leaf", "450", "550", "650"] and len(found) == 3


def with_results(content, cell):
    """The workbook as another program would have saved its one formula."""
    source, file = zipfile.ZipFile(io.BytesIO(content)), io.BytesIO()
    with zipfile.ZipFile(file, "w") as copy:
        for name in source.namelist():
            text = source.read(name).decode().replace("<v />", "<v/>").replace("<v></v>", "<v/>")
            copy.writestr(name, text.replace('<c r="B3"><f>A3*2</f><v/>', cell))
    return file.getvalue()


def test_a_formula_needs_its_saved_result(read):
    content = workbook(["x", "z"], [1, 2], [2, "=A3*2"], [3, 6])
    result = '<c r="B3"{}><f>A3*2</f><v>{}</v>'.format
    assert read(with_results(content, result("", 4)))["z"].tolist() == [2, 4, 6]
    assert read(with_results(content, result(' t="str"', "")))["z"].isna().sum() == 1
    for unsaved in (content, with_results(content, result("", 0))):
        with pytest.raises(pbnn.InputError, match="'z', row 3: the formula has no saved result"):
            read(unsaved)


def test_a_total_by_formula_needs_none(read):
    content = workbook(["pond", "fish"], ["east", 4], ["west", 7], ["Total", "=SUM(B2:B3)"])
    with pytest.warns(pbnn.InputWarning, match="Line 4 is left out, as a summary"):
        assert read(content)["fish"].tolist() == [4, 7]


def test_a_merged_cell_holds_for_each_of_its_rows(read):
    book = openpyxl.load_workbook(io.BytesIO(workbook(["a", "b"], ["u", 1], [None, 2], [None, 3])))
    book.active.merge_cells("A2:A3")
    book.save(file := io.BytesIO())
    assert read(file.getvalue())["a"].fillna("gap").tolist() == ["u", "u", "gap"]
