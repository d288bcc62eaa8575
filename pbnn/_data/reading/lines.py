"""A file's lines as cells, and what one cell holds."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, Literal, NamedTuple, TypeVar

from pbnn._data.names import label_text
from pbnn._data.reading import units
from pbnn._data.reading.spellings import NO_VALUE, as_duration, is_value, looks_like_date

Line = tuple[int, list[Any]]  # the line's number and its cells
Kind = Literal["gap", "word", "number", "measure", "date"]  # a measure is a number with a unit

VALUES: tuple[Kind, ...] = ("number", "measure", "date")
SAMPLE_LINES = 200
SAMPLE_COLUMNS = 100  # from the left, by which a line of a wide table is judged
_Item = TypeVar("_Item")
_PLAIN_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


class Formula(str):
    """A workbook's cell whose result was never saved."""


class Ends(NamedTuple):
    """Which ends of the table some lines reach. A batch from the middle of a file has neither."""

    top: bool = True
    foot: bool = True

    def edges(self, lines: int, size: int) -> list[int]:
        """The positions within `size` of those ends."""
        return [*range(lines)[: size * self.top], *range(lines)[::-1][: size * self.foot]]


def filled(cells: Iterable[Any]) -> int:
    return sum(bool(str(cell).strip()) for cell in cells)


def sampled(lines: Sequence[_Item], size: int) -> list[_Item]:
    """The first `size` lines, and about half as many from all over the rest."""
    return [*lines[:size], *lines[size :: max(1, 2 * len(lines) // size)]]


def tidied(cells: Iterable[Any]) -> list[str]:
    """Files that were joined keep their byte-order marks, which this drops too."""
    return [label_text(cell).lstrip("\ufeff") for cell in cells]


@lru_cache(maxsize=4096)
def kind_of(text: str) -> Kind:
    """Of tidied text."""
    if _PLAIN_NUMBER.fullmatch(text):
        return "number"
    if text.casefold() in NO_VALUE:
        return "gap"
    if looks_like_date(text):
        return "date"
    if is_value(text) or as_duration(text):
        return "number"
    if measure := units.split(text):
        return "measure" if measure.unit else kind_of(measure.figures)
    return "word"


def count_values(texts: Iterable[str]) -> int:
    return sum(kind_of(text) in VALUES for text in texts)
