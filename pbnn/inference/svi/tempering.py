"""KL tempering, which keeps a guide from giving up on the data.

For a network with many more weights than the data pin down, the mean-field ELBO is often highest
at a constant function. So the weight of the KL term rises towards one only while the guide fits
the training rows about as well as a plain network fits rows that it has not seen.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from pyro.poutine.messenger import Messenger
from torch import Tensor

from pbnn._progress import Monitor
from pbnn.inference import holdout, weight_decay
from pbnn.inference.descent import DescentPlan
from pbnn.inference.svi import tuning
from pbnn.inference.svi.guides import Position
from pbnn.models.bound import BoundModel
from pbnn.models.rows import Rows, weighted_variance


class KLTempering(Messenger):
    """A Pyro handler that scales the terms of every latent site by `weight`.

    The weight stays at one unless `calibrate` finds something in the data for a guide to lose.
    """

    def __init__(self, model: BoundModel) -> None:
        super().__init__()
        self.weight, self.start = 1.0, weight_decay.Candidate(0.0, weight_decay.MIDDLE_SCALE)
        self._model, self.has_backed_off = model, False
        self._max_error: float | None = None

    def calibrate(self, data: Rows, plan: DescentPlan, seed: int, monitor: Monitor) -> None:
        """Find where to start and the error to stay under, by cross-validating a plain network."""
        model, self._check_every = self._model, max(1, plan.steps // tuning.CHECKS)
        sites = len(model.network.sites) - len(model.network.effects)
        if sites <= 2 or not tuning.HOLDOUT.can_split(len(data)):
            return  # one layer has no hidden units to lose
        folds = tuning.HOLDOUT.plan(data, torch.Generator().manual_seed(seed))
        self._checked_rows = data[holdout.all_held_out(folds)]
        candidates = weight_decay.candidates(model, [0.0])
        short = replace(plan, steps=max(1, plan.steps // len(folds)))
        errors = torch.zeros(len(candidates))
        for fold in folds:
            trials = weight_decay.train(
                model, data[fold.training], candidates, short, seed, monitor
            )
            for index, one in enumerate(trials):
                error = self._error(data[fold.held_out], one.weights[None], one.beta[None])
                errors[index] += error / len(folds)
        self.start, plain = candidates[int(errors.argmin())], float(errors.min())
        cells = model.likelihood.typical_cells(self._checked_rows)
        constant = float(weighted_variance(self._targets(self._checked_rows), cells).sum())
        if plain < (1 - tuning.MIN_EXPLAINED) * constant:
            allowance = min(tuning.MAX_LOST * (constant - plain), tuning.MAX_ADDED * plain)
            self.weight, self._max_error = tuning.MIN_KL_WEIGHT, plain + allowance

    def _pyro_sample(self, site: dict[str, Any]) -> None:
        if not site["is_observed"] and self.weight < 1:
            site["scale"] = self.weight * site["scale"]

    @torch.no_grad()
    def adjust(self, step: int, draws: Callable[[int], Position]) -> None:
        """Every so many steps, raise the weight if the guide still fits, or else lower it."""
        if self._max_error is None or step % self._check_every:
            return
        weights, _, beta = draws(tuning.CHECK_DRAWS)
        fits = self._error(self._checked_rows, weights.double(), beta) <= self._max_error
        rise = tuning.MIN_KL_WEIGHT ** (-1 / tuning.RISING_CHECKS)
        if fits:
            self.weight = min(1.0, self.weight * rise)
        else:
            self.has_backed_off |= self.weight > tuning.MIN_KL_WEIGHT
            self.weight = max(tuning.MIN_KL_WEIGHT, self.weight / rise**tuning.RISES_UNDONE)

    def _targets(self, data: Rows) -> Tensor:
        classes = len(self._model.targets.classes)
        return torch.nn.functional.one_hot(data.y.long(), classes).double() if classes else data.y

    def _error(self, data: Rows, weights: Tensor, beta: Tensor) -> float:
        """The mean squared error of the draws' average, less its Monte Carlo variance."""
        f = self._model.network(weights, data.x)
        means, _ = self._model.likelihood.moments(f, beta[:, None], data)
        monte_carlo = means.var(0) / len(means) if len(means) > 1 else 0.0
        errors = (means.mean(0) - self._targets(data)).square() - monte_carlo
        cells = self._model.likelihood.typical_cells(data)
        return float(((cells * errors).sum(0) / cells.sum(0).clamp(min=1e-300)).sum())
