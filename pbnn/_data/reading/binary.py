"""Workbooks and Parquet, whose readers are optional installs."""

import io
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from pbnn import _limits
from pbnn._data.reading.layout import Grid
from pbnn._data.reading.lines import Formula, Line, filled
from pbnn._errors import InputError, listing, suggestion

_LIKE_TEXT = ("string", "boolean", "decimal", "date", "time", "empty")
_BUFFER_BYTES = 2**16  # for each column


@contextmanager
def parsing(kind: str, extra: str = "") -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            yield
    except (InputError, MemoryError):
        raise
    except ImportError as error:
        raise InputError(f"{error}. To read a {kind}, pip install 'pbnn[{extra}]'.") from None
    except Exception as error:  # the libraries pass on whatever their own parsers raise
        raise InputError(f"this is not a readable {kind} ({error}).") from None


def check_size(size: int, limit: int = _limits.FILE_BYTES, unit: str = "MB") -> None:
    if size > limit:
        raise InputError(
            f"unpacked, the file is over the limit of {limit // 10**6} {unit}. Use a sample of "
            "its rows, or load it yourself and pass the data frame to pbnn.fit."
        )


def workbook_lines(content: bytes, sheet: str | None, skip: int) -> list[Line]:
    if not content.startswith(b"PK"):
        raise InputError("this is an old or encrypted Excel file. Save it as plain xlsx or CSV.")
    with parsing("xlsx workbook", "excel"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        check_size(sum(part.file_size for part in archive.infolist()))
        # Only openpyxl's slower mode knows of merged cells.
        has_merges = _mentions(archive, b"mergeCell ")
        file = _opened(content, results=False, is_quick=not has_merges)
        title, page = _page(file, sheet)
        cells = page.to_numpy(dtype=object, copy=True)
        is_formula = page.map(lambda cell: str(cell).startswith("=") or hasattr(cell, "ref"))
        if is_formula.any(axis=None):
            saved = _opened(content, results=True, is_quick=True)
            page = _page(saved, title)[1].reindex_like(page).fillna("")
            results = page.to_numpy(dtype=object, copy=True)
            is_formula = is_formula.to_numpy() & (results != cells)
            if _are_unsaved(results, is_formula, saved.book[title], archive):
                results[is_formula] = [Formula("=formula")]
            cells = results
        for block in file.book[title].merged_cells.ranges if has_merges else ():
            # A cell that is merged downwards holds for each of those rows.
            column = cells[block.min_row - 1 : block.max_row, block.min_col - 1 : block.min_col]
            column[1:] = column[:1]
    # Truth values become text, lest they pass for 0 and 1.
    rows = ([str(one) if type(one) is bool else one for one in row] for row in cells[skip:])
    return [line for line in enumerate(rows, skip + 1) if filled(line[1])]


def first_formula(cells: Sequence[Any]) -> int | None:
    return next((at for at, cell in enumerate(cells) if isinstance(cell, Formula)), None)


def _mentions(archive: zipfile.ZipFile, text: bytes) -> bool:
    return any(text in archive.read(name) for name in archive.namelist() if name.endswith(".xml"))


def _opened(content: bytes, results: bool, is_quick: bool) -> pd.ExcelFile:
    options = {"data_only": results, "read_only": is_quick}
    return pd.ExcelFile(io.BytesIO(content), "openpyxl", engine_kwargs=options)


def _are_unsaved(
    results: np.ndarray, is_formula: np.ndarray, sheet: Any, archive: zipfile.ZipFile
) -> bool:
    """Libraries that write formulas leave their results empty, or as zeros to be recalculated."""
    found = set(results[is_formula])
    if found == {0}:
        return _mentions(archive, b'fullCalcOnLoad="1"')
    if found != {""}:
        return False
    row, column = np.argwhere(is_formula)[0].tolist()
    return sheet.cell(row + 1, column + 1).data_type == "n"  # or else the result is empty text


def _page(file: pd.ExcelFile, sheet: str | None) -> tuple[str, pd.DataFrame]:
    titles = [sheet] if sheet else [one.title for one in file.book if one.sheet_state == "visible"]
    if sheet not in (None, *file.sheet_names):
        raise InputError(f"there is no sheet {sheet!r}. {suggestion(str(sheet), file.sheet_names)}")
    pages = file.parse(titles, header=None, dtype=object, na_filter=False)
    if len(used := [name for name in titles if pages[name].ne("").any(axis=1).sum() > 1]) > 1:
        raise InputError(
            f"sheets {listing(used)} all hold data. Give --sheet (read_table: sheet=)."
        )
    title = (used or titles)[0]
    return title, pages[title]


def is_workbook(content: bytes) -> bool:
    return content.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0"))


def is_parquet(content: bytes) -> bool:
    return content.startswith(b"PAR1") and b"\0" in content


class Parquet:
    """A Parquet file's rows, whole or in batches."""

    def __init__(self, file: BinaryIO) -> None:
        with parsing("Parquet file", "parquet"):
            from pyarrow.parquet import ParquetFile

            # Unbuffered, it would hold a whole row group, which may be the whole file.
            self._file = ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)
        metadata = self._file.metadata
        if not metadata.num_rows:
            raise InputError("the file has no rows.")
        self.rows, self.cells = metadata.num_rows, metadata.num_rows * metadata.num_columns
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        self.size = sum(group.total_byte_size for group in groups)

    def grid(self) -> Grid:
        check_size(self.cells, _limits.CELLS, "million cells")
        with parsing("Parquet file", "parquet"):
            return self._grid(self._file.read(), 0)

    def grids(self, rows: int) -> Iterator[Grid]:
        batches, start = self._file.iter_batches(rows, use_threads=False), 0
        while True:
            with parsing("Parquet file", "parquet"):
                if (batch := next(batches, None)) is None:
                    return
                grid = self._grid(batch, start)
            yield grid
            start += len(batch)

    def _grid(self, table: Any, start: int) -> Grid:
        import pyarrow

        # Beside a gap they would become floats, which merge long identifiers.
        wholes = {pyarrow.int64(): pd.Int64Dtype(), pyarrow.uint64(): pd.UInt64Dtype()}
        frame, stop = table.to_pandas(types_mapper=wholes.get), start + len(table)
        # An index that is a range is stored as its ends, which say nothing of a batch.
        for index in (table.schema.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(index, dict):
                labels = range(index["start"], index["stop"], index["step"])
                if len(labels) == self.rows:
                    frame.index = pd.RangeIndex.from_range(labels[start:stop], index["name"])
        frame = frame.reset_index([one for one in frame.index.names if one and one not in frame])
        frame.index = pd.RangeIndex(len(frame))
        columns = [one.array if infer_dtype(one) in _LIKE_TEXT else one for _, one in frame.items()]
        stored = [
            table[at]
            if (at := table.schema.get_field_index(str(name))) >= 0
            else pyarrow.array(one)
            for name, one in frame.items()
        ]
        return Grid(list(frame.columns), columns, range(start + 1, stop + 1), stored=stored)
