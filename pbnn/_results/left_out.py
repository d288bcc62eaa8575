"""What a fit would predict at each of its training rows, had that row been left out.

Leaving a row out divides the posterior by that row's likelihood. How depends on its form:

- A Gaussian loses the row's slope and curvature, which leaves the cavity (Vehtari et al. 2016).
- Markov chains' draws get truncated importance weights (Ionides 2008). These flatter the fit
  at a row that it has bent far towards, but a cavity of the draws' moments would go wild there.
- The spread of dropout or of a guide is much the same at a new row, and may exceed the noise, as no
  posterior's can. Importance weights would then go wild, so only the mean moves, to first order.

The rows of a cluster are left out together. If they are a level's, it is a new level to the rest.
"""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pbnn import _limits
from pbnn._data import clusters
from pbnn._data.groups import NO_GROUP, renewed
from pbnn._results.approximation import Approximation
from pbnn._results.draws import Draws
from pbnn.models.bound import BoundModel
from pbnn.models.likelihoods.bound import BoundLikelihood
from pbnn.models.outputs import OutputMixture, Points
from pbnn.models.rows import Rows

# A row's leverage is its own share of the precision of its outputs. The cavity grows as
# 1 / (1 − leverage), and so would any error in that, unless the row's curvature is known exactly.
_MAX_LEVERAGE, _MAX_EXACT_LEVERAGE = 0.9, 1 - 1e-9
_SLOPES = 50  # draws, over which a first-order step averages a row's slope
_TAILS_AT_ONCE = 5_000
_CURVATURES = 8  # draws, over which a level's curvature is averaged


@dataclass(frozen=True, eq=False)
class LeftOut:
    """The outputs at some training rows, each as if that row or its cluster had not been fitted."""

    likelihood: BoundLikelihood
    rows: Rows  # with the part of their weights that is left out
    fitted: OutputMixture  # with the row still in
    outputs: OutputMixture
    weights: Tensor | None = None  # of the components, (components, rows); None if they are equal
    step: Tensor | None = (
        None  # any first-order one that came off the outputs. It often overshoots.
    )

    @classmethod
    def of(cls, approximation: Approximation, rows: Rows, draws: int) -> "LeftOut":
        """At any whole clusters of its training rows, from about this many of any stored draws."""
        likelihood = approximation.model.likelihood
        if rows.weight is not None:
            rows = replace(rows, weight=rows.weight * own_shares(rows)[:, None])
        some = slice(None, None, max(1, math.prod(approximation.export_shape(None)) // draws))
        own, x = _outputs(approximation, rows.x, some), _as_new(approximation.model, rows)
        outputs = own if x is rows.x else _outputs(approximation, x, some)
        if outputs.covariance is not None:
            return cls(likelihood, rows, outputs, _cavities(approximation, own, outputs, rows, x))
        if not approximation.has_chains:
            step = _step(likelihood, own, outputs, rows)
            stepped = replace(outputs, mean=outputs.mean - step)
            return cls(likelihood, rows, outputs, stepped, step=step)
        fit = by_cluster(log_probs(likelihood, own.mean, own.beta, rows), rows)
        if x is not rows.x:
            assert isinstance(approximation, Draws)
            fit = fit + _without_effect(approximation, some, own, rows)
        ratios = (-fit).nan_to_num().softmax(0)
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


def own_shares(rows: Rows) -> Tensor:
    """Of each row's weight, the part that is left out: one count of it, or in a cluster all."""
    shares = 1 / rows.cell_weights.amax(1).clamp(min=1)
    return shares if rows.group is None else shares.where(rows.group[:, 0] == clusters.ALONE, 1.0)


def by_cluster(values: Tensor, rows: Rows) -> Tensor:
    """For values of (any, rows, ...), the total over each row's cluster."""
    if rows.clusters is None:
        return values
    numbers = torch.from_numpy(clusters.numbers_of(rows.clusters))
    return torch.zeros_like(values).index_add_(1, numbers, values)[:, numbers]


def _as_new(model: BoundModel, rows: Rows) -> Tensor:
    """x, with the levels that are left out as new ones."""
    if rows.group is None or (at := model.inputs.finest_group) is None:
        return rows.x
    x = rows.x.clone()
    x[:, at] = x[:, at].where(rows.group[:, 0] == clusters.ALONE, renewed(x[:, at]))
    return x


def _without_effect(draws: Draws, some: slice, own: OutputMixture, rows: Rows) -> Tensor:
    """What integrating a level's effect out adds to its log-likelihood, by a Newton step.

    Weights on the draws of the effect itself would have no finite variance (Li et al. 2016).
    """
    model, likelihood = draws.model, draws.model.likelihood
    effect = next(one for one in model.network.effects if one.column == model.inputs.finest_group)
    weights, alpha = (one.flatten(0, 1)[some].cpu() for one in (draws.weights, draws.alpha))
    values = effect(effect.site.take(weights), rows.x)
    prior = alpha[:, None, effect.site.take(model.prior.group)[:, 0].cpu()]
    few = slice(None, None, max(1, len(own.mean) // _CURVATURES))
    each = [
        likelihood.curvature_root(f, beta[0], rows)
        for f, beta in zip(own.mean[few], own.beta[few], strict=True)
    ]
    information = torch.stack(each).square().sum(-1).mean(0, True)
    slope = _slope(likelihood, own.mean, own.beta, rows)
    slope, information = (
        by_cluster(one[..., effect.outputs], rows) for one in (slope, information)
    )
    step = (slope - prior * values) ** 2 / (information + prior)
    found = (step - prior * values**2 - (information / prior).log1p()).sum(-1) / 2
    assert rows.group is not None
    return found * (rows.group[:, 0] != clusters.ALONE)


def _outputs(approximation: Approximation, x: Tensor, some: slice) -> OutputMixture:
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


def _cavities(
    approximation: Approximation, own: OutputMixture, outputs: OutputMixture, rows: Rows, x: Tensor
) -> OutputMixture:
    """Of `outputs`, which are at x, without the likelihood of the rows at their `own`."""
    assert own.covariance is not None and outputs.covariance is not None
    likelihood, is_exact = approximation.model.likelihood, approximation.has_exact_curvature
    roots = torch.stack(
        [
            likelihood.curvature(f, beta, rows).root()
            if is_exact
            else likelihood.curvature_root(f, beta, rows)
            for f, beta in zip(own.mean, own.beta[:, 0], strict=True)
        ]
    )
    slopes = _slope(likelihood, own.mean, own.beta, rows)
    most = _MAX_EXACT_LEVERAGE if is_exact else _MAX_LEVERAGE
    if rows.clusters is None:
        step, added = _removal(own.covariance, roots, slopes, most, 1)
        return OutputMixture(own.mean - step, own.covariance + added[:, :, 0], own.beta)
    mean, covariance, model = outputs.mean.clone(), outputs.covariance.clone(), approximation.model
    # A level's rows tell of the rest only what its effect could not explain.
    without = x.where(x == rows.x, NO_GROUP).to(model.device)
    levels = model.new_levels(approximation.precisions()[0][None].cpu())
    for every in map(torch.from_numpy, clusters.sets_of(rows.clusters)):
        count, size = every.shape[1], every.shape[1] * model.network.width
        for part in _limits.chunks(len(every), size * max(size, approximation.values_per_row)):
            sets = every[part]
            root = torch.einsum("csiab,ij->csiajb", roots[:, sets], torch.eye(count).to(roots))
            root = root.flatten(4).flatten(2, 3)
            if x is not rows.x:
                values, axes = torch.linalg.eigh(root.mT @ levels.covariance(x[sets]) @ root)
                root = root @ axes / (1 + values[..., None, :]).sqrt()
            joint = approximation.joint(without[sets]).cpu().covariance
            assert joint is not None
            step, added = _removal(joint, root, slopes[:, sets].flatten(2), most, count)
            mean[:, sets] -= step.unflatten(2, (count, -1))
            covariance[:, sets] += added
    return OutputMixture(mean, covariance, own.beta)


def _removal(
    covariance: Tensor, root: Tensor, slope: Tensor, max_leverage: float, rows: int
) -> tuple[Tensor, Tensor]:
    """For sets of so many rows: what comes off their means, and what each one's covariance gains.

    The arguments are over all the outputs of a set, and `root` is that of its curvature.
    """
    leverage, axes = torch.linalg.eigh(root.mT @ covariance @ root)
    kept = leverage.clamp(0, max_leverage)
    gain = (kept / leverage.clamp(min=1e-300)).clamp(max=1) / (1 - kept)
    added = covariance @ root @ axes * gain[..., None, :].sqrt()
    step = (covariance + added @ added.mT) @ slope[..., None]
    by_row = added.unflatten(2, (rows, -1))
    return step[..., 0], by_row @ by_row.mT


def _step(
    likelihood: BoundLikelihood, own: OutputMixture, outputs: OutputMixture, rows: Rows
) -> Tensor:
    """The covariance times the slope, but no more than would double the row's residual."""
    few = slice(None, None, max(1, len(own.mean) // _SLOPES))
    slope = _slope(likelihood, own.mean[few], own.beta[few], rows)
    offsets = own.mean - own.mean.mean(0)
    pull = by_cluster((offsets * slope.mean(0)).sum(-1, keepdim=True), rows)
    step = ((outputs.mean - outputs.mean.mean(0)) * pull).mean(0)
    # By Stein's identity.
    leverage = -by_cluster((offsets[few] * slope).sum(-1, keepdim=True), rows).mean(0)
    return step / leverage.clamp(min=1)
