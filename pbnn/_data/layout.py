"""From lines of cells to a header and columns, leaving out what surrounds the table."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import pairwise

from pbnn._data.cells import is_value
from pbnn._data.names import tidy
from pbnn._errors import InputError, counted, warn

Line = tuple[int, list[str]]  # the line's number and its cells

SAMPLE_LINES = 200


@dataclass
class Grid:
    names: list[str]
    columns: list[tuple[str, ...]]
    line_numbers: list[int]


def arrange(lines: list[Line], header: bool | None, number_duplicates: bool) -> Grid:
    """Find the header below any title, and drop empty and index columns."""
    if not lines:
        raise InputError("the file is empty.")
    lines = lines[_table_start(lines) :]
    if header is None:
        header = _has_header(lines)
        if not header:
            warn(
                f"Line {lines[0][0]} holds values, not names, so the columns are called column_1, "
                "column_2, ... Give --header or --no-header (read_table: header=) to settle it."
            )
    body = lines[1:] if header else lines
    if not body:
        raise InputError("there are no rows below the header.")
    names = [tidy(cell) for cell in lines[0][1]] if header else [""] * len(lines[0][1])
    if header and _has_row_names(names, body):
        names.insert(0, "")
    if re.fullmatch(r"(grand )?(totals?|sum|mean|average):?", tidy(body[-1][1][0]).lower()) and (
        sum(cells[0] == body[-1][1][0] for _, cells in body) == 1
    ):
        warn(f"Line {body[-1][0]} looks like a summary. It is read as a row; delete it if not.")
    columns = _columns(body, names)
    kept = [
        (name or f"column_{position + 1}", column)
        for position, (name, column) in enumerate(zip(names, columns, strict=True))
        if not _is_padding(name, column, header and position == 0)
    ]
    names = distinct_names([name for name, _ in kept], number_duplicates)
    return Grid(names, [column for _, column in kept], [number for number, _ in body])


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _table_start(lines: list[Line]) -> int:
    """The header is the last line of words that is about as full as the rows below it."""
    sample = [cells for _, cells in lines[:SAMPLE_LINES]]
    width = Counter(map(_filled, reversed(sample))).most_common(1)[0][0]
    for index, cells in enumerate(sample[:-1]):
        below = sample[index + 1]
        is_comment = cells[0].startswith("#") and len(cells) != len(sample[-1])
        is_sparse = _filled(cells) < max(min(2, width), width - 1)
        # One cell above words is a title; above values it names the column beside an index.
        names_one = width == 2 and _filled(cells[:1]) == 0 and _count_values(below) > 0
        is_caption = (
            _filled(cells) < _filled(below)
            and _count_values(below) == 0
            and _count_values(sample[-1]) > 0
        )
        if names_one or not (is_comment or is_sparse or is_caption):
            return index
    return len(sample) - 1


def _count_values(cells: list[str]) -> int:
    return sum(is_value(tidy(cell)) for cell in cells)


def _has_header(lines: list[Line]) -> bool:
    first = [tidy(cell) for cell in lines[0][1]]
    if len(first) > 2 and [cell for cell in first if cell] == [*map(str, range(_filled(first)))]:
        return True  # the names that pandas gives an array's columns
    below = [cells for _, cells in lines[1:20]]
    over_values = [
        is_value(cell)
        for index, cell in enumerate(first)
        if cell and any(is_value(tidy(cells[index])) for cells in below if index < len(cells))
    ]
    return not (over_values and all(over_values))


def _has_row_names(names: list[str], body: list[Line]) -> bool:
    """R leaves the column of row names out of the header."""
    is_wider = all(len(cells) == len(names) + 1 for _, cells in body)
    counts_rows = all(cells[0].strip() == str(row) for row, (_, cells) in enumerate(body, 1))
    return is_wider and counts_rows and any(cells[-1].strip() for _, cells in body)


def _columns(body: list[Line], names: list[str]) -> list[tuple[str, ...]]:
    width = len(names)
    needed = max(
        (index + 1 for index, name in enumerate(names) if name), default=_filled(body[0][1])
    )
    for number, cells in body:
        if len(cells) != width:
            if len(cells) < needed or _filled(cells[width:]):
                raise InputError(
                    f"line {number} has {counted(len(cells), 'cell')}, but the table has "
                    f"{counted(needed, 'column')}. Look for a stray or missing separator, or "
                    "a note below the table."
                )
            cells[:] = (cells + [""] * width)[:width]
    return list(zip(*(cells for _, cells in body), strict=True))


def _is_padding(name: str, column: tuple[str, ...], may_be_index: bool) -> bool:
    if name and not re.fullmatch(r"Unnamed: \d+", name):
        return False
    if not any(cell.strip() for cell in column):
        return True
    cells = {cell.strip() for cell in column}
    are_names = len(cells) == len(column) and not any(map(is_value, cells))
    return may_be_index and (are_names or all(map(str.isdigit, cells)))


def skipped_lines(grid: Grid) -> list[int]:
    """The first empty line of each run of them between two rows."""
    gaps = [(row, a, b) for row, (a, b) in enumerate(pairwise(grid.line_numbers)) if b > a + 1]
    ends = [(a + sum(cells[row].count("\n") for cells in grid.columns), b) for row, a, b in gaps]
    return [end + 1 for end, following in ends if following > end + 1]


def distinct_names(names: list[str], number_duplicates: bool) -> list[str]:
    taken, result = set(names), []
    seen: dict[str, int] = {}
    for position, name in enumerate(names, 1):
        if name in seen:
            if not number_duplicates:
                raise InputError(
                    f"columns {seen[name]} and {position} are both called {name!r}. Rename one, "
                    "or give --number-duplicates (read_table: number_duplicates=True)."
                )
            name = next(
                new for n in range(2, len(names) + 2) if (new := f"{name}_{n}") not in taken
            )
            taken.add(name)
        seen[name] = position
        result.append(name)
    return result
