"""Whether a cell is the sum, or another statistic, of other cells in its column."""

import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from pbnn._data.names import label_text
from pbnn._data.reading import units
from pbnn._data.reading.lines import Line, kind_of
from pbnn._data.reading.pattern import Pattern
from pbnn._data.reading.spellings import cell_number

_SAMPLE_ROWS = 20
_MANY_ROWS = 1_000  # which are summed only for a line that stands out


def _spreads(values: np.ndarray) -> list[float]:
    """The variance and the standard deviation, each in both forms, and the standard error."""
    variances = [values.var(), values.var(ddof=min(1, len(values) - 1))]
    return [*variances, *np.sqrt(variances), np.sqrt(variances[1] / len(values))]


_STATISTICS: dict[str, Callable[[np.ndarray], Any]] = {
    "sum": np.sum,
    "mean": np.mean,
    "median": np.median,
    "min": np.min,
    "max": np.max,
    "count": len,
    "spread": _spreads,
}


class Numbers:
    """Those of a table's lines, parsed only as they are needed."""

    def __init__(self, body: Sequence[Line], pattern: Pattern) -> None:
        self._body, self._pattern = body, pattern
        self._columns = [at for at in pattern.measured if pattern.kinds[at] != "date"]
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

    def terms(
        self, at: int, rows: list[int], column: int, statistic: str, exactly: bool = False
    ) -> int:
        """If the cell is that statistic of the rows, how many of them are not zero; otherwise 0.

        The cell may be rounded, but with `exactly` not to a whole number.
        """
        cell = self._body[at][1][column]
        if statistic == "sum" and len(rows) > _MANY_ROWS and not self.stands_out(at):
            return 0
        for mark in self._decimal_marks(column, str(cell)):
            values = self._values(rows, column, mark)
            values = values[(np.abs(values) < 1e150) & ~np.isin(values, self._pattern.codes)]
            stated, step = _number(cell, mark), _last_place(cell, mark)
            is_trivial = statistic not in ("sum", "count") and len(set(values[:100])) < 2
            if not len(values) or not math.isfinite(stated) or is_trivial:
                continue
            if exactly and step == 1:
                step = 0
            if statistic == "sum" and step < 1:
                step *= 1 + math.sqrt(len(values))  # each row may have been rounded too
            error = np.min(np.abs(np.subtract(_STATISTICS[statistic](values), stated)))
            if error <= step / 2 + 1e-9 * abs(stated):
                return max(1, int(np.count_nonzero(values)))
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
