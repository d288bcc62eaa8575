"""Axes along which a layer's inputs are uncorrelated, so that collinear columns do no harm."""

import math
from typing import NamedTuple

import numpy as np

from pbnn._numba.density import dot
from pbnn._numba.jit import compiled
from pbnn._numba.memory import aligned_zeros, blocked, copy_widened
from pbnn._numba.products import SPARE_UNITS, multiply
from pbnn._numba.simd import BLOCK

_MIN_PIVOT = 1e-12  # as a share of the diagonal; rounding can make a Cholesky pivot negative


class Axes(NamedTuple):
    """A matrix A: each unit's weights are A times its coordinates. Empty if A is the identity."""

    at: int  # where the layer's weights begin
    units: int
    matrix: np.ndarray  # A in float32 blocks
    transpose: np.ndarray
    spreads: np.ndarray  # the inputs' mean square along each axis
    lengths: np.ndarray  # each axis's squared length, in the prior's relative precisions
    source: np.ndarray  # scratch space, as is the next
    target: np.ndarray


def build_axes(at: int, units: int, matrix: np.ndarray, spreads: np.ndarray) -> Axes:
    size = len(matrix)
    packed = [blocked(one) if size else aligned_zeros(0, 0) for one in (matrix, matrix.T)]
    scratch = aligned_zeros(units * size), aligned_zeros((units + SPARE_UNITS) * BLOCK)
    return Axes(at, units, packed[0], packed[1], spreads.copy(), np.ones(len(spreads)), *scratch)


@compiled
def apply(axes: Axes, matrix: np.ndarray, values: np.ndarray) -> None:
    """Multiply each unit's part of `values` by `axes.matrix` or `axes.transpose`, in place."""
    size, part, source, target = len(axes.spreads), values[axes.at :], axes.source, axes.target
    for index in range(len(source)):
        source[index] = part[index]
    for block in range(len(matrix)):
        count = min(BLOCK, size - block * BLOCK)
        one, none = np.int64(1), np.int64(0)
        multiply(source, size, one, matrix[block], size, target, axes.units, count, none)
        for unit in range(axes.units):
            copy_widened(target, unit * BLOCK, part, unit * size + block * BLOCK, count)


@compiled
def invert_factor(
    second_moments: np.ndarray, curvature: float, precision: np.ndarray, work: np.ndarray, size: int
) -> None:
    """Set work[1] to the inverse Cholesky factor of diag(precision) + curvature × second_moments.

    Unlike LAPACK's, these loops give the same bits under any number of threads.
    """
    factor, inverse = work[0], work[1]
    for i in range(size):
        row, solved = factor[i], inverse[i]
        for j in range(i):
            row[j] = (curvature * second_moments[i, j] - dot(row[:j], factor[j, :j])) / factor[j, j]
        diagonal = curvature * second_moments[i, i] + precision[i]
        row[i] = math.sqrt(max(diagonal - dot(row[:i], row[:i]), _MIN_PIVOT * diagonal))
        solved[:] = 0.0
        for j in range(i):
            earlier, share = inverse[j], row[j] / row[i]
            for k in range(j + 1):
                solved[k] -= share * earlier[k]
        solved[i] = 1 / row[i]


@compiled
def whiten(
    axes: Axes,
    second_moments: np.ndarray,
    curvature: float,
    precision: np.ndarray,
    work: np.ndarray,
) -> None:
    """Make the axes those along which that matrix is the identity."""
    invert_factor(second_moments, curvature, precision, work, len(second_moments))
    for i in range(len(second_moments)):
        prior, solved = 0.0, work[1, i]
        for j in range(i + 1):
            prior += precision[j] * solved[j] ** 2
            axes.matrix[j // BLOCK, i * BLOCK + j % BLOCK] = solved[j]
            axes.transpose[i // BLOCK, j * BLOCK + i % BLOCK] = solved[j]
        axes.lengths[i] = prior / precision[i]
        axes.spreads[i] = max(0.0, 1 - prior) / curvature
