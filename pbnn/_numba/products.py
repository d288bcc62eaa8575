"""A layer's matrix products on one block of rows, forwards and backwards.

A block is stored unit by unit: unit j's values for the block's rows begin at `j * BLOCK`. Only
the first `rows` of them, a multiple of `WIDE`, are computed.
"""

import numpy as np

from pbnn._numba.activations import times_slope
from pbnn._numba.jit import compiled
from pbnn._numba.simd import (
    BLOCK,
    LANES,
    WIDE,
    element,
    filled_like,
    fma,
    load,
    load_pair,
    load_wide,
    store,
)

SPARE_UNITS = 4  # tiles may read this many units past the end of a buffer, and discard them


@compiled
def multiply(
    weights: np.ndarray,
    out_step: int | np.int64,  # a literal 1 would have Numba compile the function twice
    in_step: int | np.int64,
    source: np.ndarray,
    inputs: int,
    target: np.ndarray,
    outputs: int,
    rows: int,
) -> None:
    """target[o] = Σᵢ weights[o * out_step + i * in_step] source[i], five outputs at a time."""
    tiled = outputs - outputs % 5 if inputs > 2 else 0
    for o in range(0, tiled, 5):
        for row in range(0, rows, 2 * LANES):
            a = b = c = d = e = filled_like(load_pair(source, row), 0.0)
            for i in range(inputs):
                x = load_pair(source, i * BLOCK + row)
                at = o * out_step + i * in_step
                a = fma(element(weights, at), x, a)
                b = fma(element(weights, at + out_step), x, b)
                c = fma(element(weights, at + 2 * out_step), x, c)
                d = fma(element(weights, at + 3 * out_step), x, d)
                e = fma(element(weights, at + 4 * out_step), x, e)
            at = o * BLOCK + row
            store(target, at, a)
            store(target, at + BLOCK, b)
            store(target, at + 2 * BLOCK, c)
            store(target, at + 3 * BLOCK, d)
            store(target, at + 4 * BLOCK, e)
    for o in range(tiled, outputs):
        for row in range(0, rows, WIDE):
            sums = element(weights, o * out_step) * load_wide(source, row)
            for i in range(1, inputs):
                weight = element(weights, o * out_step + i * in_step)
                sums = fma(weight, load_wide(source, i * BLOCK + row), sums)
            store(target, o * BLOCK + row, sums)


@compiled
def mask(values: np.ndarray, masks: np.ndarray, units: int) -> None:
    for at in range(0, units * BLOCK, WIDE):
        store(values, at, load_wide(values, at) * load_wide(masks, at))


@compiled
def backpropagate(
    kind: int,
    weights: np.ndarray,
    errors: np.ndarray,
    outputs: int,
    values: np.ndarray,
    slopes: np.ndarray,
    scratch: np.ndarray,
    units: int,
    rows: int,
) -> None:
    """Replace the values of a layer's input units by their errors, which spares the cache."""
    if outputs > 2:
        multiply(weights, np.int64(1), units + 1, errors, outputs, scratch, units, rows)
    for unit in range(units):
        first = element(weights, unit)
        second = element(weights, unit + (units + 1 if outputs > 1 else 0))
        for row in range(0, rows, WIDE):
            at = unit * BLOCK + row
            error = load_wide(scratch, at) if outputs > 2 else first * load_wide(errors, row)
            if outputs == 2:
                error = fma(second, load_wide(errors, BLOCK + row), error)
            store(values, at, times_slope(kind, error, load_wide(values, at), slopes, at))


def padded_inputs(inputs: int, outputs: int) -> int:
    """The length of a row of `accumulate`'s sums, in whole tiles."""
    tile = 3 if outputs > 2 else 4
    return -(-inputs // tile) * tile


@compiled
def accumulate(
    sums: np.ndarray,
    stride: int,
    errors: np.ndarray,
    outputs: int,
    source: np.ndarray,
    rows: int,
) -> None:
    """sums[o, i] += errors[o] source[i], lane by lane; the lanes are added once, at the end."""
    line = stride * LANES
    if outputs <= 2:
        for o in range(outputs):
            for i in range(0, stride, 4):
                at = o * line + i * LANES
                a, b = load(sums, at), load(sums, at + LANES)
                c, d = load(sums, at + 2 * LANES), load(sums, at + 3 * LANES)
                for row in range(0, rows, LANES):
                    error, x = load(errors, o * BLOCK + row), i * BLOCK + row
                    a = fma(error, load(source, x), a)
                    b = fma(error, load(source, x + BLOCK), b)
                    c = fma(error, load(source, x + 2 * BLOCK), c)
                    d = fma(error, load(source, x + 3 * BLOCK), d)
                store(sums, at, a)
                store(sums, at + LANES, b)
                store(sums, at + 2 * LANES, c)
                store(sums, at + 3 * LANES, d)
        return
    for o in range(0, outputs, 4):
        for i in range(0, stride, 3):
            a = o * line + i * LANES
            b, c, d = a + line, a + 2 * line, a + 3 * line
            a0, a1, a2 = load(sums, a), load(sums, a + LANES), load(sums, a + 2 * LANES)
            b0, b1, b2 = load(sums, b), load(sums, b + LANES), load(sums, b + 2 * LANES)
            c0, c1, c2 = load(sums, c), load(sums, c + LANES), load(sums, c + 2 * LANES)
            d0, d1, d2 = load(sums, d), load(sums, d + LANES), load(sums, d + 2 * LANES)
            for row in range(0, rows, LANES):
                x, e = i * BLOCK + row, o * BLOCK + row
                x0, x1, x2 = load(source, x), load(source, x + BLOCK), load(source, x + 2 * BLOCK)
                error = load(errors, e)
                a0, a1, a2 = fma(error, x0, a0), fma(error, x1, a1), fma(error, x2, a2)
                error = load(errors, e + BLOCK)
                b0, b1, b2 = fma(error, x0, b0), fma(error, x1, b1), fma(error, x2, b2)
                error = load(errors, e + 2 * BLOCK)
                c0, c1, c2 = fma(error, x0, c0), fma(error, x1, c1), fma(error, x2, c2)
                error = load(errors, e + 3 * BLOCK)
                d0, d1, d2 = fma(error, x0, d0), fma(error, x1, d1), fma(error, x2, d2)
            for at, first, second, third in (
                (a, a0, a1, a2),
                (b, b0, b1, b2),
                (c, c0, c1, c2),
                (d, d0, d1, d2),
            ):
                store(sums, at, first)
                store(sums, at + LANES, second)
                store(sums, at + 2 * LANES, third)
