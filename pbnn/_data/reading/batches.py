"""A file of any length as tables of its rows. A short one is a single table, read whole."""

import math
from collections.abc import Generator, Iterator
from contextlib import closing
from functools import partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from pbnn import _limits
from pbnn._data.reading import binary
from pbnn._data.reading.layout import Grid, Layout, distinct_names
from pbnn._data.reading.long_text import LongText
from pbnn._data.reading.precedents import BatchColumn, Precedents
from pbnn._data.reading.source import opened, place_of
from pbnn._data.reading.table import Options, Table, whole_grid
from pbnn._files import FilePath, resolved
from pbnn._findings import gathered


class Batch(NamedTuple):
    """Some rows of a file, and how much of it they are, if its length is known."""

    table: Table
    share: float | None = 1.0
    is_whole: bool = True


class _Part(NamedTuple):
    """A batch before its columns are looked at."""

    grid: Grid
    share: float | None = 1.0
    is_whole: bool = True
    layout: Layout | None = None  # of a long text


def batches(path: FilePath, options: Options) -> Iterator[Batch]:
    """Each table's columns must be typed before the next is asked for."""
    precedents: dict[str, Precedents] = {}

    def text_column(name: str, *arguments: Any) -> BatchColumn:
        if name not in precedents:
            precedents[name] = Precedents(partial(_cells_again, path, options, name))
        return BatchColumn(precedents[name], name, *arguments)

    with closing(_parts(path, options)) as parts:
        for grid, share, is_whole, layout in parts:
            if is_whole:
                yield Batch(Table(place_of(path), grid, options))
            elif len(grid.rows):
                yield Batch(
                    table := Table(place_of(path), grid, options, text_column), share, False
                )
                if layout is not None:
                    layout.tally(partial(_numbers, table, list(table.columns.values())))


def _numbers(table: Table, columns: list[Any], at: int) -> np.ndarray:
    return np.asarray(columns[at].rough_numbers(table.mark_for(columns[at])))


def _cells_again(path: FilePath, options: Options, name: str) -> Iterator[Any]:
    """A pipe cannot be read twice."""
    if path == "-" or not resolved(path).is_file():
        return
    with closing(_parts(path, options)) as parts:
        while True:
            with gathered():  # they are counted in their turn
                if (part := next(parts, None)) is None:
                    return
            names = distinct_names(part.grid.names, options.number_duplicates)
            yield part.grid.columns[names.index(name)]


def _parts(path: FilePath, options: Options) -> Generator[_Part, None, None]:
    with opened(path) as source:
        start = source.look(_limits.WHOLE_BYTES + 1)
        is_short = len(start) <= _limits.WHOLE_BYTES
        if binary.is_parquet(start):
            yield from _parquet_parts(source.seekable())
        elif binary.is_workbook(start) or (is_short and _lines_in(start) <= _limits.WHOLE_LINES):
            yield _Part(whole_grid(source.whole(), options))
        else:
            text, done = LongText(source.stream, start, options), 0.0
            del start
            for grid in text:
                share = None if (now := source.share()) is None else now - done
                yield _Part(grid, share, False, text.layout)
                done = now or 0.0


def _lines_in(content: bytes) -> int:
    return max(content.count(b"\n"), content.count(b"\r"))


def _parquet_parts(source: BinaryIO) -> Iterator[_Part]:
    file = binary.Parquet(source)
    if file.size <= _limits.WHOLE_BYTES and file.cells <= _limits.WHOLE_CELLS:
        yield _Part(file.grid())
        return
    share = min(_limits.BATCH_BYTES / file.size, _limits.WHOLE_CELLS / file.cells)
    for grid in file.grids(min(math.ceil(share * file.rows), _limits.BATCH_ROWS)):
        yield _Part(grid, len(grid.rows) / file.rows, False)
