"""`read_table`: one reader for the API and the command line."""

import io
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, Self

import pandas as pd

from pbnn import _checks
from pbnn._data.names import find_columns, label_text
from pbnn._data.reading import binary, delimited, layout
from pbnn._data.reading.cells import TextColumn, settled
from pbnn._data.reading.source import opened, place_of
from pbnn._errors import InputError
from pbnn._files import FilePath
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
    options = Options(decimal, dayfirst, header, sheet, number_duplicates, encoding, skip, missing)
    table = Table.read(path, options.checked())
    labels = table.find([text] if isinstance(text, str) else text)
    return table.typed({name: "category" * (name in labels) for name in table.columns})


class Options(NamedTuple):
    """How to read a file, as `read_table` is told."""

    decimal: str | None = None
    dayfirst: bool | None = None
    header: bool | None = None
    sheet: str | None = None
    number_duplicates: bool = False
    encoding: str | None = None
    skip: Any = 0
    missing: Any = ()

    def checked(self) -> Self:
        decimal = None if self.decimal is None else _checks.one_of("decimal", self.decimal, [*".,"])
        if isinstance(self.missing, Mapping):
            raise InputError("missing takes a code or a list of them, which hold in every column.")
        codes = self.missing if pd.api.types.is_list_like(self.missing) else [self.missing]
        missing = [label_text(code) for code in codes if code is not None]
        skip = _checks.whole("skip", self.skip or 0, 0)
        return self._replace(decimal=decimal, skip=skip, missing=missing)


def whole_grid(content: bytes, options: Options) -> layout.Grid:
    if binary.is_parquet(content):
        return binary.Parquet(io.BytesIO(content)).grid()
    if binary.is_workbook(content):
        lines = binary.workbook_lines(content, options.sheet, options.skip)
        return layout.arrange(lines, options.header, options.missing)._replace(has_formulas=True)
    lines, separator = delimited.lines(delimited.decode(content, options.encoding), options.skip)
    return layout.arrange(lines, options.header, options.missing, separator)


class Table:
    """A file's columns, or those of a batch of its rows, before text is given a type."""

    def __init__(
        self,
        place: FilePath,
        grid: layout.Grid,
        options: Options,
        text_column: Callable[..., TextColumn] = TextColumn,
    ) -> None:
        self.place, self.grid, self._missing = place, grid, options.missing
        self._decimal, self._dayfirst = options.decimal, options.dayfirst
        with located(place):
            names = layout.distinct_names(grid.names, options.number_duplicates)
        # By column, the first row with a formula that has no result.
        self._unsaved = {
            name: grid.rows[at]
            for name, cells in zip(names, grid.columns, strict=True)
            if grid.has_formulas and (at := binary.first_formula(cells)) is not None
        }
        # Semicolons go with decimal commas, so there even 1.234 needs evidence.
        self._usual_mark = None if grid.separator == ";" else "."
        noun = "row" if grid.separator is None else "line"
        self.columns = {
            name: cells
            if isinstance(cells, pd.Series)
            else text_column(name, cells, grid.rows, noun, self._missing, grid.advice)
            for name, cells in zip(names, grid.columns, strict=True)
        }

    @classmethod
    def read(cls, path: FilePath, options: Options) -> Self:
        with opened(path) as source:
            grid = whole_grid(source.whole(), options)
        return cls(place_of(path), grid, options)

    @cached_property
    def _marks(self) -> set[str | None]:
        texts = [column for column in self.columns.values() if isinstance(column, TextColumn)]
        return {column.decimal_mark for column in texts} - {None}

    def mark_for(self, column: TextColumn) -> str | None:
        """The decimal mark, where the column's own cells do not tell."""
        if self._decimal or len(self._marks) == 1:
            return self._decimal or next(iter(self._marks))
        return None if self._marks or column.has_comma else self._usual_mark

    def find(self, wanted: Iterable[str]) -> list[str]:
        names = list(self.columns)
        with located(self.place):
            return [names[position] for position in find_columns(list(wanted), names)]

    def typed(self, kinds: Mapping[str, str]) -> pd.DataFrame:
        """These columns, each as a "number", "date" or "category", or ("") as what it holds."""
        typed, units, digits, zones = {}, {}, {}, {}
        for name, kind in zip(self.find(kinds), kinds.values(), strict=True):
            if isinstance(column := self.columns[name], TextColumn):
                text = column
                with located(self.place):
                    self._check_readable(name, kind)
                    column = text.converted(kind, self.mark_for(text), self._dayfirst)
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
