"""One reading of each column for all the batches of a long file.

The few cells that showed how a column is written stand again in front of each later batch. So a
batch is judged by the rules of a whole file, and cannot change how the rows above it were read.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from pbnn._data.reading import spellings
from pbnn._data.reading.cells import ZONED_TIME, TextColumn
from pbnn._errors import InputError


@dataclass
class Precedents:
    """What the batches so far have settled about one column."""

    reread: Callable[[], Iterator[Any]]  # its cells from the start by batch, if the file allows
    cells: dict[int, Any] = field(default_factory=dict)  # by row, in order
    values: dict[int, float] = field(default_factory=dict)  # as those were read
    dayfirst: bool | None = None
    has_zone: bool | None = None  # None until there is a date


class BatchColumn(TextColumn):
    """A batch's cells of a column, behind its precedents, which it brings up to date."""

    _ALSO = "The same goes for at least {}."

    def __init__(
        self,
        precedents: Precedents,
        name: str,
        cells: Any,
        rows: Sequence[int],
        noun: str,
        missing: Sequence[Any],
        advice: Mapping[int, str] | None,
    ) -> None:
        self._precedents, self._start, self._missing = precedents, len(precedents.cells), missing
        cells = np.asarray(cells, dtype=object)
        if precedents.cells:
            cells = np.concatenate([np.array([*precedents.cells.values()], object), cells])
        super().__init__(name, cells, [*precedents.cells, *rows], noun, missing, advice)
        if mark := self.decimal_mark:  # which settles other columns too, even if this is not read
            self._keep(self._first_only_under(mark))

    @property
    def _own_codes(self) -> np.ndarray:
        return self._codes[self._start :]

    def converted(self, kind: str, decimal: str | None, dayfirst: bool | None) -> pd.Series:
        found = super().converted(kind, decimal, dayfirst)
        return found.iloc[self._start :].reset_index(drop=True)

    def rough_numbers(self, decimal: str | None) -> np.ndarray:
        """Of the batch's own rows, with NaN for any cell that is no number."""
        bare = self._bare
        return np.asarray(bare._under(bare.decimal_mark or decimal or ".")[self._own_codes])

    def numbers(self, decimal: str | None = ".") -> pd.Series:
        found, bare, known = super().numbers(decimal), self._bare, self._precedents.values
        values = bare._under(bare.decimal_mark or decimal or ".")
        for at, row in enumerate(self._rows[: self._start]):
            if row in known and known[row] != values[self._codes[at]]:
                raise InputError(
                    f"Column {self.name!r}, {self._noun} {row}: {self._texts[self._codes[at]]!r} "
                    f"was read as {known[row]:g}, but {self._noun}s {self._rows[self._start]} to "
                    f"{self._rows[-1]} show another decimal mark. Give --decimal."
                )
        if bare.decimal_mark:
            self._keep(bare._first_only_under(bare.decimal_mark), values)
        elif "." in bare._joined or "," in bare._joined:
            self._keep(_first(np.abs(bare._under(".") - bare._under(",")) > 0), values)
        for is_telling in self._affixes.has_unit, self._is_pair, np.abs(values) > 1:
            self._keep(_first(is_telling), values)
        for sign in (sign for sign in "%:" if sign in bare._joined):
            self._keep(next(at for at, text in enumerate(bare._texts) if sign in text), values)
        return found

    def dates(self, dayfirst: bool | None = None) -> pd.Series:
        above = self._precedents
        if dayfirst is None and above.dayfirst is None:
            above.dayfirst, unclear = spellings.date_order(self._date_texts)
            if above.dayfirst is None and unclear:
                above.dayfirst = self._order_below()
        found = super().dates(above.dayfirst if dayfirst is None else dayfirst)
        if self.zone:
            is_zoned = np.array([bool(ZONED_TIME.search(text)) for text in self._texts])
            if above.has_zone is False:
                self._refuse(is_zoned, "has a time zone, where the dates above have none")
            self._keep(_first(is_zoned))
        if self._present.any():
            above.has_zone = bool(self.zone)
        return found

    def _order_below(self) -> bool | None:
        """A log that is sorted by time may not reach the 13th of a month for many batches."""
        for cells in self._precedents.reread():
            column = TextColumn(self.name, cells, (), missing=self._missing)
            if (dayfirst := spellings.date_order(column._date_texts)[0]) is not None:
                return dayfirst
        return None

    def _keep(self, text: int | None, values: np.ndarray | None = None) -> None:
        """The first cell with this text. Precedents come first, so their number stays small."""
        if text is None:
            return
        row = self._rows[(self._codes == text).argmax()]
        kept = self._precedents.cells | {row: self._cells[text]}
        self._precedents.cells = dict(sorted(kept.items()))
        if values is not None:
            self._precedents.values[row] = values[text]


def _first(is_wanted: np.ndarray) -> int | None:
    return int(is_wanted.argmax()) if is_wanted.any() else None
