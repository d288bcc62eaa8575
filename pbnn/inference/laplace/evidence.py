"""Empirical Bayes: MacKay's updates of the scales, stopped early where they overfit."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from pbnn.inference import holdout
from pbnn.inference.laplace import tuning
from pbnn.inference.laplace.mode import Mode
from pbnn.inference.laplace.search import ModeSearch
from pbnn.models.bound import BoundModel
from pbnn.models.observations import Observations


@dataclass(frozen=True, eq=False)
class Tuned:
    weights: Tensor
    alpha: Tensor
    beta: Tensor
    outcome: str  # "fixed", "settled", "stopped by the guard" or "still moving"


def _noise_estimate(search: ModeSearch, mode: Mode, gamma: Tensor) -> Tensor:
    model, data, beta = search.model, search.data, mode.beta
    if not model.noise.any_learned:
        return beta
    likelihood, count = model.likelihood.given(beta), len(data)
    parts = [
        part.noise_squares(likelihood, model.network(mode.weights, part.x))
        for part in data.chunks(model.network.values_per_row)
    ]
    squares, used = torch.stack(parts).sum(0), gamma.sum() * mode.noise_shares(model, search.sample)
    if len(beta) == 1:
        count, squares = count * len(squares), squares.sum(0, keepdim=True)
    # Where γ uses up nearly all the rows, the slower EM form of the same fixed point is stable.
    has_spare_rows = used < 0.9 * count
    squares = squares + ~has_spare_rows * used / beta
    return model.noise.reestimated(count - used * has_spare_rows, squares)


def _towards(old: Tensor, new: Tensor) -> Tensor:
    return old * (new / old).log().clamp(-tuning.LARGEST_CHANGE, tuning.LARGEST_CHANGE).exp()


def _updates(search: ModeSearch, weights: Tensor, alpha: Tensor, beta: Tensor) -> Iterator[Mode]:
    """Alternate the search and the updates, yielding the approximation before each update."""
    prior = search.model.prior
    curvature = search.curvature(weights, beta)
    for _ in range(2):  # the updates mean nothing until the weights are near a mode
        weights, _ = search.improve(weights, alpha, beta, curvature)
        curvature = search.curvature(weights, beta)
    while True:
        weights, _ = search.improve(weights, alpha, beta, curvature)
        curvature = search.curvature(weights, beta)
        mode = Mode(weights, alpha, beta, curvature.covariance(prior.per_weight(alpha)))
        search.monitor.advance()
        yield mode
        gamma = mode.gamma(search.model)
        squares = prior.summed(prior.multiplier * weights.square())
        alpha = _towards(alpha, prior.precisions.reestimated(gamma, squares))
        beta = _towards(beta, _noise_estimate(search, mode, gamma))
        if len(beta):
            curvature = curvature.scaled(float((beta / mode.beta).mean()))


def _held_out_log_prob(model: BoundModel, mode: Mode, held_out: Observations) -> Tensor:
    parts = [
        model.likelihood.predictive_log_prob(
            mode.outputs(model.network, part.x).cpu(), part.y.cpu()
        )
        for part in held_out.chunks(mode.covariance.values_per_row + model.network.values_per_row)
    ]
    return torch.cat(parts)


class _Run:
    """The updates from one start, watched on held-out rows if there are any."""

    def __init__(self, search: ModeSearch, start: Tuned, held_out: Observations | None) -> None:
        self._search, self._held_out = search, held_out
        self._updates = _updates(search, start.weights, start.alpha, start.beta)
        self._rounds = self._settled_rounds = self._worse_rounds = 0
        self._best_scores = torch.tensor([-math.inf])
        self.latest = self.best = start
        self.score = -math.inf  # the best on the held-out rows, or else the latest evidence

    def advance(self, until: int) -> Self:
        while (
            self._rounds < until
            and self._settled_rounds < tuning.SETTLED_ROUNDS
            and self._worse_rounds < tuning.PATIENCE
        ):
            mode, before = next(self._updates), self.latest
            ratios = torch.cat([mode.alpha / before.alpha, mode.beta / before.beta])
            is_settled = self._rounds and ratios.log().abs().max() < tuning.SETTLED_CHANGE
            self._settled_rounds = self._settled_rounds + 1 if is_settled else 0
            outcome = "settled" if is_settled else "still moving"
            self.latest = Tuned(mode.weights, mode.alpha, mode.beta, outcome)
            self._rounds += 1
            self._evaluate(mode)
        return self

    def _evaluate(self, mode: Mode) -> None:
        model = self._search.model
        if self._held_out is None:
            hyperprior = float(model.log_hyperprior(mode.alpha, mode.beta))
            self.score = self._search.density.log_evidence(mode) + hyperprior
            return
        scores = _held_out_log_prob(model, mode, self._held_out)
        if scores.mean() > self.score:
            self._best_scores, self.score = scores, float(scores.mean())
            self.best = replace(self.latest, outcome="stopped by the guard")
        loss = self._best_scores - scores
        margin = tuning.WORSE_ERRORS * loss.std() / math.sqrt(len(loss)) + tuning.WORSE_NATS
        self._worse_rounds = self._worse_rounds + 1 if loss.mean() > margin else 0

    @property
    def has_overfitted(self) -> bool:
        return self._worse_rounds > 0


def tune(
    model: BoundModel,
    data: Observations,
    search_on: Callable[[Observations], ModeSearch],
    weights: Tensor,
    stops_early: bool,
    generator: torch.Generator,
) -> Tuned:
    """Choose the learnt scales. The weights returned are near, but not yet at, their mode."""
    prior = model.prior.precisions
    if not model.learns_scales:
        return Tuned(weights, prior.value, model.noise.value, "fixed")
    training, held_out = data, None
    # A table several times this long cannot be overfitted, so the trial only has to come near
    # the scales, and this many rows are enough for that.
    enough = max(10_000, 10 * model.network.size)
    is_long = len(data) > 3 * enough
    if stops_early and len(data) >= tuning.FEWEST_GUARDED_ROWS:
        size = min(len(data) // 5, tuning.MOST_HELD_OUT)
        (split,) = holdout.splits(holdout.shuffled(len(data), generator), 1, size)
        training = data[split.training[: enough if is_long else None]]
        held_out = data[split.held_out]

    def opening(scale: float, noise: float) -> _Run:
        start = Tuned(weights, prior.starting_at(scale), model.starting_noise(data, noise), "")
        run = _Run(search_on(training), start, held_out)
        return run.advance(min(tuning.OPENING_ROUNDS, tuning.ROUNDS))

    run = max((opening(*start) for start in tuning.STARTS), key=lambda run: run.score)
    run.advance(tuning.ROUNDS // 2 if is_long else tuning.ROUNDS)
    if held_out is None:
        return run.latest
    if run.has_overfitted and not is_long:
        return run.best
    final = _Run(search_on(data), run.best if is_long else run.latest, None)
    return final.advance(tuning.ROUNDS // (6 if is_long else 2)).latest
