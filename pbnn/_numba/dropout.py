"""The dropout objective of an `MLP`, with its batches, masks and Adam steps all in Numba."""

import math
from typing import NamedTuple

import numpy as np

from pbnn._numba.density import OUTPUTS, UNITS_AT, Density, potential_energy
from pbnn._numba.jit import allocating, compiled, entry_point
from pbnn._numba.likelihoods import noise_weight
from pbnn._numba.simd import BLOCK


class Trainer(NamedTuple):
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
        for column in range(trainer.x.shape[1]):
            density.x[block, column * BLOCK + at] = trainer.x[order[here], column]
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
        _drop(density.x[block], trainer.x.shape[1] * BLOCK, trainer.rate, rng)
        masks = density.masks[block]
        for at in range(len(masks)):
            masks[at] = 1.0
        for index in range(len(layers) - 1):
            count = layers[index, OUTPUTS] * BLOCK
            _drop(masks[layers[index, UNITS_AT] :], count, trainer.rate, rng)


@compiled
def _loss(density: Density, trainer: Trainer) -> float:
    """Fills the gradient. Both are sums over the batch, with its share of the prior."""
    size, noises, gradient = len(density.precision), len(trainer.noise_prior), trainer.gradient
    outputs, share = len(density.beta) if noises else 0, density.rows / len(trainer.x)
    for o in range(outputs):
        density.beta[o] = math.exp(trainer.parameters[size + o % noises])
    cost = potential_energy(density, trainer.parameters[:size], gradient[:size])
    for group in range(noises):
        prior = trainer.noise_prior[group]
        learned, shape, rate = prior[0], prior[1], prior[2]
        beta, squares = density.beta[group], 0.0
        for o in range(group, outputs, noises):
            for row in range(density.rows):
                block, at = row // BLOCK, o * BLOCK + row % BLOCK
                square = np.float64(density.y[block, at] - density.f[block, at]) ** 2
                squares += square * noise_weight(
                    density.likelihood, density.constants, beta * square
                )
        count = density.rows * (outputs // noises) / 2 + learned * share * (shape - 1)
        cost += learned * share * rate * beta - count * math.log(beta)
        gradient[size + group] = learned * (beta * (squares / 2 + share * rate) - count)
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
            math.sqrt(unbias * second[index]) + 1e-8
        )
        # A dead unit's weights decay for ever, and subnormal numbers are slow.
        trainer.parameters[index] = 0.0 if abs(moved) < 1e-12 else moved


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
