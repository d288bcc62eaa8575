"""Inputs that nearly always have one value, as rare levels do. Only the exceptions take work.

Here a vector runs over a layer's units, where in `products` it runs over rows.
"""

from typing import NamedTuple

import numpy as np

from pbnn._numba.jit import compiled
from pbnn._numba.simd import (
    BLOCK,
    LANES,
    add_transposed,
    element,
    filled_like,
    fma,
    load,
    store,
    store_transposed,
)

_MAX_EXCEPTIONS = 0.15  # the share of a column's rows above which dense products are faster
_MIN_COLUMNS = 48  # fewer sparse columns do not repay transposing each block
_SAMPLED_ROWS = 100  # enough that their median is a sparse column's usual value


class Exceptions(NamedTuple):
    """The cells of the sparse columns that differ from their column's usual value."""

    usual: np.ndarray  # each column's value
    starts: np.ndarray  # where each block's exceptions begin, in the next three
    rows: np.ndarray  # within the block
    columns: np.ndarray
    changes: np.ndarray  # from the usual value


class SparseLayer(NamedTuple):
    """Scratch space for a layer that reads the inputs. Each unit's weights begin with these."""

    at: int
    inputs: int
    units: int
    weights: np.ndarray  # (columns + 1, padded units); the last line is the usual row's sum
    sums: np.ndarray  # the gradient of those
    lines: np.ndarray  # (BLOCK, padded units)


def _usual(x: np.ndarray) -> np.ndarray:
    return np.quantile(x[:: 1 + len(x) // _SAMPLED_ROWS], 0.5, axis=0, method="lower")


def is_sparse(x: np.ndarray) -> np.ndarray:
    found = (x != _usual(x)).mean(0) < _MAX_EXCEPTIONS
    return found & (found.sum() >= _MIN_COLUMNS)


def find_exceptions(x: np.ndarray) -> Exceptions:
    usual = _usual(x)
    rows, columns = np.nonzero(x != usual)
    return Exceptions(
        usual=usual.astype(np.float32),
        starts=np.searchsorted(rows, np.arange(0, len(x) + BLOCK, BLOCK)).astype(np.uint64),
        rows=rows % BLOCK,
        columns=columns.copy(),
        changes=(x[rows, columns] - usual[columns]).astype(np.float32),
    )


def build_layer(at: int, inputs: int, units: int, columns: int) -> SparseLayer:
    width = -(-units // LANES) * LANES if columns else 0
    arrays = (np.zeros((count, width), np.float32) for count in (columns + 1, columns + 1, BLOCK))
    return SparseLayer(at, inputs, units, *arrays)


@compiled
def _add(share: float, source: np.ndarray, line: int, target: np.ndarray, to: int) -> None:
    width = source.shape[1]
    for lane in range(0, width, LANES):
        at = to * width + lane
        store(target, at, fma(share, load(source, line * width + lane), load(target, at)))


@compiled
def take_weights(layer: SparseLayer, found: Exceptions, weights: np.ndarray) -> None:
    last = len(found.usual)
    layer.weights[last, :] = 0.0
    for column in range(last):
        for unit in range(layer.units):
            layer.weights[column, unit] = element(weights, layer.at + unit * layer.inputs + column)
        _add(found.usual[column], layer.weights, column, layer.weights, last)


@compiled
def add_products(layer: SparseLayer, found: Exceptions, block: int, target: np.ndarray) -> None:
    """Add these inputs' part to the units' weighted sums."""
    lines, width, last = layer.lines, layer.lines.shape[1], len(found.usual)
    for lane in range(0, width, LANES):
        for row in range(BLOCK):
            store(lines, row * width + lane, load(layer.weights, last * width + lane))
    for at in range(found.starts[block], found.starts[block + 1]):
        _add(found.changes[at], layer.weights, found.columns[at], lines, found.rows[at])
    for unit in range(0, layer.units, LANES):
        for row in range(0, BLOCK, LANES):
            to = unit * BLOCK + row
            add_transposed(lines, row * width + unit, width, target, to, BLOCK, layer.units - unit)


@compiled
def accumulate_errors(
    layer: SparseLayer, found: Exceptions, block: int, errors: np.ndarray, rows: int
) -> None:
    lines, width, last = layer.lines, layer.lines.shape[1], len(found.usual)
    for unit in range(0, layer.units, LANES):
        for row in range(0, rows, LANES):
            store_transposed(
                errors, unit * BLOCK + row, BLOCK, lines, row * width + unit, width, LANES
            )
    for lane in range(0, width, LANES):
        total = filled_like(load(lines, 0), 0.0)
        for row in range(rows):
            total = total + load(lines, row * width + lane)
        store(layer.sums, last * width + lane, load(layer.sums, last * width + lane) + total)
    for at in range(found.starts[block], found.starts[block + 1]):
        _add(found.changes[at], lines, found.rows[at], layer.sums, found.columns[at])


@compiled
def flush_sums(layer: SparseLayer, found: Exceptions, gradient: np.ndarray) -> None:
    last = len(found.usual)
    for unit in range(layer.units):
        own, total = gradient[layer.at + unit * layer.inputs :], layer.sums[last, unit]
        for column in range(last):
            own[column] += layer.sums[column, unit] + found.usual[column] * total
    layer.sums[:] = 0.0
