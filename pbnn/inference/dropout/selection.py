"""The choice of what the loss cannot learn: the rate, the prior's scale and the noise."""

from collections.abc import Callable

import torch
from torch import Tensor

from pbnn.inference import holdout
from pbnn.inference.dropout import tuning
from pbnn.inference.dropout.approximation import DropoutApproximation
from pbnn.inference.holdout import Partition
from pbnn.inference.weight_decay import Candidate, Trained
from pbnn.models.bound import BoundModel
from pbnn.models.compiled import is_small_mlp
from pbnn.models.outputs import OutputMixture
from pbnn.models.rows import Rows


def plan_folds(model: BoundModel, data: Rows, generator: torch.Generator) -> list[Partition]:
    """A module or a large network is dear to train under any engine, so it gets one fold."""
    affordable = None if is_small_mlp(model.network) else 1
    return tuning.HOLDOUT.plan(data, generator, affordable=affordable)


def choose(
    model: BoundModel,
    data: Rows,
    candidates: list[Candidate],
    train: Callable[[Rows, int], list[Trained]],
    folds: list[Partition],
    generator: torch.Generator,
) -> tuple[Candidate, Tensor]:
    """The candidate that predicts the held-out rows best, and the beta with which it does.

    `train` fits every candidate to some rows, given the number of the fold.
    """
    approximations: list[list[DropoutApproximation]] = [[] for _ in candidates]
    for number, fold in enumerate(folds):
        trials = train(data[fold.training], number)
        for own, candidate, trial in zip(approximations, candidates, trials, strict=True):
            own.append(
                DropoutApproximation.drawn(model, candidate, trial, tuning.TRIAL_DRAWS, generator)
            )

    held_out, scores, betas = data[holdout.all_held_out(folds)], [], []
    for own in approximations:
        parts = [
            one.outputs(data.x[fold.held_out]).mean for one, fold in zip(own, folds, strict=True)
        ]
        score, beta = _tune_scales(model, held_out, torch.cat(parts, 1), own[0].beta)
        scores.append(score)
        betas.append(beta)
    best = scores.index(max(scores))
    return candidates[best], betas[best]


def _tune_scales(
    model: BoundModel, held_out: Rows, f: Tensor, beta: Tensor
) -> tuple[float, Tensor]:
    """The best held-out score over the likelihood's learnt scales, and the beta that gets it.

    The trained noise is too large: it includes the masks' scatter, which predictions add again.
    """

    def score(beta: Tensor) -> float:
        outputs = OutputMixture(f, None, beta.expand(len(f), 1, -1))
        log_prob = model.likelihood.predictive_log_prob(outputs, held_out).sum()
        return float(log_prob + model.likelihood.parameters.log_prob_of_logs(beta))

    for index in model.likelihood.parameters.learned_scales.nonzero()[:, 0]:
        for grid in tuning.OCTAVE_GRIDS:
            octaves = torch.arange(*grid)
            options = beta.repeat(len(octaves), 1)
            options[:, index] *= 2 ** octaves.to(beta)
            beta = max(options, key=score)
    return score(beta), beta
