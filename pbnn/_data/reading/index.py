"""Columns without a name at the left of a table: an index that its writer added, or data."""

import re
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import Any, Literal

from pbnn._data.names import label_text
from pbnn._data.reading.spellings import is_value
from pbnn._errors import warn

_MAX_THINNING = 20  # a sample of a frame's rows is taken to keep at least one in so many

Role = Literal["index", "data", "unclear"]


def is_unnamed(name: str) -> bool:
    return bool(re.fullmatch(r"(Unnamed: [\d.]+)?", name))


def roles(names: dict[int, str], columns: Sequence[Sequence[Any]]) -> dict[int, Role]:
    """Of the unnamed columns that `names` begins with, by position."""
    leading = list(takewhile(lambda at: is_unnamed(names[at]), names))
    if len(leading) == len(names):
        return {}
    levels = {at: [label_text(cell) for cell in columns[at]] for at in leading}
    if len(levels) < 2:
        return {at: _role(texts) for at, texts in levels.items()}
    if len(set(zip(*levels.values(), strict=True))) < len(columns[0]):
        return {leading[0]: _role(levels[leading[0]])}
    found: dict[int, Role] = {at: "index" for at, texts in levels.items() if _are_keys(texts)}
    if found:
        warn(
            f"The first {len(levels)} columns have no names, and their labels are left out as an "
            "index. Name them to keep them."
        )
    return found


def _are_keys(texts: list[str]) -> bool:
    """Fractions and dates are data, wherever they stand."""
    return all(text.isdecimal() or not is_value(text) for text in set(texts))


def _role(texts: list[str]) -> Role:
    is_distinct = len(set(texts)) == len(texts)
    if not all(map(str.isdecimal, texts)):
        return "index" if is_distinct and not any(map(is_value, texts)) else "data"
    numbers = [int(text) for text in texts]
    steps = [after - before for before, after in pairwise(numbers)]
    if len(steps) > 1 and all(1900 <= number <= 2100 for number in numbers):
        return "unclear" if is_distinct else "data"  # years, most likely
    if 2 * steps.count(1) >= len(steps) + (not is_distinct):
        return "index"  # row numbers, which may skip some or start again
    if not is_distinct:
        return "data"
    is_regular = len(steps) > 1 and len(set(steps)) == 1 and abs(steps[0]) > 1
    if is_regular or max(numbers) >= _MAX_THINNING * len(numbers):
        return "unclear"
    warn("The first column has no name, and is left out as the numbers of shuffled or chosen rows.")
    return "index"
