"""Early stopping: held-out rows choose how far the updates go, and recalibrate the predictions.

The evidence of a network is only approximate. Where the data are noisy or few it favours an
overfit, so it can choose neither between the starts nor among their rounds.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pbnn._data.groups import renewed
from pbnn._isolation import CPU
from pbnn.inference.holdout import Partition
from pbnn.inference.laplace import tuning
from pbnn.inference.laplace.evidence import Start, Updates
from pbnn.inference.laplace.mode import Mode, Position, at_new_levels
from pbnn.inference.laplace.result import STOPPED_EARLY, STOPPED_SHORT, SearchResult
from pbnn.inference.laplace.search import ModeSearch
from pbnn.inference.laplace.variance_cap import VarianceCap
from pbnn.models.bound import BoundModel
from pbnn.models.outputs import OutputMixture
from pbnn.models.rows import Rows

_MIN_LOG_PROB = -1e100  # finite, so that the scores of impossible rows can still be subtracted


def run(
    search: ModeSearch, starts: tuple[Start, Start], generator: torch.Generator
) -> SearchResult:
    """Cross-validate the updates, and then repeat the best course of them on all the rows."""
    trial = _best_trial(search, starts, generator)
    goes_to_mode, predictions = trial.finish()
    noise_factor, temperature = trial.recalibration(predictions)
    start, rounds = trial.start, trial.chosen.number
    del trial, predictions  # the folds' curvatures take as much memory as the fit's own, each
    updates = Updates(search, start, stops_early=True)
    for _ in range(rounds):
        updates.step()
        search.monitor.advance()
    position, outcome = updates.position, STOPPED_SHORT
    if goes_to_mode:
        position, outcome = search.converge(position, tuning.SHORT_FINAL_ROUNDS), STOPPED_EARLY
    result = SearchResult.measured(search, search.gaussian(position), outcome)
    return result.capped(search, noise_factor, temperature)


def _best_trial(
    search: ModeSearch, starts: tuple[Start, Start], generator: torch.Generator
) -> "_Trial":
    # A handful of a rare class's rows would choose by chance, so more folds are worth their time.
    worth = _row_worth(search.model, search.data)
    affordable = int(tuning.MAX_WORK / search.work / worth)
    folds = tuning.HOLDOUT.plan(search.data, generator, affordable=affordable, row_worth=worth)
    # The loose prior runs in full, since it is slow to switch off what it does not need. The
    # plain start is good at once or not at all, and is preferred unless it is clearly behind.
    loose = _Trial(search, folds, starts[1]).advance(tuning.ROUNDS)
    plain = _Trial(search, folds, starts[0]).advance(tuning.PLAIN_OPENING)
    if _is_near(loose.best.log_probs - plain.best.log_probs, tuning.PLAIN_ERRORS):
        return plain.advance(tuning.ROUNDS)
    return loose


def _held_out(search: ModeSearch, fold: Partition) -> Rows:
    """The levels that a fold has not trained on are new to it."""
    rows = search.data[fold.held_out]
    for effect in search.model.network.effects:
        codes, seen = rows.x[:, effect.column], search.data.x[fold.training, effect.column]
        codes[:] = codes.where(torch.isin(codes, seen), renewed(codes))
    return rows


def _is_near(losses: Tensor, errors: float) -> Tensor:
    """Whether held-out rows, along the last axis, lose at most this many standard errors."""
    return losses.mean(-1) <= errors * losses.std(-1) / losses.shape[-1] ** 0.5


def _row_worth(model: BoundModel, data: Rows) -> float:
    """From 0 to 1. If one class dominates, only the other classes' rows tell fits apart."""
    if model.targets.kind != "class":
        return 1.0
    others = len(data) - int(data.y.long().bincount().max())
    return min(1.0, max(1, others) / len(data) / tuning.MIN_BALANCED)


class _Prediction(NamedTuple):
    """A fold's outputs at a chunk of its held-out rows, before the cap and any recalibration."""

    rows: Rows
    outputs: OutputMixture
    cap: VarianceCap
    alpha: Tensor

    def log_probs(self, model: BoundModel, noise_factor: float, temperature: float) -> Tensor:
        likelihood = model.likelihood
        cap = self.cap.recalibrated(likelihood, noise_factor, temperature)
        outputs = at_new_levels(
            model, self.alpha, self.rows.x, cap.applied(likelihood, self.outputs)
        )
        outputs = replace(outputs, beta=likelihood.widened(outputs.beta, noise_factor))
        found = likelihood.predictive_log_prob(outputs, self.rows)
        return found.nan_to_num(-math.inf).clamp(min=_MIN_LOG_PROB)


class _Round(NamedTuple):
    """Where the folds stood after a round, and how they predicted their held-out rows."""

    number: int
    positions: list[Position]
    predictions: list[_Prediction]
    log_probs: Tensor


class _Trial:
    """The updates from one start, on every fold in step.

    It chooses the last round that predicts about as well as any, since all the rows can bear
    more than a fold's. Each fold has its own scales. Shared ones would have seen its held-out
    rows, and make a network that picks out columns by chance look better than the linear model.
    """

    chosen: _Round

    def __init__(self, whole: ModeSearch, folds: Sequence[Partition], start: Start) -> None:
        self.start, self._model, self._monitor = start, whole.model, whole.monitor
        self._searches = [whole.on(whole.data[fold.training]) for fold in folds]
        self._held_out = [_held_out(whole, fold) for fold in folds]
        self._weight = sum(rows.total_weight for rows in self._held_out)
        self._updates = [Updates(search, start, stops_early=True) for search in self._searches]
        self.best = self.chosen = self._step()
        self._idle_rounds = 0

    def _step(self) -> _Round:
        modes = [updates.step() for updates in self._updates]
        self._monitor.advance()
        positions, predictions = [mode.position for mode in modes], self._predict(modes)
        return _Round(self._updates[0].rounds, positions, predictions, self._log_probs(predictions))

    def advance(self, until: int) -> Self:
        """To this round, or until the held-out score has stopped rising."""
        while self._updates[0].rounds < until and self._idle_rounds < tuning.PATIENCE:
            latest = self._step()
            gain = float((latest.log_probs - self.best.log_probs).sum()) / self._weight
            self._idle_rounds = 0 if gain > tuning.MIN_GAIN else self._idle_rounds + 1
            self.best = latest if gain > 0 else self.best
            if _is_near(self.best.log_probs - latest.log_probs, tuning.NEAR_ERRORS):
                self.chosen = latest
        return self

    def finish(self) -> tuple[bool, list[_Prediction]]:
        """Whether the chosen round's weights should go on to a mode, and the final predictions."""
        modes = []
        for search, start in zip(self._searches, self.chosen.positions, strict=True):
            weights, alpha, beta = search.converge(start, tuning.SHORT_FINAL_ROUNDS)
            prior = self._model.prior.per_weight(alpha)
            covariance = search.curvature(weights, beta).covariance(prior)
            modes.append(Mode(weights, alpha, beta, covariance))
        at_modes = self._predict(modes)
        lost = float((self.chosen.log_probs - self._log_probs(at_modes)).sum()) / self._weight
        goes_to_mode = lost < tuning.MAX_LOST
        return goes_to_mode, at_modes if goes_to_mode else self.chosen.predictions

    def recalibration(self, predictions: list[_Prediction]) -> tuple[float, float]:
        """The factor on the noise's variance, and the temperature.

        It takes the widest predictions that score about as well as any: too narrow costs more.
        """
        beta, likelihood = self.chosen.positions[0].beta, self._model.likelihood
        can_widen = (
            any(likelihood.outputs.scales_noise) or (likelihood.widened(beta, 2) != beta).any()
        )
        factors = tuning.NOISE_FACTORS if can_widen else [1.0]
        temperatures = tuning.TEMPERATURES if self._model.targets.has_labels else [1.0]
        options = list(product(factors, temperatures))
        scores = torch.stack([self._log_probs(predictions, *option) for option in options])
        is_near = _is_near(scores[scores.sum(1).argmax()] - scores, tuning.NEAR_ERRORS)
        near = [option for option, kept in zip(options, is_near, strict=True) if kept]
        return max(near, key=lambda option: option[::-1])  # by temperature first

    def _predict(self, modes: list[Mode]) -> list[_Prediction]:
        model, predictions = self._model, []
        for search, rows, mode in zip(self._searches, self._held_out, modes, strict=True):
            cap = VarianceCap(*(part.cpu() for part in mode.variance_cap(model, search.sample)))
            for part in rows.chunks(mode.values_per_row(model)):
                outputs = mode.tangent_outputs(model, part.x).cpu()
                predictions.append(_Prediction(part.to(CPU), outputs, cap, mode.alpha.cpu()))
        return predictions

    def _log_probs(
        self, predictions: list[_Prediction], noise_factor: float = 1.0, temperature: float = 1.0
    ) -> Tensor:
        parts = [one.log_probs(self._model, noise_factor, temperature) for one in predictions]
        return torch.cat(parts)
