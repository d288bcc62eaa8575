"""Laplace about the weights of a network that is already trained. Only the scales are tuned."""

from dataclasses import replace

import torch
from scipy import optimize
from torch import Tensor

from pbnn._results.approximation import normal
from pbnn.inference.laplace import evidence, tuning
from pbnn.inference.laplace.curvature import gauss_newton
from pbnn.inference.laplace.mode import Mode
from pbnn.inference.laplace.search import ModeSearch

_MAX_ROWS, _DRAWS = 2_000, 16  # that measure the cost of a draw
_MIN_SHARE = 1e-3  # of a draw, at which its cost is still quadratic


def tune_scales(search: ModeSearch, weights: Tensor) -> tuple[Mode, bool]:
    """MacKay's updates, and whether they settled. The curvature moves only with the noise."""
    model, data = search.model, search.data
    alpha, beta = model.prior.precisions.starting_at(1.0), model.likelihood.start(data, 0.5)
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


def narrowed(search: ModeSearch, mode: Mode) -> Mode:
    """The Gaussian, shrunk until its draws cost the rows what its own curvature says they do.

    A class that is fitted with certainty has no curvature, so nothing holds its logits back, and
    the unshrunk draws get it wrong. With Gaussian noise the two costs are equal already.
    """
    model, data, generator = search.model, search.data, torch.Generator().manual_seed(0)
    data = data[torch.randperm(len(data), generator=generator)[:_MAX_ROWS]]
    steps = mode.covariance.colour(normal(generator, _DRAWS, len(mode.weights)).to(mode.weights))
    likelihood, outputs, shifts = model.likelihood, [], []
    for part in data.chunks(mode.values_per_row(model) + _DRAWS * model.network.values_per_row):
        linear = model.network.linearise(mode.weights, part.x)
        outputs.append(linear.outputs)
        shifts.append(linear.shifted(torch.cat([steps, -steps])) - linear.outputs)
    f, shift = torch.cat(outputs), torch.cat(shifts, 1)

    def cost(share: float) -> float:
        fits = likelihood.log_prob(f + share * shift, mode.beta, data).mean(0)
        return float((likelihood.log_prob(f, mode.beta, data) - fits).sum())

    expected = cost(_MIN_SHARE) / _MIN_SHARE**2
    if not 0 < expected < cost(1.0):
        return mode
    gain = optimize.brentq(lambda share: min(cost(share), 2 * expected) - expected, 0, 1, xtol=1e-4)
    return replace(mode, covariance=mode.covariance.scaled(gain**2))
