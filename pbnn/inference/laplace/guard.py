"""The guard: held-out rows choose how far the updates go, and how wide the predictions are.

The evidence of a network is only approximate. Where the data are noisy, few or lopsided, its
updates end in an overfit or in a constant, though on the way they pass something better.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import product
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pbnn._isolation import CPU
from pbnn.inference import holdout
from pbnn.inference.laplace import tuning
from pbnn.inference.laplace.bounds import Bounds
from pbnn.inference.laplace.evidence import Point, Updates
from pbnn.inference.laplace.mode import Mode
from pbnn.inference.laplace.search import ModeSearch
from pbnn.models.bound import BoundModel
from pbnn.models.outputs import OutputMixture
from pbnn.models.rows import Rows, weighted_variance


class Width(NamedTuple):
    """Nothing here narrows the doubt about a function: held-out rows cannot speak for the gaps."""

    noise: float = 1.0  # a factor on the variance of a learnt noise
    temperature: float = 1.0  # by which the logits of classes are divided

    def applied(self, model: BoundModel, data: Rows, mode: Mode) -> Mode:
        bounds = self.bounds(*_without_inputs(model, data, mode))
        return replace(mode, bounds=bounds, beta=self.widened(model, mode.beta))

    def bounds(self, centre: Tensor, spread: Tensor) -> Bounds:
        return Bounds(centre, spread, torch.ones_like(spread) / self.temperature)

    def widened(self, model: BoundModel, beta: Tensor) -> Tensor:
        return model.likelihood.widened(beta, self.noise)


class Choice(NamedTuple):
    start: Point
    rounds: int
    converges: bool  # whether the weights then go on to their mode
    width: Width


def _without_inputs(model: BoundModel, data: Rows, mode: Mode) -> tuple[Tensor, Tensor]:
    """Each output's mean and variance, for one who knew nothing of the inputs."""
    rows = data[:: 1 + len(data) // tuning.MAX_HELD_OUT]
    f, weights = model.network(mode.weights, rows.x), rows.cell_weights.amax(1, keepdim=True)
    information = model.likelihood.fisher(f, mode.beta, rows.unobserved()).diagonal()
    noise = information.mean(0).clamp(min=1e-12).reciprocal()
    return (weights * f).sum(0) / weights.sum(), weighted_variance(f, weights) + noise


class _Prediction(NamedTuple):
    rows: Rows
    outputs: OutputMixture
    centre: Tensor
    spread: Tensor

    def log_probs(self, model: BoundModel, width: Width) -> Tensor:
        outputs = width.bounds(self.centre, self.spread).applied(model.likelihood, self.outputs)
        outputs = replace(outputs, beta=width.widened(model, outputs.beta))
        found = model.likelihood.predictive_log_prob(outputs, self.rows)
        return found.nan_to_num(-math.inf).clamp(min=-1e100)


class _Trial:
    """The updates from one start, on every fold in step. It keeps the round that predicts best."""

    def __init__(
        self, searches: Sequence[ModeSearch], held_out: Sequence[Rows], start: Point
    ) -> None:
        self._model, self._folds = searches[0].model, list(zip(searches, held_out, strict=True))
        self._updates, self._idle_rounds = Updates(searches, start, is_guarded=True), 0
        self.best, self._best_round = -math.inf, 0
        self._points: list[Point] = []  # of each fold at that round, as are these:
        self._predictions: list[_Prediction] = []

    def advance(self, until: int) -> Self:
        while self._updates.rounds < until and self._idle_rounds < tuning.PATIENCE:
            modes = self._updates.step()
            predictions = self._predict(modes)
            score = self._score(predictions)
            self._idle_rounds = 0 if score > self.best + tuning.MIN_GAIN else self._idle_rounds + 1
            if score > self.best:
                self.best, self._best_round, self._predictions = (
                    score,
                    self._updates.rounds,
                    predictions,
                )
                self._points = [Point(mode.weights, mode.alpha, mode.beta) for mode in modes]
        return self

    def _score(self, predictions: list[_Prediction]) -> float:
        total = float(self._scores(predictions, [Width()]).sum())
        return total / sum(rows.total_weight for _, rows in self._folds)

    def _converged(self) -> list[Mode]:
        modes = []
        for (search, _), (start, alpha, beta) in zip(self._folds, self._points, strict=True):
            weights = search.converge(start, alpha, beta, tuning.GUARDED_FINAL_ROUNDS)
            prior = self._model.prior.per_weight(alpha)
            modes.append(
                Mode(weights, alpha, beta, search.curvature(weights, beta).covariance(prior))
            )
        return modes

    def _predict(self, modes: list[Mode]) -> list[_Prediction]:
        model, predictions = self._model, []
        for (search, rows), mode in zip(self._folds, modes, strict=True):
            overall = [part.cpu() for part in _without_inputs(model, search.sample, mode)]
            for part in rows.chunks(mode.values_per_row(model)):
                predictions.append(
                    _Prediction(part.to(CPU), mode.outputs(model, part.x).cpu(), *overall)
                )
        return predictions

    def _scores(self, predictions: list[_Prediction], widths: list[Width]) -> Tensor:
        """(widths, held-out rows)."""
        return torch.stack(
            [
                torch.cat([one.log_probs(self._model, width) for one in predictions])
                for width in widths
            ]
        )

    def choice(self) -> Choice:
        """With the widest predictions that are about as good as any: too narrow costs more."""
        at_modes = self._predict(self._converged())
        converges = self._score(at_modes) > self.best - tuning.MAX_LOST
        beta = self._points[0].beta
        can_widen = (self._model.likelihood.widened(beta, 2.0) != beta).any()
        factors = tuning.NOISE_FACTORS if can_widen else [1.0]
        temperatures = tuning.TEMPERATURES if self._model.targets.has_labels else [1.0]
        widths = [Width(*values) for values in product(factors, temperatures)]
        scores = self._scores(at_modes if converges else self._predictions, widths)
        losses = scores[scores.sum(1).argmax()] - scores
        is_near = losses.mean(1) <= tuning.NEAR_ERRORS * losses.std(1) / losses.shape[1] ** 0.5
        near = [one for one, kept in zip(widths, is_near, strict=True) if kept]
        width = max(near, key=lambda one: (one.temperature, one.noise))
        return Choice(self._updates.start, self._best_round, converges, width)


def _balance(model: BoundModel, data: Rows) -> float:
    """What a held-out row is worth, from 0 to 1. If one class dominates, only the rest tell."""
    if model.targets.kind != "class":
        return 1.0
    others = len(data) - int(data.y.long().bincount().max())
    return min(1.0, max(1, others) / len(data) / tuning.MIN_BALANCED)


def choose(
    whole: ModeSearch,
    search_on: Callable[[Rows], ModeSearch],
    starts: Sequence[Point],
    generator: torch.Generator,
) -> Choice:
    data = whole.data
    size = min(len(data) // tuning.MAX_FOLDS, tuning.MAX_HELD_OUT)
    worth = size * _balance(whole.model, data)
    wanted = min(tuning.MAX_FOLDS, math.ceil(tuning.ENOUGH_HELD_OUT / worth))
    folds = max(1, min(wanted, int(tuning.MAX_WORK / whole.work)))
    splits = list(holdout.splits(holdout.shuffled(len(data), generator), folds, size))

    leader = None
    # A loose prior takes long to shed what it does not need, while a strong one soon levels off.
    for start in reversed(starts):
        searches = [search_on(data[split.training]) for split in splits]
        trial = _Trial(searches, [data[split.held_out] for split in splits], start)
        if leader is None or trial.advance(tuning.OPENING_ROUNDS).best > leader.best:
            leader = trial.advance(tuning.ROUNDS)
    assert leader is not None
    return leader.choice()
