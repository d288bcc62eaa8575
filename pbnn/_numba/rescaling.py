"""Metropolis moves that stretch a group's weights and its scale together.

Given its weights, a scale is pinned down, so Gibbs steps move it slowly. Where the data care
little for a group, as for an irrelevant input, this move takes long strides instead.
"""

import math

import numpy as np

from pbnn._numba.density import Density, potential_energy
from pbnn._numba.gibbs import Scales
from pbnn._numba.jit import compiled

_MOST_MOVES = 12  # in one iteration; each costs a leapfrog step
_LARGEST_LOG_STRETCH = 0.8  # proposals are cubed, so that most are far smaller
RESCALING_UNIFORMS = 1 + 2 * _MOST_MOVES


@compiled
def rescale(
    density: Density,
    scales: Scales,
    members: np.ndarray,
    weights: np.ndarray,
    scratch: np.ndarray,
    uniforms: np.ndarray,
) -> None:
    """`members` holds each weight's group. `density.precision` is kept in step with the scales."""
    groups, current = len(scales.value), math.nan
    first = int(uniforms[0] * groups)
    for move in range(min(groups, _MOST_MOVES)):
        group = (first + move) % groups
        if not scales.learned[group]:
            continue
        if math.isnan(current):
            current = potential_energy(density, weights, scratch)
        log_stretch = _LARGEST_LOG_STRETCH * (2 * uniforms[1 + 2 * move] - 1) ** 3
        before = scales.value[group]
        _stretch(density, scales, members, weights, group, math.exp(log_stretch))
        proposed = potential_energy(density, weights, scratch)
        # The weights' own prior cancels with the Jacobian, which leaves the log precision's.
        gain = -2 * log_stretch * scales.shape[group] - scales.rate[group] * (
            scales.value[group] - before
        )
        if math.log(uniforms[2 + 2 * move]) < current - proposed + gain:  # NaN is rejected
            current = proposed
        else:
            _stretch(density, scales, members, weights, group, math.exp(-log_stretch))


@compiled
def _stretch(
    density: Density,
    scales: Scales,
    members: np.ndarray,
    weights: np.ndarray,
    group: int,
    by: float,
) -> None:
    scales.value[group] /= by * by
    for index in range(len(weights)):
        if members[index] == group:
            weights[index] *= by
            density.precision[index] /= by * by
