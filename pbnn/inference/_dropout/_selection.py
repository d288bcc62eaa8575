"""The choice of what the loss cannot learn: the rate, the prior's scale and the noise."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pbnn._posterior._masked import Masked
from pbnn.inference._descent import Trained, check_finite
from pbnn.inference._dropout._objective import Candidate
from pbnn.models._families import Outputs
from pbnn.models._program import Program

MOST_FOLDS = 5
_FEWEST_ROWS = 30  # to hold some out from
_ENOUGH_HELD_OUT, _MOST_HELD_OUT = 600, 2_000
_TRIAL_DRAWS = 300


class Choice(NamedTuple):
    score: float
    candidate: Candidate
    beta: Tensor


def belief_of(
    program: Program, candidate: Candidate, trained: Trained, draws: int, generator: torch.Generator
) -> Masked:
    check_finite(trained.losses, trained.weights)
    alpha = candidate.alpha(program)
    return Masked.drawn(
        program, trained.weights, alpha, trained.beta, candidate.rate, draws, generator
    )


def folds_for(rows: int) -> int:
    """A fifth of a small table is too few rows to choose on, so several take turns."""
    if rows < _FEWEST_ROWS:
        return 0
    return min(MOST_FOLDS, -(-_ENOUGH_HELD_OUT // (rows // MOST_FOLDS)))


def choose(
    program: Program,
    tried: list[Candidate],
    train: Callable[[Program, int], list[Trained]],
    folds: int,
    generator: torch.Generator,
) -> Choice:
    """`train` fits every candidate to some rows, given the number of the fold."""
    order = torch.randperm(len(program), generator=generator).to(program.device)
    size = min(len(program) // MOST_FOLDS, _MOST_HELD_OUT)
    beliefs: list[list[Masked]] = [[] for _ in tried]
    for fold in range(folds):
        turned = order.roll(-fold * size)
        held_out, trials = program.subset(turned[:size]), train(program.subset(turned[size:]), fold)
        for own, candidate, trial in zip(beliefs, tried, trials, strict=True):
            own.append(belief_of(held_out, candidate, trial, _TRIAL_DRAWS, generator))
    return max(map(_with_best_noise, tried, beliefs), key=lambda choice: choice.score)


def _with_best_noise(candidate: Candidate, folds: Sequence[Masked]) -> Choice:
    """The loss counts the masks' scatter as noise, and the prediction would add it again."""
    f = torch.cat([belief.outputs(belief.program.x).mean for belief in folds], dim=1)
    y = torch.cat([belief.program.y for belief in folds])
    program, beta = folds[0].program, folds[0].beta

    def score(beta: Tensor) -> float:
        outputs = Outputs(f, None, beta.expand(len(f), 1, -1))
        return float(program.family.predictive_log_prob(outputs, y).mean())

    for index in program.noise.learned.nonzero()[:, 0]:
        for octaves in (torch.arange(-12.0, 7.0, 2.0), torch.arange(-1.25, 1.3, 0.25)):
            options = beta.repeat(len(octaves), 1)
            options[:, index] *= 2 ** octaves.to(beta)
            beta = max(options, key=score)
    return Choice(score(beta), candidate, beta)
