"""Where a column's values lie. A weight of 2 counts as a repeated value."""

import numpy as np
import pandas as pd

_SMALL_COUNT = 20  # past it, a step of one is too fine to matter
_MIN_BULK = 8  # values, without which none can be called wild
_WILD_WIDTHS = 15  # of the middle 80% of the values: about 40 standard deviations, if Gaussian


def mean(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    return float(np.average(values, weights=weights))


def spread(values: np.ndarray, weights: np.ndarray | None = None) -> float:
    """The standard deviation, or zero where the values differ only by rounding."""
    deviation = float(np.sqrt(mean(np.square(values - mean(values, weights)), weights)))
    return deviation if deviation > 1e-14 * float(np.abs(values).max()) else 0.0


def quantile(values: np.ndarray, q: float, weights: np.ndarray | None = None) -> float:
    return float(np.quantile(values, q, weights=weights, method="inverted_cdf"))


def skewness(values: np.ndarray) -> float:
    return float(np.mean(((values - values.mean()) / (spread(values) or 1.0)) ** 3))


def are_counts(values: np.ndarray) -> bool:
    """Amounts may be whole numbers too, but few of them are small, or those lie far apart."""
    gaps, positive = np.diff(np.unique(values)), values[values > 0]
    if (values % 1).any() or not len(gaps) or not len(positive):
        return False
    are_small = np.quantile(positive, 0.1) <= _SMALL_COUNT
    return bool(are_small and np.median(gaps[: len(gaps) // 2 + 1]) < 2)


def is_wild(values: np.ndarray) -> np.ndarray:
    """The few values so far from the rest that they would decide the standard deviation."""
    known = np.sort(values[~np.isnan(values)])
    if len(known) < _MIN_BULK:
        return np.zeros(len(values), bool)
    trimmed = max(1, len(known) // 10)
    low, high = known[trimmed], known[-1 - trimmed]
    margin = _WILD_WIDTHS * (high - low) or np.inf
    return (values < low - margin) | (values > high + margin)


def row_keys(values: np.ndarray) -> np.ndarray:
    """Equal for equal rows, though a training row's values have been through the encoder."""
    mantissas, exponents = np.frexp(values)
    size = np.nanmax(np.abs(values), axis=0, initial=0)
    rounded = np.ldexp(mantissas.round(10), exponents) * ~(np.abs(values) < 1e-12 * size) + 0.0
    return pd.util.hash_pandas_object(pd.DataFrame(rounded), index=False).to_numpy()
