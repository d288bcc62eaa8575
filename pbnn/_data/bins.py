"""Where a numeric column's bins lie, and how their features are scaled. It holds no row's value."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from pbnn._data.inputs import InputEncoder

_MIN_KNOT_ROWS = 5  # a knot is the mean of at least this many rows, which no other knot shares
_SAME = 1e-9  # of a column's range: values closer than this differ only by rounding
_CAPPINGS = 20  # rounds of the search for the most that one value may count
# Of a feature's mean and its gain. Exact ones would give away a row that is alone in its bin.
_DECIMALS = 2


@dataclass(frozen=True, eq=False)
class Binning:
    """One entry a bin, column after column. A column's bins adjoin.

    A bin's feature is gain × (ramp − centre), where the ramp climbs from 0 at `lower` to 1 at
    `upper`, and is flat outside. A column's features share a gain, and their variances add to one.
    """

    inputs: np.ndarray  # which of the encoder's features it reads, in whose units the knots are
    lower: np.ndarray
    upper: np.ndarray
    centre: np.ndarray
    gain: np.ndarray

    @classmethod
    def of(cls, inputs: InputEncoder, features: np.ndarray, bins: int) -> Self:
        parts = [(np.zeros(0, int), *np.zeros((4, 0)))]
        for column, span in zip(inputs.used, inputs.spans, strict=True):
            if column.kind == "category":
                continue
            values = np.sort(features[:, span.start])
            knots = _knots(values, bins)
            if (count := len(knots) - 1) < min(bins, 2):  # one ramp is little but the column again
                continue
            lower, upper = knots[:-1], knots[1:]
            ramps = (np.interp(values, ends, (0.0, 1.0)) for ends in zip(lower, upper, strict=True))
            means, variances = np.array([(one.mean(), one.var()) for one in ramps]).T
            gain = np.full(count, variances.sum() ** -0.5).round(_DECIMALS)
            parts.append((np.full(count, span.start), lower, upper, means.round(_DECIMALS), gain))
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def __len__(self) -> int:
        return len(self.inputs)

    @property
    def spans(self) -> dict[int, slice]:
        """For each feature of the encoder that has bins, where they lie."""
        found = zip(*np.unique(self.inputs, return_index=True, return_counts=True), strict=True)
        return {int(at): slice(int(start), int(start + count)) for at, start, count in found}

    def around(self, feature: int, values: np.ndarray) -> np.ndarray:
        """The nearest knots below and above each value, (values, 2); infinite where none is."""
        own = self.inputs == feature
        knots = np.concatenate([[-np.inf], self.lower[own], self.upper[own][-1:], [np.inf]])
        places = [np.searchsorted(knots, values) - 1, np.searchsorted(knots, values, "right")]
        return knots[np.column_stack(places)]


def _knots(values: np.ndarray, bins: int) -> np.ndarray:
    """At quantiles of the sorted values, where no one value counts for more than a bin."""
    starts = np.flatnonzero(np.diff(values, prepend=-np.inf) > _SAME * np.ptp(values))
    counts = np.diff(starts, append=len(values))
    bins = min(bins, len(values) // _MIN_KNOT_ROWS - 1)
    if len(starts) < 3 or bins < 1:
        return values[:0]
    chosen = np.arange(len(starts))
    if len(starts) > bins + 1:
        shares = counts.astype(float)
        for _ in range(_CAPPINGS):
            shares = np.minimum(counts, max(_MIN_KNOT_ROWS, shares.sum() / (bins + 1)))
        ends, margin = shares.cumsum(), np.maximum(shares[[0, -1]], _MIN_KNOT_ROWS) / 2
        levels = np.linspace(margin[0], ends[-1] - margin[1], bins + 1)
        chosen = np.unique(np.searchsorted(ends, levels).clip(max=len(ends) - 1))
    knots, taken = [], 0
    for start, count in zip(starts[chosen], counts[chosen], strict=True):
        size = max(count, _MIN_KNOT_ROWS)
        first = np.clip(start - (size - count) // 2, 0, len(values) - size)
        if first >= taken:
            own, taken = values[first : first + size], first + size
            knots.append(own[0] if size == count else own.mean())
    return np.array(knots)
