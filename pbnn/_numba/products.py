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
    REGISTER,
    WIDE,
    element,
    filled_like,
    fma,
    folded,
    load,
    load_register,
    load_two_registers,
    load_wide,
    store,
)

SPARE_UNITS = 4  # tiles may read this many units past the end of a buffer, and discard them


# A tile of sums is four by two registers: enough to keep the arithmetic busy, and few enough that
# the next tile starts while they are stored. Tiles of ten and twelve are slower by a tenth.


@inlined
def _bias(weights: np.ndarray, at: Any, has_bias: Any, like: Any) -> Any:
    return filled_like(like, element(weights, at) if has_bias else np.float32(0))


@inlined
def _add_two(sums: np.ndarray, at: int, step: int, first: Any, second: Any) -> None:
    store(sums, at, load(sums, at) + folded(first))
    store(sums, at + step, load(sums, at + step) + folded(second))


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
    tiled, like = outputs - outputs % 4, load_two_registers(source, 0)
    for o in range(0, tiled, 4):
        last = o * out_step + inputs * in_step
        for row in range(0, rows, 2 * REGISTER):
            a = _bias(weights, last, biases, like)
            b = _bias(weights, last + out_step, biases, like)
            c = _bias(weights, last + 2 * out_step, biases, like)
            d = _bias(weights, last + 3 * out_step, biases, like)
            for i in range(inputs):
                x, at = load_two_registers(source, i * BLOCK + row), o * out_step + i * in_step
                a = fma(element(weights, at), x, a)
                b = fma(element(weights, at + out_step), x, b)
                c = fma(element(weights, at + 2 * out_step), x, c)
                d = fma(element(weights, at + 3 * out_step), x, d)
            store(target, o * BLOCK + row, a)
            store(target, (o + 1) * BLOCK + row, b)
            store(target, (o + 2) * BLOCK + row, c)
            store(target, (o + 3) * BLOCK + row, d)
    for o in range(tiled, outputs):
        for row in range(0, rows, WIDE):
            sums = _bias(weights, o * out_step + inputs * in_step, biases, load_wide(source, row))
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
    tile = 4 if outputs % 4 in (1, 2) else 2  # whichever wastes less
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
    line, zero = stride * LANES, filled_like(load_register(errors, 0), 0.0)
    fours, four_count, four_step = errors, outputs, line
    twos, two_count, two_step = source, stride, LANES
    if outputs % 4 == 1 or outputs % 4 == 2:  # as in `padded_inputs`
        fours, four_count, four_step = source, stride, LANES
        twos, two_count, two_step = errors, outputs, line
    for four in range(0, four_count, 4):
        for two in range(0, two_count, 2):
            a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = zero
            for row in range(0, rows, REGISTER):
                x0 = load_register(twos, two * BLOCK + row)
                x1 = load_register(twos, (two + 1) * BLOCK + row)
                y = load_register(fours, four * BLOCK + row)
                a0, a1 = fma(y, x0, a0), fma(y, x1, a1)
                y = load_register(fours, (four + 1) * BLOCK + row)
                b0, b1 = fma(y, x0, b0), fma(y, x1, b1)
                y = load_register(fours, (four + 2) * BLOCK + row)
                c0, c1 = fma(y, x0, c0), fma(y, x1, c1)
                y = load_register(fours, (four + 3) * BLOCK + row)
                d0, d1 = fma(y, x0, d0), fma(y, x1, d1)
            at = four * four_step + two * two_step
            _add_two(sums, at, two_step, a0, a1)
            _add_two(sums, at + four_step, two_step, b0, b1)
            _add_two(sums, at + 2 * four_step, two_step, c0, c1)
            _add_two(sums, at + 3 * four_step, two_step, d0, d1)
