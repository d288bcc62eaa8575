"""Where the training rows lie, so as to tell when a new row is beyond them."""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from pbnn._data.blurring import blurred

_RATE = 0.005  # of ordinary rows that each of the two checks is meant to flag
_MAX_TAIL = 10  # extreme values, from whose spacing a tail's length is judged
_MAX_ROWS, _ROWS_PER_COLUMN = 5_000, 3  # for the joint check, and the fewest that it needs


def _upper_limit(values: np.ndarray, rate: float) -> float:
    """What a new value exceeds about this often, if the tail is exponential."""
    values = values[~np.isnan(values)]
    count = min(_MAX_TAIL, math.isqrt(len(values)), len(values) - 1)
    top = np.partition(values, -count - 1)[-count - 1 :]
    scale = (top - top.min()).sum() / max(1, count)
    # A new value tops the others once in n + 1 times, and then by a Pareto number of scales.
    reach = count * ((rate * (len(values) + 1)) ** (-1 / max(1, count)) - 1)
    margin = min(max(0.5, reach) * scale, np.ptp(values))
    return float(top.max() + margin + 1e-9 * np.abs(values).max())


@dataclass(frozen=True, eq=False)
class Coverage:
    """Of numeric columns: each one's range, and the ellipsoid that they fill together.

    Ranges are of `values`, in the user's units. The ellipsoid is of `features`, the same columns
    as the network reads them.
    """

    low: np.ndarray
    high: np.ndarray
    centre: np.ndarray
    whitening: np.ndarray  # empty if the rows are too few for an ellipsoid
    radius: np.ndarray  # of one value

    @classmethod
    def of(cls, values: np.ndarray, features: np.ndarray) -> Self:
        rate = _RATE / 2 / max(1, values.shape[1])
        high = np.array([_upper_limit(column, rate) for column in values.T])
        low = -np.array([_upper_limit(-column, rate) for column in values.T])

        x, columns = features[:: 1 + len(features) // _MAX_ROWS], features.shape[1]
        if not 1 < columns <= len(x) / _ROWS_PER_COLUMN:
            return cls(low, high, np.zeros(0), np.zeros((0, 0)), np.array([math.inf]))
        centre, spread = x.mean(0), np.where(x.std(0) > 0, x.std(0), 1.0)
        z = (blurred(x) - centre) / spread
        whitening = np.linalg.inv(z.T @ z + np.eye(columns))
        leverages = (z * (z @ whitening)).sum(1)
        radius = _upper_limit(np.sqrt(leverages.clip(0) / (1 - leverages)), _RATE)
        return cls(low, high, centre, whitening / np.outer(spread, spread), np.array([radius]))

    def beyond_range(self, values: np.ndarray) -> np.ndarray:
        return (values < self.low) | (values > self.high)

    def beyond_together(self, features: np.ndarray) -> np.ndarray:
        """For each row outside the ellipsoid, the two columns that most put it there."""
        found = np.zeros(features.shape, bool)
        if len(self.whitening):
            offsets = features - self.centre
            shares = offsets * (offsets @ self.whitening)  # of the squared Mahalanobis distance
            rows = np.flatnonzero(~(shares.sum(1) <= self.radius**2))
            found[rows[:, None], shares[rows].argsort(1)[:, -2:]] = True
        return found
