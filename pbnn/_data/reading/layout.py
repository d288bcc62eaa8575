"""From lines of cells to a header and columns, leaving out what surrounds the table."""

from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from itertools import chain, count
from typing import Any, NamedTuple

import numpy as np

from pbnn import _limits
from pbnn._data.names import label_text
from pbnn._data.reading import asides, header, index, totals
from pbnn._data.reading.lines import (
    SAMPLE_COLUMNS,
    SAMPLE_LINES,
    Ends,
    Line,
    count_values,
    filled,
    kind_of,
)
from pbnn._data.reading.pattern import Pattern
from pbnn._data.reading.sums import Above, summable
from pbnn._errors import InputError, counted, listing, warn
from pbnn._findings import Finding, report

_MAX_NAMED = 5  # lines of each kind that is left out


class Grid(NamedTuple):
    """A file's cells, by column, before their types are known."""

    names: list[Any]
    columns: list[Any]
    rows: Sequence[int]  # their numbers in the file
    left_out: Sequence[int] = ()  # the numbers of the body's lines that are no rows
    advice: Mapping[int, str] | None = None  # by number, for an error in that row
    unclear: Sequence[str] = ()  # unnamed columns that may be data or an index
    separator: str | None = None  # None if the file is no text
    has_formulas: bool = False  # as a workbook may
    stored: Sequence[Any] = ()  # the columns as a Parquet file has them


def arrange(
    lines: list[Line], has_header: bool | None, missing: Sequence[str], separator: str | None = None
) -> Grid:
    """Find the header and the rows, and drop empty columns and an index."""
    layout = Layout(lines, has_header, missing, separator)
    return layout.grid(lines[layout.end :], Ends())


class Layout:
    """What a file's first lines say of its table. The body follows whole, or batch by batch."""

    def __init__(
        self,
        lines: list[Line],
        has_header: bool | None,
        missing: Sequence[str],
        separator: str | None,
    ) -> None:
        if not lines:
            raise InputError("the file is empty.")
        self._pattern = pattern = Pattern(lines, missing)
        self._separator, is_spaced = separator, (separator or "").startswith(" ")
        self._header, start, self.end = header.find(lines, pattern, has_header, is_spaced)
        self._names = self._header or [""] * pattern.width
        self._heading, self._left_out = lines[: self.end], _LeftOut()
        self._left_out.add([(line, _above_header(line, pattern)) for line in lines[:start]])
        self._above = Above(pattern)
        self._after_summary: int | None = None
        self._kept: dict[int, str] = {}  # the columns' names, by position
        self._unclear: list[str] = []

    def grid(self, body: list[Line], ends: Ends, below: Sequence[Line] = ()) -> Grid:
        """`below` is the next batch."""
        pattern, found = self._pattern, asides.find(body, self._heading, self._pattern, ends)
        # Where files were joined, the units come again with the names.
        self._heading += [body[at] for at, what in found.items() if what == asides.UNITS]
        body, left_out = _without(body, found)
        found = totals.find(body, pattern, ends, self._above, below)
        self._after_summary = max(found) + 1 - len(found) if found else None
        body, summaries = _without(body, found)
        if not body and ends.top:
            raise InputError("there are no rows below the header.")
        columns = _columns(body, self._names, pattern)
        self._left_out.add(left_out := left_out + summaries)
        if ends.foot:
            self._left_out.say()
        if ends.top:
            self._choose(columns)
        elif not self._header:
            self._check_still_empty(columns, body)
        return Grid(
            list(self._kept.values()),
            [columns[at] for at in self._kept],
            [number for number, _ in body],
            sorted(number for (number, _), _ in left_out),
            _advice(body, pattern) if ends.top else {},
            self._unclear,
            self._separator,
        )

    def _choose(self, columns: list[list[Any]]) -> None:
        named = enumerate(self._names)
        kept = {at: name for at, name in named if not index.is_unnamed(name) or _any(columns[at])}
        roles = index.roles(kept, columns) if self._header else {}
        self._kept = {
            at: name or f"column_{at + 1}" for at, name in kept.items() if roles.get(at) != "index"
        }
        self._unclear = [self._kept[at] for at, role in roles.items() if role == "unclear"]

    def _check_still_empty(self, columns: list[list[Any]], body: list[Line]) -> None:
        """Without names, a column that was left out would have moved the others."""
        for at, cells in enumerate(columns):
            if at not in self._kept and _any(cells):
                line = next(number for number, own in body if filled([own[at]]))
                raise InputError(
                    f"column {at + 1} was left out as empty, but has a value in line {line}. "
                    "Write NA in its first row, or add a header."
                )

    def tally(self, numbers: Callable[[int], np.ndarray]) -> None:
        """Keep what a total below needs of the last grid, whose columns `numbers` parses."""
        wanted = set(summable(self._pattern))
        for column, at in enumerate(self._kept):
            if at in wanted:
                self._above.add(at, numbers(column), self._after_summary)


class _LeftOut:
    """The lines that are no rows: of each kind how many there are, and the first few."""

    def __init__(self) -> None:
        self._counts, self._first = Counter[str](), defaultdict[str, list[Line]](list)

    def add(self, left_out: list[tuple[Line, str]]) -> None:
        for line, what in left_out:
            self._counts[what] += 1
            if self._counts[what] <= _MAX_NAMED:
                self._first[what].append(line)

    def say(self) -> None:
        """In one warning. A comment says by itself that it is no row."""
        sentences = []
        for what, lines in self._first.items():
            if what == asides.COMMENT:
                continue
            numbers, more = listing(number for number, _ in lines), self._counts[what] - len(lines)
            numbers += f" and {more} more" * (more > 0)
            subject = f"Line {numbers} is" if len(lines) == 1 else f"Lines {numbers} are"
            example = " ".join(label_text(cell) for cell in lines[0][1] if filled([cell]))
            sentences.append(f"{subject} left out, as {what} ({example[:40]!r}).")
        if sentences:
            warn(" ".join(sentences))


def _any(cells: Sequence[Any]) -> bool:
    return any(str(cell).strip() for cell in cells)


def _above_header(line: Line, pattern: Pattern) -> str:
    texts = pattern.texts(line[1])
    if texts[0].startswith("#"):
        return asides.COMMENT
    return asides.RULE if asides.is_rule(texts) else asides.TITLE


def _without(body: list[Line], found: dict[int, str]) -> tuple[list[Line], list[tuple[Line, str]]]:
    rest = [line for at, line in enumerate(body) if at not in found] if found else body
    return rest, [(body[at], found[at]) for at in sorted(found)]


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
        _report_remarks(len(remarks), *remarks[0])
    flat = list(chain.from_iterable(cells for _, cells in body))
    return [flat[at::width] for at in range(width)]


def _report_remarks(rows: int, line: int, remark: str) -> None:
    topic = "A remark after the last column is left off"

    def message(found: Finding) -> str:
        return f"{topic} {counted(found.count, 'row')}, as {remark[:40]!r} in line {line}."

    report(Finding(f"{topic}.", rows, message))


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
