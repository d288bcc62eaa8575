"""Exact draws of the precisions given the weights, from their conjugate Gamma posteriors."""

from typing import NamedTuple

import numpy as np

from pbnn._compiled._density import Density
from pbnn._compiled._derivatives import STUDENT_T
from pbnn._compiled._jit import allocating
from pbnn._compiled._layers import BLOCK
from pbnn.models._scales import Precisions


class Scales(NamedTuple):
    """Precisions, and the group of each thing that they govern: a weight, or an output."""

    value: np.ndarray
    learned: np.ndarray
    shape: np.ndarray
    rate: np.ndarray
    group: np.ndarray
    counts: np.ndarray
    squares: np.ndarray


def build_scales(prior: Precisions, start: np.ndarray, group: np.ndarray, each: int) -> Scales:
    """`each` is the number of values behind one entry of `group`."""
    counts = each * np.bincount(group, minlength=len(prior))
    learned, shape, rate = (
        part.numpy().copy() for part in (prior.learned, prior.shape, prior.rate)
    )
    return Scales(start.copy(), learned, shape, rate, group, counts, np.zeros(len(prior)))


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
            if density.derivative == STUDENT_T:
                # Student's t is a Gaussian whose precision has a Gamma factor: draw that first.
                df = density.constants[0]
                square *= 2 * rng.standard_gamma((df + 1) / 2) / (df + scales.value[group] * square)
            scales.squares[group] += square
    _draw(scales, rng)
