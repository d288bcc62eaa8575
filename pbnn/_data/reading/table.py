"""`read_table`: one reader for the API and the command line."""

import sys
from collections.abc import Iterable, Mapping
from contextlib import nullcontext
from typing import Any

import pandas as pd

from pbnn import _checks, _limits
from pbnn._data.names import find_columns, label_text
from pbnn._data.reading import binary, delimited, layout
from pbnn._data.reading.cells import TextColumn, settled
from pbnn._errors import InputError
from pbnn._files import FilePath, reading
from pbnn._settings import located


def read_table(
    path: FilePath,
    *,
    decimal: str | None = None,
    dayfirst: bool | None = None,
    header: bool | None = None,
    sheet: str | None = None,
    text: Iterable[str] = (),
    number_duplicates: bool = False,
    encoding: str | None = None,
    skip: int | None = None,
    missing: Any = None,
) -> pd.DataFrame:
    r"""Read delimited text, an xlsx workbook or a Parquet file; "-" is standard input.

    Where a file is ambiguous, the error names the option that settles it. Cells such as 1.5 kg
    become numbers, and the frame's `attrs["units"]` has the unit of each such column.

    Args:
        decimal: "." or ",", for cells such as 1,234.
        dayfirst: whether 01/02/2024 is the first of February.
        header: whether the table's first line names its columns.
        sheet: the sheet of a workbook.
        text: columns to keep as categories, spelt as in the file.
        number_duplicates: call a repeated header `name_2` instead of refusing it.
        encoding: such as "cp1250", for text in neither Unicode nor Windows-1252.
        skip: how many lines at the top are no part of the table.
        missing: a code for a gap, such as -999, or a list of them.

    Examples:
        >>> from pathlib import Path
        >>> import pbnn
        >>> _ = Path("runs.csv").write_text("dose;site\n1,5;north\n-999;south")
        >>> pbnn.read_table("runs.csv", missing=-999)
           dose   site
        0   1.5  north
        1   NaN  south
    """
    table = Table(
        path, decimal, dayfirst, header, sheet, number_duplicates, encoding, skip, missing
    )
    labels = table.find([text] if isinstance(text, str) else text)
    return table.typed({name: "category" * (name in labels) for name in table.columns})


class Table:
    """A file's columns, before text is given a type. The arguments are `read_table`'s."""

    def __init__(
        self,
        path: FilePath,
        decimal: str | None,
        dayfirst: bool | None,
        header: bool | None,
        sheet: str | None,
        number_duplicates: bool,
        encoding: str | None,
        skip: int | None,
        missing: Any,
    ) -> None:
        self.place, skip = "standard input" if path == "-" else path, skip or 0
        self._decimal = decimal if decimal is None else _checks.one_of("decimal", decimal, [*".,"])
        self._dayfirst = dayfirst
        if isinstance(missing, Mapping):
            raise InputError("missing takes a code or a list of them, which hold in every column.")
        codes = missing if pd.api.types.is_list_like(missing) else [missing]
        self._missing = [label_text(code) for code in codes if code is not None]
        skip, separator, noun = _checks.whole("skip", skip, 0), "", "row"
        with nullcontext(sys.stdin.buffer) if path == "-" else reading(path) as file:
            content = file.read(_limits.FILE_BYTES + 1)
        with located(self.place):
            content = binary.unpacked(content)
            is_workbook = content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))
            if content.startswith(b"PAR1") and b"\0" in content:
                self.grid = binary.parquet_grid(content)
            elif is_workbook:
                lines = binary.workbook_lines(content, sheet, skip)
                self.grid = layout.arrange(lines, header, self._missing)
            else:
                lines, separator = delimited.lines(delimited.decode(content, encoding), skip)
                self.grid = layout.arrange(lines, header, self._missing, separator.startswith(" "))
                noun = "line"
            names = layout.distinct_names(self.grid.names, number_duplicates)
        # By column, the first row with a formula that has no result.
        self._unsaved = {
            name: self.grid.rows[at]
            for name, cells in zip(names, self.grid.columns, strict=True)
            if is_workbook and (at := binary.first_formula(cells)) is not None
        }
        # Semicolons go with decimal commas, so there even 1.234 needs evidence.
        self._usual_mark = None if separator == ";" else "."
        self.columns = {
            name: cells
            if isinstance(cells, pd.Series)
            else TextColumn(name, cells, self.grid.rows, noun, self._missing, self.grid.advice)
            for name, cells in zip(names, self.grid.columns, strict=True)
        }

    def find(self, wanted: Iterable[str]) -> list[str]:
        names = list(self.columns)
        with located(self.place):
            return [names[position] for position in find_columns(list(wanted), names)]

    def typed(self, kinds: Mapping[str, str]) -> pd.DataFrame:
        """These columns, each as a "number", "date" or "category", or ("") as what it holds."""
        texts = [column for column in self.columns.values() if isinstance(column, TextColumn)]
        marks = {column.decimal_mark for column in texts} - {None}
        decimal = self._decimal or (next(iter(marks)) if len(marks) == 1 else None)
        typed, units, digits, zones = {}, {}, {}, {}
        for name, kind in zip(self.find(kinds), kinds.values(), strict=True):
            if isinstance(column := self.columns[name], TextColumn):
                text = column
                mark = decimal or (None if marks or text.has_comma else self._usual_mark)
                with located(self.place):
                    self._check_readable(name, kind)
                    column = text.converted(kind, mark, self._dayfirst)
                if column.dtype.kind == "f" and text.unit:
                    units[name] = text.unit
                if column.dtype.kind == "M" and text.digit_format:
                    digits[name] = text.digit_format
                if column.dtype.kind == "M" and text.zone:
                    zones[name] = text.zone
            typed[name] = settled(column, kind, self._missing)
        frame = pd.DataFrame(typed)
        frame.attrs["units"] = units
        if digits:  # for a fit that took the column as numbers
            frame.attrs["compact_dates"] = digits
        if zones:
            frame.attrs["zones"] = zones
        return frame

    def _check_readable(self, name: str, kind: str) -> None:
        """Faults that matter only in a column that is asked for."""
        if name in self.grid.unclear and not kind:
            raise InputError(
                "the first column has no name, and may hold data or the rows' numbers. Name it in "
                f"the header to keep it; otherwise delete it, or give --ignore {name!r}."
            )
        if name in self._unsaved:
            raise InputError(
                f"Column {name!r}, row {self._unsaved[name]}: the formula has no saved result. "
                "Open the workbook in a spreadsheet, recalculate it, and save it."
            )
