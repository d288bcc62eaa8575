"""The guard that keeps a guide from giving up on the data.

For a network with many more weights than the data pin down, the mean-field ELBO is often highest
at a constant function. So the weight of the prior's term rises towards one only while the guide
fits the training rows about as well as a plain network fits rows that it has not seen.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pbnn._progress import Monitor
from pbnn.inference._descent import Descent
from pbnn.inference._dropout import _objective
from pbnn.models._program import Program

_FOLDS = 3
_MOST_ROWS = 1_500
_CHECKS, _RISING_CHECKS, _DRAWS = 100, 20, 8
_LEAST_WEIGHT = 0.01
_LEAST_EXPLAINED = 0.1  # below this share of the variance, a constant is a fair answer
_MOST_LOST = 0.15  # of what the plain network explains
_MOST_ADDED = 0.5  # to its squared error


class Tempering(Messenger):
    """A Pyro handler that scales the terms of every latent site by `weight`."""

    def __init__(self) -> None:
        super().__init__()
        self.weight, self.start = 1.0, _objective.Candidate(0.0, _objective.MIDDLE_SCALE)
        self._most_error: float | None = None
        self.has_backed_off = False

    def calibrate(self, program: Program, descent: Descent, seed: int, monitor: Monitor) -> None:
        """Find where to start and the error to stay under, by cross-validating a plain network."""
        self._every = max(1, descent.steps // _CHECKS)
        if len(program.network.sites) <= 2 or len(program) < 2 * _FOLDS:
            return  # one layer has no hidden units to lose
        order = torch.randperm(len(program), generator=torch.Generator().manual_seed(seed))
        self._watched, tried = (
            program.subset(order[:_MOST_ROWS]),
            _objective.candidates(program, [0.0]),
        )
        totals = torch.zeros(len(tried))
        for held in order[:_MOST_ROWS].chunk(_FOLDS):
            training = program.subset(order[~torch.isin(order, held)])
            short = replace(descent, steps=max(1, descent.steps // _FOLDS))
            for index, one in enumerate(_objective.train(training, tried, short, seed, monitor)):
                totals[index] += float(
                    _errors(program.subset(held), one.weights[None], one.beta[None]).sum()
                )
        self.start = tried[int(totals.argmin())]
        plain, constant = (
            float(totals.min()) / len(self._watched),
            float(_targets(self._watched).var(0).sum()),
        )
        if plain < (1 - _LEAST_EXPLAINED) * constant:
            allowance = min(_MOST_LOST * (constant - plain), _MOST_ADDED * plain)
            self.weight, self._most_error = _LEAST_WEIGHT, plain + allowance

    def _pyro_sample(self, site: dict[str, Any]) -> None:
        if not site["is_observed"] and self.weight < 1:
            site["scale"] = self.weight * site["scale"]

    @torch.no_grad()
    def adjust(self, step: int, draw: Callable[[], tuple[Tensor, Tensor, Tensor]]) -> None:
        if self._most_error is None or step % self._every:
            return
        weights, _, beta = map(torch.stack, zip(*(draw() for _ in range(_DRAWS)), strict=True))
        fits = _errors(self._watched, weights.double(), beta).mean() <= self._most_error
        self.has_backed_off |= not fits and self.weight > _LEAST_WEIGHT
        rise = _LEAST_WEIGHT ** (-1 / _RISING_CHECKS)
        self.weight = (
            min(1.0, self.weight * rise) if fits else max(_LEAST_WEIGHT, self.weight / rise**2)
        )


def _targets(program: Program) -> Tensor:
    if program.data.targets.kind != "class":
        return program.y
    return torch.nn.functional.one_hot(program.y.long(), len(program.data.targets.classes)).double()


def _errors(program: Program, weights: Tensor, beta: Tensor) -> Tensor:
    """Each row's squared error of the mean over draws, less what their fewness adds to it."""
    means, _ = program.family.moments(program.network(weights, program.x), beta[:, None])
    scatter = means.var(0) / len(means) if len(means) > 1 else 0.0
    return ((means.mean(0) - _targets(program)).square() - scatter).sum(-1)
