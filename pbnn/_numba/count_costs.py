"""Kernels of the likelihoods for counts. `likelihoods.py` has their conventions.

They work in float64, because with large counts the terms all but cancel. The third plane is the log
of the exposure. The constants are each target's offset, and then the log of each one's ceiling.
"""

import math

import numpy as np

from pbnn._numba.jit import compiled
from pbnn._numba.simd import BLOCK


@compiled
def link(shifted: float, log_ceiling: float) -> tuple[float, float]:
    """The log of the rate for one unit of exposure, and its slope."""
    if shifted <= log_ceiling:
        return shifted, 1.0
    return log_ceiling + math.log1p(shifted - log_ceiling), 1 / (1 + shifted - log_ceiling)


@compiled
def poisson(
    f: np.ndarray, y: np.ndarray, constants: np.ndarray, errors: np.ndarray, targets: int, rows: int
) -> float:
    """A perfect fit costs 0."""
    cost = 0.0
    for o in range(targets):
        for at in range(o * BLOCK, o * BLOCK + rows):
            errors[at], weight = 0.0, y[at + targets * BLOCK]
            if weight > 0:
                log_rate, slope = link(f[at] + constants[o], constants[targets + o])
                log_rate, count = log_rate + y[at + 2 * targets * BLOCK], np.float64(y[at])
                excess = math.exp(log_rate) - count
                cost += weight * (excess - count * (log_rate - math.log(max(count, 1.0))))
                errors[at] = weight * slope * excess
    return cost


@compiled
def negative_binomial(
    f: np.ndarray,
    y: np.ndarray,
    shapes: np.ndarray,
    constants: np.ndarray,
    errors: np.ndarray,
    targets: int,
    rows: int,
) -> float:
    cost = 0.0
    for o in range(targets):
        shape, log_shape = shapes[o], math.log(shapes[o])
        for at in range(o * BLOCK, o * BLOCK + rows):
            weight, count = y[at + targets * BLOCK], np.float64(y[at])
            log_rate, slope = link(f[at] + constants[o], constants[targets + o])
            logit = log_rate + y[at + 2 * targets * BLOCK] - log_shape
            small = math.exp(-abs(logit))
            linear = shape * logit if logit > 0 else -count * logit
            cost += weight * (linear + (count + shape) * math.log1p(small))
            share = (1.0 if logit > 0 else small) / (1 + small)
            errors[at] = weight * slope * ((count + shape) * share - count)
    return cost


@compiled
def normaliser(y: np.ndarray, shapes: np.ndarray, targets: int, rows: int) -> float:
    """The negative binomial's."""
    cost = 0.0
    for o in range(targets):
        at_zero = math.lgamma(shapes[o])
        for at in range(o * BLOCK, o * BLOCK + rows):
            if y[at]:
                cost += y[at + targets * BLOCK] * (at_zero - math.lgamma(y[at] + shapes[o]))
    return cost
