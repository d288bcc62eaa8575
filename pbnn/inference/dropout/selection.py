"""The choice of what the loss cannot learn: the rate, the prior's scale and the noise."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pbnn.inference import holdout
from pbnn.inference.dropout import tuning
from pbnn.inference.dropout.approximation import DropoutApproximation
from pbnn.inference.weight_decay import Candidate, Trained
from pbnn.models.bound import BoundModel
from pbnn.models.compiled import is_small_mlp
from pbnn.models.outputs import OutputMixture
from pbnn.models.rows import Rows


class Choice(NamedTuple):
    score: float
    candidate: Candidate
    beta: Tensor


def folds_for(model: BoundModel, rows: int) -> int:
    """A fifth of a small table is too few rows to choose on, so several fifths take turns.

    A module or a large network is dear to train under any engine, and gets one.
    """
    if rows < tuning.MIN_ROWS:
        return 0
    needed = -(-tuning.ENOUGH_HELD_OUT // (rows // tuning.MAX_FOLDS))
    return min(tuning.MAX_FOLDS if is_small_mlp(model.network) else 1, needed)


def choose(
    model: BoundModel,
    data: Rows,
    candidates: list[Candidate],
    train: Callable[[Rows, int], list[Trained]],
    folds: int,
    generator: torch.Generator,
) -> Choice:
    """`train` fits every candidate to some rows, given the number of the fold."""
    size = min(len(data) // tuning.MAX_FOLDS, tuning.MAX_HELD_OUT)
    splits = list(holdout.splits(holdout.shuffled(len(data), generator), folds, size))
    approximations: list[list[DropoutApproximation]] = [[] for _ in candidates]
    for fold, split in enumerate(splits):
        trials = train(data[split.training], fold)
        for own, candidate, trial in zip(approximations, candidates, trials, strict=True):
            own.append(
                DropoutApproximation.drawn(model, candidate, trial, tuning.TRIAL_DRAWS, generator)
            )

    held_out, choices = data[torch.cat([split.held_out for split in splits])], []
    for candidate, own in zip(candidates, approximations, strict=True):
        parts = [one.outputs(data.x[s.held_out]).mean for one, s in zip(own, splits, strict=True)]
        choices.append(
            _with_best_noise(model, held_out, torch.cat(parts, 1), candidate, own[0].beta)
        )
    return max(choices, key=lambda choice: choice.score)


def _with_best_noise(
    model: BoundModel, held_out: Rows, f: Tensor, candidate: Candidate, beta: Tensor
) -> Choice:
    """The loss counts the masks' scatter as noise, and the prediction would add it again."""

    def score(beta: Tensor) -> float:
        outputs = OutputMixture(f, None, beta.expand(len(f), 1, -1))
        log_prob = model.likelihood.predictive_log_prob(outputs, held_out).sum()
        return float(log_prob + model.likelihood.parameters.log_prob_of_logs(beta))

    for index in model.likelihood.parameters.learned_scales.nonzero()[:, 0]:
        for octaves in (torch.arange(-12.0, 7.0, 2.0), torch.arange(-1.25, 1.3, 0.25)):
            options = beta.repeat(len(octaves), 1)
            options[:, index] *= 2 ** octaves.to(beta)
            beta = max(options, key=score)
    return Choice(score(beta), candidate, beta)
