"""Printed tables, in which a cell is known by its place, and so may be blank or hold spaces."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import NamedTuple

from pbnn._data.reading import units
from pbnn._data.reading.lines import SAMPLE_LINES, Line, count_values, kind_of, sampled

_WORD = re.compile(r"\S+")
_MAX_LINE_LENGTH = 2_000
_MAX_HEADING_LINES = 4  # the names, and the units or rules between them and the rows


class Span(NamedTuple):
    """The places that a word, or a column, takes up."""

    start: int
    end: int
    text: str = ""

    def distance(self, other: "Span") -> int:
        """Negative by as much as they overlap."""
        return max(self.start, other.start) - min(self.end, other.end)


def lines(source: Sequence[str], first: int) -> list[Line] | None:
    """The cells of each line, or None if the text is no table aligned under a header."""
    sample = [line for line in sampled(source, SAMPLE_LINES) if line.strip() and line[0] != "#"]
    if any('"' in line or "\t" in line or len(line) > _MAX_LINE_LENGTH for line in sample[-10:]):
        return None
    printed = [_words(line) for line in sample]
    rows = _rows(printed)
    if not rows or not any("  " in line.rstrip() for line in sample):
        return None
    columns = _columns(word for words in rows for word in words)
    header = _header(printed[: printed.index(rows[0])], columns)
    if header is None or _is_by_chance(header, columns, rows):
        return None
    columns = _fitted_to_header(_merged(columns, header, rows), header, rows)
    is_unnamed = _place(header[-1], columns) < len(columns) - 1
    if len(columns) < 2 or is_unnamed:
        return None
    ruler = _Ruler(columns, header)
    found = [(at, ruler.cells(line)) for at, line in enumerate(source, first) if line.strip()]
    _fill_index(found, levels=_place(header[0], columns), width=len(columns))
    return found


def _words(line: str) -> list[Span]:
    return [Span(*match.span(), match[0]) for match in _WORD.finditer(line)]


def _phrases(words: list[Span]) -> list[Span]:
    """Words that are one space apart, as one."""
    phrases = words[:1]
    for word in words[1:]:
        if word.start - phrases[-1].end == 1:
            phrases[-1] = Span(phrases[-1].start, word.end, f"{phrases[-1].text} {word.text}")
        else:
            phrases.append(word)
    return phrases


def _names(words: list[Span], columns: list[Span]) -> list[Span]:
    """A word that stands over no column is part of a longer name, if one is a space away."""
    starts, ends = {one.start for one in columns}, {one.end for one in columns}
    names = words[:1]
    for word in words[1:]:
        last = names[-1]
        is_flush_left = last.start in starts and last.end not in ends
        is_rest = not _under(last, columns) or (is_flush_left and not _under(word, columns))
        if word.start - last.end == 1 and is_rest:
            names[-1] = Span(last.start, word.end, f"{last.text} {word.text}")
        else:
            names.append(word)
    return names


def _count(names: list[Span]) -> int:
    """Of their words."""
    return sum(len(name.text.split()) for name in names)


def _values(words: Iterable[Span]) -> int:
    return count_values(word.text for word in words)


def _under(span: Span, others: list[Span]) -> list[Span]:
    return [other for other in others if span.distance(other) < 0]


def _place(word: Span, columns: list[Span]) -> int:
    return min(range(len(columns)), key=lambda at: word.distance(columns[at]))


def _columns(words: Iterable[Span]) -> list[Span]:
    """The stretches that the words cover between them."""
    columns: list[Span] = []
    for start, end, _ in sorted(words):
        if columns and start <= columns[-1].end:
            columns[-1] = Span(columns[-1].start, max(end, columns[-1].end))
        else:
            columns.append(Span(start, end))
    return columns


def _rows(printed: list[list[Span]]) -> list[list[Span]]:
    """The lines that keep to the columns of the commonest lines with values."""
    valued = [words for words in printed if _values(words)]
    votes = Counter[tuple[int, int]]()
    for words in reversed(valued):
        votes[len(words), _values(words)] += _values(words)
    if not votes:
        return []
    shape = max(votes, key=votes.__getitem__)
    usual = [words for words in valued if (len(words), _values(words)) == shape]
    measured = _columns(word for words in usual for word in words if _values([word]))
    if len(measured) < shape[1] or not all(_keeps_to(words, measured) for words in usual):
        return []
    start = printed.index(usual[0])
    while start and _values(printed[start - 1]):
        start -= 1
    valued = [words for words in printed[start:] if _values(words)]
    # Above or below them, a line with few values may be a title or a note that fits by chance.
    within = range(valued.index(usual[0]), valued.index(usual[-1]))
    valued = [
        words
        for at, words in enumerate(valued)
        if at in within or 2 * sum(kind_of(word.text) != "word" for word in words) > shape[1]
    ]
    rows = [words for words in valued if _keeps_to(words, measured)]
    columns = _columns(word for words in rows for word in words)
    are_apart = len({_place(column, columns) for column in measured}) == len(measured)
    return rows if are_apart and 2 * len(rows) > len(valued) else []


def _keeps_to(words: list[Span], measured: list[Span]) -> bool:
    """Whether no column of values has two of the words, and most that they have are values."""
    found = [_under(column, words) for column in measured]
    cells = [word for under in found for word in under]
    if any(len(under) > 1 for under in found) or len(set(cells)) < len(cells):
        return False
    return _values(cells) > sum(kind_of(word.text) == "word" for word in cells)


def _flush(words: list[Span], columns: list[Span]) -> tuple[int, int]:
    """How many columns start where a word does, and how many end where one does."""
    starts, ends = {word.start for word in words}, {word.end for word in words}
    return sum(one.start in starts for one in columns), sum(one.end in ends for one in columns)


def _header(above: list[list[Span]], columns: list[Span]) -> list[Span] | None:
    """Of the last lines above the rows, the one whose words stand best over the columns."""

    def merit(words: list[Span]) -> float:
        covered = len({_place(word, columns) for word in words})
        fit = covered + max(_flush(words, columns)) / 2 - (_count(words) - covered) / 2
        return fit / 2 if _values(words) else fit  # or a first row with gaps would fit best

    def could_be(words: list[Span]) -> bool:
        named = {_place(word, columns) for word in words}
        is_aligned = len(named) == len(words) or 2 * max(_flush(words, columns)) > len(named)
        is_rule = not any(re.search(r"\w", word.text) for word in words)
        return is_aligned and not is_rule and 2 * max(named) >= len(columns) - 1

    candidates = [_names(words, columns) for words in reversed(above[-_MAX_HEADING_LINES:])]
    return max(filter(could_be, candidates), key=merit, default=None)


def _is_by_chance(header: list[Span], columns: list[Span], rows: list[list[Span]]) -> bool:
    """Cells of equal length line up unasked. Then each has one name, but not flush above it."""
    is_regular = all(len(words) == _count(header) for words in rows)
    return is_regular and max(_flush(header, columns)) < len(header)


def _merged(columns: list[Span], header: list[Span], rows: list[list[Span]]) -> list[Span]:
    """Join the parts of a label, of a date and its time, or of a number and its unit."""
    named = {_place(word, columns) for word in header}
    pairs: list[list[tuple[Span, Span]]] = [[] for _ in columns]
    for left, right in (pair for words in rows for pair in pairwise(words)):
        if (at := _place(right, columns)) == _place(left, columns) + 1:
            pairs[at].append((left, right))
    at_left, at_right = _flush(header, columns)
    merged, has_name = [columns[0]], 0 in named
    for at, column in enumerate(columns[1:], 1):
        # Under names that are flush right, words with no name above begin the next cell.
        share_a_name = bool(set(_under(column, header)) & set(_under(merged[-1], header)))
        runs_on = has_name and (at_left > at_right or share_a_name)
        if not (has_name and at in named) and _are_one_cell(pairs[at], runs_on, at in named):
            merged[-1] = Span(merged[-1].start, column.end)
            has_name = has_name or at in named
        else:
            merged.append(column)
            has_name = at in named
    return merged


def _are_one_cell(pairs: list[tuple[Span, Span]], runs_on: bool, leads_in: bool) -> bool:
    """Judges two columns by their words. The left may run on, or lead in to a named right one."""
    if not pairs or any(right.start - left.end > 1 for left, right in pairs):
        return False
    kinds = {kind_of(f"{left.text} {right.text}") for left, right in pairs}
    endings = {right.text for _, right in pairs}
    if kinds <= {"date", "number"}:  # a date and its time, or thousands in groups
        return kinds == {"date"} or runs_on or not count_values(endings)
    if kinds == {"measure"}:
        is_one_unit = leads_in and len(endings) == 1 < len(pairs)
        return runs_on or is_one_unit or all(map(units.is_known, endings))
    are_labels = all(kind_of(left.text) == "word" for left, _ in pairs)
    return are_labels and (runs_on or (leads_in and not count_values(endings)))


def _fitted_to_header(
    columns: list[Span], header: list[Span], rows: list[list[Span]]
) -> list[Span]:
    """A few words past the last name are remarks. A name past the last word is an empty column."""
    columns, last = list(columns), _place(header[-1], columns)
    while len(columns) > last + 1:
        if 2 * sum(bool(_under(columns[-1], words)) for words in rows) >= len(rows):
            break
        columns.pop()
    names = _phrases(header)
    if all(_under(column, names) for column in columns[_place(header[0], columns) :]):
        columns += [Span(name.start, name.end) for name in names if not _under(name, columns)]
    return sorted(columns)


class _Ruler:
    """Cuts lines into the cells of these columns."""

    def __init__(self, columns: list[Span], header: list[Span]) -> None:
        self._columns, self._header = columns, header
        self._starts = {column.start for column in columns}
        self._end = max(columns[-1].end, header[-1].end)
        ends = [0, *(column.end for column in columns)]
        parts = zip(ends, columns, strict=False)
        self._row = re.compile(
            "".join(f" {{{one.start - end}}}(.{{{one.end - one.start}}})" for end, one in parts)
        )

    def cells(self, line: str) -> list[str]:
        """A line that runs across the columns, as a title does, is one cell."""
        if match := self._row.fullmatch(line.rstrip().ljust(self._columns[-1].end)):
            cells = [cell.strip() for cell in match.groups()]
            if all(cells):
                return cells
        words = _words(line)
        is_header = " ".join(line.split()) == " ".join(name.text for name in self._header)
        words = self._header if is_header else words
        within = [word for word in words if word.start <= self._end]
        groups: list[list[Span]] = [[] for _ in self._columns]
        for word in within:
            groups[_place(word, self._columns)].append(word)
        cells = [" ".join(word.text for word in group) for group in groups]
        remark = " ".join(word.text for word in words[len(within) :])
        is_flush = len(words) > 1 and all(word.start in self._starts for word in words)
        if is_header or is_flush:
            return cells
        is_prose = len(_phrases(words)) == 1 and 2 * _values(words) < len(words)
        if (is_prose and (len(words) > 1 or not any(cells[1:]))) or line.startswith("#"):
            return [line.strip()]
        # A line may be out of step, as after a number that was too long for its place.
        is_astray = count_values(cells) < _values(words)
        if is_astray and len(words) == len(cells):
            return line.split()
        return [*cells, remark] if remark else cells


def _fill_index(found: list[Line], levels: int, width: int) -> None:
    """pandas prints the outer levels of an index only where they change."""
    previous: list[str] = []
    for _, cells in found if levels > 1 else ():
        if len(cells) >= width and cells[levels - 1]:
            blanks = next(at for at, cell in enumerate(cells) if cell)
            cells[: len(previous[:blanks])] = previous[:blanks]
            previous = cells
