"""Laplace about the weights of a network that is already trained. Only the scales are tuned."""

from dataclasses import replace

import torch
from scipy import optimize
from torch import Tensor

from pbnn._results.approximation import normal
from pbnn.inference import holdout
from pbnn.inference.laplace import evidence, tuning
from pbnn.inference.laplace.curvature import covariance_at, gauss_newton
from pbnn.inference.laplace.mode import Mode
from pbnn.inference.laplace.result import FIXED, SETTLED, STILL_MOVING, SearchResult
from pbnn.inference.laplace.search import ModeSearch


def about(search: ModeSearch, weights: Tensor, may_shrink: bool) -> SearchResult:
    """The Gaussian at these weights. Its evidence is that from before any shrinkage."""
    model = search.model
    mode, is_settled = _tune_scales(search, weights.to(model.device))
    if search.final_curvature == "hessian":
        mode = replace(
            mode, covariance=covariance_at(model, search.data, *mode.position, "hessian")
        )
    outcome = STILL_MOVING if not is_settled else SETTLED if model.learns_scales else FIXED
    result = SearchResult.measured(search, mode, outcome)
    if may_shrink and model.targets.kind != "real":
        return replace(result, mode=_shrunk(search, mode))
    return result


def _tune_scales(search: ModeSearch, weights: Tensor) -> tuple[Mode, bool]:
    """MacKay's updates, and whether they settled. The curvature changes only with beta."""
    model, data = search.model, search.data
    scale, noise = tuning.KEPT_START
    alpha, beta = model.prior.precisions.starting_at(scale), model.likelihood.start(data, noise)
    curvature = gauss_newton(model, data, weights, beta, search.structure)
    for _ in range(tuning.ROUNDS):
        mode = Mode(weights, alpha, beta, curvature.covariance(model.prior.per_weight(alpha)))
        proposed = evidence.proposal(search, mode)
        if ((proposed / torch.cat([alpha, beta])).log().abs() < tuning.SETTLED_CHANGE).all():
            return mode, True
        alpha, beta = proposed.split([len(alpha), len(beta)])
        gain = model.likelihood.curvature_gain(beta, mode.beta, data)
        if gain is not None and len(gain) == 1:
            curvature = curvature.scaled(float(gain))
        elif model.likelihood.parameters.any_learned:
            curvature = gauss_newton(model, data, weights, beta, search.structure)
        search.monitor.advance()
    return mode, False


def _shrunk(search: ModeSearch, mode: Mode) -> Mode:
    """Shrink the covariance until a draw loses as much log-likelihood as the curvature predicts.

    A class that is fitted with certainty has no curvature, so nothing holds its logits back, and
    the unshrunk draws get it wrong. With Gaussian noise the two losses are equal already.
    """
    model, data, generator = search.model, search.data, torch.Generator().manual_seed(0)
    data = holdout.subsample(data, tuning.SHRINKAGE_ROWS, generator)
    draws = tuning.SHRINKAGE_DRAWS
    steps = mode.covariance.colour(normal(generator, draws, len(mode.weights)).to(mode.weights))
    likelihood, outputs, shifts = model.likelihood, [], []
    for part in data.chunks(mode.values_per_row(model) + draws * model.network.values_per_row):
        linear = model.network.linearise(mode.weights, part.x)
        outputs.append(linear.outputs)
        shifts.append(linear.shifted(torch.cat([steps, -steps])) - linear.outputs)
    f, shift = torch.cat(outputs), torch.cat(shifts, 1)

    def cost(share: float) -> float:
        fits = likelihood.log_prob(f + share * shift, mode.beta, data).mean(0)
        return float((likelihood.log_prob(f, mode.beta, data) - fits).sum())

    expected = cost(tuning.QUADRATIC_SHARE) / tuning.QUADRATIC_SHARE**2
    if not 0 < expected < cost(1.0):
        return mode
    factor = optimize.brentq(
        lambda share: min(cost(share), 2 * expected) - expected,
        0,
        1,
        xtol=tuning.SHRINKAGE_TOLERANCE,
    )
    return replace(mode, covariance=mode.covariance.scaled(factor**2))
