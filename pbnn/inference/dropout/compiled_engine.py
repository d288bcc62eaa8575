"""The compiled engine: an `MLP`'s loss, with its batches, masks and Adam steps, all in Numba."""

from functools import partial

import numpy as np
import torch

from pbnn._numba.density import Density
from pbnn._numba.dropout import Trainer, descend
from pbnn._numba.jit import announced
from pbnn._numba.memory import aligned_zeros
from pbnn._numba.simd import BLOCK
from pbnn._progress import Monitor
from pbnn.inference.descent import ADAM_DECAYS, DescentPlan
from pbnn.inference.dropout import tuning
from pbnn.inference.jobs import run_jobs
from pbnn.inference.weight_decay import Candidate, Trained, starting_point
from pbnn.models.bound import BoundModel
from pbnn.models.compiled import Layout, compiled_scales, density_of, target_table
from pbnn.models.rows import Rows

_MAX_STEPS_PER_CALL = 2_000  # compiled code sees no Ctrl-C, and shows no progress, until it returns


def build(
    model: BoundModel, data: Rows, candidate: Candidate, rows: int, start: torch.Tensor
) -> tuple[Density, Trainer]:
    """`rows` is the size of a batch."""
    layout, noise = Layout.for_masks(model.network), compiled_scales(model)
    order, density = layout.weights, density_of(model, data[:rows], layout)
    density = density._replace(masks=aligned_zeros(len(density.x), density.units.shape[1]))
    density.precision[:] = candidate.weight_decay(model).numpy()[order] * rows / len(data)
    parameters = np.concatenate([start.numpy()[order], start.numpy()[len(order) :]])
    return density, Trainer(
        x=np.ascontiguousarray(layout.inputs(data.x)),
        y=np.ascontiguousarray(target_table(model, data), np.float32),
        order=np.arange(len(data)),
        parameters=parameters,
        gradient=np.zeros_like(parameters),
        moments=np.zeros((2, len(parameters))),
        noise_prior=torch.stack([noise.learned.double(), noise.shape, noise.rate], dim=1).numpy(),
        rate=candidate.rate,
        decays=ADAM_DECAYS,
    )


def prepare(model: BoundModel, data: Rows, monitor: Monitor) -> None:
    """Load or compile the engine once, in the main thread, where Ctrl-C can reach it."""
    if not descend.signatures:
        with announced(monitor.say, "dropout"):
            train(model, data, [Candidate(0.1, 1.0)], DescentPlan(1, 1, 0.01), 0, Monitor())


def train(
    model: BoundModel,
    data: Rows,
    candidates: list[Candidate],
    schedule: DescentPlan,
    seed: int,
    monitor: Monitor,
) -> list[Trained]:
    """The candidates share their start and their batches, so that their comparison is paired."""
    train_one = partial(_train_one, model, data, schedule, seed, monitor, 1 / len(candidates))
    return run_jobs([partial(train_one, one) for one in candidates], monitor, threads=True)


def _train_one(
    model: BoundModel,
    data: Rows,
    schedule: DescentPlan,
    seed: int,
    monitor: Monitor,
    share_of_progress: float,
    candidate: Candidate,
) -> Trained:
    rows, order = schedule.rows(len(data)), Layout.for_masks(model.network).weights
    start = starting_point(model, data, torch.Generator().manual_seed(seed))
    density, trainer = build(model, data, candidate, rows, start)
    batches, masks = np.random.default_rng(seed).spawn(2)
    rates, losses = schedule.learning_rates(), np.empty(schedule.steps)
    per_call = max(
        1, min(_MAX_STEPS_PER_CALL, tuning.WORK_PER_CALL // (max(rows, BLOCK) * len(order)))
    )
    for first in range(0, schedule.steps, per_call):
        steps = slice(first, first + per_call)
        descend(density, trainer, batches, masks, first, rates[steps], losses[steps])
        monitor.advance(share_of_progress * len(rates[steps]))
    found = torch.from_numpy(trainer.parameters)
    noise = compiled_scales(model)
    beta = torch.where(noise.learned, found[len(order) :].exp(), noise.value)
    return Trained(found[order.argsort()], beta, torch.from_numpy(losses))
