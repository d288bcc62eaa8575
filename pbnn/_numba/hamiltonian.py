"""The energy that a trajectory follows, over non-centred weights and their scales together.

A mass matrix that followed a moving scale would make the move inexact. So each learnt scale has an
auxiliary variable near it, its reference scale, which stays fixed during a trajectory and which is
all that the mass reads. With r = scale / reference scale, log r has the density
∝ exp −(log r / window width)⁴, whose light tails keep the mass close to what suits the scale.

A position holds each weight divided by its group's r, and then each group's log r.
"""

import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pbnn._numba.density import Density, add_likelihood, dot
from pbnn._numba.gibbs import GammaPrecisions, Groups
from pbnn._numba.jit import compiled, pasted, reordered
from pbnn._numba.likelihoods import is_proportional_to_beta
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
_MIN_RUN = 12  # weights with one prior, which repay the start of a loop on vectors


class Hamiltonian(NamedTuple):
    """All that defines the energy during one trajectory."""

    density: Density
    metric: Metric
    groups: Groups
    runs: np.ndarray  # as `runs_of` gives them
    reference_scale: GammaPrecisions  # one a group, as are the next two
    window_width: np.ndarray  # zero for a scale that does not move
    scale_ratio: np.ndarray  # r, at the position last evaluated
    batch_gradients: np.ndarray  # at the last pass over every row; empty without minibatches
    last_pass: np.ndarray  # its cost, beta and weights; NaN until there has been one


def runs_of(groups: Groups) -> np.ndarray:
    """The weights in stretches: each one's start and end, and whether they all share a prior."""
    changes = np.flatnonzero((np.diff(groups.members) != 0) | (np.diff(groups.multiplier) != 0))
    runs: list[list[int]] = []
    for start, stop in pairwise([0, *(changes + 1), len(groups.members)]):
        is_long = stop - start >= _MIN_RUN
        if runs and not (is_long or runs[-1][2]):
            runs[-1][1] = stop
        else:
            runs.append([start, stop, is_long])
    return np.array(runs, np.int64)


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
    _scale_weights(system.runs, members, scale_ratio, position, density.weights)
    force[:] = 0.0
    cost, scale_force = _likelihood(system, force, int(batch)), force[size:]
    prior = _add_prior(system.runs, members, scale_ratio, position, density.precision, force)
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


@compiled
def _scale_weights(
    runs: np.ndarray,
    members: np.ndarray,
    ratios: np.ndarray,
    position: np.ndarray,
    weights: np.ndarray,
) -> None:
    for run in range(len(runs)):
        # Unsigned indices spare a test for negatives, which would keep the loops from vectors.
        start, stop = np.uint64(runs[run, 0]), np.uint64(runs[run, 1])
        if runs[run, 2]:
            ratio = ratios[members[start]]
            for index in range(start, stop):
                weights[index] = position[index] * ratio
        else:
            for index in range(start, stop):
                weights[index] = position[index] * ratios[np.uint64(members[index])]


@reordered
def _add_prior(
    runs: np.ndarray,
    members: np.ndarray,
    ratios: np.ndarray,
    position: np.ndarray,
    precision: np.ndarray,
    force: np.ndarray,
) -> float:
    """Turn the likelihood's gradient in the weights into the force on the position.

    Returns twice the prior's energy.
    """
    scale_force, prior = force[len(members) :], 0.0
    for run in range(len(runs)):
        start, stop = np.uint64(runs[run, 0]), np.uint64(runs[run, 1])
        if runs[run, 2]:
            ratio, shared, pull, squares = ratios[members[start]], precision[start], 0.0, 0.0
            for index in range(start, stop):
                slope, weight = force[index] * ratio, position[index]
                force[index] = slope + shared * weight
                pull, squares = pull + slope * weight, squares + weight * weight
            scale_force[members[start]] += pull
            prior += shared * squares
        else:
            for index in range(start, stop):
                member, weight = np.uint64(members[index]), position[index]
                slope = force[index] * ratios[member]
                scale_force[member] += slope * weight
                force[index] = slope + precision[index] * weight
                prior += precision[index] * weight * weight
    return prior


@pasted
def _likelihood(system: Hamiltonian, gradient: np.ndarray, batch: int) -> float:
    """A minibatch corrects the last whole gradient by how much its own has changed since.

    A trajectory mostly starts where the last one ended, whose pass over every row then serves
    again. A noise that only multiplies the cost is left out of what is stored, so that it may move.
    """
    density, stored, beta = system.density, system.batch_gradients, system.density.likelihood.beta
    blocks, batches = len(density.x), len(stored) - 1
    if batches < 2:
        return add_likelihood(density, np.int64(0), blocks, gradient)
    whole, factor, is_left_out = stored[batches], 1.0, is_proportional_to_beta(density.likelihood)
    if is_left_out:
        factor, beta[0] = beta[0], 1.0
    if batch != EVERY_ROW:
        own = stored[batch]
        add_likelihood(
            density, batch * blocks // batches, (batch + 1) * blocks // batches, gradient
        )
        for index in range(len(whole)):
            gradient[index] = factor * (whole[index] + batches * (gradient[index] - own[index]))
    else:
        if _note_changes(system.last_pass[1:], beta, density.weights):
            stored[:], system.last_pass[0] = 0.0, 0.0
            for one in range(batches):
                own, start, stop = (
                    stored[one],
                    one * blocks // batches,
                    (one + 1) * blocks // batches,
                )
                system.last_pass[0] += add_likelihood(density, start, stop, own)
                for index in range(len(whole)):
                    whole[index] += own[index]
        for index in range(len(whole)):
            gradient[index] = factor * whole[index]
    if is_left_out:
        beta[0] = factor
    return factor * system.last_pass[0]


@compiled
def _note_changes(last: np.ndarray, beta: np.ndarray, weights: np.ndarray) -> bool:
    """Whether these differ from `last`, which then takes them."""
    has_changed = False
    for index in range(len(last)):
        value = beta[index] if index < len(beta) else weights[index - len(beta)]
        has_changed, last[index] = has_changed or value != last[index], value
    return has_changed


@compiled
def kinetic(momentum: np.ndarray) -> float:
    return 0.5 * dot(momentum, momentum)
