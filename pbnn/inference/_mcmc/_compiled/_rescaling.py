"""Metropolis moves that stretch a group's weights and its scale together.

Given its weights, a scale is pinned down, so Gibbs steps move it slowly. Where the data care
little for a group, as for an irrelevant input, this move takes long strides instead.
"""

import math

import numpy as np

from pbnn._compiled._density import Density, energy
from pbnn._compiled._jit import compiled
from pbnn.inference._mcmc._compiled._gibbs import Scales

MOST_MOVES = 12  # in one iteration; each costs a leapfrog step
_LARGEST_LOG_STRETCH = 0.8


@compiled
def rescale(
    density: Density, scales: Scales, weights: np.ndarray, scratch: np.ndarray, uniforms: np.ndarray
) -> None:
    """`uniforms` holds 1 + 2 × MOST_MOVES values. `density.precision` is kept in step."""
    groups, current = len(scales.value), math.nan
    first = int(uniforms[0] * groups)
    for move in range(min(groups, MOST_MOVES)):
        group = (first + move) % groups
        if not scales.learned[group]:
            continue
        if math.isnan(current):
            current = energy(density, weights, scratch)
        log_stretch = _LARGEST_LOG_STRETCH * (2 * uniforms[1 + 2 * move] - 1) ** 3
        before = scales.value[group]
        _stretch(density, scales, weights, group, math.exp(log_stretch))
        proposed = energy(density, weights, scratch)
        # The weights' own prior cancels with the Jacobian, which leaves the log precision's.
        gain = -2 * log_stretch * scales.shape[group] - scales.rate[group] * (
            scales.value[group] - before
        )
        if math.log(uniforms[2 + 2 * move]) < current - proposed + gain:  # false of NaN
            current = proposed
        else:
            _stretch(density, scales, weights, group, math.exp(-log_stretch))


@compiled
def _stretch(density: Density, scales: Scales, weights: np.ndarray, group: int, by: float) -> None:
    scales.value[group] /= by * by
    for index in range(len(weights)):
        if scales.group[index] == group:
            weights[index] *= by
            density.precision[index] /= by * by
