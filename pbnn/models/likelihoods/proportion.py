"""Shares from 0 to 1, the ends included."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor
from torch.distributions import constraints

from pbnn._data import TargetEncoder
from pbnn._data.outline import TargetSizes
from pbnn._data.targets import TargetSettings
from pbnn._errors import InputError
from pbnn.models.likelihoods.bound import KernelSpec
from pbnn.models.likelihoods.built_in import BuiltInLikelihood, ClosedForms
from pbnn.models.likelihoods.fisher import DiagonalFisher, Fisher
from pbnn.models.likelihoods.links import LogitLink, Predicted
from pbnn.models.likelihoods.marginals import Marginals
from pbnn.models.likelihoods.parameters import Spread
from pbnn.models.likelihoods.simulated import SimulatedMarginals
from pbnn.models.outputs import OutputMixture
from pbnn.models.priors import NOISE_DEFAULT, Learned, Scale
from pbnn.models.rows import Rows

_ODDS_DEFAULT = Learned(1e-4, shape=0.1)  # so that an end which never occurs gets almost nothing
_STARTING_NOISE, _STARTING_ODDS = 0.3, 0.1
MAX_LOGIT = 60.0  # of the beta's mean; further out, its smaller shape would underflow
_LOGIT_RANGE = -700.0, 36.0  # of the floats between 0 and 1
_MAX_ITERATIONS = 100  # of a quantile's search, enough to bisect that range
_LAST_STEP = 1e-5  # in the logit; Newton's error after it is about its square


@dataclass(frozen=True, repr=False)
class Proportion(BuiltInLikelihood):
    """Shares in [0, 1]. Between the ends, y is beta distributed with the mean sigmoid(f).

    An exact 0, a value between, and an exact 1 have the odds zeros × exp(−f) : 1 : ones × exp(f).
    When standardising, the mean is sigmoid(f + c), where c is the logit of the average share.

    Args:
        noise: the scatter between the ends: the beta's two shapes add up to 1/noise².
        zeros: the odds of an exact 0 where f is zero.
        ones: those of an exact 1. Each of the three is `Learned`, fixed, or fixed per target.

    Examples:
        >>> import pbnn
        >>> model = pbnn.BNN(pbnn.MLP(()), pbnn.Proportion())
        >>> x, y = [1, 2, 3, 4, 5, 6, 7], [0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0]
        >>> predictive = pbnn.fit(model, x, y, pbnn.Laplace()).predict([1, 4, 7])
        >>> predictive.median.round(1)
        array([0. , 0.5, 1. ])
    """

    _name = "proportion"
    _scales = {"noise": NOISE_DEFAULT, "zeros": _ODDS_DEFAULT, "ones": _ODDS_DEFAULT}

    noise: Scale | Sequence[float] = Learned()
    _: KW_ONLY
    zeros: Scale | Sequence[float] = Learned()
    ones: Scale | Sequence[float] = Learned()

    def _target_settings(self, standardize: bool, transform: str | None) -> TargetSettings:
        if transform is not None:
            raise InputError(f"{self!r} takes shares as they are, so leave transform out.")
        # No share is wild, however far from the rest.
        return TargetSettings("real", standardize, has_outliers=True, offset=_logit_of_mean)

    def _forms(self, targets: TargetEncoder) -> type[ClosedForms]:
        return _ProportionForms


def _logit_of_mean(shares: np.ndarray, weights: np.ndarray) -> float:
    """Of those between the ends."""
    weights = weights * ((shares > 0) & (shares < 1))
    return math.log(weights @ shares / (weights @ (1 - shares))) if weights.any() else 0.0


def beta_noise(scales: Mapping[str, Scale], offsets: Sequence[float]) -> Spread:
    """Near an end, the same relative scatter is a smaller noise, by the root of the share."""
    gains = [1 / math.cosh(offset / 2) for offset in offsets]
    noises = {
        name: replace(NOISE_DEFAULT, scale=gain * (NOISE_DEFAULT.scale or 0))
        if one == NOISE_DEFAULT
        else one
        for gain, (name, one) in zip(gains, scales.items(), strict=True)
    }
    return Spread("noise", noises, _STARTING_NOISE * min(gains))


class _InflatedBeta(dist.TorchDistribution):
    """A beta distribution, with a probability at each end besides."""

    arg_constraints: ClassVar[dict[str, Any]] = {}
    support = constraints.unit_interval

    def __init__(self, log_shares: Tensor, first: Tensor, second: Tensor) -> None:
        """The shares, (3, ...), are those of 0, of the values between, and of 1."""
        self.log_shares, self.first, self.second = log_shares, first, second
        self.between = dist.Beta(first, second, validate_args=False)
        super().__init__(first.shape, validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "_InflatedBeta":
        log_shares = torch.stack([one.expand(batch_shape) for one in self.log_shares])
        return type(self)(log_shares, *(s.expand(batch_shape) for s in (self.first, self.second)))

    def log_prob(self, value: Tensor) -> Tensor:
        zero, between, one = self.log_shares
        is_between = (value > 0) & (value < 1)
        density = between + self.between.log_prob(value.double().where(is_between, 0.5))
        at_end = zero.where(value == 0, one.where(value == 1, -math.inf))
        return density.to(zero).where(is_between, at_end)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        (zero, _, one), values = self.log_shares.exp(), self.between.sample(sample_shape)
        uniforms = torch.rand_like(values)
        return values.where(uniforms >= zero, 0.0).where(uniforms < 1 - one, 1.0)

    @property
    def mean(self) -> Tensor:
        _, between, one = self.log_shares.exp()
        return between * self.between.mean + one

    @property
    def variance(self) -> Tensor:
        (zero, between, one), mean = self.log_shares.exp(), self.mean
        inside = self.between.variance + (self.between.mean - mean) ** 2
        return zero * mean**2 + between * inside + one * (1 - mean) ** 2


class _ProportionForms(ClosedForms):
    """beta holds the sum of the shapes for each target, then 1/zeros, then 1/ones."""

    atoms = (0.0, 1.0)
    _is_cellwise = True

    def _declare(self, sizes: TargetSizes) -> list[Predicted | Spread]:
        self._link = LogitLink(self.targets.offsets)
        return [
            Predicted("mean", self._link, self.targets.names),
            beta_noise(self._by_target("noise"), self.targets.offsets),
            Spread("zeros", self._by_target("zeros"), _STARTING_ODDS, power=2),
            Spread("ones", self._by_target("ones"), _STARTING_ODDS, power=2),
        ]

    def check_rows(self, rows: Rows, positions: np.ndarray) -> None:
        super().check_rows(rows, positions)
        for row, target in ((rows.y < 0) | (rows.y > 1)).nonzero()[:1].tolist():
            raise InputError(
                f"The target {self.targets.names[target]!r}, row {positions[row]}: "
                f"{float(rows.y[row, target])} is not a share from 0 to 1, as {self!r} needs. "
                "Divide percentages by 100."
            )

    def _cells(self, f: Tensor, beta: Tensor) -> _InflatedBeta:
        total, no_zeros, no_ones = beta.chunk(3, -1)
        odds = torch.broadcast_tensors(-f - no_zeros.log(), torch.zeros_like(f), f - no_ones.log())
        # In float64, because the beta's log-gammas all but cancel.
        logit = self._link.shifted(f.double()).clamp(-MAX_LOGIT, MAX_LOGIT)
        shapes = total * logit.sigmoid(), total * (-logit).sigmoid()
        return _InflatedBeta(torch.stack(odds).log_softmax(0), *shapes)

    def distribution(self, f: Tensor, beta: Tensor, rows: Rows) -> dist.Distribution:
        return self._cells(f, beta).to_event(1)

    def kernel(self) -> KernelSpec:
        return KernelSpec("proportion", [MAX_LOGIT, *self.targets.offsets])

    def planes(self, rows: Rows) -> list[Tensor]:
        """float32 would round a share near one up, so the kernel gets the logarithms."""
        end = (rows.y == 1).double() - (rows.y == 0).double()
        y = rows.y.where(end == 0, 0.5)
        return [end, rows.cell_weights, y.log(), (-y).log1p()]

    def _fisher(self, f: Tensor, beta: Tensor, rows: Rows) -> Fisher:
        cells = self._cells(f, beta)
        (zero, between, one), first, second = cells.log_shares.exp(), cells.first, cells.second
        of_ends = between * (zero + one) + 4 * zero * one
        slope = first * second / (first + second)  # of either shape against f
        return DiagonalFisher(
            of_ends + between * slope**2 * (first.polygamma(1) + second.polygamma(1))
        )

    def marginals(self, outputs: OutputMixture, rows: Rows, tails: bool = False) -> Marginals:
        return _BetaMixture(self.distribution, outputs.points(tails), rows)


class _BetaMixture(SimulatedMarginals):
    """Its distribution function and quantiles are exact, and only its CRPS is simulated."""

    @cached_property
    def _parts(self) -> list[np.ndarray]:
        """The shares of 0 and of the values between, and the two shapes: (points, cells) each."""
        cells = self.family(self.points.f, self.points.beta, self.rows).base_dist
        parts = *cells.log_shares[:2].exp(), cells.first, cells.second
        return [part.flatten(1).numpy() for part in parts]

    def cdf(self, value: np.ndarray) -> np.ndarray:
        zero, between, first, second = self._parts
        below = zero + between * special.betainc(first, second, value.ravel().clip(0, 1))
        found = (self._weights @ below).reshape(value.shape)
        return np.select([value < 0, value >= 1], [0.0, 1.0], found.clip(max=1))

    def quantile(self, q: float) -> np.ndarray:
        """By Newton's steps in the logit, kept inside a shrinking bracket."""
        zero, between, first, second = self._parts
        shares = self._weights[:, None] * between
        level = (q - self._weights @ zero) / shares.sum(0).clip(min=1e-300)  # between the ends
        found, cells = (level > 0).astype(float), np.flatnonzero((level > 0) & (level < 1))
        shares, first, second = (part[:, cells] for part in (shares, first, second))
        shares, level = shares / shares.sum(0), level[cells]
        logit, log_norms = _rough_logit(shares, first, second, level), special.betaln(first, second)
        low, high = (np.full(len(cells), end) for end in _LOGIT_RANGE)
        own = np.arange(len(cells))
        for _ in range(_MAX_ITERATIONS):
            if not len(own):
                break
            at, weights, a, b = logit[own], shares[:, own], first[:, own], second[:, own]
            excess = (weights * special.betainc(a, b, special.expit(at))).sum(0) - level[own]
            logs = a * special.log_expit(at) + b * special.log_expit(-at) - log_norms[:, own]
            with np.errstate(all="ignore"):
                stepped = at - excess / (weights * np.exp(logs)).sum(0)
            low[own], high[own] = np.where(excess < 0, (at, high[own]), (low[own], at))
            is_inside = (low[own] <= stepped) & (stepped <= high[own])
            logit[own] = np.where(is_inside, stepped, (low[own] + high[own]) / 2)
            own = own[np.abs(logit[own] - at) > np.where(is_inside, _LAST_STEP, _LAST_STEP**2)]
        found[cells] = special.expit(logit)
        return found.reshape(self.points.f.shape[1:])


def _rough_logit(
    shares: np.ndarray, first: np.ndarray, second: np.ndarray, level: np.ndarray
) -> np.ndarray:
    """Of the quantile of the one beta that has the mixture's mean and variance."""
    means = first / (first + second)
    mean = (shares * means).sum(0)
    variance = (shares * (means * (1 - means) / (first + second + 1) + (means - mean) ** 2)).sum(0)
    total = mean * (1 - mean) / variance - 1
    logit = special.logit(special.betaincinv(mean * total, (1 - mean) * total, level))
    return np.nan_to_num(logit).clip(*_LOGIT_RANGE)
