"""Units, times and dates without separators: in a file, and from a fit to its predictions."""

from dataclasses import asdict

import numpy as np
import pandas as pd
import pytest

import pbnn
from pbnn._data.columns import Column, describe
from pbnn._data.reading.table import Options, Table
from tests.data.reading.test_awkward_files import workbook

pytestmark = pytest.mark.filterwarnings("error::pbnn.InputWarning")


def column(cells, name="x"):
    return "".join(f"{cell}\tu\n" for cell in [name, *cells]).replace("\tu", "\tlabel", 1)


@pytest.mark.parametrize(
    ("cells", "values", "unit"),
    [
        (["0.5 l", "2 l", "NA", "12.25 l"], [0.5, 2, np.nan, 12.25], "l"),
        (["12mm", "7mm", "0"], [12, 7, 0], "mm"),
        (["-3,5 °C", "20 °C"], [-3.5, 20], "°C"),
        (["1,200.5 m²", "80 m2", "75 m²"], [1200.5, 80, 75], "m²"),
        (["1 year", "2 years", "5 years"], [1, 2, 5], "years"),
        (["3 bushels/acre", "4 bushels/acre"], [3, 4], "bushels/acre"),
        (["£3.50", "-£2", "4"], [3.5, -2, 4], "£"),
        (["CHF 12.5", "CHF 8"], [12.5, 8], "CHF"),
    ],
)
def test_one_unit_gives_numbers(read, cells, values, unit):
    found = read(column(cells))
    np.testing.assert_array_equal(found["x"], values)
    assert found.attrs["units"] == {"x": unit}


@pytest.mark.parametrize(
    "cells",
    [
        ["1st", "2nd", "3rd", "1st"],
        ["4WD", "2WD", "4WD"],
        ["12A", "14C", "3B"],
        ["1 week", "3 months"] * 2,
        ["12 Oak Road", "7 Elm Street"],
        ["70:30", "50:50"] * 2,
        ["1:10", "1:20"] * 2,
    ],
)
def test_labels_that_begin_with_a_figure_stay_labels(read, cells):
    assert read(column(cells))["x"].tolist() == cells


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["1.5 kg", "300 g", "2 kg"], "line 3: '300 g' is not in 'kg'"),
        (["5 mW", "6 mW", "2 MW"], "line 4: '2 MW' is not in 'mW'"),
        (["$1", "$2", "€4"], r"line 4: '€4' is not in '\$'"),
        (["1.5 kg", "2 kg", "1500"], "line 4: '1500' has no unit"),
        (["1.5", "2 kg", "3"], "line 3: '2 kg' is not a number"),
        (["1.5 kg", "2 kg", "2.O kg"], "line 4: '2.O kg' is not a number"),
        (["35:20", "41:05"], "line 2: '35:20' may be hours and minutes, or minutes and seconds"),
        (["1:02:10", "22:30"], "line 3: '22:30' may be hours and minutes"),
    ],
)
def test_mixed_units_are_an_error_whose_advice_works(read, cells, message):
    with pytest.raises(pbnn.InputError, match=message + ".*--text"):
        read(column(cells))
    assert read(column(cells), text="x")["x"].tolist() == cells


def test_times_of_day_and_of_a_stopwatch_are_durations(read):
    found = read(column(["8 am", "1:30 PM", "12:15 a.m."]))["x"].dt.total_seconds()
    assert found.tolist() == [8 * 3600, 13.5 * 3600, 900]
    assert read(column(["2:35.5", "0:59.25"]))["x"].dt.total_seconds().tolist() == [155.5, 59.25]
    with pytest.warns(pbnn.InputWarning, match="'8:00' are read as hours and minutes"):
        assert read(column(["8:00", "17:30"]))["x"].dt.total_seconds().tolist() == [28800, 63000]


DAYS = ["2019-11-30", "2020-02-29", "2020-03-14"]


@pytest.mark.parametrize(
    ("name", "cells", "dates"),
    [
        ("x", ["20191130", "20200229", "20200314"], DAYS),
        ("x", ["20191130.0", "20200229.0", "20200314.0"], DAYS),
        ("OrderDate", ["20191130"], DAYS[:1]),
        ("day", ["30112019", "29022020", "14032020"], DAYS),
        ("month", ["201911", "202002"], ["2019-11-01", "2020-02-01"]),
        ("x", ["20191130T083015"], ["2019-11-30 08:30:15"]),
        ("x", [f"2019113{n}" for n in ("00830", "01000", "02359")], None),
    ],
)
def test_dates_without_separators(read, name, cells, dates):
    expected = pd.to_datetime(dates or cells).tolist()
    assert read(column(cells, name))[name].tolist() == expected


def test_a_workbook_holds_such_dates_as_numbers(read):
    found = read(workbook(["x"], [20191130], [20200229], [20200314]))
    assert found["x"].tolist() == pd.to_datetime(DAYS).tolist()


def test_a_mistyped_date_is_an_error(read):
    with pytest.raises(pbnn.InputError, match="line 3: '20190229' is not a date"):
        read(column(["20191130", "20190229", "20200314"]))


@pytest.mark.parametrize(
    ("name", "numbers"),
    [
        ("x", [20191130, 19456789, 20200314]),
        ("x", [20191130]),
        ("x", [*range(20240101, 20240120)]),
        ("x", [*range(20240101, 20240135, 2)]),
        ("x", [201911, 202002, 202105]),
        ("customerID", [20191130, 20200229, 20200314]),
    ],
)
def test_other_numbers_of_as_many_digits_stay_numbers(read, name, numbers):
    assert read(column(numbers, name))[name].tolist() == numbers


def test_a_column_is_read_as_the_type_that_is_asked_for(tmp_path):
    path = tmp_path / "one.csv"
    path.write_text("date,code,mass,start\n20200229,20191130,1.50 kg,8:00\n")
    table = Table.read(path, Options())
    kinds = {"date": "number", "code": "date", "mass": "category", "start": "category"}
    expected = [20200229, pd.Timestamp("2019-11-30"), "1.50 kg", "8:00"]
    assert table.typed(kinds).iloc[0].tolist() == expected
    assert table.typed({"mass": "number"}).attrs["units"] == {"mass": "kg"}


def test_a_column_keeps_its_type_whatever_the_reader_made_of_it(read):
    with pytest.warns(pbnn.InputWarning, match="hours and minutes"):
        row = read("date,code,mass,start\n20200229,20191130,1.50 kg,8:00\n")
    assert Column("mass", "category", ("1.25", "1.5")).read(row["mass"]) == [1]
    assert Column("date", "number").read(row["date"]) == [20200229]
    assert Column("code", "date").read(row["code"]) == [18230]
    assert Column("mass", "category", ("1.25 kg", "1.50 kg")).read(row["mass"]) == [1]
    assert Column("start", "category", ("12:00", "8:00")).read(row["start"]) == [1]


def test_a_column_learns_its_unit_from_text_too():
    learnt, typed = describe(pd.Series(["1.5 kg", None, "2 kg"], name="mass"), True)
    assert (learnt.kind, learnt.unit) == ("number", "kg")
    np.testing.assert_array_equal(learnt.read(typed), [1.5, np.nan, 2])
    assert asdict(describe(pd.Series([1.5, 2], name="mass"), True)[0])["unit"] == ""


def test_a_saved_fit_refuses_another_unit(read, tmp_path):
    masses = np.linspace(1, 4, 13)
    table = read(
        "mass,price\n" + "".join(f"{x} kg,${3 * x + np.sin(9 * x) / 99}\n" for x in masses)
    )
    model = pbnn.BNN(pbnn.MLP(()))
    pbnn.fit(model, table[["mass"]], table["price"], pbnn.GPLimit()).save(tmp_path / "fit.pbnn")
    posterior = pbnn.load(tmp_path / "fit.pbnn")
    for same in (read("Mass\n2 KG\n"), {"mass": "2kg"}, {"mass": 2}):
        np.testing.assert_allclose(posterior.predict(same).mean, [6], atol=0.05)
    for other in (read("Mass\n2000 g\n"), {"mass": "2000 g"}):
        with pytest.raises(pbnn.InputError, match="'mass' is in 'g', but was in 'kg' at the fit"):
            posterior.predict(other)
    predictive = posterior.predict({"mass": 2})
    assert predictive.log_prob(pd.Series(["$6"])) == predictive.log_prob([6])
    for other in (read("price\n€6\n")["price"], pd.Series(["€6"])):
        with pytest.raises(pbnn.InputError, match=r"is in '€', but was in '\$' at the fit"):
            predictive.log_prob(other)


def test_a_fit_of_plain_numbers_takes_no_unit_but_a_currency_sign():
    plain = Column("x", "number")
    assert plain.read(pd.Series(["$12"], name="x")) == [12]
    with pytest.raises(pbnn.InputError, match="'x' is in 'g', where the fit takes plain numbers"):
        plain.read(pd.Series(["12 g"], name="x"))


def test_an_error_is_in_the_unit_of_its_target_and_a_weight_in_any(read):
    lines = [f"{x},{2 * x + x % 3} kg,0.5 kg,500 g,{1 + x % 2}.5 h" for x in range(12)]
    table = read("\n".join(["x,y,same,other,time", *lines]))
    arguments = pbnn.BNN(pbnn.MLP(())), table[["x"]], table["y"], pbnn.Laplace()
    found = pbnn.fit(*arguments, y_std=table["same"], sample_weight=table["time"])
    expected = pbnn.fit(*arguments, y_std=0.5, sample_weight=table["time"].to_numpy())
    assert found.log_evidence == expected.log_evidence
    with pytest.raises(pbnn.InputError, match="y_std: it is in 'g', but y is in 'kg'"):
        pbnn.fit(*arguments, y_std=table["other"])
