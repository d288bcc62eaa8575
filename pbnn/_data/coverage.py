"""Where the training rows lie, so as to tell when a new row is beyond them."""

import math

import numpy as np

_RATE = 0.005  # of ordinary rows that each of the two checks is meant to flag
_MOST_TAIL = 10  # extreme values, from whose spacing a tail's length is judged
_MOST_ROWS, _ROWS_A_COLUMN = 5_000, 3  # for the joint check, and the fewest that it needs


def _upper_limit(values: np.ndarray, rate: float) -> float:
    """What a new value exceeds about this often, if the tail is exponential."""
    values = values[~np.isnan(values)]
    count = min(_MOST_TAIL, math.isqrt(len(values)), len(values) - 1)
    top = np.partition(values, -count - 1)[-count - 1 :]
    scale = (top - top.min()).sum() / max(1, count)
    # A new value tops the others once in n + 1 times, and then by a Pareto number of scales.
    reach = count * ((rate * (len(values) + 1)) ** (-1 / max(1, count)) - 1)
    margin = min(max(0.5, reach) * scale, np.ptp(values))
    return float(top.max() + margin + 1e-9 * np.abs(values).max())


class Coverage:
    """Of numeric columns: each one's range, and the ellipsoid that they fill together.

    Ranges are of `values`, in the user's units. The ellipsoid is of `features`, the same columns
    as the network reads them.
    """

    def __init__(self, values: np.ndarray, features: np.ndarray) -> None:
        rate = _RATE / 2 / max(1, values.shape[1])
        self._high = np.array([_upper_limit(column, rate) for column in values.T])
        self._low = -np.array([_upper_limit(-column, rate) for column in values.T])

        x, columns = features[:: 1 + len(features) // _MOST_ROWS], features.shape[1]
        self._centre, spread = x.mean(0), x.std(0)
        self._whitening, self._radius = np.zeros((0, 0)), math.inf
        if 1 < columns <= len(x) / _ROWS_A_COLUMN:
            self._spread = np.where(spread > 0, spread, 1.0)
            z = (x - self._centre) / self._spread
            self._whitening = np.linalg.inv(z.T @ z + np.eye(columns))
            leverages = self._shares(x).sum(1)
            self._radius = _upper_limit(np.sqrt(leverages.clip(0) / (1 - leverages)), _RATE)

    def _shares(self, features: np.ndarray) -> np.ndarray:
        """Each column's part in each row's squared Mahalanobis distance."""
        z = (features - self._centre) / self._spread
        return z * (z @ self._whitening)

    def beyond_range(self, values: np.ndarray) -> np.ndarray:
        return (values < self._low) | (values > self._high)

    def beyond_together(self, features: np.ndarray) -> np.ndarray:
        """For each row outside the ellipsoid, the two columns that most put it there."""
        found = np.zeros(features.shape, bool)
        if len(self._whitening):
            shares = self._shares(features)
            rows = np.flatnonzero(~(shares.sum(1) <= self._radius**2))
            found[rows[:, None], shares[rows].argsort(1)[:, -2:]] = True
        return found
