"""Axes for the weights of bins, whose ramps are correlated with each other and with their column.

A matrix over all the first layer's features would cost more than the gradient. So each column has
its own, over the constant one, the column and its ramps. Moving along an axis also moves the
column's plain weight and the bias, by what cancels the linear part of the ramps' move.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pbnn._numba.axes import invert_factor
from pbnn._numba.bins import Ramps, locate
from pbnn._numba.jit import compiled, pasted
from pbnn._numba.memory import aligned_zeros, copy_narrowed, copy_widened
from pbnn._numba.products import SPARE_UNITS, multiply
from pbnn._numba.simd import BLOCK

PLAIN = 2  # a column's features before its ramps: the constant one, and the column
_MAX_ROWS = 20_000  # enough to show the moments


class BinMoments(NamedTuple):
    """One entry a column."""

    inputs: np.ndarray  # its place among the first layer's inputs
    second_moments: np.ndarray  # of its features, padded to the size of the largest
    # The number of columns whose ramps do the work of its own, which stiffen each other. Under a
    # Gaussian copula, curves in two columns correlate by at most the square of their correlation.
    overlaps: np.ndarray


def bin_moments(columns: Sequence[Ramps], x: np.ndarray) -> BinMoments:
    x = x[:: 1 + len(x) // _MAX_ROWS]
    size = PLAIN + max((len(one.centres) for one in columns), default=0)
    moments, ranks = np.zeros((len(columns), size, size)), np.zeros((len(columns), len(x)))
    for one, own, rank in zip(columns, moments, ranks, strict=True):
        rank[:] = np.add(*locate(one.knots, x[:, one.input]))
        ramps = (rank[:, None] - np.arange(len(one.centres))).clip(0, 1)
        features = np.column_stack(
            [np.ones(len(x)), x[:, one.input], (ramps - one.centres) * one.gain]
        )
        # einsum's sums do not depend on the number of threads, so neither do the draws.
        products = np.einsum("ni,nj->ij", features, features) / len(x)
        own[: len(products), : len(products)] = products
        rank[:] = (rank - rank.mean()) / (rank.std() or 1.0)
    overlaps = np.square(np.einsum("in,jn->ij", ranks, ranks) / len(x)).sum(1).clip(min=1)
    return BinMoments(np.array([one.input for one in columns], np.int64), moments, overlaps)


class BinAxes(NamedTuple):
    """The layer of bins lies at `at`, and the dense layer beside it comes first of all."""

    at: int
    units: int
    dense_inputs: int  # with the constant one
    starts: np.ndarray  # each column's first ramp, and then the number of ramps
    moments: BinMoments
    matrices: np.ndarray  # for each column, the axes one after another, over its features
    mean_squares: np.ndarray  # one a ramp, as are the next two
    spreads: np.ndarray  # as in `Axes`
    lengths: np.ndarray
    lines: np.ndarray  # scratch space, as is the next
    work: np.ndarray


def build_bin_axes(
    at: int, units: int, dense_inputs: int, starts: np.ndarray, moments: BinMoments
) -> BinAxes:
    columns, size, _ = moments.second_moments.shape
    counts = zip(moments.second_moments, np.diff(starts), strict=True)
    squares = [own.diagonal()[PLAIN : PLAIN + count] for own, count in counts]
    return BinAxes(
        at,
        units,
        dense_inputs,
        starts,
        moments,
        matrices=aligned_zeros(columns, size * size),
        mean_squares=np.concatenate([np.zeros(0), *squares]),
        spreads=np.zeros(starts[-1]),
        lengths=np.zeros(starts[-1]),
        lines=aligned_zeros(2, (size + SPARE_UNITS) * BLOCK),
        work=np.zeros((3, size, size)),
    )


@pasted
def _plain_weights(axes: BinAxes, column: int, unit: int) -> tuple[int, int]:
    """Where a unit's bias is, and its weight on the column itself."""
    return (unit + 1) * axes.dense_inputs - 1, unit * axes.dense_inputs + axes.moments.inputs[
        column
    ]


@compiled
def whiten_bins(axes: BinAxes, curvature: float, precision: np.ndarray) -> None:
    """As `axes.whiten`, for each column."""
    inverse, own = axes.work[1], axes.work[2, 0]
    for column in range(len(axes.starts) - 1):
        start, moments = axes.starts[column], axes.moments.second_moments[column]
        size = PLAIN + axes.starts[column + 1] - start
        bias, weight = _plain_weights(axes, column, 0)
        own[0], own[1] = precision[bias], precision[weight]
        for i in range(PLAIN, size):
            own[i] = precision[axes.at + (start + i - PLAIN) * axes.units]
        invert_factor(moments, curvature * axes.moments.overlaps[column], own, axes.work, size)
        for i in range(PLAIN, size):
            prior, ramp = 0.0, start + i - PLAIN
            for j in range(i + 1):
                prior += own[j] * inverse[i, j] ** 2
                axes.matrices[column, (i - PLAIN) * size + j] = inverse[i, j]
            axes.spreads[ramp], axes.lengths[ramp] = max(0.0, 1 - prior) / curvature, prior / own[i]


@compiled
def apply_bins(axes: BinAxes, values: np.ndarray, is_transposed: bool | np.bool_) -> None:
    """In place: from coordinates to weights, or from a gradient in the weights to one in those."""
    coordinates, features, units, one = axes.lines[0], axes.lines[1], axes.units, np.int64(1)
    source, target = (features[PLAIN * BLOCK :], coordinates)
    if not is_transposed:
        source, target = target, source
    for column in range(len(axes.starts) - 1):
        ramps, matrix = axes.starts[column + 1] - axes.starts[column], axes.matrices[column]
        size = PLAIN + ramps
        for first in range(0, units, BLOCK):
            count, at = min(BLOCK, units - first), axes.at + axes.starts[column] * units + first
            for ramp in range(ramps):
                copy_narrowed(values, at + ramp * units, source, ramp * BLOCK, count)
            if is_transposed:
                for unit in range(count):
                    bias, weight = _plain_weights(axes, column, first + unit)
                    features[unit], features[BLOCK + unit] = values[bias], values[weight]
                multiply(matrix, size, one, features, size, coordinates, ramps, count, np.int64(0))
            else:
                multiply(matrix, one, size, coordinates, ramps, features, size, count, np.int64(0))
                for unit in range(count):
                    bias, weight = _plain_weights(axes, column, first + unit)
                    values[bias] += features[unit]
                    values[weight] += features[BLOCK + unit]
            for ramp in range(ramps):
                copy_widened(target, ramp * BLOCK, values, at + ramp * units, count)
