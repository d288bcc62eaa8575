"""Lines that one separator does not part rightly: mixed separators, and R's short header."""

import re
from collections.abc import Sequence
from statistics import mode
from typing import NamedTuple

from pbnn._data.reading import units
from pbnn._data.reading.lines import (
    SAMPLE_COLUMNS,
    SAMPLE_LINES,
    Line,
    count_values,
    kind_of,
    tidied,
)

_WIDE_SPACE = re.compile(r"\s*\t\s*|\s{2,}")
_SPACE = re.compile(r"\s+")
_SEPARATORS = [_WIDE_SPACE, re.compile(r" *[;|] *"), re.compile(r", *"), _SPACE]
_ANY = re.compile(r"\s*[;|,]\s*|\s+")


def mended(lines: list[Line], source: Sequence[str], first: int, separator: str) -> list[Line]:
    """`source` is the text of the lines, from the one numbered `first`."""
    if len(lines) < 2:
        return lines
    _split_columns(lines)
    sample = [cells for _, cells in lines[:SAMPLE_LINES]]
    width = _usual_width(sample)
    start = next(at for at, cells in enumerate(sample) if len(cells) == width)
    is_row = start > 0 and _has_values(sample[start])
    if start > 0 and len(sample[start - 1]) == width - 1:
        rows = [(number, cells) for number, cells in lines[start:] if len(cells) == width]
        are_quoted = all(source[at - first].startswith('"') for at, _ in [lines[start - 1], *rows])
        if _have_row_names([cells for _, cells in rows], are_quoted and is_row, separator):
            sample[start - 1].insert(0, "")
    for at, (_, cells) in enumerate(lines):
        if len(cells) < width:
            _split_line(cells, width, is_row and at == start - 1, separator)
    return lines


class Mender:
    """Mends the later lines of a long file as `mended` does its first `lines`."""

    def __init__(self, lines: Sequence[Line], separator: str) -> None:
        top = [(number, cells.copy()) for number, cells in lines[:SAMPLE_LINES]]
        self._separator, self._partings = separator, _split_columns(top)
        self._width = _usual_width([cells for _, cells in top])

    def __call__(self, lines: list[Line]) -> list[Line]:
        for parting in self._partings:
            parting.apply(lines)
        for _, cells in lines:
            if len(cells) < self._width:
                _split_line(cells, self._width, False, self._separator)
        return lines


class _Parting(NamedTuple):
    """In lines of this width, the column at this place holds so many."""

    width: int
    at: int
    separator: re.Pattern[str]
    parts: int

    def apply(self, lines: list[Line]) -> None:
        for _, cells in lines:
            if len(cells) == self.width:
                parts = self.separator.split(cells[self.at].strip())
                cells[self.at : self.at + 1] = parts if any(parts) else [""] * self.parts


def _usual_width(sample: list[list[str]]) -> int:
    valued = [cells for cells in sample if _has_figures(cells)] or sample
    return mode(len(cells) for cells in reversed(valued))


def _has_values(cells: Sequence[str]) -> bool:
    return count_values(tidied(cells[:SAMPLE_COLUMNS])) > 0


def _has_figures(cells: Sequence[str]) -> bool:
    return any(re.match(r"\W*\d", cell) for cell in cells)


def _split_columns(lines: list[Line]) -> list[_Parting]:
    """Part a column whose name and cells all hold several, with another separator between."""
    sample = [cells for _, cells in lines[:SAMPLE_LINES]]
    width = mode(len(cells) for cells in reversed(sample))
    sample = [cells for cells in sample if len(cells) == width][:30]
    partings = []
    for at in reversed(range(min(width, SAMPLE_COLUMNS))):
        texts = [cells[at].strip() for cells in sample]
        separator = next((one for one in _SEPARATORS if _parts_column(one, texts)), None)
        if separator is None:
            continue
        count = mode(len(separator.split(text)) for text in texts)
        partings.append(_Parting(width, at, separator, count))
        partings[-1].apply(lines)
        sample = [cells for cells in sample if len(cells) == width + count - 1]
        width += count - 1
    return partings


def _parts_column(separator: re.Pattern[str], texts: list[str]) -> bool:
    split = [separator.split(text) for text in texts]
    count = mode(map(len, split))
    if count < 2 or len(split[0]) != count or len(texts) < 2:
        return False
    pairs = [(text, parts) for text, parts in zip(texts, split, strict=True) if len(parts) == count]
    # A date with its time, a number with its unit, and 1,5 are each one value.
    kinds = [kind_of(_SPACE.sub(" ", text)) for text, _ in pairs[1:]]
    endings = {parts[-1] for _, parts in pairs[1:]}
    has_unit = len(endings) == 1 or any(map(units.is_known, endings))
    wholes = kinds.count("date") + kinds.count("number") + kinds.count("measure") * has_unit
    if len(pairs) < 0.8 * len(texts) or 2 * wholes >= len(kinds):
        return False
    rows = [tidied(parts) for _, parts in pairs[1:]]
    values = mode(map(count_values, rows))
    if separator is _WIDE_SPACE or values == count:
        return values > 0
    # A label may end in a whole number, as Plot 7 does, but hardly ever in a new fraction each.
    fractions = {part for parts in rows for part in parts if re.fullmatch(r"-?\d+\.\d+", part)}
    is_headed = not count_values(tidied(split[0]))
    return is_headed and (values > 1 or 2 * len(fractions) > len(rows) > 2)


def _split_line(cells: list[str], width: int, is_header: bool, separator: str) -> None:
    """A short line may have other separators than the rest, as when it was typed in by hand."""
    if not is_header and separator != "\t" and len(cells) > 1:
        return
    for other in [*_SEPARATORS, _ANY] if is_header or len(cells) == 1 else [_WIDE_SPACE, _SPACE]:
        parts = [part for cell in cells for part in other.split(cell.strip())]
        if len(parts) != width or parts[0].startswith("#"):
            continue
        if is_header or 2 * count_values(tidied(parts)) > width - (other is not _SPACE):
            cells[:] = [part.strip('"') for part in parts]
            return


def _have_row_names(rows: list[list[str]], are_quoted: bool, separator: str) -> bool:
    """R, and a printed data frame, leave the column of row names out of the header."""
    names = [cells[0].strip() for cells in rows]
    if not any(cells[-1].strip() for cells in rows) or len(set(names)) < len(names):
        return False
    first = int(names[0] != "0")
    if are_quoted or names == [str(number) for number in range(first, first + len(names))]:
        return True
    # Under commas, a decimal comma would look the same.
    sample = [tidied(cells[:SAMPLE_COLUMNS]) for cells in rows[:20]]
    is_matrix = all(kind_of(text) != "word" for texts in sample for text in texts[1:])
    return separator != "," and is_matrix and all(kind_of(texts[0]) == "word" for texts in sample)
