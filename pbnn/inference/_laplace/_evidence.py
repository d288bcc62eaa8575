"""Empirical Bayes: MacKay's updates of the scales, and the guard that stops them overfitting."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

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


def _until_settled(
    search: ModeSearch, weights: Tensor, alpha: Tensor, beta: Tensor
) -> Iterator[tuple[Mode, bool]]:
    previous, calm = None, 0
    for _, mode in zip(range(ROUNDS), _updates(search, weights, alpha, beta), strict=False):
        scales = torch.cat([mode.alpha, mode.beta]).log()
        change = math.inf if previous is None else float((scales - previous).abs().max())
        previous, calm = scales, calm + 1 if change < _SETTLED else 0
        yield mode, calm > 0
        if change < 1e-4 or calm >= 5:
            return


def _held_out_log_prob(mode: Mode, held_out: Program) -> Tensor:
    parts = [
        held_out.family.predictive_log_prob(
            mode.outputs(held_out.network, held_out.x[rows]).cpu(), held_out.y[rows].cpu()
        )
        for rows in held_out.chunks(mode.covariance.values_per_row)
    ]
    return torch.cat(parts)


def tune(
    program: Program,
    weights: Tensor,
    structure: str,
    guard: bool,
    generator: torch.Generator,
    monitor: Monitor,
) -> Tuned:
    """Choose the learnt scales. The weights returned are near, but not yet at, their mode."""
    alpha, beta = program.prior.precisions.starting_at(1.0), program.starting_noise(0.5)
    if not (program.prior.precisions.any_learned or program.noise.any_learned):
        return Tuned(weights, alpha, beta, "fixed")
    if guard and len(program) >= FEWEST_GUARDED_ROWS:
        trial = _trial(program, weights, alpha, beta, structure, generator, monitor)
        if trial.outcome == "stopped by the guard":
            return trial
        weights, alpha, beta = trial.weights, trial.alpha, trial.beta
    for mode, is_settled in _until_settled(
        ModeSearch(program, structure, monitor), weights, alpha, beta
    ):
        tuned = Tuned(
            mode.weights, mode.alpha, mode.beta, "settled" if is_settled else "still moving"
        )
    return tuned


def _trial(
    program: Program,
    weights: Tensor,
    alpha: Tensor,
    beta: Tensor,
    structure: str,
    generator: torch.Generator,
    monitor: Monitor,
) -> Tuned:
    """Run the updates without some rows, and see whether they come to predict those worse."""
    training, held_out = program.split(min(len(program) // 5, 2_000), generator)
    best: tuple[Tensor, Tuned] | None = None
    worse = 0
    for mode, _ in _until_settled(ModeSearch(training, structure, monitor), weights, alpha, beta):
        scores = _held_out_log_prob(mode, held_out)
        if best is None or scores.mean() > best[0].mean():
            best = scores, Tuned(mode.weights, mode.alpha, mode.beta, "stopped by the guard")
        loss = best[0] - scores
        is_worse = loss.mean() > _GUARD_ERRORS * loss.std() / math.sqrt(len(loss)) + 0.01
        worse = worse + 1 if is_worse else 0
        if worse >= 8:
            break
    assert best is not None
    return best[1] if worse else Tuned(mode.weights, mode.alpha, mode.beta, "still moving")
