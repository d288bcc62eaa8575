"""Each likelihood's negative log density on one block of rows, and its derivative in f.

Terms that depend on neither f nor the weights are left out.
`present` is one for a real row and zero for padding.
"""

import math

import numpy as np

from pbnn._compiled._functions import exp, log
from pbnn._compiled._jit import compiled
from pbnn._compiled._layers import BLOCK
from pbnn._compiled._simd import (
    LANES,
    absolute,
    at_least,
    filled_like,
    fma,
    load,
    store,
    total,
    where_positive,
)

DERIVATIVES = ("gaussian", "student-t", "heteroscedastic", "poisson", "bernoulli", "categorical")
GAUSSIAN, STUDENT_T, HETEROSCEDASTIC, POISSON, BERNOULLI, CATEGORICAL = range(6)


@compiled
def misfit(
    kind: int,
    f: np.ndarray,
    y: np.ndarray,
    present: np.ndarray,
    beta: np.ndarray,
    constants: np.ndarray,
    errors: np.ndarray,
    width: int,
    rows: int,
) -> float:
    if kind == POISSON:
        return _poisson(f, y, present, constants, errors, width, rows)
    if kind == CATEGORICAL:
        return _categorical(f, y, present, errors, width, rows)
    if kind == HETEROSCEDASTIC:
        return _heteroscedastic(f, y, present, constants, errors, width // 2, rows)
    cost = filled_like(load(f, 0), 0.0)
    for o in range(width):
        for row in range(0, rows, LANES):
            at = o * BLOCK + row
            mask, output, target = load(present, row), load(f, at), load(y, at)
            if kind == BERNOULLI:
                small = exp(0.0 - absolute(output))
                softplus = at_least(0.0, output) + log(1.0 + small)
                cost = fma(mask, softplus - target * output, cost)
                error = where_positive(output, 1.0, small) / (1.0 + small) - target
            elif kind == GAUSSIAN:
                error = (output - target) * beta[o]
                cost = fma(mask * 0.5, error * (output - target), cost)
            else:
                df = constants[0]
                scaled = (output - target) * (beta[o] / df)
                inflation = fma(scaled, output - target, 1.0)
                cost = fma(mask * (0.5 * (df + 1)), log(inflation), cost)
                error = scaled * (df + 1) / inflation
            store(errors, at, mask * error)
    return np.float64(total(cost))


@compiled
def _heteroscedastic(
    f: np.ndarray,
    y: np.ndarray,
    present: np.ndarray,
    floors: np.ndarray,
    errors: np.ndarray,
    targets: int,
    rows: int,
) -> float:
    cost = filled_like(load(f, 0), 0.0)
    for o in range(targets):
        for row in range(0, rows, LANES):
            at = o * BLOCK + row
            mask, raw = load(present, row), load(f, at + targets * BLOCK)
            small = exp(0.0 - absolute(raw))
            more = 1.0 + small
            # The last term restores what rounding 1 + small has lost.
            scale = at_least(0.0, raw) + log(more) + floors[o] + (small - (more - 1.0))
            inverse = 1.0 / scale
            z = (load(f, at) - load(y, at)) * inverse
            cost = fma(mask, fma(z * 0.5, z, log(scale)), cost)
            slope = where_positive(raw, 1.0, small) / more
            store(errors, at, mask * z * inverse)
            store(errors, at + targets * BLOCK, mask * (1.0 - z * z) * inverse * slope)
    return np.float64(total(cost))


@compiled
def _categorical(
    f: np.ndarray, y: np.ndarray, present: np.ndarray, errors: np.ndarray, classes: int, rows: int
) -> float:
    """y holds each class's indicator."""
    cost = filled_like(load(f, 0), 0.0)
    for row in range(0, rows, LANES):
        mask, largest = load(present, row), load(f, row)
        for o in range(1, classes):
            largest = at_least(largest, load(f, o * BLOCK + row))
        chosen = normaliser = filled_like(mask, 0.0)
        for at in range(row, classes * BLOCK, BLOCK):
            shifted = load(f, at) - largest
            share = exp(shifted)
            store(errors, at, share)
            normaliser = normaliser + share
            chosen = fma(load(y, at), shifted, chosen)
        cost = fma(mask, log(normaliser) - chosen, cost)
        inverse = mask / normaliser
        for at in range(row, classes * BLOCK, BLOCK):
            store(errors, at, load(errors, at) * inverse - load(y, at))
    return np.float64(total(cost))


@compiled
def _poisson(
    f: np.ndarray,
    y: np.ndarray,
    present: np.ndarray,
    offsets: np.ndarray,
    errors: np.ndarray,
    width: int,
    rows: int,
) -> float:
    """In float64, because with large counts the terms all but cancel. A perfect fit costs 0."""
    cost = 0.0
    for o in range(width):
        for row in range(rows):
            at = o * BLOCK + row
            errors[at] = 0.0
            if present[row]:
                log_rate = f[at] + offsets[o]
                rate = math.exp(log_rate)
                count = np.float64(y[at])
                cost += rate - count - count * (log_rate - math.log(max(count, 1.0)))
                errors[at] = rate - count
    return cost
