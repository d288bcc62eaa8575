"""The mass matrix: a guess at the posterior's curvature from the scales and the inputs alone.

It never looks at the weights, so it may change with the scales at every iteration without
disturbing the target. For the first layer it is dense over the inputs. Rotating the inputs makes
it, and the prior with it, diagonal, so that collinear columns cost nothing in each step.
"""

import math
from typing import NamedTuple

import numpy as np

from pbnn._numba.activations import mean_squares
from pbnn._numba.density import (
    INPUTS,
    OUTPUTS,
    WEIGHTS_AT,
    Density,
    aligned_zeros,
    block_rows,
)
from pbnn._numba.jit import compiled
from pbnn._numba.layers import multiply
from pbnn._numba.trajectories import Workspace, copy

MOST_ROTATED_INPUTS = 128  # beyond this, the eigenvectors cost more than they save
_COHERENCE = 0.25  # the share of a layer's units that are assumed to pull in one direction


class Metric(NamedTuple):
    x: np.ndarray  # the inputs as they are; the density holds them rotated
    second_moments: np.ndarray  # of the inputs and the constant; empty if they are not rotated
    mean_squares: np.ndarray
    information: np.ndarray  # a row's typical curvature in each output
    noise_terms: np.ndarray  # each output's weight and known variance, if the noise gives that
    skip_spreads: np.ndarray  # the mean squares of the linear path's inputs
    axes: np.ndarray  # the columns are the rotated axes, of unit prior variance
    packed_axes: np.ndarray  # the same in float32
    spreads: np.ndarray  # the inputs' mean squares along the axes
    matrix: np.ndarray  # scratch space for finding the axes
    activity: np.ndarray  # per layer, the mean square of its inputs and of their slopes


def build_metric(
    density: Density, features: np.ndarray, noise_terms: np.ndarray, skip_spreads: np.ndarray
) -> Metric:
    inputs = features.shape[1] + 1
    squares = np.append(np.einsum("ni,ni->i", features, features) / len(features), 1.0)
    rotated = inputs if inputs <= MOST_ROTATED_INPUTS else 0
    second_moments, x = np.ones((rotated, rotated)), density.x
    if rotated:
        # einsum's sums do not depend on the number of threads, so neither do the draws.
        second_moments[:-1, :-1] = np.einsum("ni,nj->ij", features, features) / len(features)
        second_moments[-1, :-1] = second_moments[:-1, -1] = features.mean(0)
        x = aligned_zeros(*density.x.shape)
        x[:] = density.x
    return Metric(
        x=x,
        second_moments=second_moments,
        mean_squares=squares,
        information=np.ones(density.layers[-1, OUTPUTS]),
        noise_terms=noise_terms,
        skip_spreads=skip_spreads,
        axes=np.zeros((rotated, rotated)),
        packed_axes=aligned_zeros(rotated * rotated),
        spreads=squares.copy(),
        matrix=np.zeros((rotated, rotated)),
        activity=np.ones((len(density.layers), 2)),
    )


@compiled
def follow_noise(metric: Metric, beta: np.ndarray) -> None:
    for o in range(len(metric.noise_terms)):
        variance = 1 / beta[min(o, len(beta) - 1)] + metric.noise_terms[o, 1]
        metric.information[o] = metric.noise_terms[o, 0] / variance


@compiled
def rotate_into_axes(
    density: Density, metric: Metric, workspace: Workspace, weights: np.ndarray
) -> None:
    """Express the weights and `density.precision` in the rotated axes, and set the mass."""
    copy(weights, workspace.position)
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
                workspace.position[at + axis] = along
            precision[at : at + inputs] = 1.0
    _set_inverse_mass(density, metric, workspace.inverse_mass_root)


@compiled
def rotate_back(
    density: Density, metric: Metric, workspace: Workspace, weights: np.ndarray
) -> None:
    copy(workspace.position, weights)
    inputs = len(metric.axes)
    for unit in range(density.layers[0, OUTPUTS]):
        for i in range(inputs):
            weight = 0.0
            for axis in range(inputs):
                weight += metric.axes[i, axis] * workspace.position[unit * inputs + axis]
            weights[unit * inputs + i] = weight


@compiled
def _estimate_activity(density: Density, metric: Metric) -> None:
    """Carry the prior's variance up through the layers, roughly."""
    layers, precision, variance = density.layers, density.precision, 0.0
    for i in range(layers[0, INPUTS]):
        variance += metric.mean_squares[i] / precision[i]
    for index in range(1, density.depth):
        square, slope = mean_squares(density.activation, variance)
        metric.activity[index, 0], metric.activity[index, 1] = square, slope
        at, units = layers[index, WEIGHTS_AT], layers[index, INPUTS] - 1
        variance = units * square / precision[at] + 1 / precision[at + units]


@compiled
def _set_inverse_mass(density: Density, metric: Metric, inverse_mass_root: np.ndarray) -> None:
    """Carry the likelihood's curvature down through the layers, and add the prior's.

    A layer's units can move together, which stiffens each weight beyond its own curvature.
    Allowing for that keeps the stable step the same whether the prior or the data dominate.
    """
    layers, precision, last = density.layers, density.precision, density.depth - 1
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
                inverse_mass_root[weight] = 1 / math.sqrt(precision[weight] + curvature * square)
        passed_down = total * metric.activity[index, 1] / precision[at]
    for o in range(layers[last, OUTPUTS]):
        for i in range(len(metric.skip_spreads)):
            weight = layers[-1, WEIGHTS_AT] + o * len(metric.skip_spreads) + i
            curvature = density.rows * metric.information[o] * metric.skip_spreads[i]
            inverse_mass_root[weight] = 1 / math.sqrt(precision[weight] + curvature)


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
                    _jacobi_rotation(matrix, axes, p, q)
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
def _jacobi_rotation(matrix: np.ndarray, axes: np.ndarray, p: int, q: int) -> None:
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
