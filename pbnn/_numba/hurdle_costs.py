"""What a hurdle adds to the kernel of its positive part. `likelihoods.py` has the conventions."""

import math

import numpy as np

from pbnn._numba.count_costs import link
from pbnn._numba.functions import softplus_and_sigmoid
from pbnn._numba.jit import compiled
from pbnn._numba.simd import BLOCK, LANES, filled_like, fma, load, store, total

PLANES = 3  # after those of the positive part
_MIN_EVENTS = 1e-300  # so that a rate that underflows costs no NaN


@compiled
def zeros(f: np.ndarray, y: np.ndarray, errors: np.ndarray, targets: int, rows: int) -> float:
    """The planes are whether the target is zero, its weight, and what is added to the logit."""
    cost, plane = filled_like(load(f, 0), 0.0), targets * BLOCK
    for o in range(targets):
        for at in range(o * BLOCK, o * BLOCK + rows, LANES):
            is_zero, weight = load(y, at), load(y, at + plane)
            logit = load(f, at) + load(y, at + 2 * plane)
            softplus, sigmoid = softplus_and_sigmoid(logit)
            cost = fma(weight, softplus - is_zero * logit, cost)
            store(errors, at, weight * (sigmoid - is_zero))
    return np.float64(total(cost))


@compiled
def truncation(
    f: np.ndarray,
    y: np.ndarray,
    shapes: np.ndarray,
    constants: np.ndarray,
    errors: np.ndarray,
    targets: int,
    rows: int,
) -> float:
    """ln P(count > 0), whose slope is added to `errors`. Poisson counts have no shapes."""
    cost, plane = 0.0, targets * BLOCK
    for o in range(targets):
        for at in range(o * BLOCK, o * BLOCK + rows):
            weight = y[at + plane]
            if weight > 0:
                log_rate, slope = link(f[at] + constants[o], constants[targets + o])
                # P(0) is exp(−events), and `rise` is the slope of those in the log rate.
                events = rise = max(math.exp(log_rate + y[at + 2 * plane]), _MIN_EVENTS)
                if len(shapes):
                    odds = events / shapes[o]
                    events, rise = shapes[o] * math.log1p(odds), events / (1 + odds)
                cost += weight * math.log(-math.expm1(-events))
                errors[at] += weight * slope * rise / math.expm1(events)
    return cost
