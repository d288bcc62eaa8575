"""The dropout objective of an `MLP`, with its batches, masks and Adam steps all in Numba."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from pbnn._compiled._density import (
    OUTPUTS,
    UNITS_AT,
    Density,
    aligned_zeros,
    build_density,
    energy,
    noise_weight,
    target_table,
    weight_order,
)
from pbnn._compiled._jit import allocating, announced, compiled, entry_point
from pbnn._compiled._layers import BLOCK
from pbnn._progress import Monitor
from pbnn.inference._descent import ADAM_DECAYS, Descent, Trained
from pbnn.inference._dropout._objective import Candidate, starting_point
from pbnn.inference._jobs import run_jobs
from pbnn.models._program import Program

_FIRST_DECAY, _SECOND_DECAY = ADAM_DECAYS
_WORK_A_CALL = 300_000_000  # rows × weights between looks at the stop flag


class Trainer(NamedTuple):
    x: np.ndarray  # every row; the density holds one batch
    y: np.ndarray
    order: np.ndarray
    parameters: np.ndarray  # the weights, then the log noise precisions
    gradient: np.ndarray
    moments: np.ndarray  # Adam's two
    noise_prior: np.ndarray  # for each noise: whether it is learnt, its shape and its rate
    rate: float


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
    """Zero each of the first values at this rate, by leaping from one zero to the next."""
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
    cost = energy(density, trainer.parameters[:size], gradient[:size])
    for group in range(noises):
        prior = trainer.noise_prior[group]
        learned, shape, rate = prior[0], prior[1], prior[2]
        beta, squares = density.beta[group], 0.0
        for o in range(group, outputs, noises):
            for row in range(density.rows):
                block, at = row // BLOCK, o * BLOCK + row % BLOCK
                square = np.float64(density.y[block, at] - density.f[block, at]) ** 2
                squares += square * noise_weight(density, beta * square)
        count = density.rows * (outputs // noises) / 2 + learned * share * (shape - 1)
        cost += learned * share * rate * beta - count * math.log(beta)
        gradient[size + group] = learned * (beta * (squares / 2 + share * rate) - count)
    return cost


@compiled
def _adam(trainer: Trainer, rows: int, step: int, lr: float) -> None:
    first, second = trainer.moments[0], trainer.moments[1]
    reach = lr / (1 - _FIRST_DECAY ** (step + 1.0))
    unbias, per_row = 1 / (1 - _SECOND_DECAY ** (step + 1.0)), 1 / rows
    for index in range(len(first)):
        slope = trainer.gradient[index] * per_row
        first[index] += (1 - _FIRST_DECAY) * (slope - first[index])
        second[index] += (1 - _SECOND_DECAY) * (slope * slope - second[index])
        moved = trainer.parameters[index] - reach * first[index] / (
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


def build(
    program: Program, candidate: Candidate, rows: int, start: torch.Tensor
) -> tuple[Density, Trainer]:
    order, noise = weight_order(program), program.noise
    density = build_density(program.subset(slice(rows)))
    density = density._replace(masks=aligned_zeros(len(density.x), density.units.shape[1]))
    density.precision[:] = candidate.weight_decay(program).numpy()[order] * rows / len(program)
    parameters = np.concatenate([start.numpy()[order], start.numpy()[len(order) :]])
    return density, Trainer(
        x=np.ascontiguousarray(program.x.numpy()),
        y=np.ascontiguousarray(target_table(program), np.float32),
        order=np.arange(len(program)),
        parameters=parameters,
        gradient=np.zeros_like(parameters),
        moments=np.zeros((2, len(parameters))),
        noise_prior=torch.stack([noise.learned.double(), noise.shape, noise.rate], dim=1).numpy(),
        rate=candidate.rate,
    )


def prepare(program: Program, monitor: Monitor) -> None:
    """Load or compile the engine once, in the main thread, where Ctrl-C can reach it."""
    if not descend.signatures:
        with announced(monitor, "dropout"):
            _train_one(program, Candidate(0.1, 1.0), Descent(1, 1, 0.01), 0, Monitor(), 0)


def _train_one(
    program: Program,
    candidate: Candidate,
    descent: Descent,
    seed: int,
    monitor: Monitor,
    share: float,
) -> Trained:
    rows, order = descent.rows(len(program)), weight_order(program)
    start = starting_point(program, torch.Generator().manual_seed(seed))
    density, trainer = build(program, candidate, rows, start)
    batches, masks = np.random.default_rng(seed).spawn(2)
    rates, losses = descent.learning_rates(), np.empty(descent.steps)
    stretch = max(1, min(2_000, _WORK_A_CALL // (max(rows, BLOCK) * len(order))))
    for first in range(0, descent.steps, stretch):
        steps = slice(first, first + stretch)
        descend(density, trainer, batches, masks, first, rates[steps], losses[steps])
        monitor.advance(share * len(rates[steps]))
    found = torch.from_numpy(trainer.parameters)
    beta = torch.where(program.noise.learned, found[len(order) :].exp(), program.noise.value)
    return Trained(found[order.argsort()], beta, torch.from_numpy(losses))


def train(
    program: Program, tried: list[Candidate], descent: Descent, seed: int, monitor: Monitor
) -> list[Trained]:
    """The candidates share their start and their batches, so that their comparison is paired."""
    jobs = [
        partial(_train_one, program, one, descent, seed, monitor, 1 / len(tried)) for one in tried
    ]
    return run_jobs(jobs, monitor, threads=True)
