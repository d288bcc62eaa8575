"""Each activation on one block of rows, its slope, and its effect on a Gaussian's moments."""

import math
from typing import Any

import numpy as np

from pbnn._numba.functions import erf, exp, tanh
from pbnn._numba.jit import compiled, inlined
from pbnn._numba.simd import BLOCK, WIDE, absolute, fma, load_wide, store, where_positive

ACTIVATIONS = ("tanh", "erf", "sigmoid", "relu")
TANH, ERF, SIGMOID, RELU = range(len(ACTIVATIONS))

_ERF_SLOPE_AT_ZERO = 1.1283791670955126  # 2/√π


@compiled
def activate(kind: int, values: np.ndarray, slopes: np.ndarray, units: int, rows: int) -> None:
    """In place. `slopes` is filled only where the slope does not follow from the value."""
    for start in range(0, units * BLOCK, BLOCK):
        if kind == TANH:
            for at in range(start, start + rows, WIDE):
                store(values, at, tanh(load_wide(values, at)))
        elif kind == RELU:
            for at in range(start, start + rows, WIDE):
                # Not a maximum, which LLVM turns into a masked store that is slow on AMD.
                z = load_wide(values, at)
                store(values, at, (z + absolute(z)) * 0.5)
        elif kind == SIGMOID:
            for at in range(start, start + rows, WIDE):
                store(values, at, fma(tanh(load_wide(values, at) * 0.5), 0.5, 0.5))
        elif kind == ERF:
            for at in range(start, start + rows, WIDE):
                z = load_wide(values, at)
                store(values, at, erf(z))
                store(slopes, at, exp(0.0 - z * z) * _ERF_SLOPE_AT_ZERO)
        else:
            raise NotImplementedError("No compiled kernel for this activation.")


@inlined
def times_slope(kind: int, error: Any, value: Any, slopes: np.ndarray, at: int) -> Any:
    """The error at a unit's input, from the error at its output."""
    if kind == TANH:
        return error * fma(value * -1.0, value, 1.0)
    if kind == RELU:
        return error * where_positive(value, 1.0, 0.0)
    if kind == SIGMOID:
        return error * value * (1.0 - value)
    if kind == ERF:
        return error * load_wide(slopes, at)
    raise NotImplementedError("No compiled slope for this activation.")


@compiled
def mean_squares(kind: int, variance: float) -> tuple[float, float]:
    """Of the value and of the slope, for a centred Gaussian input.

    They only shape the mass matrix, so they may be rough.
    """
    if kind == RELU:
        return variance / 2, 0.5
    if kind == SIGMOID:
        return 0.25 + 0.25 * variance / (4 + variance), 1 / 16 / math.sqrt(1 + variance)
    if kind == TANH or kind == ERF:  # noqa: SIM109
        return variance / (1 + variance), 1 / math.sqrt(1 + 4 * variance)
    raise NotImplementedError("No compiled moments for this activation.")
