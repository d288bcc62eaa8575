"""Seeded tables, and the many ways in which people and programs write them down."""

import csv
import io
from typing import NamedTuple

import numpy as np
import openpyxl
import pandas as pd

NAMES = ["depth", "flow", "height", "load", "score", "speed", "yield"]
UNITS = ["kg", "m/s", "°C", "mm", "mg/L", "kWh", "bushels", "hPa"]
LABELS = [["north", "south", "east"], ["A", "B"], ["New York", "Rio", "San Remo"]]
TITLES = [
    ["Field trial"],
    ["Report 7 of 2023", "Printed by the weather office"],
    ["Operator: Ann", "Instrument: XR 200", "Start: 2024-03-01"],
]
NOTES = [
    ["Source: our own survey"],
    ["* estimated from 2 neighbours"],
    ["All figures are provisional and may change", "End of report"],
    ["(12 rows)"],
]


class Written(NamedTuple):
    content: bytes
    table: pd.DataFrame  # that the file holds
    units: dict[str, str]


def pick(rng, options):
    return options[rng.integers(len(options))]


def random_table(rng, spaces=True):
    """Labels, dates and numbers in any order, of which the last column is complete."""
    rows, columns = pick(rng, [6, 8, 12, 20, 90]), {}
    if rng.random() < 0.6:
        labels = pick(rng, LABELS if spaces else LABELS[:2])
        columns["site"] = np.resize(labels, rows)[rng.permutation(rows)]
    elif rng.random() < 0.5:
        columns["plot"] = [f"p{number}" for number in range(rows)]
    if rng.random() < 0.4:
        days = np.cumsum(rng.integers(1, 40, rows))
        columns["date"] = pd.Timestamp("2021-03-13") + pd.to_timedelta(days, "D")
    for name in rng.choice(NAMES, rng.integers(2, 5), replace=False).tolist():
        values = rng.normal(pick(rng, [0, 50]), pick(rng, [3, 20]), rows)
        columns[name] = values.round(2) if rng.random() < 0.7 else values.round().astype(int)
    frame = pd.DataFrame(columns)
    if frame.dtypes.iloc[-2].kind == "f" and rng.random() < 0.3:
        frame.iloc[rng.integers(rows), -2] = np.nan
    return frame.iloc[:, ::-1] if rng.random() < 0.15 else frame


def numeric(frame):
    return list(frame.select_dtypes("number"))


def spelt(frame, rng, decimal="."):
    """The cells as text, some with a unit or a footnote's mark; and those units."""
    cells, units = frame.astype(object), {}
    for name, column in frame.items():
        if name == "date":
            cells[name] = column.dt.strftime(pick(rng, ["%Y-%m-%d", "%Y%m%d", "%d.%m.%Y"]))
        elif name in numeric(frame):
            texts = column.astype(str).str.replace(".", decimal).astype(object)
            if rng.random() < 0.1:
                units[name] = pick(rng, UNITS)
                texts += " " + units[name]
            elif rng.random() < 0.1:
                texts.iloc[rng.integers(len(texts), size=2)] += pick(rng, ["*", "†", "[1]", "#"])
            cells[name] = texts.where(column.notna(), pick(rng, ["NA", "---", "n/a"]))
    return cells.to_numpy().tolist(), units


def summary(frame, word, statistic, decimal):
    """A line of that statistic, with its word in the first column."""
    values = frame[numeric(frame)].agg(statistic).round(2)
    cells = [f"{values[name]:g}".replace(".", decimal) if name in values else "" for name in frame]
    return [word, *cells[1:]]


def dressed(frame, rng, decimal="."):
    """Lines of cells, with some of what surrounds a table; and the units of its columns."""
    rows, units = spelt(frame, rng, decimal)
    heading, half = [list(frame)], len(rows) // 2
    if rng.random() < 0.3:
        form = pick(rng, ["{}", "[{}]", "({})"])
        units_of = dict(zip(numeric(frame), rng.choice(UNITS, 4, replace=False), strict=False))
        heading.append([form.format(units_of[name]) if name in units_of else "" for name in frame])
    if rng.random() < 0.15:
        heading.append([pick(rng, "-=") * 5] * frame.shape[1])
    first, second, below = rows[:half], rows[half:], []
    if (chance := rng.random()) < 0.15:
        first += heading
    elif chance < 0.3:
        first.append(summary(frame[:half], "Subtotal", "sum", decimal))
        second.append(summary(frame[half:], "Subtotal", "sum", decimal))
    if rng.random() < 0.3:
        below.append(summary(frame, pick(rng, ["Total", "Grand total", "SUM"]), "sum", decimal))
    if rng.random() < 0.2:
        below.append(summary(frame, pick(rng, ["Mean", "Average:"]), "mean", decimal))
        if rng.random() < 0.5:
            below.append(summary(frame, "SD", "std", decimal))
    if rng.random() < 0.3:
        below += [[]] * rng.integers(2) + [[note] for note in pick(rng, NOTES)]
    above = []
    if rng.random() < 0.4:
        above = [[title] for title in pick(rng, TITLES)] + [[]] * rng.integers(2)
    return [*above, *heading, *first, *second, *below], units


def delimited(rng):
    frame, (separator, decimal) = random_table(rng), pick(rng, [",.", ";,", "\t.", "\t,", "|."])
    lines, units = dressed(frame, rng, decimal)
    if rng.random() < 0.5:  # as a spreadsheet saves it
        lines = [cells + [""] * (frame.shape[1] - len(cells)) for cells in lines]
    csv.writer(text := io.StringIO(), delimiter=separator).writerows(lines)
    return Written(text.getvalue().encode(), frame, units)


def printed(rng):
    frame = random_table(rng)
    lines, units = dressed(frame, rng)
    table = [cells for cells in lines if len(cells) > 1]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    pad, gap = pick(rng, [str.rjust, str.ljust]), " " * rng.integers(2, 5)
    texts = [gap.join(map(pad, cells, widths)) if cells[1:] else "".join(cells) for cells in lines]
    return Written("\n".join(texts).encode(), frame, units)


def workbook(rng):
    frame = random_table(rng)
    lines, units = dressed(frame, rng)
    book, margin = openpyxl.Workbook(), [None] * rng.integers(2)
    for cells in lines:
        typed = pd.to_numeric(pd.Series(cells, dtype=object), errors="coerce")
        pairs = zip(typed, cells, strict=True)
        row = [text.replace("=", "_") if np.isnan(value) else value for value, text in pairs]
        book.active.append(margin + row)
    book.save(file := io.BytesIO())
    return Written(file.getvalue(), frame, units)


def plain_cells(frame):
    return [list(frame), *frame.astype(str).where(frame.notna(), "NA").to_numpy().tolist()]


def mixed_separators(rng):
    """Tabs and spaces, which differ from column to column, from line to line, or in the header."""
    frame, style, texts = random_table(rng, spaces=False), rng.integers(3), []
    gaps = rng.choice(["\t", "  ", "   ", " \t"], frame.shape[1])
    for number, cells in enumerate(plain_cells(frame)):
        if style == 1:
            gaps = rng.choice(["\t", "  ", " "], frame.shape[1])
        elif style == 2:
            gaps = ["\t" if number else pick(rng, [" ", "  "])] * frame.shape[1]
        texts.append("".join(cell + gap for cell, gap in zip(cells, gaps, strict=True)).rstrip())
    return Written("\n".join(texts).encode(), frame, {})


def indexed(frame, rng):
    """The frame under an index of one or two levels, and the table that a file of it holds."""
    rows = np.arange(len(frame))
    blocks, runs = [f"b{row // 3}" for row in rows], [f"r{row % 3}" for row in rows]
    style = rng.integers(5)
    if style < 2:
        return frame.set_axis(rng.permutation(rows) if style else rows), frame
    if style == 2:
        return frame.set_axis(pd.MultiIndex.from_arrays([blocks, runs])), frame
    levels = [blocks, runs] if style == 3 else [blocks]
    named = frame.set_axis(pd.MultiIndex.from_arrays(levels, names=["block", "run"][: len(levels)]))
    return named, named.reset_index()


def by_pandas(rng):
    frame, table = indexed(random_table(rng), rng)
    if (chance := rng.random()) < 0.2:
        frame.to_excel(file := io.BytesIO(), startrow=int(rng.integers(3)))
        return Written(file.getvalue(), table, {})
    if chance < 0.5:
        return Written(frame.to_csv(sep=pick(rng, ",;\t")).encode(), table, {})
    if chance < 0.6:
        return Written(table.to_string(index=False).encode(), table, {})
    return Written(frame.to_string(show_dimensions=rng.random() < 0.3).encode(), table, {})


def boxed(rng):
    """Markdown as pandas writes it, or a table from a database's shell."""
    frame = random_table(rng)
    lines, is_markdown = plain_cells(frame), rng.random() < 0.5
    if is_markdown:
        lines = [[str(row - 1) if row else "", *cells] for row, cells in enumerate(lines)]
    header, *rows = ["| " + " | ".join(f"{cell:>10}" for cell in one) + " |" for one in lines]
    if is_markdown:
        texts = [header, "|" + "-----------:|" * len(lines[0]), *rows]
    else:
        rule = "+" + "------------+" * len(lines[0])
        texts = [rule, header, rule, *rows, rule, f"{len(rows)} rows in set (0.01 sec)"]
    return Written("\n".join(texts).encode(), frame, {})


def by_r(rng):
    """write.table, write.csv and print, with row names that are numbers or words."""
    frame = random_table(rng)
    names = [pick(rng, ["{}", "car {}"]).format] * len(frame)
    names = [name(row) for row, name in enumerate(names, 1)]
    header, *rows = plain_cells(frame)
    if rng.random() < 0.3:
        lines = [["", *header], *([name, *row] for name, row in zip(names, rows, strict=True))]
        widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
        texts = [
            " ".join([name.ljust(widths[0]), *map(str.rjust, cells, widths[1:])])
            for name, *cells in lines
        ]
        return Written("\n".join(texts).encode(), frame, {})
    separator = pick(rng, " \t,")
    texts = [separator.join(f'"{name}"' for name in [""] * (separator == ",") + header)]
    for name, cells in zip(names, rows, strict=True):
        quoted = [f'"{cell}"' if cell[0].isalpha() and cell != "NA" else cell for cell in cells]
        texts.append(separator.join([f'"{name}"', *quoted]))
    return Written("\n".join(texts).encode(), frame, {})


def by_logger(rng):
    frame = random_table(rng)
    header, *rows = plain_cells(frame)
    numbers = numeric(frame)
    if rng.random() < 0.5:
        widths = [f"{rng.integers(4, 20)}{'n' if name in numbers else 's'}" for name in frame]
        lines = [["# Provisional data, subject to revision"], ["#"], header, widths, *rows]
        return Written("\n".join(map("\t".join, lines)).encode(), frame, {})
    station = ["TOA5", "ridge", "CR6", "4411", "CR6.Std.12", "CPU:met.CR6", "802", "Daily"]
    units = [pick(rng, UNITS) if name in numbers else "TS" for name in frame]
    steps = [pick(rng, ["Avg", "Max", "Smp"]) if name in numbers else "" for name in frame]
    text = io.StringIO()
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([station, header, units, steps])
    csv.writer(text).writerows(rows)
    return Written(text.getvalue().encode(), frame, {})


WRITERS = [delimited, printed, workbook, mixed_separators, by_pandas, boxed, by_r, by_logger]
