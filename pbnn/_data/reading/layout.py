"""From lines of cells to a header and columns, leaving out what surrounds the table."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

from pbnn import _limits
from pbnn._data.names import label_text
from pbnn._data.reading import asides, header, index, totals
from pbnn._data.reading.lines import (
    SAMPLE_COLUMNS,
    SAMPLE_LINES,
    Line,
    count_values,
    filled,
    kind_of,
)
from pbnn._data.reading.pattern import Pattern
from pbnn._errors import InputError, counted, listing, warn


class Grid(NamedTuple):
    """A file's cells, by column, before their types are known."""

    names: list[Any]
    columns: list[Any]
    rows: Sequence[int]  # their numbers in the file
    left_out: Sequence[int] = ()  # the numbers of the lines that are neither empty nor rows
    advice: Mapping[int, str] | None = None  # by number, for an error in that row
    unclear: Sequence[str] = ()  # unnamed columns that may be data or an index


def arrange(
    lines: list[Line], has_header: bool | None, missing: Sequence[str], is_spaced: bool = False
) -> Grid:
    """Find the header and the rows, and drop empty columns and an index."""
    if not lines:
        raise InputError("the file is empty.")
    pattern = Pattern(lines, missing)
    names, start, end = header.find(lines, pattern, has_header, is_spaced)
    left_out = [(line, _above_header(line, pattern)) for line in lines[:start]]
    body = _without(lines[end:], asides.find(lines[end:], lines[:end], pattern), left_out)
    body = _without(body, totals.find(body, pattern), left_out)
    if not body:
        raise InputError("there are no rows below the header.")
    columns = _columns(body, names or [""] * pattern.width, pattern)
    _say_what_is_left_out(left_out)

    kept = dict(enumerate(names or [""] * pattern.width))
    kept = {
        at: name for at, name in kept.items() if not index.is_unnamed(name) or _any(columns[at])
    }
    roles = index.roles(kept, columns) if names else {}
    kept = {at: name or f"column_{at + 1}" for at, name in kept.items() if roles.get(at) != "index"}
    return Grid(
        list(kept.values()),
        [columns[at] for at in kept],
        [number for number, _ in body],
        sorted(number for (number, _), _ in left_out),
        _advice(body, pattern),
        [kept[at] for at, role in roles.items() if role == "unclear"],
    )


def _any(cells: Sequence[Any]) -> bool:
    return any(str(cell).strip() for cell in cells)


def _above_header(line: Line, pattern: Pattern) -> str:
    texts = pattern.texts(line[1])
    if texts[0].startswith("#"):
        return asides.COMMENT
    return asides.RULE if asides.is_rule(texts) else asides.TITLE


def _without(
    body: list[Line], found: dict[int, str], left_out: list[tuple[Line, str]]
) -> list[Line]:
    left_out.extend((body[at], found[at]) for at in sorted(found))
    return [line for at, line in enumerate(body) if at not in found] if found else body


def _say_what_is_left_out(left_out: list[tuple[Line, str]]) -> None:
    """In one warning. A comment says by itself that it is no row."""
    groups = defaultdict(list)
    for line, what in left_out:
        if what != asides.COMMENT:
            groups[what].append(line)
    sentences = []
    for what, lines in groups.items():
        numbers = listing([number for number, _ in lines], 5)
        subject = f"Line {numbers} is" if len(lines) == 1 else f"Lines {numbers} are"
        example = " ".join(label_text(cell) for cell in lines[0][1] if filled([cell]))
        sentences.append(f"{subject} left out, as {what} ({example[:40]!r}).")
    if sentences:
        warn(" ".join(sentences))


def _advice(body: list[Line], pattern: Pattern) -> dict[int, str]:
    """A line of words among the rows may be the real header, or that of a second table."""
    advice = {}
    for number, cells in body[:-1][:SAMPLE_LINES]:
        texts = pattern.texts(cells[:SAMPLE_COLUMNS])
        is_typo = all(map(asides.is_mistyped, pattern.misfits(texts)))
        if not (is_typo or pattern.fits(texts) or pattern.shares_a_word(texts)):
            advice[number] = (
                f"If the table starts there, give --skip {number - 1} (read_table: "
                f"skip={number - 1}). If that line is no row, delete it."
            )
    return advice


def _columns(body: list[Line], names: list[str], pattern: Pattern) -> list[list[Any]]:
    width = len(names)
    needed = max((at + 1 for at, name in enumerate(names) if name), default=pattern.used[-1] + 1)
    remarks = []
    for number, cells in (line for line in body if len(line[1]) != width):
        if filled(cells[width:]) and _ends_in_remark(pattern.texts(cells), width, pattern):
            remarks.append((number, label_text(" ".join(cells[width:]))))
        elif len(cells) < needed or filled(cells[width:]):
            raise InputError(
                f"line {number} has {counted(len(cells), 'cell')}, but the table has "
                f"{counted(needed, 'column')}. Look for a stray or missing separator, value or "
                "name, write NA for a gap, or delete the line if it is no row. To pass over lines "
                "at the top, give --skip (read_table: skip=)."
            )
        cells[:] = (cells + [""] * width)[:width]
    if remarks:
        warn(
            f"A remark after the last column is left off {counted(len(remarks), 'row')}, as "
            f"{remarks[0][1][:40]!r} in line {remarks[0][0]}."
        )
    flat = list(chain.from_iterable(cells for _, cells in body))
    return [flat[at::width] for at in range(width)]


def _ends_in_remark(texts: list[str], width: int, pattern: Pattern) -> bool:
    """A stray separator would have pushed a value out, and not a word after the last value."""
    row, opening = texts[:width], next(filter(None, texts[width:]))
    is_word = kind_of(opening) == "word" and not asides.is_mistyped(opening)
    is_whole = width - 1 in pattern.measured and not pattern.misfits(row)
    return is_whole and is_word and not asides.is_unit(opening) and count_values(row) > 0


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
