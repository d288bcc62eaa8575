"""Whether a cell is the sum, or another statistic, of other cells in its column."""

import math
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pbnn._data.names import label_text
from pbnn._data.reading import units
from pbnn._data.reading.lines import Line, kind_of
from pbnn._data.reading.pattern import Pattern
from pbnn._data.reading.spellings import cell_number

_SAMPLE_ROWS = 20
_MANY_ROWS = 1_000  # which are summed only for a line that stands out
# In a group of rows, these stand for those of a long file that came before the batch.
ALL_ABOVE, SINCE_SUMMARY = -1, -2


class Tally(NamedTuple):
    """As much of some numbers as their statistics need."""

    size: int = 0
    nonzero: int = 0
    total: float = 0.0
    squares: float = 0.0  # about their mean
    low: float = math.inf
    high: float = -math.inf
    median: float | None = None  # which is lost when two tallies are joined

    @classmethod
    def of(cls, values: np.ndarray, with_median: bool = False) -> "Tally":
        if not (size := len(values)):
            return cls()
        median = float(np.median(values)) if with_median else None
        nonzero, squares = int(np.count_nonzero(values)), size * values.var()
        return cls(size, nonzero, values.sum(), squares, values.min(), values.max(), median)

    @property
    def mean(self) -> float:
        return self.total / self.size

    def joined(self, other: "Tally") -> "Tally":
        if not (self.size and other.size):
            return self if self.size else other
        size = self.size + other.size
        between = (self.mean - other.mean) ** 2 * (self.size * other.size / size)
        return Tally(
            size,
            self.nonzero + other.nonzero,
            self.total + other.total,
            self.squares + other.squares + between,
            min(self.low, other.low),
            max(self.high, other.high),
        )

    def distance(self, statistic: str, stated: float) -> float:
        variances = [self.squares / self.size, self.squares / max(1, self.size - 1)]
        if statistic == "median" and self.median is None:  # it lies within one sd of the mean
            return max(0.0, abs(stated - self.mean) - math.sqrt(variances[0]))
        found: dict[str, Any] = {
            "sum": self.total,
            "mean": self.mean,
            "median": self.median,
            "min": self.low,
            "max": self.high,
            "count": self.size,
            # The variance and the standard deviation, each in both forms, and the standard error.
            "spread": [*variances, *np.sqrt(variances), math.sqrt(variances[1] / self.size)],
        }
        return float(np.min(np.abs(np.subtract(found[statistic], stated))))


class Above:
    """The tallies of a long file's earlier batches, by group and column."""

    def __init__(self, pattern: Pattern) -> None:
        self._pattern = pattern
        self.tallies = defaultdict[tuple[int, int], Tally](Tally)

    def add(self, column: int, values: np.ndarray, after_summary: int | None) -> None:
        """`after_summary` is the first row below the last summary among these, if there is one."""
        whole = since = Tally.of(_counted(values, self._pattern))
        if after_summary is not None:
            self.tallies.pop((SINCE_SUMMARY, column), None)
            since = Tally.of(_counted(values[after_summary:], self._pattern))
        for group, tally in ((ALL_ABOVE, whole), (SINCE_SUMMARY, since)):
            self.tallies[group, column] = self.tallies[group, column].joined(tally)


def summable(pattern: Pattern) -> list[int]:
    return [at for at in pattern.measured if pattern.kinds[at] != "date"]


def _counted(values: np.ndarray, pattern: Pattern) -> np.ndarray:
    return np.asarray(values[(np.abs(values) < 1e150) & ~np.isin(values, pattern.codes)])


class Numbers:
    """Those of a table's lines, parsed only as they are needed."""

    def __init__(self, body: Sequence[Line], pattern: Pattern, above: Above) -> None:
        self._body, self._pattern, self._above = body, pattern, above
        self._columns = summable(pattern)
        self._parsed: dict[tuple[int, str], tuple[np.ndarray, np.ndarray]] = {}

    def columns_of(self, at: int) -> list[int]:
        """In which this line has a number."""
        texts = self._pattern.texts(self._body[at][1])
        columns = (column for column in self._columns if column < len(texts))
        return [column for column in columns if kind_of(texts[column]) in ("number", "measure")]

    def stands_out(self, at: int) -> bool:
        """As a total does in some column. This spares a long file the sums."""
        texts = self._pattern.texts(self._body[at][1])
        rows = self._pattern.rows
        others = [row for row in rows[:: 1 + len(rows) // _SAMPLE_ROWS] if row != texts]
        for column in self.columns_of(at)[:_SAMPLE_ROWS]:
            mark = self._decimal_marks(column, texts[column])[0]
            size, *sizes = (abs(_number(row[column], mark)) for row in [texts, *others])
            if size > 1.5 * np.quantile([0, *filter(math.isfinite, sizes)], 0.9):
                return True
        return False

    def size(self, rows: list[int]) -> int:
        """Of a group, with any rows above the batch."""
        if rows[0] >= 0:
            return len(rows)
        sizes = (self._above.tallies[rows[0], column].size for column in self._columns)
        return len(rows) - 1 + max(sizes, default=0)

    def terms(
        self, at: int, rows: list[int], column: int, statistic: str, exactly: bool = False
    ) -> int:
        """If the cell is that statistic of the rows, how many of them are not zero; otherwise 0.

        The cell may be rounded, but with `exactly` not to a whole number.
        """
        cell = self._body[at][1][column]
        above = self._above.tallies[rows[0], column] if rows[0] < 0 else Tally()
        is_many = len(rows) + above.size > _MANY_ROWS
        if statistic == "sum" and is_many and not self.stands_out(at):
            return 0
        for mark in self._decimal_marks(column, str(cell)):
            values = _counted(self._values(rows[rows[0] < 0 :], column, mark), self._pattern)
            tally = above.joined(Tally.of(values, with_median=statistic == "median"))
            stated, step = _number(cell, mark), _last_place(cell, mark)
            is_constant = len(set(values[:100])) < 2 and not above.low < above.high
            is_trivial = statistic not in ("sum", "count") and is_constant
            if not tally.size or not math.isfinite(stated) or is_trivial:
                continue
            if exactly and step == 1:
                step = 0
            if statistic == "sum" and step < 1:
                step *= 1 + math.sqrt(tally.size)  # each row may have been rounded too
            if tally.distance(statistic, stated) <= step / 2 + 1e-9 * abs(stated):
                return max(1, tally.nonzero)
        return 0

    def _values(self, rows: list[int], column: int, mark: str) -> np.ndarray:
        """NaN for a cell that is no number."""
        if (column, mark) not in self._parsed:
            self._parsed[column, mark] = np.zeros(len(self._body)), np.zeros(len(self._body), bool)
        values, is_parsed = self._parsed[column, mark]
        wanted = np.array(rows, int)
        new = wanted[~is_parsed[wanted]].tolist()
        lines = (self._body[row][1] for row in new)
        values[new] = [_number(one[column], mark) if column < len(one) else np.nan for one in lines]
        is_parsed[new] = True
        return values[wanted]

    def _decimal_marks(self, column: int, cell: str) -> str:
        """Those that the column, with this cell in it, may have."""
        cells = [*self._pattern.labels(column)[:_SAMPLE_ROWS], cell]
        if not re.search("[.,]", "".join(cells)):
            return "."
        gaps = {mark: sum(math.isnan(_number(one, mark)) for one in cells) for mark in ".,"}
        return "".join(mark for mark in gaps if gaps[mark] == min(gaps.values()))


def _number(cell: Any, mark: str) -> float:
    value = cell_number(cell, str(cell).strip(), mark)
    if math.isnan(value) and (measure := units.split(label_text(cell))):
        return cell_number(measure.figures, measure.figures, mark)
    return value


def _last_place(cell: Any, mark: str) -> float:
    """The worth of the last digit that is written."""
    text = label_text(cell)
    fraction = re.search(rf"[{mark}](\d+)", text)
    return 10.0 ** -(len(fraction[1]) if fraction else 0) / (100 if "%" in text else 1)
