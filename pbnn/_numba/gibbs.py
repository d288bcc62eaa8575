"""Exact draws of the precisions given the weights, from their conjugate Gamma posteriors."""

from typing import NamedTuple

import numpy as np

from pbnn._numba.density import Density
from pbnn._numba.jit import allocating
from pbnn._numba.likelihoods import draw_noise_weight
from pbnn._numba.simd import BLOCK


class Scales(NamedTuple):
    """Precisions, and the group of each thing that they govern: a weight, or an output."""

    value: np.ndarray
    learned: np.ndarray
    shape: np.ndarray
    rate: np.ndarray
    group: np.ndarray
    counts: np.ndarray  # the number of values that each precision governs
    squares: np.ndarray  # scratch space for their sum of squares


@allocating
def _draw(scales: Scales, rng: np.random.Generator) -> None:
    for group in range(len(scales.value)):
        if scales.learned[group]:
            shape = scales.shape[group] + scales.counts[group] / 2
            rate = scales.rate[group] + scales.squares[group] / 2
            scales.value[group] = rng.standard_gamma(shape) / rate
        scales.squares[group] = 0.0


@allocating
def draw_prior_precisions(
    scales: Scales, weights: np.ndarray, multiplier: np.ndarray, rng: np.random.Generator
) -> None:
    for index in range(len(weights)):
        scales.squares[scales.group[index]] += multiplier[index] * weights[index] ** 2
    _draw(scales, rng)


@allocating
def draw_noise_precisions(scales: Scales, density: Density, rng: np.random.Generator) -> None:
    """`density.f` must hold the outputs at the current weights."""
    for o in range(len(scales.group)):
        group = scales.group[o]
        for row in range(density.rows if scales.learned[group] else 0):
            block, at = row // BLOCK, o * BLOCK + row % BLOCK
            square = np.float64(density.y[block, at] - density.f[block, at]) ** 2
            scaled = scales.value[group] * square
            weight = draw_noise_weight(density.likelihood, density.constants, scaled, rng)
            scales.squares[group] += square * weight
    _draw(scales, rng)
