"""A layer's matrix products on one block of rows, forwards and backwards.

A block is stored unit by unit: unit j's values for the block's rows begin at `j * BLOCK`. Only
the first `rows` of them, a multiple of `WIDE`, count; a tile may compute a few more.
"""

from typing import Any

import numpy as np

from pbnn._numba.activations import times_slope
from pbnn._numba.jit import compiled, inlined
from pbnn._numba.simd import (
    BLOCK,
    LANES,
    WIDE,
    element,
    filled_like,
    fma,
    load,
    load_wide,
    store,
)

SPARE_UNITS = 4  # tiles may read this many units past the end of a buffer, and discard them


# A tile of sums is four by three vectors, which with their operands fill sixteen registers.


@inlined
def _load_three(array: np.ndarray, at: int, step: int) -> Any:
    return load(array, at), load(array, at + step), load(array, at + 2 * step)


@inlined
def _store_three(array: np.ndarray, at: int, step: int, three: Any) -> None:
    store(array, at, three[0])
    store(array, at + step, three[1])
    store(array, at + 2 * step, three[2])


@inlined
def _add_three(array: np.ndarray, at: int, step: int, three: Any) -> None:
    old = _load_three(array, at, step)
    _store_three(array, at, step, (old[0] + three[0], old[1] + three[1], old[2] + three[2]))


@inlined
def _fma_three(factor: Any, x: Any, sums: Any) -> Any:
    return fma(factor, x[0], sums[0]), fma(factor, x[1], sums[1]), fma(factor, x[2], sums[2])


@inlined
def _bias_three(weights: np.ndarray, at: Any, has_bias: Any, like: Any) -> Any:
    start = filled_like(like, element(weights, at) if has_bias else np.float32(0))
    return start, start, start


@compiled
def multiply(
    weights: np.ndarray,
    out_step: int | np.int64,  # a literal would have Numba compile the function twice
    in_step: int | np.int64,
    source: np.ndarray,
    inputs: int,
    target: np.ndarray,
    outputs: int,
    rows: int,
    biases: int | np.int64,
) -> None:
    """target[o] = Σᵢ weights[o * out_step + i * in_step] source[i], four outputs at a time.

    If `biases` is 1, a further weight follows the inputs' own, and is added as it is.
    """
    tiled, like = outputs - outputs % 4, load(source, 0)
    for row in range(0, rows, 3 * LANES):
        for o in range(0, tiled, 4):
            last = o * out_step + inputs * in_step
            a = _bias_three(weights, last, biases, like)
            b = _bias_three(weights, last + out_step, biases, like)
            c = _bias_three(weights, last + 2 * out_step, biases, like)
            d = _bias_three(weights, last + 3 * out_step, biases, like)
            for i in range(inputs):
                x, at = _load_three(source, i * BLOCK + row, LANES), o * out_step + i * in_step
                a = _fma_three(element(weights, at), x, a)
                b = _fma_three(element(weights, at + out_step), x, b)
                c = _fma_three(element(weights, at + 2 * out_step), x, c)
                d = _fma_three(element(weights, at + 3 * out_step), x, d)
            _store_three(target, o * BLOCK + row, LANES, a)
            _store_three(target, (o + 1) * BLOCK + row, LANES, b)
            _store_three(target, (o + 2) * BLOCK + row, LANES, c)
            _store_three(target, (o + 3) * BLOCK + row, LANES, d)
    for o in range(tiled, outputs):
        bias = element(weights, o * out_step + inputs * in_step) if biases else np.float32(0)
        for row in range(0, rows, WIDE):
            sums = filled_like(load_wide(source, row), bias)
            for i in range(inputs):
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
    for unit in range(units):
        if outputs > 2 and unit % 4 == 0:  # a tile at a time, so that little scratch space is used
            one, none, count = np.int64(1), np.int64(0), min(4, units - unit)
            multiply(weights[unit:], one, units + 1, errors, outputs, scratch, count, rows, none)
        first = element(weights, unit)
        second = element(weights, unit + (units + 1 if outputs > 1 else 0))
        for row in range(0, rows, WIDE):
            at = unit * BLOCK + row
            part = unit % 4 * BLOCK + row
            error = load_wide(scratch, part) if outputs > 2 else first * load_wide(errors, row)
            if outputs == 2:
                error = fma(second, load_wide(errors, BLOCK + row), error)
            store(values, at, times_slope(kind, error, load_wide(values, at), slopes, at))


def padded_inputs(inputs: int, outputs: int) -> int:
    """The length of a row of `accumulate`'s sums, in whole tiles."""
    tile = 4 if outputs <= 2 or (outputs % 4 and not outputs % 3) else 3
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
    line, zero = stride * LANES, filled_like(load(sums, 0), 0.0)
    if outputs <= 2:
        for o in range(outputs):
            for i in range(0, stride, 4):
                at = o * line + i * LANES
                p, q = load(sums, at), load(sums, at + LANES)
                r, s = load(sums, at + 2 * LANES), load(sums, at + 3 * LANES)
                for row in range(0, rows, LANES):
                    error, cell = load(errors, o * BLOCK + row), i * BLOCK + row
                    p = fma(error, load(source, cell), p)
                    q = fma(error, load(source, cell + BLOCK), q)
                    r = fma(error, load(source, cell + 2 * BLOCK), r)
                    s = fma(error, load(source, cell + 3 * BLOCK), s)
                store(sums, at, p)
                store(sums, at + LANES, q)
                store(sums, at + 2 * LANES, r)
                store(sums, at + 3 * LANES, s)
        return
    fours, four_count, four_step = errors, outputs, line
    threes, three_count, three_step = source, stride, LANES
    if outputs % 4 and not outputs % 3:  # as in `padded_inputs`
        fours, four_count, four_step = source, stride, LANES
        threes, three_count, three_step = errors, outputs, line
    for four in range(0, four_count, 4):
        for three in range(0, three_count, 3):
            at = four * four_step + three * three_step
            a = b = c = d = zero, zero, zero
            for row in range(0, rows, LANES):
                x, cell = _load_three(threes, three * BLOCK + row, BLOCK), four * BLOCK + row
                a = _fma_three(load(fours, cell), x, a)
                b = _fma_three(load(fours, cell + BLOCK), x, b)
                c = _fma_three(load(fours, cell + 2 * BLOCK), x, c)
                d = _fma_three(load(fours, cell + 3 * BLOCK), x, d)
            _add_three(sums, at, three_step, a)
            _add_three(sums, at + four_step, three_step, b)
            _add_three(sums, at + 2 * four_step, three_step, c)
            _add_three(sums, at + 3 * four_step, three_step, d)
