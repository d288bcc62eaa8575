"""Early stopping: held-out rows choose how far the updates go, and recalibrate the predictions.

The evidence of a network is only approximate. Where the data are noisy, few or lopsided, its
updates end in an overfit or in a constant, though on the way they pass something better.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pbnn._isolation import CPU
from pbnn.inference.holdout import Partition
from pbnn.inference.laplace import tuning
from pbnn.inference.laplace.evidence import Updates
from pbnn.inference.laplace.mode import Mode, Position
from pbnn.inference.laplace.result import STOPPED_EARLY, STOPPED_SHORT, SearchResult
from pbnn.inference.laplace.search import ModeSearch
from pbnn.inference.laplace.variance_cap import VarianceCap
from pbnn.models.bound import BoundModel
from pbnn.models.outputs import OutputMixture
from pbnn.models.rows import Rows

_MIN_LOG_PROB = -1e100  # finite, so that the scores of impossible rows can still be subtracted


def run(search: ModeSearch, starts: Sequence[Position], generator: torch.Generator) -> SearchResult:
    """Cross-validate the updates, and then repeat the best course of them on all the rows."""
    trial = _best_trial(search, starts, generator)
    goes_to_mode, predictions = trial.finish()
    noise_factor, temperature = trial.recalibration(predictions)
    start, rounds = trial.start, trial.best_round
    del trial, predictions  # the folds' curvatures take as much memory as the fit's own, each
    updates = Updates([search], start, stops_early=True)
    for _ in range(rounds):
        updates.step()
    position, outcome = updates.position, STOPPED_SHORT
    if goes_to_mode:
        position, outcome = search.converge(position, tuning.SHORT_FINAL_ROUNDS), STOPPED_EARLY
    result = SearchResult.measured(search, search.gaussian(position), outcome)
    return result.capped(search, noise_factor, temperature)


def _best_trial(
    search: ModeSearch, starts: Sequence[Position], generator: torch.Generator
) -> "_Trial":
    folds = tuning.HOLDOUT.plan(
        len(search.data),
        generator,
        affordable=int(tuning.MAX_WORK / search.work),
        row_worth=_row_worth(search.model, search.data),
    )
    # The loosest prior goes first and runs in full, since it is slow to switch off what it does
    # not need. A stronger one soon levels off, so it goes on only if it leads after its opening.
    leader = _Trial(search, folds, starts[-1]).advance(tuning.ROUNDS)
    for start in reversed(starts[:-1]):
        trial = _Trial(search, folds, start).advance(tuning.OPENING_ROUNDS)
        if trial.best_score > leader.best_score:
            leader = trial.advance(tuning.ROUNDS)
    return leader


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

    def log_probs(self, model: BoundModel, noise_factor: float, temperature: float) -> Tensor:
        likelihood = model.likelihood
        outputs = self.cap.with_temperature(temperature).applied(likelihood, self.outputs)
        outputs = replace(outputs, beta=likelihood.widened(outputs.beta, noise_factor))
        found = likelihood.predictive_log_prob(outputs, self.rows)
        return found.nan_to_num(-math.inf).clamp(min=_MIN_LOG_PROB)


class _Trial:
    """The updates from one start, on every fold in step. It keeps the round that predicts best."""

    def __init__(self, whole: ModeSearch, folds: Sequence[Partition], start: Position) -> None:
        self.start, self._model = start, whole.model
        self._searches = [whole.on(whole.data[fold.training]) for fold in folds]
        self._held_out = [whole.data[fold.held_out] for fold in folds]
        self._updates, self._idle_rounds = Updates(self._searches, start, stops_early=True), 0
        self.best_score, self.best_round = -math.inf, 0
        self._best_positions: list[Position] = []  # one a fold
        self._best_predictions: list[_Prediction] = []

    def advance(self, until: int) -> Self:
        """To this round, or until the held-out score has stopped rising."""
        while self._updates.rounds < until and self._idle_rounds < tuning.PATIENCE:
            modes = self._updates.step()
            predictions = self._predict(modes)
            score = self._score(predictions)
            has_gained = score > self.best_score + tuning.MIN_GAIN
            self._idle_rounds = 0 if has_gained else self._idle_rounds + 1
            if score > self.best_score:
                self.best_score, self.best_round = score, self._updates.rounds
                self._best_positions = [mode.position for mode in modes]
                self._best_predictions = predictions
        return self

    def finish(self) -> tuple[bool, list[_Prediction]]:
        """Whether the best round's weights should go on to a mode, and the final predictions."""
        modes = []
        for search, start in zip(self._searches, self._best_positions, strict=True):
            weights, alpha, beta = search.converge(start, tuning.SHORT_FINAL_ROUNDS)
            prior = self._model.prior.per_weight(alpha)
            covariance = search.curvature(weights, beta).covariance(prior)
            modes.append(Mode(weights, alpha, beta, covariance))
        at_modes = self._predict(modes)
        goes_to_mode = self._score(at_modes) > self.best_score - tuning.MAX_LOST
        return goes_to_mode, at_modes if goes_to_mode else self._best_predictions

    def recalibration(self, predictions: list[_Prediction]) -> tuple[float, float]:
        """The factor on the noise's variance, and the temperature.

        It takes the widest predictions that score about as well as any: too narrow costs more.
        """
        beta = self._best_positions[0].beta
        can_widen = (self._model.likelihood.widened(beta, 2.0) != beta).any()
        factors = tuning.NOISE_FACTORS if can_widen else [1.0]
        temperatures = tuning.TEMPERATURES if self._model.targets.has_labels else [1.0]
        options = list(product(factors, temperatures))
        scores = torch.stack([self._log_probs(predictions, *option) for option in options])
        losses = scores[scores.sum(1).argmax()] - scores
        is_near = losses.mean(1) <= tuning.NEAR_ERRORS * losses.std(1) / losses.shape[1] ** 0.5
        near = [option for option, kept in zip(options, is_near, strict=True) if kept]
        return max(near, key=lambda option: option[::-1])  # by temperature first

    def _predict(self, modes: list[Mode]) -> list[_Prediction]:
        model, predictions = self._model, []
        for search, rows, mode in zip(self._searches, self._held_out, modes, strict=True):
            cap = VarianceCap(*(part.cpu() for part in mode.variance_cap(model, search.sample)))
            for part in rows.chunks(mode.values_per_row(model)):
                outputs = mode.outputs(model, part.x).cpu()
                predictions.append(_Prediction(part.to(CPU), outputs, cap))
        return predictions

    def _score(self, predictions: list[_Prediction]) -> float:
        """The mean log density of a held-out row."""
        total = float(self._log_probs(predictions).sum())
        return total / sum(rows.total_weight for rows in self._held_out)

    def _log_probs(
        self, predictions: list[_Prediction], noise_factor: float = 1.0, temperature: float = 1.0
    ) -> Tensor:
        parts = [one.log_probs(self._model, noise_factor, temperature) for one in predictions]
        return torch.cat(parts)
