"""Empirical Bayes: MacKay's updates of the scales, and the guard that stops them overfitting."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from pbnn._posterior._covariance import Covariance
from pbnn._posterior._modes import Mode
from pbnn._progress import Monitor
from pbnn.inference._laplace._search import ModeSearch
from pbnn.models._program import Program

ROUNDS = 60
FEWEST_GUARDED_ROWS = 50
_LARGEST_CHANGE = 0.7  # of a log precision in one round
_SETTLED = 0.01  # the same, at which the scales count as settled
_GUARD_ERRORS = 0.5  # standard errors by which held-out rows must have become worse
_PATIENCE = 8  # rounds for which they must stay so
# The prior's scale and the noise to start from. The strong start suits noisy data, but shrinks
# the hidden units of a wiggly function to a line, from which they never recover.
_STARTS = ((1.0, 0.5), (4.0, 0.25))
_OPENING = 6  # rounds that each start gets before one is chosen


@dataclass(frozen=True, eq=False)
class Tuned:
    weights: Tensor
    alpha: Tensor
    beta: Tensor
    outcome: str  # "fixed", "settled", "stopped by the guard" or "still moving"


def log_evidence(program: Program, mode: Mode) -> float:
    """ln p(D | w) + ln p(w) + (P/2) ln 2π − ½ ln det A, in standardised units."""
    fit = program.log_likelihood(mode.weights, mode.beta)
    volume = 0.5 * (len(mode.weights) * math.log(2 * math.pi) - mode.covariance.log_det_precision())
    return float(fit + program.prior.log_prob(mode.weights, mode.alpha) + volume)


def well_determined(program: Program, covariance: Covariance, alpha: Tensor) -> Tensor:
    """γ for each group."""
    shares = 1 - program.prior.per_weight(alpha) * covariance.variances()
    return program.prior.summed(shares).clamp(min=0)


def _noise_estimate(search: ModeSearch, mode: Mode, gamma: Tensor) -> Tensor:
    program, beta = search.program, mode.beta
    if not program.noise.any_learned:
        return beta
    squares = sum(
        program.family.noise_squares(
            program.network(mode.weights, program.x[rows]), program.y[rows], beta
        ).sum(0)
        for rows in program.chunks()
    )
    assert isinstance(squares, Tensor)
    count = len(program)
    if len(beta) == 1:
        count, squares, used = count * len(squares), squares.sum(0, keepdim=True), gamma.sum()
    else:
        used = gamma.sum() * _shares_of_outputs(search.sample, mode)
    # Where almost no row is left over, the slower EM form of the same fixed point is the safe one.
    is_roomy = used < 0.9 * count
    return program.noise.reestimated(count - used * is_roomy, squares + ~is_roomy * used / beta)


def _shares_of_outputs(program: Program, mode: Mode) -> Tensor:
    """How γ divides among the outputs: in proportion to their rows' total leverage."""
    leverage = torch.zeros_like(mode.beta)
    for rows in program.chunks(mode.covariance.values_per_row):
        leverage += mode.beta * mode.outputs(program.network, program.x[rows]).variance[0].sum(0)
    return leverage / leverage.sum()


def _towards(old: Tensor, new: Tensor) -> Tensor:
    return old * (new / old).log().clamp(-_LARGEST_CHANGE, _LARGEST_CHANGE).exp()


def _updates(search: ModeSearch, weights: Tensor, alpha: Tensor, beta: Tensor) -> Iterator[Mode]:
    """Alternate the search and the updates, yielding the approximation before each update."""
    program, prior = search.program, search.program.prior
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
        gamma = well_determined(program, mode.covariance, alpha)
        squares = prior.summed(prior.multiplier * weights.square())
        alpha = _towards(alpha, prior.precisions.reestimated(gamma, squares))
        beta = _towards(beta, _noise_estimate(search, mode, gamma))
        if len(beta):
            curvature = curvature.scaled(float((beta / mode.beta).mean()))


def _held_out_log_prob(mode: Mode, held_out: Program) -> Tensor:
    parts = [
        held_out.family.predictive_log_prob(
            mode.outputs(held_out.network, held_out.x[rows]).cpu(), held_out.y[rows].cpu()
        )
        for rows in held_out.chunks(mode.covariance.values_per_row)
    ]
    return torch.cat(parts)


class _Run:
    """The updates from one start, watched on held-out rows if there are any."""

    def __init__(self, search: ModeSearch, start: Tuned, held_out: Program | None) -> None:
        self._program, self._held_out = search.program, held_out
        self._updates = _updates(search, start.weights, start.alpha, start.beta)
        self._rounds = self._calm_rounds = self._worse_rounds = 0
        self._best_scores = torch.tensor([-math.inf])
        self.latest = self.best = start
        self.merit = -math.inf  # the best held-out score, or else the evidence

    def advance(self, until: int) -> Self:
        while self._rounds < until and self._calm_rounds < 5 and self._worse_rounds < _PATIENCE:
            mode, before = next(self._updates), self.latest
            change = (
                torch.cat([mode.alpha / before.alpha, mode.beta / before.beta]).log().abs().max()
            )
            self._calm_rounds = self._calm_rounds + 1 if self._rounds and change < _SETTLED else 0
            outcome = "settled" if self._calm_rounds else "still moving"
            self.latest = Tuned(mode.weights, mode.alpha, mode.beta, outcome)
            self._rounds += 1
            self._judge(mode)
        return self

    def _judge(self, mode: Mode) -> None:
        program = self._program
        if self._held_out is None:
            hyperprior = program.prior.precisions.log_prob_of_logs(mode.alpha)
            hyperprior += program.noise.log_prob_of_logs(mode.beta)
            self.merit = log_evidence(program, mode) + float(hyperprior)
            return
        scores = _held_out_log_prob(mode, self._held_out)
        if scores.mean() > self.merit:
            self._best_scores, self.merit = scores, float(scores.mean())
            self.best = replace(self.latest, outcome="stopped by the guard")
        loss = self._best_scores - scores
        is_worse = loss.mean() > _GUARD_ERRORS * loss.std() / math.sqrt(len(loss)) + 0.01
        self._worse_rounds = self._worse_rounds + 1 if is_worse else 0

    @property
    def has_overfitted(self) -> bool:
        return self._worse_rounds > 0


def tune(
    program: Program,
    weights: Tensor,
    structure: str,
    guard: bool,
    generator: torch.Generator,
    monitor: Monitor,
) -> Tuned:
    """Choose the learnt scales. The weights returned are near, but not yet at, their mode."""
    prior = program.prior.precisions
    if not (prior.any_learned or program.noise.any_learned):
        return Tuned(weights, prior.value, program.noise.value, "fixed")
    training, held_out = program, None
    # Rows this many cannot be overfitted, so the trial needs only some, to come near the scales.
    plenty = max(10_000, 10 * program.network.size)
    is_long = len(program) > 3 * plenty
    if guard and len(program) >= FEWEST_GUARDED_ROWS:
        training, held_out = program.split(min(len(program) // 5, 2_000), generator)
        training = training.subset(slice(plenty)) if is_long else training

    def opening(scale: float, noise: float) -> _Run:
        start = Tuned(weights, prior.starting_at(scale), program.starting_noise(noise), "")
        return _Run(ModeSearch(training, structure, monitor), start, held_out).advance(
            min(_OPENING, ROUNDS)
        )

    run = max((opening(*start) for start in _STARTS), key=lambda run: run.merit)
    run.advance(ROUNDS // 2 if is_long else ROUNDS)
    if held_out is None:
        return run.latest
    if run.has_overfitted and not is_long:
        return run.best
    final = _Run(ModeSearch(program, structure, monitor), run.best if is_long else run.latest, None)
    return final.advance(ROUNDS // (6 if is_long else 2)).latest
