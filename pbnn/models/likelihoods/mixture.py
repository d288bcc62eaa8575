"""Noise of any shape, as a mixture of Gaussians."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import pad, softplus

from pbnn import _checks
from pbnn._data import TargetEncoder
from pbnn._data.outline import TargetSizes
from pbnn._data.targets import TargetSettings
from pbnn.models.likelihoods.additive import MAX_WEIGHT, AdditiveNoise, noise_floors
from pbnn.models.likelihoods.bound import KernelSpec
from pbnn.models.likelihoods.built_in import BuiltInLikelihood, ClosedForms
from pbnn.models.likelihoods.fisher import DenseFisher, Fisher
from pbnn.models.likelihoods.gaussian import Gaussian
from pbnn.models.likelihoods.links import IdentityLink, Link, Predicted
from pbnn.models.likelihoods.marginals import LocationScaleMixture, Marginals
from pbnn.models.outputs import OutputMixture
from pbnn.models.priors import OutputPrior
from pbnn.models.quadrature import normal_nodes
from pbnn.models.rows import Rows

_MAX_COMPONENTS = 10
# This share of all the widths is added to each. So none can shrink onto the rows that are fitted
# best, and none that is rare can grow without the rows noticing.
_POOLED = 0.04
# Where the outputs are zero, the first component has about this width before its softplus. Each
# further one is wider and rarer, so that the first takes the bulk of the rows in every chain.
_FIRST_WIDTH, _WIDER, _RARER = -0.8, 0.6, 1.5

# Only the centre and the first width vary freely between rows. The other components have few rows
# to hold them, and would make the mean wild. For the same reason, the level that all the widths
# share hardly varies.
_FIRST = OutputPrior("width", bias=1.0)
_SHAPE = OutputPrior("shape", weight=0.5, bias=1.0)
_LEVEL = OutputPrior("level", weight=0.05)


@dataclass(frozen=True, repr=False)
class Mixture(BuiltInLikelihood):
    """Real targets of any shape: skewed, heavy-tailed or two-peaked.

    The network gives the centre and the width of a first Gaussian, and for each further one its
    width, offset and weight. Those have a tighter prior, so the shape varies between rows only as
    far as the data demand.

    Args:
        components: the number of Gaussians.

    Examples:
        >>> import numpy as np
        >>> import pbnn
        >>> x = np.linspace(0, 1, 300)
        >>> y = x + np.random.default_rng(0).exponential(size=300)
        >>> model = pbnn.BNN(pbnn.MLP(()), pbnn.Mixture())
        >>> predictive = pbnn.fit(model, x, y, pbnn.Laplace()).predict([0.5])
        >>> print(predictive.mean - predictive.median > 0.15)
        [ True]
    """

    _name = "mixture"
    _max_weight = MAX_WEIGHT

    components: int = 3

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("components", _checks.whole, 1, _MAX_COMPONENTS)

    def _target_settings(self, standardize: bool, transform: str | None) -> TargetSettings:
        settings = super()._target_settings(standardize, transform)
        return settings._replace(if_wild="A target that stays counts in full towards the mean.")

    def _with_constant_noise(self) -> BuiltInLikelihood:
        return Gaussian()

    def _forms(self, targets: TargetEncoder) -> type[ClosedForms]:
        return _MixtureForms


class _Components(NamedTuple):
    """Each is (..., rows, targets, components)."""

    log_shares: Tensor
    loc: Tensor
    scale: Tensor  # with any known error
    noise: Tensor  # without it
    raw: Tensor  # what the link makes the noise of
    offset: Tensor  # of `loc` from the first component's, in units of the noise


class _MixtureForms(AdditiveNoise):
    """The first component has no offset, and a logit of zero. Each output is one a target."""

    likelihood: Mixture

    def _declare(self, sizes: TargetSizes) -> list[Predicted]:
        # A component would gain by collapsing onto the commonest value, were it any narrower.
        at_mode, names = torch.from_numpy(sizes.rounding_at_mode) / 2, self.targets.names
        self._floors = noise_floors(sizes).maximum(at_mode)
        steps = torch.arange(self.likelihood.components, dtype=torch.float64)
        self._shifts = torch.stack([_FIRST_WIDTH + _WIDER * steps, -_RARER * steps])
        self._spreads = torch.from_numpy(sizes.spread)
        others = [f"{name}, {k + 1}" for k in range(1, len(steps)) for name in names]
        return [
            Predicted("centre", IdentityLink(), names),
            Predicted("width", Link(), names, _FIRST, varies_by_group=False),
            Predicted("widths", Link(), others, _SHAPE, varies_by_group=False),
            Predicted("offsets", Link(), others, _SHAPE, varies_by_group=False),
            # A narrow component at a floor or a ceiling pins the centre. Groups then differ in
            # their shares, and without these effects would seem hardly to differ at all.
            Predicted("logits", Link(), others, _SHAPE),
            Predicted("level", Link(), names, _LEVEL, scales_noise=True, varies_by_group=False),
        ]

    def _split(self, values: Tensor) -> tuple[Tensor, ...]:
        """By the last axis: the centre, each component's width, offset and logit, and the level."""
        count = self.likelihood.components
        centre, width, offset, logit, level = values.split([1, count, count - 1, count - 1, 1], -1)
        return centre, width, pad(offset, (1, 0)), pad(logit, (1, 0)), level

    def _components(self, f: Tensor, rows: Rows) -> _Components:
        by_target, shifts = f.unflatten(-1, (-1, len(self._floors))).mT, self._shifts.to(f)
        centre, width, offset, logit, level = self._split(by_target)
        widths = softplus(raw := level + width + shifts[0])
        total = noise = widths + _POOLED * widths.sum(-1, True) + self._floors.to(f)[:, None]
        if rows.known_variance is not None:
            total = (noise**2 + rows.known_variance[..., None]).sqrt()
        log_shares = (logit + shifts[1]).log_softmax(-1)
        return _Components(log_shares, centre + noise * offset, total, noise, raw, offset)

    def distribution(self, f: Tensor, beta: Tensor, rows: Rows) -> dist.Distribution:
        log_shares, loc, scale, *_ = self._components(f, rows)
        choice = dist.Categorical(logits=log_shares, validate_args=False)
        each = dist.Normal(loc, scale, validate_args=False)
        return dist.MixtureSameFamily(choice, each, validate_args=False).to_event(1)

    def kernel(self) -> KernelSpec:
        return KernelSpec(
            "mixture", [_POOLED, *self._floors.tolist(), *self._shifts.T.flatten().tolist()]
        )

    def _log_density(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        # Written out because building a distribution costs more than a small network does.
        log_shares, loc, scale, *_ = self._components(f, rows)
        z = (rows.y[..., None] - loc) / scale
        return (log_shares - 0.5 * z**2 - scale.log()).logsumexp(-1) - 0.5 * math.log(2 * math.pi)

    def _log_tail(self, f: Tensor, beta: Tensor, rows: Rows, side: Tensor) -> Tensor:
        log_shares, loc, scale, *_ = self._components(f, rows)
        z = side[..., None] * (loc - rows.y[..., None]) / scale
        return (log_shares + torch.special.log_ndtr(z)).logsumexp(-1)

    def _fisher(self, f: Tensor, beta: Tensor, rows: Rows) -> Fisher:
        """As if each row's component were known, as in the EM algorithm.

        The true information is less, and all but singular where components overlap. It would
        let Laplace's Gaussian spread along ridges that are in fact curved.
        """
        log_shares, _, scale, noise, raw, offset = self._components(f, rows)
        shares, axes = log_shares.exp(), torch.eye(3 * self.likelihood.components).to(f)
        of_centre, of_width, of_offset, of_logit, of_level = (one.T for one in self._split(axes))
        by_noise = raw.sigmoid()[..., None] * (of_level + of_width)
        by_noise = by_noise + _POOLED * by_noise.sum(-2, True)
        by_loc = of_centre + noise[..., None] * of_offset + offset[..., None] * by_noise
        scores = [
            by_loc / scale[..., None],
            by_noise * (math.sqrt(2) * noise / scale**2)[..., None],
            of_logit - (shares @ of_logit)[..., None, :],
        ]
        roots = torch.cat([shares.sqrt()[..., None] * one for one in scores], -2)
        targets = torch.eye(len(self._floors)).to(f)
        blocks = torch.einsum("ntij,ts->nitjs", roots.mT @ roots, targets)
        return DenseFisher(blocks.reshape(*f.shape, -1))

    def blurred(self, rows: Rows, share: float) -> Rows:
        known = torch.zeros_like(rows.y) if rows.known_variance is None else rows.known_variance
        return replace(rows, known_variance=known + (share * self._spreads.to(known)) ** 2)

    def moments(self, f: Tensor, beta: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        log_shares, loc, scale, *_ = self._components(f, rows)
        mean = ((shares := log_shares.exp()) * loc).sum(-1)
        return mean, (shares * (scale**2 + (loc - mean[..., None]) ** 2)).sum(-1)

    def nodes(self, f: Tensor, beta: Tensor, rows: Rows) -> Iterator[tuple[Tensor, Tensor]]:
        log_shares, loc, scale, *_ = self._components(f, rows)
        for part in zip(log_shares.exp().unbind(-1), loc.unbind(-1), scale.unbind(-1), strict=True):
            share, centre, spread = (one.contiguous() for one in part)
            yield from ((centre + z * spread, weight * share) for z, weight in normal_nodes())

    def simulate(self, f: Tensor, beta: Tensor, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        log_shares, loc, scale, *_ = self._components(f, rows)
        uniforms = torch.from_numpy(rng.random((*loc.shape[:-1], 1)))
        chosen = (log_shares.exp().cumsum(-1)[..., :-1] < uniforms).sum(-1, keepdim=True)
        return rng.normal(*(one.gather(-1, chosen)[..., 0].numpy() for one in (loc, scale)))

    def marginals(self, outputs: OutputMixture, rows: Rows, tails: bool = False) -> Marginals:
        f, _, weights = outputs.points(tails)
        log_shares, loc, scale, *_ = self._components(f, rows)
        shares = log_shares.exp() / len(f)
        if weights is not None:
            shares *= len(f) * torch.from_numpy(weights)[:, None, None, None]
        loc, scale, shares = (one.movedim(-1, 0).flatten(0, 1) for one in (loc, scale, shares))
        return LocationScaleMixture(loc.numpy(), scale.numpy(), shares.numpy())
