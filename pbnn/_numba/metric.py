"""The mass matrix: a guess at the posterior's curvature from the scales and the inputs alone.

It never looks at the weights, so it may change with the scales at every iteration without
disturbing the target. It is dense over the inputs of each unit that reads them, and over
each column's bins.
"""

import math
from typing import NamedTuple

import numpy as np

from pbnn._numba.activations import mean_squares
from pbnn._numba.axes import Axes, apply, build_axes, whiten
from pbnn._numba.bin_axes import BinAxes, BinMoments, apply_bins, build_bin_axes, whiten_bins
from pbnn._numba.density import Density
from pbnn._numba.jit import compiled
from pbnn._numba.layers import (
    BINS,
    DENSE,
    INPUTS,
    IS_OUTPUT,
    KIND,
    LINEAR_PATH,
    MAX_READERS,
    OUTPUTS,
    READER,
    WEIGHTS_AT,
    readers_of,
)
from pbnn._numba.simd import BLOCK

_COHERENCE = 0.25  # the share of a layer's units that are assumed to pull in one direction
_MAX_DENSE_INPUTS = 512  # beyond this, the axes cost more than they save
_ALWAYS_DENSE_INPUTS = 64  # from here on, the axes need more rows than inputs to be worth it
_MIN_CURVATURE = 1e-30  # since `whiten` divides by it


class Moments(NamedTuple):
    """Of the inputs and the constant one. The matrices are empty where the mass is diagonal."""

    mean_squares: np.ndarray
    second_moments: np.ndarray
    principal_axes: np.ndarray  # for the linear path, whose prior is alike in every direction
    principal_spreads: np.ndarray


def input_moments(x: np.ndarray, layers: np.ndarray) -> Moments:
    needs_axes = LINEAR_PATH in layers[:, KIND]
    # einsum's sums do not depend on the number of threads, so neither do the draws.
    (rows, size), squares = x.shape, np.append(np.einsum("ni,ni->i", x, x) / len(x), 1.0)
    second_moments = axes = np.zeros((0, 0))
    spreads = squares[:-1] if needs_axes else np.zeros(0)
    if size < min(_MAX_DENSE_INPUTS, max(rows, _ALWAYS_DENSE_INPUTS)):
        second_moments = np.ones((size + 1, size + 1))
        second_moments[:-1, :-1] = np.einsum("ni,nj->ij", x, x) / rows
        second_moments[-1, :-1] = second_moments[:-1, -1] = x.mean(0)
        if needs_axes:
            spreads, axes = np.linalg.eigh(second_moments[:-1, :-1])
    return Moments(squares, second_moments, axes, spreads.clip(min=0))


class Levels(NamedTuple):
    """For each weight of the random effects."""

    outputs: np.ndarray  # that it adds to
    rows: np.ndarray  # its curvature, in rows with that output's typical information
    added_rows: float  # to the mass alone


class Metric(NamedTuple):
    """The inverse mass is R Rᵀ, where R is the axes times diag(root)."""

    root: np.ndarray  # one a weight, and then one a group
    axes: tuple[Axes, ...]  # one a reader
    bin_axes: BinAxes
    moments: Moments
    information: np.ndarray  # a row's typical curvature in each output
    noise_terms: np.ndarray  # each output's weight and known variance, if the noise gives that
    activity: np.ndarray  # per layer, the mean square of its inputs and of their slopes
    work: np.ndarray
    levels: Levels


def _axes_of(layer: list[int], moments: Moments) -> Axes:
    if layer[KIND] == DENSE:  # its axes follow the scales, so `whiten` fills them in
        matrix, spreads = 0 * moments.second_moments, moments.mean_squares
    elif layer[KIND] == LINEAR_PATH:
        matrix, spreads = moments.principal_axes, moments.principal_spreads
    else:
        raise NotImplementedError("No mass matrix for this layer.")
    return build_axes(layer[WEIGHTS_AT], layer[OUTPUTS], matrix, spreads)


def build_metric(
    density: Density,
    moments: Moments,
    of_bins: BinMoments,
    noise_terms: np.ndarray,
    groups: int,
    levels: Levels,
) -> Metric:
    axes = [build_axes(0, 0, np.zeros((0, 0)), np.zeros(0))] * MAX_READERS
    for layer in readers_of(density.layers):
        axes[layer[READER]] = _axes_of(layer, moments)
    first = density.layers[0].tolist()
    bins_at = int(density.layers[density.layers[:, KIND] == BINS, WEIGHTS_AT].sum())
    return Metric(
        root=np.zeros(len(density.weights) + groups),
        axes=tuple(axes),
        bin_axes=build_bin_axes(
            bins_at, first[OUTPUTS], first[INPUTS], density.bins.starts, of_bins
        ),
        moments=moments,
        information=np.ones(density.f.shape[1] // BLOCK),
        noise_terms=noise_terms,
        activity=np.ones((len(density.layers), 2)),
        work=np.zeros((2, *moments.second_moments.shape)),
        levels=levels,
    )


@compiled
def to_velocity(metric: Metric, momentum: np.ndarray, velocity: np.ndarray) -> None:
    for index in range(len(momentum)):
        velocity[index] = metric.root[index] * momentum[index]
    for axes in metric.axes:
        apply(axes, axes.matrix, velocity)
    apply_bins(metric.bin_axes, velocity, np.bool_(False))


@compiled
def to_force(metric: Metric, gradient: np.ndarray) -> None:
    """In place: the gradient in the coordinates where the mass is one."""
    apply_bins(metric.bin_axes, gradient, np.bool_(True))
    for axes in metric.axes:
        apply(axes, axes.transpose, gradient)
    for index in range(len(gradient)):
        gradient[index] *= metric.root[index]


@compiled
def follow_noise(metric: Metric, beta: np.ndarray) -> None:
    """Update `information`, for a likelihood whose curvature is its noise's precision."""
    for o in range(len(metric.noise_terms)):
        variance = 1 / beta[min(o, len(beta) - 1)] + metric.noise_terms[o, 1]
        metric.information[o] = metric.noise_terms[o, 0] / variance


@compiled
def _estimate_activity(density: Density, metric: Metric) -> None:
    """Carry the prior's variance up through the layers, roughly."""
    layers, precision, variance = density.layers, density.precision, 0.0
    for i in range(layers[0, INPUTS]):
        variance += metric.moments.mean_squares[i] / precision[i]
    of_bins = metric.bin_axes
    for ramp in range(len(of_bins.mean_squares)):
        variance += of_bins.mean_squares[ramp] / precision[of_bins.at + ramp * of_bins.units]
    for index in range(len(layers)):
        if layers[index, READER] >= 0 or layers[index, KIND] == BINS:
            continue
        square, slope = mean_squares(density.activation, variance)
        metric.activity[index, 0], metric.activity[index, 1] = square, slope
        at, units = layers[index, WEIGHTS_AT], layers[index, INPUTS] - 1
        variance = units * square / precision[at] + 1 / precision[at + units]


@compiled
def set_weights_mass(
    density: Density, metric: Metric, members: np.ndarray, stiffness: np.ndarray
) -> None:
    """Carry the likelihood's curvature down through the layers, and add the prior's.

    A layer's units can move together, which stiffens each weight beyond its own curvature.
    Allowing for that keeps the stable step the same whether the prior or the data dominate.
    `stiffness` is left with the likelihood's curvature in each group's log scale.
    """
    _estimate_activity(density, metric)
    layers, precision, of_bins = density.layers, density.precision, metric.bin_axes
    stiffness[:], passed_down, levels = 0.0, 0.0, metric.levels
    for level in range(len(levels.rows)):
        weight = len(precision) - len(levels.rows) + level
        information, rows = metric.information[levels.outputs[level]], levels.rows[level]
        mass = precision[weight] + information * (rows + levels.added_rows)
        metric.root[weight] = 1 / math.sqrt(mass)
        stiffness[members[weight]] += information * rows / precision[weight]
    for index in range(len(layers) - 1, -1, -1):
        at, inputs, total = layers[index, WEIGHTS_AT], layers[index, INPUTS], 0.0
        reader, is_output = layers[index, READER], layers[index, IS_OUTPUT]
        is_bins = layers[index, KIND] == BINS
        reads_inputs = reader >= 0 or is_bins
        units = (1 if is_output else layers[index, OUTPUTS]) * (1 if reads_inputs else inputs - 1)
        coherence, axes = max(1.0, _COHERENCE * units), metric.axes[max(reader, 0)]
        for o in range(layers[index, OUTPUTS]):
            own = density.rows * metric.information[o] if is_output else passed_down
            total += own / precision[at + o * inputs]
            typical = max(own * coherence, _MIN_CURVATURE)
            if o == 0 and is_bins:
                whiten_bins(of_bins, typical, precision)
            if o == 0 and reads_inputs and layers[index, KIND] == DENSE and len(axes.matrix):
                whiten(axes, metric.moments.second_moments, typical, precision, metric.work)
            for i in range(inputs):
                weight, length = at + o * inputs + i, 1.0
                square = along = metric.activity[index, 0] if i < inputs - 1 else 1.0
                if is_bins:
                    weight, square = at + i * of_bins.units + o, of_bins.mean_squares[i]
                    along, length = of_bins.spreads[i], of_bins.lengths[i]
                elif reads_inputs:
                    square = metric.moments.mean_squares[i]
                    along, length = axes.spreads[i], axes.lengths[i]
                mass = precision[weight] * length + own * coherence * along
                metric.root[weight] = 1 / math.sqrt(mass)
                stiffness[members[weight]] += own * square / precision[weight]
        if not reads_inputs:
            passed_down = total * metric.activity[index, 1]
