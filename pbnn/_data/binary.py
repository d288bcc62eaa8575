"""Workbooks and Parquet files, whose readers are optional installs."""

import gzip
import importlib
import io
import warnings
import zipfile
import zlib
from typing import Any

import pandas as pd

from pbnn import _limits
from pbnn._data.layout import Line
from pbnn._errors import InputError, listing, suggestion


def check_bytes(size: int, what: str = "the file") -> None:
    if size > _limits.FILE_BYTES:
        raise InputError(
            f"{what} is larger than the limit of {_limits.FILE_BYTES // 10**6} MB. Use a sample "
            "of its rows, or load it yourself and pass the data frame to pbnn.fit."
        )


def _reader(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise InputError(
            f"this kind of file needs the package {module.partition('.')[0]}. Install it, or "
            f'run pip install ".[{extra}]" in your clone of pbnn.'
        ) from None


def unzipped(content: bytes) -> bytes:
    try:
        content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(_limits.FILE_BYTES + 1)
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"the gzip file is damaged ({error}).") from None
    check_bytes(len(content), "unpacked, the file")
    return content


def workbook_lines(content: bytes, sheet: str | None) -> list[Line]:
    openpyxl = _reader("openpyxl", "excel")
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_bytes(sum(part.file_size for part in archive.infolist()), "unpacked, the file")
        with warnings.catch_warnings(action="ignore"):  # about styles, which are not read
            book = openpyxl.load_workbook(io.BytesIO(content), read_only=True, data_only=True)
            titles = [page.title for page in book.worksheets if page.sheet_state == "visible"]
            if sheet is not None and sheet not in book.sheetnames:
                raise InputError(f"there is no sheet {sheet!r}. {suggestion(sheet, titles)}")
            pages = {title: _page_lines(book[title]) for title in ([sheet] if sheet else titles)}
    except InputError:
        raise
    except Exception as error:  # openpyxl passes on whatever its zip and XML parsers raise
        raise InputError(f"this is not a readable xlsx workbook ({error}).") from None
    filled = [title for title, lines in pages.items() if len(lines) > 1]
    if len(filled) > 1:
        raise InputError(
            f"the sheets {listing(filled)} all hold data. Choose one with --sheet "
            "(read_table: sheet=)."
        )
    return pages[filled[0]] if filled else []


def _page_lines(page: Any) -> list[Line]:
    page.reset_dimensions()  # some writers record the wrong ones
    lines = [
        (number, [_cell_text(cell) for cell in row])
        for number, row in enumerate(page.iter_rows(values_only=True), 1)
        if any(cell is not None and str(cell).strip() for cell in row)
    ]
    width = max((len(cells) for _, cells in lines), default=0)
    return [(number, cells + [""] * (width - len(cells))) for number, cells in lines]


def _cell_text(cell: Any) -> str:
    if isinstance(cell, float):
        # A true number is never ambiguous: an added zero keeps 1.234 from looking grouped.
        text = repr(cell)
        return text + "0" if text[-4:-3] == "." and "e" not in text else text
    return "" if cell is None else str(cell)


def parquet_frame(content: bytes) -> pd.DataFrame:
    parquet = _reader("pyarrow.parquet", "parquet")
    try:
        file = parquet.ParquetFile(io.BytesIO(content))
        cells = file.metadata.num_rows * file.metadata.num_columns
        if cells > _limits.CELLS:
            raise InputError(
                f"the file holds {cells:,} cells, and the limit is {_limits.CELLS:,}. "
                "Use a sample of its rows."
            )
        frame = file.read().to_pandas()
    except InputError:
        raise
    except (ValueError, OSError) as error:
        raise InputError(f"this is not a readable Parquet file ({error}).") from None
    if len(frame) == 0:
        raise InputError("the file has no rows.")
    return frame.reset_index(drop=not any(frame.index.names))
