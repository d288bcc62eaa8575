"""The kernel of the likelihood for successes out of trials. `likelihoods.py` has its conventions.

The planes are the successes, the weight and the failures. It works in float64.
"""

import math

import numpy as np

from pbnn._numba.jit import compiled
from pbnn._numba.simd import BLOCK

_SERIES_FROM = 8.0  # from here, Stirling's series is good to nine digits


@compiled
def binomial(
    f: np.ndarray,
    y: np.ndarray,
    totals: np.ndarray,
    constants: np.ndarray,
    errors: np.ndarray,
    targets: int,
    rows: int,
) -> float:
    """The constants are the bound on a logit, and then each target's offset."""
    cost, plane, max_logit = 0.0, targets * BLOCK, constants[0]
    for o in range(targets):
        for at in range(o * BLOCK, o * BLOCK + rows):
            logit, weight = f[at] + constants[1 + o], y[at + plane]
            against = math.exp(-min(max(logit, -max_logit), max_logit))
            first = totals[o] / (1 + against)
            second = first * against
            of_successes, up = _log_rising(first, np.float64(y[at]))
            of_failures, down = _log_rising(second, np.float64(y[at + 2 * plane]))
            cost -= weight * (of_successes + of_failures)
            slope = first * second / totals[o] if abs(logit) < max_logit else 0.0
            errors[at] = weight * slope * (down - up)
    return cost


@compiled
def normaliser(y: np.ndarray, totals: np.ndarray, targets: int, rows: int) -> float:
    cost, plane = 0.0, targets * BLOCK
    for o in range(targets):
        for at in range(o * BLOCK, o * BLOCK + rows):
            trials = np.float64(y[at]) + y[at + 2 * plane]
            cost += y[at + plane] * _log_rising(totals[o], trials)[0]
    return cost


@compiled
def _log_rising(x: float, count: float) -> tuple[float, float]:
    """ln Γ(x + count) − ln Γ(x) for a whole count, and its derivative in x."""
    product, slope = 1.0, 0.0
    while count > 0 and x < _SERIES_FROM:
        product, slope, x, count = product * x, slope + 1 / x, x + 1, count - 1
    value = math.log(product)
    if count > 0:
        ratio, (early, early_slope) = math.log1p(count / x), _stirling(x)
        late, late_slope = _stirling(x + count)
        value += (x - 0.5) * ratio + count * (math.log(x + count) - 1) + late - early
        slope += ratio + late_slope - early_slope
    return value, slope


@compiled
def _stirling(x: float) -> tuple[float, float]:
    """The small terms of the series for ln Γ(x), and of that for its derivative."""
    inverse = 1 / x
    t = inverse * inverse
    value = inverse * (1 / 12 - t * (1 / 360 - t / 1260))
    return value, -0.5 * inverse - t * (1 / 12 - t * (1 / 120 - t / 252))
