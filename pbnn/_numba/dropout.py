"""The dropout objective of an `MLP`, with its batches, masks and Adam steps all in Numba."""

import math
from typing import NamedTuple

import numpy as np

from pbnn._numba.density import Density, likelihood_cost, likelihood_normaliser, potential_energy
from pbnn._numba.jit import allocating, compiled, entry_point, pasted
from pbnn._numba.layers import IS_OUTPUT, OUTPUTS, UNITS_AT
from pbnn._numba.simd import BLOCK

# A central difference in a log precision: its step, and each point's offset and coefficient.
# float32's rounding would swamp a much smaller step.
_DIFFERENCE_STEP = 0.05
_STENCIL = ((-2.0, 1 / 12), (-1.0, -2 / 3), (1.0, 2 / 3), (2.0, -1 / 12))
_ADAM_EPSILON = 1e-8  # torch's default
# Smaller weights become zero: a dead unit's decay for ever, and subnormal numbers are slow.
_MIN_WEIGHT = 1e-12


class Trainer(NamedTuple):
    """The training rows, the parameters and the state of Adam."""

    x: np.ndarray  # every row; the density holds one batch
    y: np.ndarray
    order: np.ndarray  # the shuffle of the rows
    parameters: np.ndarray  # the weights, then the log noise precisions
    gradient: np.ndarray
    moments: np.ndarray  # Adam's two
    noise_prior: np.ndarray  # for each noise: whether it is learnt, its shape and its rate
    rate: float
    decays: tuple[float, float]  # of Adam's moments


@allocating
def _load_batch(density: Density, trainer: Trainer, step: int, rng: np.random.Generator) -> None:
    """The next rows of a shuffle, which is made as it is used."""
    order = trainer.order
    first = step % (len(order) // density.rows) * density.rows
    for row in range(density.rows):
        here = first + row
        other = here + int(rng.random() * (len(order) - here))
        order[here], order[other] = order[other], order[here]
        block, at = row // BLOCK, row % BLOCK
        for reader in range(density.x.shape[1]):
            for column in range(trainer.x.shape[1]):
                density.x[block, reader, column * BLOCK + at] = trainer.x[order[here], column]
        for column in range(trainer.y.shape[1]):
            density.y[block, column * BLOCK + at] = trainer.y[order[here], column]


@allocating
def _drop(units: np.ndarray, count: int, rate: float, rng: np.random.Generator) -> None:
    """Zero each of the first `count` values at this rate, by drawing the gaps between zeros."""
    stride = -1 / math.log1p(-rate)
    at = np.floor(stride * rng.standard_exponential())
    while at < count:
        units[int(at)] = 0.0
        at += 1 + np.floor(stride * rng.standard_exponential())


@allocating
def _draw_masks(density: Density, trainer: Trainer, rng: np.random.Generator) -> None:
    layers = density.layers
    for block in range(len(density.x)):
        for reader in range(density.x.shape[1]):
            _drop(density.x[block, reader], trainer.x.shape[1] * BLOCK, trainer.rate, rng)
        masks = density.masks[block]
        for at in range(len(masks)):
            masks[at] = 1.0
        for index in range(len(layers)):
            if not layers[index, IS_OUTPUT]:
                count = layers[index, OUTPUTS] * BLOCK
                _drop(masks[layers[index, UNITS_AT] :], count, trainer.rate, rng)


@pasted
def _loss(density: Density, trainer: Trainer) -> float:
    """Fills the gradient. Both are sums over the batch, with its share of the prior."""
    size, beta, gradient = len(density.precision), density.likelihood.beta, trainer.gradient
    for index in range(len(beta)):
        beta[index] = math.exp(trainer.parameters[size + index])
    cost = potential_energy(density, trainer.parameters[:size], gradient[:size])
    cost, share = cost + likelihood_normaliser(density), density.rows / len(trainer.x)
    for index in range(len(beta)):
        prior, here, slope = trainer.noise_prior[index], beta[index], 0.0
        if prior[0]:
            shape, rate = prior[1], prior[2]
            cost += share * (rate * here - (shape - 1) * math.log(here))
            # A central difference, which suits any likelihood and never runs the network.
            for steps, coefficient in _STENCIL:
                beta[index] = here * math.exp(steps * _DIFFERENCE_STEP)
                slope += coefficient * likelihood_cost(density) / _DIFFERENCE_STEP
            beta[index], slope = here, slope + share * (rate * here - (shape - 1))
        gradient[size + index] = slope
    return cost


@compiled
def _adam(trainer: Trainer, rows: int, step: int, lr: float) -> None:
    first, second = trainer.moments[0], trainer.moments[1]
    first_decay, second_decay = trainer.decays
    step_size = lr / (1 - first_decay ** (step + 1.0))
    unbias, per_row = 1 / (1 - second_decay ** (step + 1.0)), 1 / rows
    for index in range(len(first)):
        slope = trainer.gradient[index] * per_row
        first[index] += (1 - first_decay) * (slope - first[index])
        second[index] += (1 - second_decay) * (slope * slope - second[index])
        moved = trainer.parameters[index] - step_size * first[index] / (
            math.sqrt(unbias * second[index]) + _ADAM_EPSILON
        )
        trainer.parameters[index] = 0.0 if abs(moved) < _MIN_WEIGHT else moved


@entry_point
def descend(
    density: Density,
    trainer: Trainer,
    batches: np.random.Generator,
    masks: np.random.Generator,
    first_step: int,
    rates: np.ndarray,
    losses: np.ndarray,
) -> None:
    """One step for each learning rate."""
    for index in range(len(rates)):
        _load_batch(density, trainer, first_step + index, batches)
        _draw_masks(density, trainer, masks)
        losses[index] = _loss(density, trainer) / density.rows
        _adam(trainer, density.rows, first_step + index, rates[index])
