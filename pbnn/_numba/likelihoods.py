"""Each likelihood's negative log density on one block of rows, and its derivative in f.

Terms that depend on neither f nor the weights are left out.
`present` is one for a real row and zero for padding.
"""

import math

import numpy as np

from pbnn._numba.functions import exp, log
from pbnn._numba.jit import allocating, compiled
from pbnn._numba.simd import (
    BLOCK,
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

LIKELIHOODS = ("gaussian", "student-t", "heteroscedastic", "poisson", "bernoulli", "categorical")
GAUSSIAN, STUDENT_T, HETEROSCEDASTIC, POISSON, BERNOULLI, CATEGORICAL = range(len(LIKELIHOODS))


@compiled
def negative_log_likelihood(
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
    """Fills `errors` with the derivative."""
    if kind == GAUSSIAN:
        return _gaussian(f, y, present, beta, errors, width, rows)
    if kind == STUDENT_T:
        return _student_t(f, y, present, beta, constants[0], errors, width, rows)
    if kind == HETEROSCEDASTIC:
        return _heteroscedastic(f, y, present, constants, errors, width // 2, rows)
    if kind == POISSON:
        return _poisson(f, y, present, constants, errors, width, rows)
    if kind == BERNOULLI:
        return _bernoulli(f, y, present, errors, width, rows)
    if kind == CATEGORICAL:
        return _categorical(f, y, present, errors, width, rows)
    raise NotImplementedError("No compiled kernel for this likelihood.")


@compiled
def noise_weight(kind: int, constants: np.ndarray, scaled_square: float) -> float:
    """How much a residual with this β r² counts towards the noise: less, for an outlier."""
    if kind == GAUSSIAN:
        return 1.0
    if kind == STUDENT_T:
        return (constants[0] + 1) / (constants[0] + scaled_square)
    raise NotImplementedError("No conjugate noise for this likelihood.")


@allocating
def draw_noise_weight(
    kind: int, constants: np.ndarray, scaled_square: float, rng: np.random.Generator
) -> float:
    """A draw of the latent factor whose mean is `noise_weight`."""
    if kind == GAUSSIAN:
        return 1.0
    if kind == STUDENT_T:  # a Gaussian whose precision has a Gamma factor
        return 2 * rng.standard_gamma((constants[0] + 1) / 2) / (constants[0] + scaled_square)
    raise NotImplementedError("No conjugate noise for this likelihood.")


@compiled
def _gaussian(
    f: np.ndarray,
    y: np.ndarray,
    present: np.ndarray,
    beta: np.ndarray,
    errors: np.ndarray,
    targets: int,
    rows: int,
) -> float:
    cost = filled_like(load(f, 0), 0.0)
    for o in range(targets):
        for row in range(0, rows, LANES):
            at = o * BLOCK + row
            mask, residual = load(present, row), load(f, at) - load(y, at)
            error = residual * beta[o]
            cost = fma(mask * 0.5, error * residual, cost)
            store(errors, at, mask * error)
    return np.float64(total(cost))


@compiled
def _student_t(
    f: np.ndarray,
    y: np.ndarray,
    present: np.ndarray,
    beta: np.ndarray,
    df: float,
    errors: np.ndarray,
    targets: int,
    rows: int,
) -> float:
    cost = filled_like(load(f, 0), 0.0)
    for o in range(targets):
        for row in range(0, rows, LANES):
            at = o * BLOCK + row
            mask, residual = load(present, row), load(f, at) - load(y, at)
            scaled = residual * (beta[o] / df)
            inflation = fma(scaled, residual, 1.0)
            cost = fma(mask * (0.5 * (df + 1)), log(inflation), cost)
            store(errors, at, mask * (scaled * (df + 1) / inflation))
    return np.float64(total(cost))


@compiled
def _bernoulli(
    f: np.ndarray, y: np.ndarray, present: np.ndarray, errors: np.ndarray, targets: int, rows: int
) -> float:
    cost = filled_like(load(f, 0), 0.0)
    for o in range(targets):
        for row in range(0, rows, LANES):
            at = o * BLOCK + row
            mask, logit, target = load(present, row), load(f, at), load(y, at)
            small = exp(0.0 - absolute(logit))
            softplus = at_least(0.0, logit) + log(1.0 + small)
            cost = fma(mask, softplus - target * logit, cost)
            store(errors, at, mask * (where_positive(logit, 1.0, small) / (1.0 + small) - target))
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
