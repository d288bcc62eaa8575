"""The energy that a trajectory follows, over non-centred weights and their scales together.

A mass matrix that followed a moving scale would make the move inexact. So each learnt scale has an
auxiliary variable near it, its reference scale, which stays fixed during a trajectory and which is
all that the mass reads. With r = scale / reference scale, log r has the density
∝ exp −(log r / window width)⁴, whose light tails keep the mass close to what suits the scale.

A position holds each weight divided by its group's r, and then each group's log r.
"""

import math
from typing import NamedTuple

import numpy as np

from pbnn._numba.density import Density, add_likelihood, dot
from pbnn._numba.gibbs import GammaPrecisions, Groups
from pbnn._numba.jit import compiled, pasted
from pbnn._numba.metric import Metric, set_weights_mass, to_force

EVERY_ROW = -1  # in place of a minibatch's number
# A wider window would mix faster, but the mass would suit the scales less, causing divergences.
_MAX_WINDOW_WIDTH = 0.4
# Rows × curvature. Beyond it the data hold the scales still, and moving them only costs step size.
_STIFF_DATA = 1e4
# A group with about this few weights gets more mass, since they may be far from their typical size.
_FEW_WEIGHTS = 8.0
# Two parts of a log scale's mass: the window's curvature at its edge, in 1/width², and twice the
# hyperprior's at the reference scale, in rate × precision.
_WINDOW_CURVATURE, _HYPERPRIOR_CURVATURE = 12, 8


class Hamiltonian(NamedTuple):
    """All that defines the energy during one trajectory."""

    density: Density
    metric: Metric
    groups: Groups
    reference_scale: GammaPrecisions  # one a group, as are the next two
    window_width: np.ndarray  # zero for a scale that does not move
    scale_ratio: np.ndarray  # r, at the position last evaluated
    batch_gradients: np.ndarray  # at the last pass over every row; empty without minibatches


@compiled
def to_position(
    system: Hamiltonian,
    weights: np.ndarray,
    alpha: np.ndarray,
    offsets: np.ndarray,
    position: np.ndarray,
    holds_scales: bool,
) -> None:
    """Set the reference scales, `offsets` window widths away, the mass, and the position."""
    density, groups, size = system.density, system.groups, len(weights)
    reference, data_stiffness = system.reference_scale, 1.0
    for information in system.metric.information:
        data_stiffness += density.rows * information / _STIFF_DATA
    for group in range(len(alpha)):
        is_free = reference.learned[group] and not holds_scales
        system.window_width[group] = _MAX_WINDOW_WIDTH / data_stiffness if is_free else 0.0
        position[size + group] = system.window_width[group] * offsets[group]
        system.scale_ratio[group] = math.exp(position[size + group])
        reference.value[group] = alpha[group] * system.scale_ratio[group] ** 2
    for index in range(size):
        group = groups.members[index]
        density.precision[index] = reference.value[group] * groups.multiplier[index]
        position[index] = weights[index] / system.scale_ratio[group]
    roots = system.metric.root[size:]
    set_weights_mass(density, system.metric, groups.members, roots)
    for group in range(len(alpha)):
        width, curvature = system.window_width[group], roots[group]
        mass = data_stiffness * (1 + _FEW_WEIGHTS / groups.sizes[group]) * curvature
        from_hyperprior = _HYPERPRIOR_CURVATURE * reference.rate[group] * reference.value[group]
        mass += from_hyperprior + _WINDOW_CURVATURE / width**2
        roots[group] = 1 / math.sqrt(mass) if width else 0.0


@compiled
def from_position(
    system: Hamiltonian,
    position: np.ndarray,
    weights: np.ndarray,
    alpha: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """The inverse of `to_position`."""
    for group in range(len(alpha)):
        if system.window_width[group]:
            offsets[group] = position[len(weights) + group] / system.window_width[group]
        system.scale_ratio[group] = math.exp(position[len(weights) + group])
        alpha[group] = system.reference_scale.value[group] / system.scale_ratio[group] ** 2
    for index in range(len(weights)):
        weights[index] = position[index] * system.scale_ratio[system.groups.members[index]]


@compiled
def potential(
    system: Hamiltonian, position: np.ndarray, force: np.ndarray, batch: int | np.int64
) -> float:
    """Fills `force`. On a minibatch that is an estimate, and the energy is meaningless."""
    density, reference, scale_ratio = system.density, system.reference_scale, system.scale_ratio
    members, size = system.groups.members, len(system.groups.members)
    for group in range(len(scale_ratio)):
        scale_ratio[group] = math.exp(position[size + group])
    for index in range(size):  # an unsigned index spares a test for negatives
        density.weights[index] = position[index] * scale_ratio[np.uint64(members[index])]
    force[:] = 0.0
    cost = _likelihood(system, force, int(batch))
    scale_force, prior, precision = force[size:], 0.0, density.precision
    for index in range(size):
        member, weight = np.uint64(members[index]), position[index]
        slope = force[index] * scale_ratio[member]
        scale_force[member] += slope * weight
        force[index] = slope + precision[index] * weight
        prior += precision[index] * weight**2
    for group in range(len(scale_ratio)):
        if system.window_width[group]:
            log_ratio, window = position[size + group], 1 / system.window_width[group] ** 4
            shape, scaled = reference.shape[group], reference.rate[group] * reference.value[group]
            scaled /= scale_ratio[group] ** 2
            log_alpha = math.log(reference.value[group]) - 2 * log_ratio
            cost += scaled - shape * log_alpha + window * log_ratio**4
            scale_force[group] += 2 * (shape - scaled) + 4 * window * log_ratio**3
    to_force(system.metric, force)
    return cost + 0.5 * prior


@pasted
def _likelihood(system: Hamiltonian, gradient: np.ndarray, batch: int) -> float:
    """A minibatch corrects the last whole gradient by how much its own has changed since."""
    density, stored = system.density, system.batch_gradients
    blocks, batches, cost = len(density.x), len(stored) - 1, 0.0
    if batches < 2:
        return add_likelihood(density, np.int64(0), blocks, gradient)
    whole = stored[batches]
    if batch != EVERY_ROW:
        own = stored[batch]
        add_likelihood(
            density, batch * blocks // batches, (batch + 1) * blocks // batches, gradient
        )
        for index in range(len(whole)):
            gradient[index] = whole[index] + batches * (gradient[index] - own[index])
        return cost
    stored[:] = 0.0
    for one in range(batches):
        own = stored[one]
        cost += add_likelihood(density, one * blocks // batches, (one + 1) * blocks // batches, own)
        for index in range(len(whole)):
            whole[index] += own[index]
            gradient[index] = whole[index]
    return cost


@compiled
def kinetic(momentum: np.ndarray) -> float:
    return 0.5 * dot(momentum, momentum)
