"""The negative log density of the weights given the scales, and its gradient."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pbnn._numba import bins, effects, sparse
from pbnn._numba.activations import ACTIVATIONS, activate
from pbnn._numba.jit import compiled, entry_point, inlined, pasted, reordered
from pbnn._numba.layers import (
    ACTIVATES,
    BIASES,
    BINS,
    DENSE,
    INPUTS,
    IS_OUTPUT,
    KIND,
    LINEAR_PATH,
    MAX_READERS,
    OUTPUTS,
    READER,
    SOURCE_AT,
    SPARSE,
    STRIDE,
    SUMS_AT,
    UNITS_AT,
    WEIGHTS_AT,
    LayerSpec,
    readers_of,
    tabulate,
)
from pbnn._numba.likelihoods import LikelihoodKernel, negative_log_likelihood, normaliser
from pbnn._numba.memory import aligned_copy, aligned_zeros, blocked
from pbnn._numba.products import SPARE_UNITS, accumulate, backpropagate, mask, multiply
from pbnn._numba.simd import (
    BLOCK,
    LANES,
    WIDE,
    add_doubles,
    filled_like,
    load,
    store,
    total,
    totals,
)

_BLOCKS_PER_FLUSH = 128  # after which the float32 sums move to float64, before they lose digits


class Density(NamedTuple):
    """The network, the data in blocks of rows, and one chain's scratch space."""

    activation: int
    likelihood: LikelihoodKernel
    rows: int
    layers: np.ndarray  # the table that `layers.py` describes
    exceptions: sparse.Exceptions  # the sparse inputs
    sparse_layers: tuple[sparse.SparseLayer, ...]  # one a reader
    bins: bins.BinLayer
    effects: effects.Effects
    # The other inputs: (blocks, readers, units × BLOCK). Dropout masks each reader's copy apart.
    x: np.ndarray
    y: np.ndarray  # (blocks, units × BLOCK), as is the next
    f: np.ndarray  # the outputs at the weights last evaluated
    precision: np.ndarray  # one a weight
    weights: np.ndarray
    units: np.ndarray  # three rows: values (errors, on the way back), slopes, and scratch space
    masks: np.ndarray  # dropout's, laid out as a row of `units` for each block; else empty
    sums: np.ndarray  # the gradient so far, lane by lane


def build_density(
    specs: Sequence[LayerSpec],
    activation: str,
    likelihood: LikelihoodKernel,
    x: np.ndarray,
    y: np.ndarray,
    sparse_columns: int,
    ramps: Sequence[bins.Ramps],
    random_effects: effects.Effects,
) -> Density:
    """x has its sparse columns first."""
    bin_layer = bins.build_layer(ramps, x, specs[0].outputs)
    exceptions, x = sparse.find_exceptions(x[:, :sparse_columns]), x[:, sparse_columns:]
    table = tabulate(specs, sparse_columns)
    units = aligned_zeros(3, table.units)
    for layer in table.layers:
        units[0, layer[UNITS_AT] + layer[OUTPUTS] * BLOCK :][:BLOCK] = 1.0
    inputs = blocked(np.hstack([x, np.ones((len(x), 1))], dtype=np.float32), SPARE_UNITS)
    copies = aligned_zeros(len(inputs), len(readers_of(table.layers)), inputs.shape[1])
    for layer in readers_of(table.layers):
        read = (layer[INPUTS] - layer[SPARSE]) * BLOCK  # with the ones only if it has a bias
        copies[:, layer[READER], :read] = inputs[:, :read]
    return Density(
        activation=ACTIVATIONS.index(activation),
        likelihood=likelihood,
        rows=len(x),
        layers=table.layers,
        exceptions=exceptions,
        sparse_layers=_sparse_layers(table.layers),
        bins=bin_layer,
        effects=random_effects,
        x=copies,
        y=blocked(y),
        f=blocked(np.zeros((len(x), table.outputs))),
        precision=np.ones(table.weights + random_effects.size),
        weights=aligned_zeros(table.weights + random_effects.size),
        units=units,
        masks=aligned_zeros(0, 0),
        sums=aligned_zeros(table.sums),
    )


def _sparse_layers(layers: np.ndarray) -> tuple[sparse.SparseLayer, ...]:
    found = [sparse.build_layer(0, 0, 0, 0)] * MAX_READERS
    for one in readers_of(layers):
        found[one[READER]] = sparse.build_layer(
            one[WEIGHTS_AT], one[INPUTS], one[OUTPUTS], one[SPARSE]
        )
    return tuple(found)


def on_first_blocks(density: Density, blocks: int) -> Density:
    """A density that shares those blocks' rows, and has scratch space of its own."""
    return density._replace(
        likelihood=density.likelihood._replace(beta=density.likelihood.beta.copy()),
        rows=min(density.rows, blocks * BLOCK),
        precision=density.precision.copy(),
        sparse_layers=_sparse_layers(density.layers),
        bins=density.bins._replace(
            tables=aligned_copy(density.bins.tables), lines=aligned_copy(density.bins.lines)
        ),
        f=aligned_copy(density.f[:blocks]),
        x=density.x[:blocks],
        y=density.y[:blocks],
        weights=aligned_copy(density.weights),
        units=aligned_copy(density.units),
        sums=aligned_copy(density.sums),
    )


@reordered
def dot(left: np.ndarray, right: np.ndarray) -> float:
    result = 0.0
    for index in range(len(left)):
        result += left[index] * right[index]
    return result


@inlined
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
        errors = density.units[0][density.layers[-1, UNITS_AT] :]
        effects.add_gradient(density.effects, block, errors, gradient)
        if block % _BLOCKS_PER_FLUSH == _BLOCKS_PER_FLUSH - 1 or block == stop - 1:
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


@inlined
def _sparse(density: Density, index: int) -> sparse.SparseLayer:
    return density.sparse_layers[density.layers[index, READER]]


@compiled
def take_weights(density: Density) -> None:
    """After `density.weights` has changed, and before `forward`."""
    for index in range(len(density.layers)):
        if density.layers[index, SPARSE]:
            sparse.take_weights(_sparse(density, index), density.exceptions, density.weights)
        if density.layers[index, KIND] == BINS:
            weights = density.weights[density.layers[index, WEIGHTS_AT] :]
            bins.take_weights(density.bins, weights, density.layers[index, OUTPUTS])


@inlined
def _weighted_sums(
    density: Density, index: int, block: int, source: np.ndarray, target: np.ndarray
) -> None:
    """Fill `target` with one layer's weights times `source`."""
    layer, rows = density.layers[index], block_rows(density, block)
    weights, inputs, outputs = density.weights[layer[WEIGHTS_AT] :], layer[INPUTS], layer[OUTPUTS]
    own, dense = weights[layer[SPARSE] :], inputs - layer[SPARSE] - layer[BIASES]
    multiply(own, inputs, np.int64(1), source, dense, target, outputs, rows, layer[BIASES])
    if layer[SPARSE]:
        sparse.add_products(_sparse(density, index), density.exceptions, block, target)


@inlined
def _add_gradient(
    density: Density, index: int, block: int, source: np.ndarray, errors: np.ndarray
) -> None:
    """Add to the sums of one layer's gradient."""
    layer, rows = density.layers[index], block_rows(density, block)
    accumulate(density.sums[layer[SUMS_AT] :], layer[STRIDE], errors, layer[OUTPUTS], source, rows)
    if layer[SPARSE]:
        sparse.accumulate_errors(_sparse(density, index), density.exceptions, block, errors, rows)


@pasted
def _source(density: Density, index: int, block: int) -> np.ndarray:
    """What a layer reads: its copy of the block's inputs, or hidden units."""
    reader, at = density.layers[index, READER], density.layers[index, SOURCE_AT]
    return density.x[block, reader] if reader >= 0 else density.units[0][at:]


@compiled
def forward(density: Density, block: int) -> None:
    """Fills the units' values, and the block's part of `density.f`."""
    layers, rows, f = density.layers, block_rows(density, block), density.f[block]
    values, slopes, scratch = density.units[0], density.units[1], density.units[2]
    for index in range(len(layers)):
        kind, outputs, at = layers[index, KIND], layers[index, OUTPUTS], layers[index, UNITS_AT]
        source = _source(density, index, block)
        target = f if layers[index, IS_OUTPUT] else values[at:]
        if kind == DENSE:
            _weighted_sums(density, index, block, source, target)
        elif kind == BINS:
            bins.add_products(density.bins, block, target, outputs, rows)
        elif kind == LINEAR_PATH:
            _weighted_sums(density, index, block, source, scratch)
            for start in range(0, outputs * BLOCK, BLOCK):
                for cell in range(start, start + rows, LANES):
                    store(f, cell, load(f, cell) + load(scratch, cell))
        else:
            raise NotImplementedError("No compiled kernel for this layer.")
        if layers[index, ACTIVATES]:
            activate(density.activation, target, slopes[at:], outputs, rows)
            if len(density.masks):
                mask(target, density.masks[block][at:], outputs)
    effects.add_effects(density.effects, block, density.weights, f)


@compiled
def _backward(density: Density, block: int) -> float:
    """The block's negative log-likelihood. Its gradient is added to the sums."""
    layers, activation, rows = density.layers, density.activation, block_rows(density, block)
    values, slopes, scratch = density.units[0], density.units[1], density.units[2]
    errors = values[layers[len(layers) - 1, UNITS_AT] :]
    cost = negative_log_likelihood(
        density.likelihood, density.f[block], density.y[block], errors, rows
    )
    for index in range(len(layers) - 1, -1, -1):
        kind, outputs, at = layers[index, KIND], layers[index, OUTPUTS], layers[index, UNITS_AT]
        if kind == BINS:
            bins.accumulate_errors(density.bins, block, values[at:], outputs, rows)
            continue
        if kind != DENSE and kind != LINEAR_PATH:
            raise NotImplementedError("No compiled gradient for this layer.")
        source, errors = _source(density, index, block), values[at:]
        _add_gradient(density, index, block, source, errors)
        if layers[index, READER] < 0:  # hidden units pass the error on
            weights = density.weights[layers[index, WEIGHTS_AT] :]
            below, units = layers[index, SOURCE_AT], layers[index, INPUTS] - 1
            gains = slopes[below:]
            backpropagate(activation, weights, errors, outputs, source, gains, scratch, units, rows)
            if len(density.masks):
                mask(source, density.masks[block][below:], units)
    return cost


@compiled
def _flush(density: Density, gradient: np.ndarray) -> None:
    """Move the lane-wise sums into the gradient, and clear them."""
    layers, sums = density.layers, density.sums
    for index in range(len(layers)):
        inputs, leading = layers[index, INPUTS], layers[index, SPARSE]
        if layers[index, KIND] == BINS:
            own = gradient[layers[index, WEIGHTS_AT] :]
            bins.flush_sums(density.bins, own, layers[index, OUTPUTS])
            continue
        if leading:
            sparse.flush_sums(_sparse(density, index), density.exceptions, gradient)
        for o in range(layers[index, OUTPUTS]):
            line = layers[index, SUMS_AT] + o * layers[index, STRIDE] * LANES
            row = gradient[layers[index, WEIGHTS_AT] + o * inputs + leading :]
            whole = (inputs - leading) // LANES * LANES
            for i in range(0, whole, LANES):
                add_doubles(row, i, totals(sums, line + i * LANES))
            for i in range(whole, inputs - leading):
                row[i] += total(load(sums, line + i * LANES))
    for at in range(0, len(sums), LANES):
        store(sums, at, filled_like(load(sums, at), 0.0))
