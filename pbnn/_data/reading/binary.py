"""Gzip, workbooks and Parquet. The readers of the last two are optional installs."""

import gzip
import io
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager

import pandas as pd
from pandas.api.types import infer_dtype

from pbnn import _limits
from pbnn._data.reading.layout import Grid, Line, filled
from pbnn._errors import InputError, listing, suggestion, warn

_LIKE_TEXT = ("string", "boolean", "decimal", "date", "time", "empty")


@contextmanager
def _parsing(kind: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            yield
    except (InputError, MemoryError):
        raise
    except ImportError as error:
        raise InputError(f"{error}. To read a {kind}, install that with pip.") from None
    except Exception as error:  # the libraries pass on whatever their own parsers raise
        raise InputError(f"this is not a readable {kind} ({error}).") from None


def _check_size(size: int, limit: int = _limits.FILE_BYTES, unit: str = "MB") -> None:
    if size > limit:
        raise InputError(
            f"unpacked, the file is over the limit of {limit // 10**6} {unit}. Use a sample of "
            "its rows, or load it yourself and pass the data frame to pbnn.fit."
        )


def unpacked(content: bytes) -> bytes:
    if content.startswith(b"\x1f\x8b"):
        with _parsing("gzip file"):
            content = gzip.open(io.BytesIO(content)).read(_limits.FILE_BYTES + 1)  # noqa: SIM115
    _check_size(len(content))
    return content


def workbook_lines(content: bytes, sheet: str | None, skip: int) -> list[Line]:
    if not content.startswith(b"PK"):
        raise InputError("this is an old or encrypted Excel file. Save it as plain xlsx or CSV.")
    with _parsing("xlsx workbook"):
        _check_size(sum(part.file_size for part in zipfile.ZipFile(io.BytesIO(content)).infolist()))
        page = _page(content, sheet, results=False)
        is_formula = page.map(lambda cell: str(cell).startswith("=") or hasattr(cell, "ref"))
        if is_formula.any(axis=None):
            page = _page(content, sheet, results=True).reindex_like(page).fillna("")
    if len(places := is_formula.to_numpy().nonzero()[0]) and not filled(page.values[is_formula]):
        warn(
            f"The formulas, as in row {places[0] + 1}, have no saved results and are read as "
            "gaps. Open the workbook in a spreadsheet, and save it."
        )
    # Truth values become text, lest they pass for 0 and 1.
    rows = ([str(one) if type(one) is bool else one for one in row] for row in page.values[skip:])
    return [line for line in enumerate(rows, skip + 1) if filled(line[1])]


def _page(content: bytes, sheet: str | None, results: bool) -> pd.DataFrame:
    file = pd.ExcelFile(io.BytesIO(content), "openpyxl", engine_kwargs={"data_only": results})
    titles = [sheet] if sheet else [one.title for one in file.book if one.sheet_state == "visible"]
    if sheet not in (None, *file.sheet_names):
        raise InputError(f"there is no sheet {sheet!r}. {suggestion(str(sheet), file.sheet_names)}")
    pages = file.parse(titles, header=None, dtype=object, na_filter=False)
    if len(used := [name for name in titles if pages[name].ne("").any(axis=1).sum() > 1]) > 1:
        raise InputError(
            f"sheets {listing(used)} all hold data. Give --sheet (read_table: sheet=)."
        )
    return pages[(used or titles)[0]]


def parquet_grid(content: bytes) -> Grid:
    with _parsing("Parquet file"):
        from pyarrow.parquet import ParquetFile

        file = ParquetFile(io.BytesIO(content))
        _check_size(file.metadata.num_rows * len(file.schema), _limits.CELLS, "million cells")
        frame = file.read().to_pandas()
    if len(frame) == 0:
        raise InputError("the file has no rows.")
    frame = frame.reset_index([one for one in frame.index.names if one and one not in frame])
    frame.index = pd.RangeIndex(len(frame))
    columns = [one.array if infer_dtype(one) in _LIKE_TEXT else one for _, one in frame.items()]
    return Grid(list(frame.columns), columns, range(1, len(frame) + 1))
