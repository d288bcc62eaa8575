"""`read_table`: one reader for the API and the command line."""

import os
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import BinaryIO

import numpy as np
import pandas as pd

from pbnn import _checks, _limits
from pbnn._data import binary, delimited, layout
from pbnn._data.cells import TextColumn, merge_spellings
from pbnn._data.names import find_columns, tidy
from pbnn._errors import InputError, warn
from pbnn._files import FilePath, reading
from pbnn._settings import located


@dataclass(frozen=True)
class Reading:
    """The options of `read_table`, and two that only the command line needs."""

    decimal: str | None = None
    dayfirst: bool | None = None
    header: bool | None = None
    sheet: str | None = None
    text: Sequence[str] = ()
    number_duplicates: bool = False
    ignore: Sequence[str] = ()
    # The only columns to read, each with the kind that it had at the fit.
    kinds: Mapping[str, str] = field(default_factory=dict)


def read_table(
    path: FilePath,
    *,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    text: Iterable[str] = (),
    number_duplicates: bool = False,
) -> pd.DataFrame:
    """Read delimited text, an xlsx workbook or a Parquet file; "-" is standard input.

    The separator, the encoding, the header's line and each column's type are worked out from
    the content. Where a file is ambiguous, the error names the option that settles it.

    Args:
        decimal: "." or ",", for cells such as 1,234.
        dayfirst: whether 01/02/2024 is the first of February.
        header: whether the table's first line names its columns.
        sheet: the sheet of a workbook.
        text: columns to keep as categories, spelt as in the file.
        number_duplicates: call a repeated header `name_2` instead of refusing it.
    """
    text = [text] if isinstance(text, str) else list(text)
    return read(path, Reading(decimal, dayfirst, header, sheet, text, number_duplicates))


def read(path: FilePath, options: Reading) -> pd.DataFrame:
    cells = load(path, options)
    with located(cells.place):
        return cells.typed(options)


@dataclass(frozen=True)
class Cells:
    """A file's columns, before text is given a type."""

    place: object
    columns: Mapping[str, TextColumn | pd.Series]
    usual_mark: str | None
    skipped_lines: Callable[[], list[int]] = list

    def typed(self, options: Reading) -> pd.DataFrame:
        if options.kinds and (lines := self.skipped_lines()):
            warn(f"Empty lines get no prediction, from line {lines[0]} on. Write NA to keep a row.")
        return _typed(self.columns, options, self.usual_mark)

    def verbatim(self, wanted: Sequence[str] | None) -> pd.DataFrame:
        """These columns, or all, as the file spells them."""
        names = list(self.columns)
        found = names if wanted is None else [names[at] for at in find_columns(wanted, names)]
        columns = ((name, self.columns[name]) for name in found)
        return pd.DataFrame(
            {name: one.written if isinstance(one, TextColumn) else one for name, one in columns}
        )


def load(path: FilePath, options: Reading) -> Cells:
    if options.decimal is not None:
        _checks.one_of("decimal", options.decimal, (".", ","))
    place = "standard input" if path == "-" else path
    if path == "-":
        with located(place):
            return _parse(place, _content(sys.stdin.buffer), options)
    with reading(path) as file, located(place):
        binary.check_bytes(os.fstat(file.fileno()).st_size)
        return _parse(place, _content(file), options)


def _content(file: BinaryIO) -> bytes:
    parts, size = [], 0
    while part := file.read(1 << 24):
        binary.check_bytes(size := size + len(part))
        parts.append(part)
    content = b"".join(parts)
    return binary.unzipped(content) if content.startswith(b"\x1f\x8b") else content


def _parse(place: object, content: bytes, options: Reading) -> Cells:
    if content.startswith(b"\xd0\xcf\x11\xe0"):
        raise InputError("this is an old or encrypted Excel file. Save it as plain xlsx or CSV.")
    if content.startswith(b"PAR1") and b"\0" in content:
        return Cells(place, _parquet_columns(content, options), ".")
    if content.startswith(b"PK\x03\x04"):
        lines, delimiter, unit = binary.workbook_lines(content, options.sheet), "", "row"
    else:
        (lines, delimiter), unit = delimited.split_lines(delimited.decode(content)), "line"
    grid = layout.arrange(lines, options.header, options.number_duplicates)
    _check_width(len(grid.names))
    columns = {
        name: TextColumn(name, cells, grid.line_numbers, unit)
        for name, cells in zip(grid.names, grid.columns, strict=True)
    }
    # Semicolons go with decimal commas, so there even 1.234 needs evidence.
    mark = None if delimiter == ";" else "."
    return Cells(place, columns, mark, partial(layout.skipped_lines, grid))


def _check_width(columns: int) -> None:
    if columns > _limits.FEATURES:
        raise InputError(
            f"the table has {columns:,} columns, and the limit is {_limits.FEATURES:,}. "
            "Drop columns; if each row is a variable, transpose the table."
        )


def _parquet_columns(content: bytes, options: Reading) -> dict[str, TextColumn | pd.Series]:
    frame = binary.parquet_frame(content)
    _check_width(frame.shape[1])
    names = [tidy(str(name)) for name in frame.columns]
    names = layout.distinct_names(names, options.number_duplicates)
    return {
        name: TextColumn(name, column, range(1, len(frame) + 1)) if _is_text(column) else column
        for name, (_, column) in zip(names, frame.items(), strict=True)
    }


def _is_text(column: pd.Series) -> bool:
    return column.dtype.kind in "OUb" and not isinstance(column.dtype, pd.CategoricalDtype)


def _typed(
    columns: Mapping[str, TextColumn | pd.Series], options: Reading, usual_mark: str | None
) -> pd.DataFrame:
    names = list(columns)

    def find(wanted: Iterable[str]) -> list[str]:
        return [names[position] for position in find_columns(list(wanted), names)]

    kinds = dict(zip(find(options.kinds), options.kinds.values(), strict=True))
    kinds = kinds or dict.fromkeys(names, "")
    kinds |= dict.fromkeys(find(options.text), "category")
    for name in find(options.ignore):
        kinds.pop(name, None)

    marks = {column.decimal_mark for column in columns.values() if isinstance(column, TextColumn)}
    marks.discard(None)
    decimal = options.decimal or (next(iter(marks)) if len(marks) == 1 else None)
    typed = {}
    for name, kind in kinds.items():
        column = columns[name]
        if isinstance(column, TextColumn):
            mark = decimal or (None if marks or column.has_comma else usual_mark)
            column = _convert(column, kind, mark, options.dayfirst)
        typed[name] = column.astype("category") if kind == "category" else _narrowed(column)
    return pd.DataFrame(typed)


def _convert(
    column: TextColumn, kind: str, decimal: str | None, dayfirst: bool | None
) -> pd.Series:
    if kind == "category":
        return column.labels(verbatim=True)
    if kind == "number":
        return column.numbers(decimal)
    if kind == "date":
        return column.dates(dayfirst)
    typed = column.interpret(decimal, dayfirst)
    return merge_spellings(typed) if typed.dtype == object else typed


def _narrowed(column: pd.Series) -> pd.Series:
    """Whole numbers and truth values with no gaps take the types that pandas would give them."""
    if column.dtype.kind == "f" and column.notna().all():
        values = column.to_numpy()
        if (np.abs(values) < 2**53).all() and (values % 1 == 0).all():
            return column.astype("int64")
    if column.dtype.kind == "b" and column.notna().all():
        return column.astype(bool)
    return column.infer_objects()
