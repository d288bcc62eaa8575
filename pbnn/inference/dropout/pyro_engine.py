"""The Pyro engine: `AutoDropout` trained on the program by Pyro's SVI."""

from functools import partial

import torch

from pbnn._isolation import isolated_pyro
from pbnn._progress import Monitor
from pbnn.inference.descent import DescentPlan, run_svi
from pbnn.inference.dropout import tuning
from pbnn.inference.dropout.guide import AutoDropout
from pbnn.inference.weight_decay import Candidate, Trained
from pbnn.models.bound import BoundModel
from pbnn.models.program import Program
from pbnn.models.rows import Rows


def train(
    model: BoundModel,
    data: Rows,
    candidates: list[Candidate],
    plan: DescentPlan,
    seed: int,
    monitor: Monitor,
) -> list[Trained]:
    program = Program(model, data)
    batched = partial(program, batch_size=plan.rows(len(data)))
    particles = tuning.PYRO_PARTICLES if model.network.is_batched else 1

    def train_one(candidate: Candidate) -> Trained:
        with isolated_pyro(seed, model.device):
            guide = AutoDropout(program, candidate.rate)
            guide.alpha = candidate.alpha(model)
            advance = 1 / len(candidates)
            losses = run_svi(batched, guide, plan, lambda _: monitor.advance(advance), particles)
            with torch.no_grad():
                return Trained(guide.loc.detach(), guide.precisions()[1], losses / len(data))

    return [train_one(candidate) for candidate in candidates]
