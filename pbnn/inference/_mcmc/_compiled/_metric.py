"""The mass matrix: a guess at the posterior's curvature from the scales and the inputs alone.

It never looks at the weights, so it may change with the scales at every iteration without
disturbing the target. For the first layer it is dense over the inputs. Turning the inputs makes
it, and the prior with it, diagonal, so that collinear columns cost nothing in each step.
"""

import math
from typing import NamedTuple

import numpy as np

from pbnn._compiled._density import (
    INPUTS,
    OUTPUTS,
    WEIGHTS_AT,
    Density,
    aligned_zeros,
    block_rows,
)
from pbnn._compiled._jit import compiled
from pbnn._compiled._layers import RELU, SIGMOID, multiply
from pbnn.inference._mcmc._compiled._trajectories import Phase, copy

MOST_TURNED_INPUTS = 128  # beyond this, the eigenvectors cost more than they save
_COHERENCE = 0.25


class Metric(NamedTuple):
    x: np.ndarray  # the inputs as they are; the density holds them turned
    second_moments: np.ndarray  # of the inputs and the constant; empty if they are not turned
    mean_squares: np.ndarray
    information: np.ndarray  # a row's typical curvature in each output
    axes: np.ndarray  # the columns are the turned axes, of unit prior variance
    packed_axes: np.ndarray
    spreads: np.ndarray  # the inputs' mean squares along the axes
    matrix: np.ndarray
    activity: np.ndarray  # per layer, the mean square of its inputs and of their slopes


def build_metric(density: Density, features: np.ndarray) -> Metric:
    inputs = features.shape[1] + 1
    mean_squares = np.append(np.einsum("ni,ni->i", features, features) / len(features), 1.0)
    turned = inputs if inputs <= MOST_TURNED_INPUTS else 0
    second_moments, x = np.ones((turned, turned)), density.x
    if turned:
        # einsum's sums do not depend on the number of threads, so neither do the draws.
        second_moments[:-1, :-1] = np.einsum("ni,nj->ij", features, features) / len(features)
        second_moments[-1, :-1] = second_moments[:-1, -1] = features.mean(0)
        x = aligned_zeros(*density.x.shape)
        x[:] = density.x
    return Metric(
        x=x,
        second_moments=second_moments,
        mean_squares=mean_squares,
        information=np.ones_like(density.beta),
        axes=np.zeros((turned, turned)),
        packed_axes=aligned_zeros(turned * turned),
        spreads=mean_squares.copy(),
        matrix=np.zeros((turned, turned)),
        activity=np.ones((len(density.layers), 2)),
    )


@compiled
def enter(density: Density, metric: Metric, phase: Phase, weights: np.ndarray) -> None:
    """Express the weights and `density.precision` in the turned axes, and set the mass."""
    copy(weights, phase.position)
    _estimate_activity(density, metric)
    inputs, precision, axes = len(metric.axes), density.precision, metric.axes
    if inputs:
        _find_axes(metric, precision)
        for block in range(len(density.x)):
            rows, one = block_rows(density, block), np.int64(1)
            source, target = metric.x[block], density.x[block]
            multiply(metric.packed_axes, one, inputs, source, inputs, target, inputs, rows)
        for at in range(0, inputs * density.layers[0, OUTPUTS], inputs):
            for axis in range(inputs):
                along = 0.0
                for i in range(inputs):
                    along += axes[i, axis] * precision[at + i] * weights[at + i]
                phase.position[at + axis] = along
            precision[at : at + inputs] = 1.0
    _set_reach(density, metric, phase.reach)


@compiled
def leave(density: Density, metric: Metric, phase: Phase, weights: np.ndarray) -> None:
    copy(phase.position, weights)
    inputs = len(metric.axes)
    for unit in range(density.layers[0, OUTPUTS]):
        for i in range(inputs):
            weight = 0.0
            for axis in range(inputs):
                weight += metric.axes[i, axis] * phase.position[unit * inputs + axis]
            weights[unit * inputs + i] = weight


@compiled
def _estimate_activity(density: Density, metric: Metric) -> None:
    """Carry the prior's variance up through the layers, roughly."""
    layers, precision, variance = density.layers, density.precision, 0.0
    for i in range(layers[0, INPUTS]):
        variance += metric.mean_squares[i] / precision[i]
    for index in range(1, len(layers)):
        if density.activation == RELU:
            square, slope = variance / 2, 0.5
        elif density.activation == SIGMOID:
            square, slope = (
                0.25 + 0.25 * variance / (4 + variance),
                1 / 16 / math.sqrt(1 + variance),
            )
        else:
            square, slope = variance / (1 + variance), 1 / math.sqrt(1 + 4 * variance)
        metric.activity[index, 0], metric.activity[index, 1] = square, slope
        at, units = layers[index, WEIGHTS_AT], layers[index, INPUTS] - 1
        variance = units * square / precision[at] + 1 / precision[at + units]


@compiled
def _set_reach(density: Density, metric: Metric, reach: np.ndarray) -> None:
    """Carry the likelihood's curvature down through the layers, and add the prior's.

    A layer's units can all pull one way, so a weight is charged a share of all theirs. The
    stable step is then about the same whether the prior or the data dominate.
    """
    layers, precision, last = density.layers, density.precision, len(density.layers) - 1
    passed_down = 0.0
    for index in range(last, -1, -1):
        at, inputs, total = layers[index, WEIGHTS_AT], layers[index, INPUTS], 0.0
        for o in range(layers[index, OUTPUTS]):
            curvature = density.rows * metric.information[o] if index == last else passed_down
            total += curvature
            units = (1 if index == last else layers[index, OUTPUTS]) * (inputs - 1 if index else 1)
            curvature *= max(1.0, _COHERENCE * units)
            for i in range(inputs):
                if index == 0:
                    square = metric.spreads[i]
                else:
                    square = metric.activity[index, 0] if i < inputs - 1 else 1.0
                weight = at + o * inputs + i
                reach[weight] = 1 / math.sqrt(precision[weight] + curvature * square)
        passed_down = total * metric.activity[index, 1] / precision[at]


@compiled
def _find_axes(metric: Metric, precision: np.ndarray) -> None:
    """Diagonalise the prior-scaled second moments by Jacobi's rotations.

    They stay accurate when ARD spreads the scales over many orders of magnitude, and unlike
    LAPACK they give the same bits under any number of threads.
    """
    matrix, axes, size = metric.matrix, metric.axes, len(metric.axes)
    for i in range(size):
        for j in range(size):
            matrix[i, j] = metric.second_moments[i, j] / math.sqrt(precision[i] * precision[j])
            axes[i, j] = 1 / math.sqrt(precision[j]) if i == j else 0.0
    for _ in range(8):
        is_diagonal = True
        for p in range(size):
            for q in range(p + 1, size):
                # The axes stay exactly orthogonal; what is left here only blurs the mass.
                if matrix[p, q] ** 2 > 1e-4 * abs(matrix[p, p] * matrix[q, q]) + 1e-30:
                    _rotate(matrix, axes, p, q)
                    is_diagonal = False
        if is_diagonal:
            break
    for i in range(size):
        metric.spreads[i] = max(matrix[i, i], 0.0)
        for j in range(i):
            axes[i, j], axes[j, i] = axes[j, i], axes[i, j]  # they were built as rows
    for i in range(size):
        for j in range(size):
            metric.packed_axes[i * size + j] = axes[i, j]


@compiled
def _rotate(matrix: np.ndarray, axes: np.ndarray, p: int, q: int) -> None:
    ratio = (matrix[q, q] - matrix[p, p]) / (2 * matrix[p, q])
    tangent = math.copysign(1.0, ratio) / (abs(ratio) + math.sqrt(1 + ratio * ratio))
    c = 1 / math.sqrt(1 + tangent * tangent)
    s = tangent * c
    for table in (matrix, axes):
        first, second = table[p], table[q]
        for k in range(len(first)):
            first[k], second[k] = c * first[k] - s * second[k], s * first[k] + c * second[k]
    for k in range(len(matrix)):
        a, b = matrix[k, p], matrix[k, q]
        matrix[k, p], matrix[k, q] = c * a - s * b, s * a + c * b
