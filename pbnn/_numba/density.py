"""The negative log density of the weights given the scales, and its gradient.

Here the weights are laid out layer by layer as [weight | bias], a bias being the weight of an
input that is always one.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pbnn._numba import sparse
from pbnn._numba.activations import ACTIVATIONS, activate
from pbnn._numba.jit import compiled, entry_point, pasted, reordered
from pbnn._numba.layers import SPARE_UNITS, accumulate, backpropagate, mask, multiply, padded_inputs
from pbnn._numba.likelihoods import LikelihoodKernel, negative_log_likelihood, normaliser
from pbnn._numba.simd import BLOCK, LANES, WIDE, filled_like, load, store, total

# The columns of `Density.layers`. INPUTS counts the constant one, and the SPARSE ones.
INPUTS, OUTPUTS, WEIGHTS_AT, UNITS_AT, SUMS_AT, STRIDE, SPARSE = range(7)


class Density(NamedTuple):
    """The data in blocks of rows, and one chain's scratch space."""

    activation: int
    likelihood: LikelihoodKernel
    rows: int
    depth: int  # the layers that feed each other
    layers: np.ndarray  # those, and then any linear path from the inputs to the outputs
    exceptions: sparse.Exceptions
    sparse_layers: tuple[sparse.SparseLayer, sparse.SparseLayer]  # the first, and the linear path
    x: np.ndarray  # the other inputs: (blocks, units × BLOCK), as are the next three
    skip_x: np.ndarray  # that path's own copy of the inputs; else empty
    y: np.ndarray
    f: np.ndarray  # the outputs at the weights last evaluated
    precision: np.ndarray  # one a weight
    weights: np.ndarray
    units: np.ndarray  # three rows: values (errors, on the way back), slopes, and scratch space
    masks: np.ndarray  # dropout's, laid out as a row of `units` for each block; else empty
    sums: np.ndarray  # the gradient so far, lane by lane


def aligned_zeros(*shape: int) -> np.ndarray:
    """float32, starting on a cache line so that no vector straddles two."""
    size = int(np.prod(shape))
    memory = np.zeros(size + 16, np.float32)
    start = -memory.ctypes.data % 64 // 4
    return memory[start : start + size].reshape(shape)


def blocked(table: np.ndarray, spare: int = 0) -> np.ndarray:
    blocks = aligned_zeros(-(-len(table) // BLOCK), table.shape[1] + spare, BLOCK)
    for index, block in enumerate(blocks):
        rows = table[index * BLOCK : (index + 1) * BLOCK]
        block[: table.shape[1], : len(rows)] = rows.T
    return blocks.reshape(len(blocks), -1)


def build_density(
    widths: Sequence[int],
    has_skip: bool,
    activation: str,
    likelihood: LikelihoodKernel,
    x: np.ndarray,
    y: np.ndarray,
    sparse_columns: int,
) -> Density:
    """`widths` runs from the inputs to the outputs. x has its sparse columns first."""
    exceptions, x = sparse.find_exceptions(x[:, :sparse_columns]), x[:, sparse_columns:]
    layers, weights_at, units_at, sums_at = [], 0, 0, 0
    shapes = [(fan_in + 1, outputs) for fan_in, outputs in pairwise(widths)]
    for index, (inputs, outputs) in enumerate(shapes + [(widths[0], widths[-1])] * has_skip):
        leading = sparse_columns if index in (0, len(shapes)) else 0
        stride = padded_inputs(inputs - leading, outputs)
        layers.append((inputs, outputs, weights_at, units_at, sums_at, stride, leading))
        weights_at += outputs * inputs
        units_at += (outputs + 1) * BLOCK
        sums_at += (outputs + SPARE_UNITS) * stride * LANES
    units = aligned_zeros(3, units_at + SPARE_UNITS * BLOCK)
    for layer in layers:
        units[0, layer[UNITS_AT] + layer[OUTPUTS] * BLOCK :][:BLOCK] = 1.0

    ones = np.ones((len(x), 1))
    return Density(
        activation=ACTIVATIONS.index(activation),
        likelihood=likelihood,
        rows=len(x),
        depth=len(shapes),
        layers=np.array(layers, dtype=np.int64),
        exceptions=exceptions,
        sparse_layers=_sparse_layers(layers),
        x=blocked(np.hstack([x, ones], dtype=np.float32), SPARE_UNITS),
        skip_x=blocked(x, SPARE_UNITS) if has_skip else aligned_zeros(0, 0),
        y=blocked(y),
        f=blocked(np.zeros((len(x), widths[-1]))),
        precision=np.ones(weights_at),
        weights=aligned_zeros(weights_at),
        units=units,
        masks=aligned_zeros(0, 0),
        sums=aligned_zeros(sums_at),
    )


def _sparse_layers(
    layers: Sequence[Sequence[int]],
) -> tuple[sparse.SparseLayer, sparse.SparseLayer]:
    first, last = (
        sparse.build_layer(one[WEIGHTS_AT], one[INPUTS], one[OUTPUTS], one[SPARSE])
        for one in (layers[0], layers[-1])
    )
    return first, last


def on_first_blocks(density: Density, blocks: int) -> Density:
    """It shares those blocks' rows, and has scratch space of its own."""

    def own(array: np.ndarray) -> np.ndarray:
        copy = aligned_zeros(*array.shape)
        copy[:] = array
        return copy

    return density._replace(
        likelihood=density.likelihood._replace(beta=density.likelihood.beta.copy()),
        rows=min(density.rows, blocks * BLOCK),
        precision=density.precision.copy(),
        sparse_layers=_sparse_layers(density.layers.tolist()),
        f=own(density.f[:blocks]),
        x=density.x[:blocks],
        skip_x=density.skip_x[:blocks],
        y=density.y[:blocks],
        weights=own(density.weights),
        units=own(density.units),
        sums=own(density.sums),
    )


@reordered
def dot(left: np.ndarray, right: np.ndarray) -> float:
    result = 0.0
    for index in range(len(left)):
        result += left[index] * right[index]
    return result


@compiled
def block_rows(density: Density, block: int) -> int:
    return min(BLOCK, (density.rows - block * BLOCK + WIDE - 1) // WIDE * WIDE)


@pasted
def potential_energy(density: Density, position: np.ndarray, gradient: np.ndarray) -> float:
    """Fills `gradient`. The network runs in float32; everything is summed in float64."""
    for index in range(len(position)):
        density.weights[index] = position[index]
        gradient[index] = density.precision[index] * position[index]
    prior = 0.5 * dot(gradient, position)
    return prior + add_likelihood(density, np.int64(0), len(density.x), gradient)


@compiled
def add_likelihood(
    density: Density, start: int | np.int64, stop: int, gradient: np.ndarray
) -> float:
    """The negative log-likelihood of these blocks at `density.weights`; adds its gradient."""
    take_weights(density)
    cost = 0.0
    for block in range(start, stop):
        forward(density, block)
        cost += _backward(density, block)
        if block % 128 == 127 or block == stop - 1:  # before float32 sums grow coarse
            _flush(density, gradient)
    return cost


@compiled
def likelihood_cost(density: Density) -> float:
    """The negative log-likelihood at `density.f`, with every term that depends on beta."""
    cost = likelihood_normaliser(density)
    for block in range(len(density.x)):
        f, y, rows = density.f[block], density.y[block], block_rows(density, block)
        cost += negative_log_likelihood(density.likelihood, f, y, density.units[2], rows)
    return cost


@compiled
def likelihood_normaliser(density: Density) -> float:
    cost = 0.0
    for block in range(len(density.x)):
        cost += normaliser(density.likelihood, density.y[block], block_rows(density, block))
    return cost


@entry_point
def evaluate(density: Density, position: np.ndarray, gradient: np.ndarray) -> float:
    return potential_energy(density, position, gradient)


@compiled
def _sparse(density: Density, index: int) -> sparse.SparseLayer:
    return density.sparse_layers[1] if index else density.sparse_layers[0]


@compiled
def take_weights(density: Density) -> None:
    """After `density.weights` has changed, and before `forward`."""
    for index in range(len(density.layers)):
        if density.layers[index, SPARSE]:
            sparse.take_weights(_sparse(density, index), density.exceptions, density.weights)


@compiled
def _weigh(
    density: Density, index: int, block: int, source: np.ndarray, target: np.ndarray
) -> None:
    """One layer's weighted sums."""
    layer, rows = density.layers[index], block_rows(density, block)
    weights, inputs, outputs = density.weights[layer[WEIGHTS_AT] :], layer[INPUTS], layer[OUTPUTS]
    dense = inputs - layer[SPARSE]
    multiply(weights[layer[SPARSE] :], inputs, np.int64(1), source, dense, target, outputs, rows)
    if layer[SPARSE]:
        sparse.add_products(_sparse(density, index), density.exceptions, block, target)


@compiled
def _gather(
    density: Density, index: int, block: int, source: np.ndarray, errors: np.ndarray
) -> None:
    """Add to the sums of one layer's gradient."""
    layer, rows = density.layers[index], block_rows(density, block)
    accumulate(density.sums[layer[SUMS_AT] :], layer[STRIDE], errors, layer[OUTPUTS], source, rows)
    if layer[SPARSE]:
        sparse.accumulate_errors(_sparse(density, index), density.exceptions, block, errors, rows)


@compiled
def forward(density: Density, block: int) -> None:
    """Fills the units' values, and the block's part of `density.f`."""
    layers, kind, rows = density.layers, density.activation, block_rows(density, block)
    values, slopes, last = density.units[0], density.units[1], density.depth - 1
    source = density.x[block]
    for index in range(last + 1):
        outputs, at = layers[index, OUTPUTS], layers[index, UNITS_AT]
        target = density.f[block] if index == last else values[at:]
        _weigh(density, index, block, source, target)
        if index < last:
            activate(kind, target, slopes[at:], outputs, rows)
            if len(density.masks):
                mask(target, density.masks[block][at:], outputs)
        source = target
    if len(density.skip_x):
        scratch = density.units[2]
        _weigh(density, last + 1, block, density.skip_x[block], scratch)
        for start in range(0, layers[last, OUTPUTS] * BLOCK, BLOCK):
            for at in range(start, start + rows, LANES):
                store(source, at, load(source, at) + load(scratch, at))


@compiled
def _backward(density: Density, block: int) -> float:
    """The block's negative log-likelihood. Its gradient is added to the sums."""
    layers, kind, rows = density.layers, density.activation, block_rows(density, block)
    values, slopes, scratch = density.units[0], density.units[1], density.units[2]
    last = density.depth - 1
    errors = values[layers[last, UNITS_AT] :]
    cost = negative_log_likelihood(
        density.likelihood, density.f[block], density.y[block], errors, rows
    )
    if len(density.skip_x):
        _gather(density, last + 1, block, density.skip_x[block], errors)
    for index in range(last, -1, -1):
        inputs, outputs, at = layers[index, INPUTS], layers[index, OUTPUTS], layers[index, UNITS_AT]
        below = layers[index - 1, UNITS_AT]
        source = values[below:] if index else density.x[block]
        _gather(density, index, block, source, values[at:])
        if index:
            weights = density.weights[layers[index, WEIGHTS_AT] :]
            gains, units = slopes[below:], inputs - 1
            backpropagate(kind, weights, values[at:], outputs, source, gains, scratch, units, rows)
            if len(density.masks):
                mask(source, density.masks[block][below:], units)
    return cost


@compiled
def _flush(density: Density, gradient: np.ndarray) -> None:
    """Move the lane-wise sums into the gradient, and clear them."""
    layers, sums = density.layers, density.sums
    for index in range(len(layers)):
        inputs, leading = layers[index, INPUTS], layers[index, SPARSE]
        if leading:
            sparse.flush_sums(_sparse(density, index), density.exceptions, gradient)
        for o in range(layers[index, OUTPUTS]):
            line = layers[index, SUMS_AT] + o * layers[index, STRIDE] * LANES
            row = gradient[layers[index, WEIGHTS_AT] + o * inputs + leading :]
            for i in range(inputs - leading):
                row[i] += total(load(sums, line + i * LANES))
    for at in range(0, len(sums), LANES):
        store(sums, at, filled_like(load(sums, at), 0.0))
