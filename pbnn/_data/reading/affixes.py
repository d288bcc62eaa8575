"""Whether a column's cells are values with a unit or a mark, or labels that begin with a figure."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np

from pbnn._data.reading import units
from pbnn._data.reading.spellings import CURRENCY_SIGNS, as_duration

MAX_CODES = 10  # different whole numbers, beyond which a column holds measurements
_OPENS_AS_VALUE = re.compile(r"\W*\d|[A-Z]")  # a capital may begin a currency or a month


class Affixes:
    """Of a column's distinct `texts`. Those that are no plain number are marked in `is_odd`."""

    def __init__(
        self, texts: Sequence[str], joined: str, counts: np.ndarray, is_odd: np.ndarray
    ) -> None:
        self._texts, self._counts = texts, counts
        self.bare_texts: dict[int, str] = {}
        self.is_marked = np.zeros(len(texts), bool)
        self._units: dict[int, str] = {}
        for at in np.flatnonzero(is_odd).tolist():
            if not _OPENS_AS_VALUE.match(texts[at]):
                continue
            if time := as_duration(texts[at]):
                self.bare_texts[at] = time
            elif measure := units.split(texts[at]):
                self.bare_texts[at], self._units[at], self.is_marked[at] = measure
        if any(sign in joined for sign in CURRENCY_SIGNS):
            for at in np.flatnonzero(~is_odd).tolist():
                self._units[at] = units.currency(texts[at])

        tally = Counter[str]()
        for at, unit in self._units.items():
            tally[unit] += counts[at]
        del tally[""]
        self.unit = max(tally, key=tally.__getitem__, default="")
        self._spellings = set(tally)
        self.has_unit = self._where(self._spellings)
        own = units.key(self.unit)
        self.has_other_unit = self._where({one for one in tally if units.key(one) != own})

    def are_on_values(self, values: np.ndarray) -> bool:
        """`values` are the cells' numbers. Codes such as 4WD, 2nd or 1(a) have no affixes."""
        if not self.bare_texts:
            return True
        is_number = ~np.isnan(values)
        numbers = self._counts[is_number].sum()
        has_fractions = bool((np.modf(values[is_number])[0] != 0).any())
        is_varied = has_fractions or len(np.unique(values[is_number])) > MAX_CODES
        if not self.unit:
            return is_varied or self._counts[self.is_marked & is_number].sum() <= numbers / 2
        is_spaced = " " in self._texts[int(self.has_unit.argmax())]
        others, rows = self._counts[self.has_other_unit].sum(), self._counts[self.has_unit].sum()
        if others == 0 or (others == 1 and rows > 3):
            is_common = rows > numbers / 2
            return units.is_known(self.unit) or (is_common and (is_spaced or is_varied))
        # Several units. Sizes such as 1 week and 3 months, where they recur, are fair labels.
        recur = self.has_unit.sum() <= rows / 2
        is_known = self._where(set(filter(units.is_known, self._spellings)))
        if self._counts[is_known].sum() > 0.75 * rows:
            return is_varied or not recur or units.is_currency(self.unit)
        return is_spaced and has_fractions and not recur

    def is_slip(self, values: np.ndarray) -> np.ndarray:
        """Letters after a few of the numbers, which are no unit that anyone knows."""
        is_bare = ~self.has_unit & ~np.isnan(values)
        is_rare = self._counts[self.has_unit].sum() < self._counts[is_bare].sum()
        return self.has_unit & (is_rare and not units.is_known(self.unit))

    def _where(self, wanted: set[str]) -> np.ndarray:
        found = np.zeros(len(self._texts), bool)
        found[[at for at, unit in self._units.items() if unit in wanted]] = True
        return found
