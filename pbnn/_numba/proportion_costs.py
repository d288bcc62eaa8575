"""The kernel of the likelihood for shares. `likelihoods.py` has its conventions."""

import math

import numpy as np

from pbnn._numba.jit import compiled
from pbnn._numba.simd import BLOCK

_SERIES_FROM = 8.0  # from here, digamma's asymptotic series is good to nine digits


@compiled
def proportion(
    f: np.ndarray,
    y: np.ndarray,
    beta: np.ndarray,
    constants: np.ndarray,
    errors: np.ndarray,
    targets: int,
    rows: int,
) -> float:
    """In float64, and with every term that depends on beta.

    The planes are the end (−1 at zero, 1 at one, else 0), the weight, ln y and ln(1 − y).
    The constants are the bound on a logit, and then each target's offset.
    """
    cost, plane, max_logit = 0.0, targets * BLOCK, constants[0]
    for o in range(targets):
        total, log_gamma_total = beta[o], math.lgamma(beta[o])
        log_zeros, log_ones = -math.log(beta[targets + o]), -math.log(beta[2 * targets + o])
        for at in range(o * BLOCK, o * BLOCK + rows):
            logit, end, weight = np.float64(f[at]), y[at], y[at + plane]
            of_zero, of_one = log_zeros - logit, log_ones + logit
            largest = max(of_zero, 0.0, of_one)
            zero, one = math.exp(of_zero - largest), math.exp(of_one - largest)
            odds = zero + math.exp(-largest) + one
            own, slope = largest + math.log(odds), (one - zero) / odds - end
            if end:
                own -= of_one if end > 0 else of_zero
            else:
                logit += constants[1 + o]
                against = math.exp(-min(max(logit, -max_logit), max_logit))
                first = total / (1 + against)
                second, log_y, log_rest = first * against, y[at + 2 * plane], y[at + 3 * plane]
                own += math.lgamma(first) + math.lgamma(second) - log_gamma_total
                own -= first * log_y + second * log_rest
                if abs(logit) < max_logit:
                    pull = _digamma(first) - _digamma(second) - log_y + log_rest
                    slope += first * second / total * pull
            cost += weight * own
            errors[at] = weight * slope
    return cost


@compiled
def _digamma(x: float) -> float:
    shifts = 0.0
    while x < _SERIES_FROM:
        shifts += 1 / x
        x += 1
    t = 1 / (x * x)
    return math.log(x) - 0.5 / x - t * (1 / 12 - t * (1 / 120 - t / 252)) - shifts
