"""What a table's rows look like, learnt from a sample of its lines."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import islice
from typing import Any

from pbnn._data.reading.lines import (
    SAMPLE_COLUMNS,
    SAMPLE_LINES,
    VALUES,
    Kind,
    Line,
    count_values,
    filled,
    kind_of,
    sampled,
    tidied,
)
from pbnn._data.reading.spellings import parse_number

_SAMPLE_CELLS = 20_000
_MIN_SAMPLE_LINES = 20


class Pattern:
    """The rows' width, the kind of each column, and the words that stand in it."""

    def __init__(self, lines: Sequence[Line], missing: Sequence[str]) -> None:
        self._missing = {code.casefold() for code in missing}
        self.codes = [parse_number(code, ".") for code in missing]  # for a gap, as numbers
        size = max(_MIN_SAMPLE_LINES, min(SAMPLE_LINES, _SAMPLE_CELLS // len(lines[-1][1])))
        sample = [self.texts(cells) for _, cells in sampled(lines, size)]
        self.width, self.usual_fill = shape = _usual_shape(sample)
        usual = [at for at, texts in enumerate(sample) if (len(texts), filled(texts)) == shape]
        # The lines above the first with values are likelier to be a header, so they have no vote.
        first = next((at for at in usual if count_values(sample[at])), usual[0])
        rows = [texts for texts in sample[first:] if self.is_shaped(texts)] or [sample[first]]
        self.kinds = [_usual_kind(column) for column in zip(*rows, strict=True)]
        self.measured = [at for at, kind in enumerate(self.kinds) if kind in VALUES]
        self._judged = self.measured[:SAMPLE_COLUMNS]
        self.used = [at for at in range(self.width) if any(texts[at] for texts in rows)] or [0]
        if self.measured:
            rows = [texts for texts in sample if self.is_shaped(texts) and self._is_row(texts)]
        self.rows = rows
        self._words = [
            set(map(_outline, column)) for column in islice(zip(*rows, strict=True), SAMPLE_COLUMNS)
        ]

    def texts(self, cells: Sequence[Any]) -> list[str]:
        """Tidied, and with the user's codes for a gap as one that pbnn knows."""
        texts = tidied(cells)
        return ["NA" if self._is_code(text) else text for text in texts] if self._missing else texts

    def _is_code(self, text: str) -> bool:
        return text.casefold() in self._missing and kind_of(text) != "number"

    def has_width(self, texts: Sequence[str]) -> bool:
        """But for separators at the end, which some writers leave off and others add."""
        return len(texts) >= self.used[-1] + 1 and not any(texts[self.width :])

    def is_shaped(self, texts: Sequence[str]) -> bool:
        """As wide as a row, and about as full."""
        return len(texts) == self.width and 2 * filled(texts) > self.usual_fill

    def fits(self, texts: Sequence[str]) -> int:
        """How many cells hold the kind of value that their column does."""
        return sum(self._fits(at, texts[at]) for at in self._judged if at < len(texts))

    def misfits(self, texts: Sequence[str]) -> list[str]:
        """The cells that stand in a column of values, but are neither such a value nor a gap."""
        cells = ((at, texts[at]) for at in self._judged if at < len(texts))
        return [text for at, text in cells if kind_of(text) != "gap" and not self._fits(at, text)]

    def _fits(self, at: int, text: str) -> bool:
        kind = kind_of(text)
        return kind == self.kinds[at] or (kind == "number" and self.kinds[at] == "measure")

    def _is_row(self, texts: Sequence[str]) -> bool:
        return self.fits(texts) >= max(1, len(self.misfits(texts)))

    def is_plain_row(self, texts: Sequence[str]) -> bool:
        is_full = 2 * filled(texts) > self.usual_fill
        return is_full and self.fits(texts) > 0 and not self.misfits(texts)

    def has_seen(self, at: int, text: str) -> bool:
        """Whether a row has this text in this column, but perhaps for its figures."""
        return at < len(self._words) and _outline(text) in self._words[at]

    def shares_a_word(self, texts: Sequence[str]) -> bool:
        words = ((at, text) for at, text in enumerate(texts) if kind_of(text) == "word")
        return any(self.has_seen(at, text) for at, text in words)

    def labels(self, at: int) -> list[str]:
        return [texts[at] for texts in self.rows if at < len(texts) and texts[at]]


def _outline(text: str) -> str:
    return re.sub(r"\d+", "0", text.casefold())


def _usual_shape(sample: list[list[str]]) -> tuple[int, int]:
    """The width, and the number of filled cells, of the lines that hold most of the values."""
    counts = [count_values(texts) for texts in sample]
    headed = {len(texts) for texts, values in zip(sample, counts, strict=True) if not values}
    votes = Counter[tuple[int, int]]()
    for texts, values in zip(reversed(sample), reversed(counts), strict=True):
        votes[len(texts), filled(texts)] += (1 + 4 * values) * (2 if len(texts) in headed else 1)
    return max(votes, key=votes.__getitem__)


def _usual_kind(column: Sequence[str]) -> Kind:
    kinds = Counter(map(kind_of, column))
    values = sum(kinds[kind] for kind in VALUES)
    if values and values >= kinds["word"]:
        return max(VALUES, key=kinds.__getitem__)
    return "word" if kinds["word"] else "gap"
