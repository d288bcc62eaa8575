"""What a fit would predict at each of its training rows, had that row been left out.

Leaving a row out divides the posterior by that row's likelihood. How depends on its form:

- A Gaussian loses the row's slope and curvature, which leaves the cavity (Vehtari et al. 2016).
- Markov chains' draws get truncated importance weights (Ionides 2008). These flatter the fit
  at a row that it has bent far towards, but a cavity of the draws' moments would go wild there.
- The spread of dropout or of a guide is much the same at a new row, and may exceed the noise, as no
  posterior's can. Importance weights would then go wild, so only the mean moves, to first order.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pbnn import _limits
from pbnn._results.approximation import Approximation
from pbnn.models.likelihoods.bound import BoundLikelihood
from pbnn.models.outputs import OutputMixture, Points
from pbnn.models.quadrature import matrix_root
from pbnn.models.rows import Rows

# A row's leverage is its own share of the precision of its outputs. The cavity grows as
# 1 / (1 − leverage), and so would any error in that, unless the row's curvature is known exactly.
_MAX_LEVERAGE, _MAX_EXACT_LEVERAGE = 0.9, 1 - 1e-9
_SLOPES = 50  # draws, over which a first-order step averages a row's slope
_TAILS_AT_ONCE = 5_000


@dataclass(frozen=True, eq=False)
class LeftOut:
    """The outputs at some training rows, each as if that row alone had not been fitted."""

    likelihood: BoundLikelihood
    rows: Rows  # a row that counts as several is here as the one of them that is left out
    fitted: OutputMixture  # with the row still in
    outputs: OutputMixture
    weights: Tensor | None = None  # of the components, (components, rows); None if they are equal
    step: Tensor | None = (
        None  # any first-order one that came off the outputs. It often overshoots.
    )

    @classmethod
    def of(cls, approximation: Approximation, rows: Rows, draws: int) -> "LeftOut":
        """At any of its training rows, from about this many of any stored draws."""
        likelihood = approximation.model.likelihood
        if rows.weight is not None:
            rows = replace(rows, weight=rows.weight / rows.weight.amax(1, True).clamp(min=1))
        outputs = _outputs(approximation, rows.x, draws)
        if outputs.covariance is not None:
            return cls(likelihood, rows, outputs, _cavities(approximation, outputs, rows))
        if not approximation.has_chains:
            step = _step(likelihood, outputs, rows)
            stepped = replace(outputs, mean=outputs.mean - step)
            return cls(likelihood, rows, outputs, stepped, step=step)
        ratios = (-log_probs(likelihood, outputs.mean, outputs.beta, rows)).nan_to_num().softmax(0)
        weights = ratios.clamp(max=len(ratios) ** -0.5)
        return cls(likelihood, rows, outputs, outputs, weights / weights.sum(0))

    def log_prob(self) -> Tensor:
        """Of each row's own targets, in the model's units."""
        if self.weights is None:
            return self.likelihood.predictive_log_prob(self.outputs, self.rows)
        unit = self.rows.cell_weights.amax(1).clamp(min=1e-300)
        each = log_probs(self.likelihood, self.outputs.mean, self.outputs.beta, self.rows) / unit
        return unit * (each + self.weights.log()).logsumexp(0)

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        """Random outputs, independent between rows, so that beta is (count, rows, parameters)."""
        if self.weights is None:
            return self.outputs.draw(count, rng)
        levels = torch.from_numpy(rng.random((len(self.rows), count)))
        chosen = torch.searchsorted(self.weights[:-1].cumsum(0).T.contiguous(), levels).T
        f = self.outputs.mean[chosen, torch.arange(len(self.rows))]
        return Points(f, self.outputs.beta[chosen, 0])


def _outputs(approximation: Approximation, x: Tensor, draws: int) -> OutputMixture:
    some = slice(None, None, max(1, math.prod(approximation.export_shape(None)) // draws))
    parts = [
        approximation.outputs(x[rows].to(approximation.model.device), some).cpu()
        for rows in _limits.chunks(len(x), approximation.values_per_row)
    ]
    known = [one.covariance for one in parts if one.covariance is not None]
    mean = torch.cat([one.mean for one in parts], 1)
    return OutputMixture(mean, torch.cat(known, 1) if known else None, parts[0].beta)


def log_probs(likelihood: BoundLikelihood, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
    """A tail may take a quadrature, so only the censored rows get one, a few at a time."""
    if rows.censored is None:
        return likelihood.log_prob(f, beta, rows)
    found = likelihood.log_prob(f, beta, replace(rows, censored=None))
    censored = rows.censored.any(1).nonzero()[:, 0]
    for part in _limits.chunks(len(censored), len(f), _TAILS_AT_ONCE):
        own = censored[part]
        found = found.index_copy(1, own, likelihood.log_prob(f[:, own], beta, rows[own]))
    return found


def _slope(likelihood: BoundLikelihood, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
    """Of each row's log-likelihood, under each component."""
    with torch.enable_grad():
        f = f.detach().requires_grad_()
        (slope,) = torch.autograd.grad(log_probs(likelihood, f, beta, rows).sum(), f)
    return slope.nan_to_num(0.0, 0.0, 0.0)  # where the row is impossible


def _cavities(approximation: Approximation, outputs: OutputMixture, rows: Rows) -> OutputMixture:
    assert outputs.covariance is not None
    likelihood, is_exact = approximation.model.likelihood, approximation.has_exact_curvature
    curvature_roots = [
        likelihood.curvature(f, beta, rows).root()
        if is_exact
        else likelihood.curvature_root(f, beta, rows)
        for f, beta in zip(outputs.mean, outputs.beta[:, 0], strict=True)
    ]
    root = matrix_root(outputs.covariance)
    own = root @ torch.stack(curvature_roots)
    leverage, axes = torch.linalg.eigh(own @ own.mT)
    left = 1 - leverage.clamp(max=_MAX_EXACT_LEVERAGE if is_exact else _MAX_LEVERAGE)
    covariance = (root @ axes / left[..., None, :]) @ (root @ axes).mT
    step = (covariance @ _slope(likelihood, outputs.mean, outputs.beta, rows)[..., None])[..., 0]
    return OutputMixture(outputs.mean - step, covariance, outputs.beta)


def _step(likelihood: BoundLikelihood, outputs: OutputMixture, rows: Rows) -> Tensor:
    """The covariance times the slope, but no more than would double the row's residual."""
    few = slice(None, None, max(1, len(outputs.mean) // _SLOPES))
    slope = _slope(likelihood, outputs.mean[few], outputs.beta[few], rows)
    offsets = outputs.mean - outputs.mean.mean(0)
    step = (offsets * (offsets * slope.mean(0)).sum(-1, keepdim=True)).mean(0)
    leverage = -(offsets[few] * slope).sum(-1, keepdim=True).mean(0)  # by Stein's identity
    return step / leverage.clamp(min=1)
