"""From lines of cells to a header and columns, leaving out what surrounds the table."""

import re
from collections.abc import Iterable, Sequence
from itertools import count, pairwise, zip_longest
from statistics import mode
from typing import Any, NamedTuple

from pbnn import _limits
from pbnn._data.names import label_text
from pbnn._data.reading.spellings import GAPS, NO_VALUE, is_value, looks_like_date
from pbnn._errors import InputError, counted, warn

Line = tuple[int, list[Any]]  # the line's number and its cells

SAMPLE_LINES = 200
_RULE = re.compile(r"[ :]*(?:[-=]{3,}+[ :]*)+")
_SUMMARY = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)


class Grid(NamedTuple):
    names: list[Any]
    columns: list[Any]
    rows: Sequence[int]  # their numbers in the file


def filled(cells: Iterable[Any]) -> int:
    return sum(bool(str(cell).strip()) for cell in cells)


def arrange(lines: list[Line], header: bool | None, missing: Sequence[str]) -> Grid:
    """Find the header below any title, and drop a line of units, empty columns and an index."""
    if not lines:
        raise InputError("the file is empty.")
    top = [[label_text(cell) for cell in cells] for _, cells in lines[:SAMPLE_LINES]]
    start = _savetxt_start(top)
    start = _table_start(top) if start is None else start
    names, *below = top[start:]
    below = [["NA" if cell in missing else cell for cell in cells] for cells in below]
    if header is None and not (header := _has_header(names, below[:20])):
        warn(
            f"Line {lines[start][0]} holds values, not names, so the columns are called column_1, "
            "column_2, ... Give --header or --no-header (read_table: header=) to settle it."
        )
    names, body = (names, lines[start + 1 :]) if header else ([""] * len(names), lines[start:])
    if (
        header
        and len(below) > 1
        and (_holds_units(*below[:20]) or _RULE.fullmatch(" ".join(below[0])))
    ):
        warn(f"Line {body.pop(0)[0]} looks like the columns' units or a rule, and is left out.")
    while body and _is_remark(body[-1][1]) and all(map(is_value, map(label_text, body[0][1]))):
        body.pop()
    if not body:
        raise InputError("there are no rows below the header.")
    # R, and a printed data frame, leave the column of row numbers out of the header.
    is_wider = all(len(cells) == len(names) + 1 for _, cells in body)
    if is_wider and _counts([cells[0] for _, cells in body]) and filled(row[-1] for row in below):
        names = ["", *names]
    columns = _columns(body, names)
    if _SUMMARY.fullmatch(label_text(last := columns[0][-1])) and columns[0].count(last) == 1:
        warn(f"Line {body[-1][0]} looks like a summary. It is read as a row; delete it if not.")
    kept = {
        at: name or f"column_{at + 1}"
        for at, name in enumerate(names)
        if not re.fullmatch(r"(Unnamed: \d+)?", name)
        or (filled(columns[at]) and not (header and at == 0 and _is_index(columns[0])))
    }
    return Grid(list(kept.values()), [columns[at] for at in kept], [at for at, _ in body])


def _is_remark(cells: list[Any]) -> bool:
    return f"{cells[0]} ".startswith("# ")


def _savetxt_start(top: list[list[str]]) -> int | None:
    """NumPy writes the names, like any remark, behind "# ". This takes the mark off them."""
    first = next((at for at, cells in enumerate(top) if not _is_remark(cells)), 0)
    if not first or not all(map(is_value, top[first])):
        return None
    names, width = top[first - 1], len(top[first])
    names[:1] = [] if names[:-width] == ["#"] else [re.sub(r"^# (?=\S+$)", "", names[0])]
    names[:] = [name.removesuffix(",") for name in names]
    return first - (len(names) == width)


def _table_start(top: list[list[str]]) -> int:
    """The header is the first line that is about as full as the rows, and heads no other."""
    width = mode(map(filled, reversed(top)))
    for at, (cells, below) in enumerate(pairwise(top)):
        is_comment = cells[0].startswith("#") and len(cells) != len(top[-1])
        is_sparse = filled(cells) < max(min(2, width), width - 1)
        has_data = any(is_value(cell) or (cell and cell.casefold() in GAPS) for cell in below)
        is_caption = filled(cells) < filled(below) and not has_data and any(map(is_value, top[-1]))
        # One cell above words is a title; above values it names the column beside an index.
        if (width == 2 and not cells[0] and has_data) or not (
            is_comment or is_sparse or is_caption
        ):
            return at
    return len(top) - 1


def _has_header(first: list[str], below: list[list[str]]) -> bool:
    named = [cell for cell in first if cell]
    if len(first) > 2 and named == [*map(str, range(len(named)))]:
        return True  # the names that pandas gives an array's columns
    columns = zip(first, zip_longest(*below, fillvalue=""), strict=False)
    over = {name: cells for name, cells in columns if name and any(map(is_value, cells))}
    are_periods = all(_is_period(name) and not _is_period(over[name][0]) for name in over)
    return not over or not all(map(is_value, over)) or (len(over) > 1 and are_periods)


def _is_period(text: str) -> bool:
    return looks_like_date(text) or bool(re.fullmatch(r"(19|20)\d\d", text))


def _holds_units(cells: list[str], *below: list[str]) -> bool:
    columns = zip_longest(cells, *below, fillvalue="")
    known = ([cell for cell in one if cell.casefold() not in NO_VALUE] for one in columns)
    words = [len(one) > 1 and one[0] in cells and all(map(is_value, one[1:])) for one in known]
    has_figure = any(re.match(r"[<>~≤≥]|\W*\d(?!/)", cell) or is_value(cell) for cell in cells)
    return 2 * sum(words) > filled(cells) and not has_figure


def _counts(cells: Sequence[Any]) -> bool:
    first = int(label_text(cells[0]) != "0")
    return all(label_text(cell) == str(row) for row, cell in enumerate(cells, first))


def _is_index(cells: Sequence[Any]) -> bool:
    """Distinct names or whole numbers, or row numbers that start again."""
    texts = [label_text(cell) for cell in cells]
    is_distinct = len(set(texts)) == len(texts)
    if not all(map(str.isdecimal, texts)):
        return is_distinct and not any(map(is_value, texts))
    steps = sum(int(after) == int(before) + 1 for before, after in pairwise(texts))
    if is_distinct and 2 * steps < len(texts) - 1:
        warn("The first column has no name, and is left out as an index. Name it to keep it.")
    return is_distinct or 2 * steps >= len(texts)


def _columns(body: list[Line], names: list[str]) -> list[tuple[Any, ...]]:
    width = len(names)
    needed = max((at + 1 for at, name in enumerate(names) if name), default=filled(body[0][1]))
    for number, cells in (line for line in body if len(line[1]) != width):
        if len(cells) < needed or filled(cells[width:]):
            raise InputError(
                f"line {number} has {counted(len(cells), 'cell')}, but the table has "
                f"{counted(needed, 'column')}. Look for a stray or missing separator or value, or "
                "a note. To pass over lines at the top, give --skip (read_table: skip=)."
            )
        cells[:] = (cells + [""] * width)[:width]
    return list(zip(*(cells for _, cells in body), strict=True))


def distinct_names(names: list[Any], number_duplicates: bool) -> list[str]:
    if len(names) > _limits.FEATURES:
        raise InputError(
            f"the table has {len(names):,} columns, and the limit is {_limits.FEATURES:,}. "
            "Drop columns; if each row is a variable, transpose the table."
        )
    seen: dict[str, int] = {}
    for position, name in enumerate(names := [label_text(name) for name in names], 1):
        if name in seen and not number_duplicates:
            raise InputError(
                f"columns {seen[name]} and {position} are both called {name!r}. Rename one, "
                "or give --number-duplicates (read_table: number_duplicates=True)."
            )
        others = (new for n in count(2) if (new := f"{name}_{n}") not in {*seen, *names})
        seen[next(others) if name in seen else name] = position
    return list(seen)
