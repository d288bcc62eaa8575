"""The energy that a trajectory follows, over non-centred weights and their scales together.

Every learnt log scale has a tether near it, which each iteration places anew. A position holds
each weight as it would be at the tether's scale, and then each group's log stretch from there,
whose density is ∝ exp −(stretch/slack)⁴. The mass matrix reads the tethers alone, so it suits the
scales and yet the move is exact. The light tails keep it from ever suiting them badly.
"""

import math
from typing import NamedTuple

import numpy as np

from pbnn._numba.density import Density, add_likelihood, dot
from pbnn._numba.gibbs import Groups, Scales
from pbnn._numba.jit import compiled, pasted
from pbnn._numba.metric import Metric, set_weights_mass, to_force

EVERY_ROW = -1
# More slack would mix faster, but the mass would suit the scales less, and trajectories diverge.
_MAX_SLACK = 0.4
# Rows × curvature. Beyond it the data hold the scales still, and moving them only costs step size.
_STIFF_DATA = 1e4
_FEW_WEIGHTS = 8.0  # a small group's weights may be far from their typical size


class Hamiltonian(NamedTuple):
    density: Density
    metric: Metric
    groups: Groups
    tethers: Scales
    slack: np.ndarray  # one a group, as is the next; zero for a fixed scale
    stretch: np.ndarray
    batch_gradients: np.ndarray  # at the last pass over every row; empty without minibatches


@compiled
def tether(
    system: Hamiltonian,
    weights: np.ndarray,
    alpha: np.ndarray,
    offsets: np.ndarray,
    position: np.ndarray,
    is_held: bool,
) -> None:
    """Place the tethers, `offsets` slacks away. Set the mass, and fill in the position."""
    density, groups, tethers, size = system.density, system.groups, system.tethers, len(weights)
    firmness = 1.0
    for information in system.metric.information:
        firmness += density.rows * information / _STIFF_DATA
    for group in range(len(alpha)):
        is_free = tethers.learned[group] and not is_held
        system.slack[group] = _MAX_SLACK / firmness if is_free else 0.0
        position[size + group] = system.slack[group] * offsets[group]
        system.stretch[group] = math.exp(position[size + group])
        tethers.value[group] = alpha[group] * system.stretch[group] ** 2
    for index in range(size):
        group = groups.members[index]
        density.precision[index] = tethers.value[group] * groups.multiplier[index]
        position[index] = weights[index] / system.stretch[group]
    roots = system.metric.root[size:]
    set_weights_mass(density, system.metric, groups.members, roots)
    for group in range(len(alpha)):
        slack, stiffness = system.slack[group], roots[group]
        mass = firmness * (1 + _FEW_WEIGHTS / groups.sizes[group]) * stiffness
        mass += 8 * tethers.rate[group] * tethers.value[group] + 12 / slack**2
        roots[group] = 1 / math.sqrt(mass) if slack else 0.0


@compiled
def release(
    system: Hamiltonian,
    position: np.ndarray,
    weights: np.ndarray,
    alpha: np.ndarray,
    offsets: np.ndarray,
) -> None:
    """The inverse of `tether`."""
    for group in range(len(alpha)):
        if system.slack[group]:
            offsets[group] = position[len(weights) + group] / system.slack[group]
        system.stretch[group] = math.exp(position[len(weights) + group])
        alpha[group] = system.tethers.value[group] / system.stretch[group] ** 2
    for index in range(len(weights)):
        weights[index] = position[index] * system.stretch[system.groups.members[index]]


@compiled
def potential(
    system: Hamiltonian, position: np.ndarray, force: np.ndarray, batch: int | np.int64
) -> float:
    """Fills `force`. On a minibatch that is an estimate, and the energy is meaningless."""
    density, tethers, stretch = system.density, system.tethers, system.stretch
    members, size = system.groups.members, len(system.groups.members)
    for group in range(len(stretch)):
        stretch[group] = math.exp(position[size + group])
    for index in range(size):  # an unsigned index spares a test for negatives
        density.weights[index] = position[index] * stretch[np.uint64(members[index])]
    force[:] = 0.0
    cost = _likelihood(system, force, int(batch))
    pull, prior, precision = force[size:], 0.0, density.precision
    for index in range(size):
        member, weight = np.uint64(members[index]), position[index]
        slope = force[index] * stretch[member]
        pull[member] += slope * weight
        force[index] = slope + precision[index] * weight
        prior += precision[index] * weight**2
    for group in range(len(stretch)):
        if system.slack[group]:
            log_stretch, spring = position[size + group], 1 / system.slack[group] ** 4
            shape, scaled = tethers.shape[group], tethers.rate[group] * tethers.value[group]
            scaled /= stretch[group] ** 2
            log_alpha = math.log(tethers.value[group]) - 2 * log_stretch
            cost += scaled - shape * log_alpha + spring * log_stretch**4
            pull[group] += 2 * (shape - scaled) + 4 * spring * log_stretch**3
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
