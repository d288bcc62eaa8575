"""The mass matrix: a guess at the posterior's curvature from the scales and the inputs alone.

It never looks at the weights, so it may change with the scales at every iteration without
disturbing the target. It is dense over the inputs of each unit that reads them.
"""

import math
from typing import NamedTuple

import numpy as np

from pbnn._numba.activations import mean_squares
from pbnn._numba.axes import Axes, apply, build_axes, whiten
from pbnn._numba.density import INPUTS, OUTPUTS, WEIGHTS_AT, Density
from pbnn._numba.jit import compiled

_COHERENCE = 0.25  # the share of a layer's units that are assumed to pull in one direction
_MAX_DENSE_INPUTS = 512  # beyond this, the axes cost more than they save


class Moments(NamedTuple):
    """Of the inputs and the constant one. The matrices are empty where the mass is diagonal."""

    mean_squares: np.ndarray
    second_moments: np.ndarray
    principal_axes: np.ndarray  # for the linear path, whose prior is alike in every direction
    principal_spreads: np.ndarray


def input_moments(x: np.ndarray, has_skip: bool) -> Moments:
    # einsum's sums do not depend on the number of threads, so neither do the draws.
    (rows, size), squares = x.shape, np.append(np.einsum("ni,ni->i", x, x) / len(x), 1.0)
    second_moments = axes = np.zeros((0, 0))
    spreads = squares[:-1] if has_skip else np.zeros(0)
    if size < min(_MAX_DENSE_INPUTS, max(rows, 64)):
        second_moments = np.ones((size + 1, size + 1))
        second_moments[:-1, :-1] = np.einsum("ni,nj->ij", x, x) / rows
        second_moments[-1, :-1] = second_moments[:-1, -1] = x.mean(0)
        if has_skip:
            spreads, axes = np.linalg.eigh(second_moments[:-1, :-1])
    return Moments(squares, second_moments, axes, spreads.clip(min=0))


class Metric(NamedTuple):
    """The inverse mass is R Rᵀ, where R is the axes times diag(root)."""

    root: np.ndarray  # one a weight, and then one a group
    first: Axes
    skip: Axes
    moments: Moments
    information: np.ndarray  # a row's typical curvature in each output
    noise_terms: np.ndarray  # each output's weight and known variance, if the noise gives that
    activity: np.ndarray  # per layer, the mean square of its inputs and of their slopes
    work: np.ndarray


def build_metric(
    density: Density, moments: Moments, noise_terms: np.ndarray, groups: int
) -> Metric:
    (_, units, *_), (_, outputs, skip_at, *_) = density.layers[[0, -1]].tolist()
    return Metric(
        root=np.zeros(len(density.weights) + groups),
        first=build_axes(0, units, 0 * moments.second_moments, moments.mean_squares),
        skip=build_axes(skip_at, outputs, moments.principal_axes, moments.principal_spreads),
        moments=moments,
        information=np.ones(outputs),
        noise_terms=noise_terms,
        activity=np.ones((len(density.layers), 2)),
        work=np.zeros((2, *moments.second_moments.shape)),
    )


@compiled
def to_velocity(metric: Metric, momentum: np.ndarray, velocity: np.ndarray) -> None:
    for index in range(len(momentum)):
        velocity[index] = metric.root[index] * momentum[index]
    apply(metric.first, metric.first.matrix, velocity)
    apply(metric.skip, metric.skip.matrix, velocity)


@compiled
def to_force(metric: Metric, gradient: np.ndarray) -> None:
    """In place: the gradient in the coordinates where the mass is one."""
    apply(metric.first, metric.first.transpose, gradient)
    apply(metric.skip, metric.skip.transpose, gradient)
    for index in range(len(gradient)):
        gradient[index] *= metric.root[index]


@compiled
def follow_noise(metric: Metric, beta: np.ndarray) -> None:
    for o in range(len(metric.noise_terms)):
        variance = 1 / beta[min(o, len(beta) - 1)] + metric.noise_terms[o, 1]
        metric.information[o] = metric.noise_terms[o, 0] / variance


@compiled
def _estimate_activity(density: Density, metric: Metric) -> None:
    """Carry the prior's variance up through the layers, roughly."""
    layers, precision, variance = density.layers, density.precision, 0.0
    for i in range(layers[0, INPUTS]):
        variance += metric.moments.mean_squares[i] / precision[i]
    for index in range(1, density.depth):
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
    `stiffness` is left with the likelihood's curvature in the log of each group's stretch.
    """
    _estimate_activity(density, metric)
    layers, precision, last = density.layers, density.precision, density.depth - 1
    stiffness[:], passed_down = 0.0, 0.0
    for index in range(len(layers) - 1, -1, -1):
        at, inputs, total = layers[index, WEIGHTS_AT], layers[index, INPUTS], 0.0
        reads_inputs, is_output = index == 0 or index > last, index >= last
        units = (1 if is_output else layers[index, OUTPUTS]) * (1 if reads_inputs else inputs - 1)
        coherence, axes = max(1.0, _COHERENCE * units), metric.skip if index else metric.first
        for o in range(layers[index, OUTPUTS]):
            own = density.rows * metric.information[o] if is_output else passed_down
            total += own
            if index == o == 0 and len(axes.matrix):
                typical = max(own * coherence, 1e-30)
                whiten(axes, metric.moments.second_moments, typical, precision, metric.work)
            for i in range(inputs):
                weight, length = at + o * inputs + i, 1.0
                square = along = metric.activity[index, 0] if i < inputs - 1 else 1.0
                if reads_inputs:
                    square = metric.moments.mean_squares[i]
                    along, length = axes.spreads[i], axes.lengths[i]
                mass = precision[weight] * length + own * coherence * along
                metric.root[weight] = 1 / math.sqrt(mass)
                stiffness[members[weight]] += own * square / precision[weight]
        passed_down = total * metric.activity[index, 1] / precision[at]
