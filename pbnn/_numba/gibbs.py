"""Draws of the precisions given the weights, each of which leaves the posterior as it is."""

import math
from typing import NamedTuple

import numpy as np

from pbnn._numba.density import Density, likelihood_cost
from pbnn._numba.jit import allocating, compiled

# The slice sampler's interval, in the log precision. It steps out to at most this many widths,
# and stops shrinking where rounding would keep it from ever ending.
_SLICE_WIDTH, _MAX_WIDTHS, _MIN_INTERVAL = 1.0, 30, 1e-12


class GammaPrecisions(NamedTuple):
    """Precisions, with their Gamma hyperpriors."""

    value: np.ndarray
    learned: np.ndarray
    shape: np.ndarray
    rate: np.ndarray


class Groups(NamedTuple):
    """Weight i has the precision of the group `members[i]`, times `multiplier[i]`."""

    members: np.ndarray
    multiplier: np.ndarray
    sizes: np.ndarray


@allocating
def draw_prior_precisions(
    scales: GammaPrecisions, groups: Groups, weights: np.ndarray, rng: np.random.Generator
) -> None:
    """From their conjugate Gamma posteriors."""
    squares = np.zeros(len(scales.value))
    for index in range(len(weights)):
        squares[groups.members[index]] += groups.multiplier[index] * weights[index] ** 2
    for group in range(len(squares)):
        if scales.learned[group]:
            shape = scales.shape[group] + groups.sizes[group] / 2
            scales.value[group] = rng.standard_gamma(shape) / (
                scales.rate[group] + squares[group] / 2
            )


@allocating
def draw_noise_precisions(
    scales: GammaPrecisions, density: Density, rng: np.random.Generator
) -> None:
    """By slice sampling (Neal 2003), which suits any likelihood and never runs the network.

    `density.f` must hold the outputs at the current weights.
    """
    for index in range(len(scales.value)):
        if not scales.learned[index]:
            continue
        start = math.log(scales.value[index])
        ceiling = _cost(scales, density, index, start) - math.log(rng.random())
        low = start - _SLICE_WIDTH * rng.random()
        high, to_left = low + _SLICE_WIDTH, int(_MAX_WIDTHS * rng.random())
        for _ in range(to_left):
            if not _cost(scales, density, index, low) < ceiling:
                break
            low -= _SLICE_WIDTH
        for _ in range(_MAX_WIDTHS - 1 - to_left):
            if not _cost(scales, density, index, high) < ceiling:
                break
            high += _SLICE_WIDTH
        while True:
            tried = low + (high - low) * rng.random()
            if _cost(scales, density, index, tried) < ceiling or high - low < _MIN_INTERVAL:
                break
            low, high = (tried, high) if tried < start else (low, tried)
        scales.value[index] = density.likelihood.beta[index]


@compiled
def _cost(scales: GammaPrecisions, density: Density, index: int, log_beta: float) -> float:
    """The negative log posterior of one log precision, which it leaves in the density."""
    density.likelihood.beta[index] = beta = math.exp(log_beta)
    return likelihood_cost(density) + scales.rate[index] * beta - scales.shape[index] * log_beta
