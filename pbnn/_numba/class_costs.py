"""Kernels of the likelihoods for classes. `likelihoods.py` has their conventions."""

import math

import numpy as np

from pbnn._numba.functions import exp, log, softplus_and_sigmoid
from pbnn._numba.jit import compiled
from pbnn._numba.simd import BLOCK, LANES, at_least, filled_like, fma, load, store, total

_FAR = 1e4  # stands for the infinite cut points at the two ends


@compiled
def bernoulli(f: np.ndarray, y: np.ndarray, errors: np.ndarray, targets: int, rows: int) -> float:
    cost = filled_like(load(f, 0), 0.0)
    for o in range(targets):
        for at in range(o * BLOCK, o * BLOCK + rows, LANES):
            weight, logit, target = load(y, at + targets * BLOCK), load(f, at), load(y, at)
            softplus, sigmoid = softplus_and_sigmoid(logit)
            cost = fma(weight, softplus - target * logit, cost)
            store(errors, at, weight * (sigmoid - target))
    return np.float64(total(cost))


@compiled
def categorical(f: np.ndarray, y: np.ndarray, errors: np.ndarray, classes: int, rows: int) -> float:
    """y holds each class's indicator."""
    cost = filled_like(load(f, 0), 0.0)
    for row in range(0, rows, LANES):
        weight, largest = load(y, classes * BLOCK + row), load(f, row)
        for o in range(1, classes):
            largest = at_least(largest, load(f, o * BLOCK + row))
        chosen = normaliser = filled_like(weight, 0.0)
        for at in range(row, classes * BLOCK, BLOCK):
            shifted = load(f, at) - largest
            share = exp(shifted)
            store(errors, at, share)
            normaliser = normaliser + share
            chosen = fma(load(y, at), shifted, chosen)
        cost = fma(weight, log(normaliser) - chosen, cost)
        inverse = 1.0 / normaliser
        for at in range(row, classes * BLOCK, BLOCK):
            store(errors, at, weight * (load(errors, at) * inverse - load(y, at)))
    return np.float64(total(cost))


@compiled
def ordinal(
    f: np.ndarray, y: np.ndarray, beta: np.ndarray, errors: np.ndarray, classes: int, rows: int
) -> float:
    """y holds each class's indicator, and beta is 1/gap² for each gap between cut points."""
    first = 0.0
    for index in range(len(beta)):
        first -= (len(beta) - index) / (classes - 1) / math.sqrt(beta[index])
    cost = filled_like(load(f, 0), 0.0)
    for row in range(0, rows, LANES):
        lower, upper = load(y, row) * -_FAR, load(y, (classes - 1) * BLOCK + row) * _FAR
        cut = first
        for index in range(classes - 1):
            upper = fma(load(y, index * BLOCK + row), cut, upper)
            lower = fma(load(y, (index + 1) * BLOCK + row), cut, lower)
            cut += 1 / math.sqrt(beta[index]) if index < len(beta) else 0.0
        weight = load(y, classes * BLOCK + row)
        too_high, pull_down = softplus_and_sigmoid(load(f, row) - upper)
        too_low, pull_up = softplus_and_sigmoid(lower - load(f, row))
        cost = fma(weight, too_high + too_low, cost)
        store(errors, row, weight * (pull_down - pull_up))
    return np.float64(total(cost))


@compiled
def ordinal_normaliser(y: np.ndarray, beta: np.ndarray, classes: int, rows: int) -> float:
    cost = 0.0
    for index in range(len(beta)):
        count = filled_like(load(y, 0), 0.0)
        for row in range(0, rows, LANES):
            count = fma(load(y, (index + 1) * BLOCK + row), load(y, classes * BLOCK + row), count)
        cost -= total(count) * math.log(-math.expm1(-1 / math.sqrt(beta[index])))
    return cost
