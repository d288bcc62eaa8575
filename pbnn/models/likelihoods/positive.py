"""The positive part of a hurdle: a likelihood for real targets under a transform, or for counts."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from pbnn._data import TargetEncoder
from pbnn.models.likelihoods.built_in import ClosedForms
from pbnn.models.likelihoods.count_marginals import CountMixture
from pbnn.models.likelihoods.counts import MAX_LOG_RATE, LogRate
from pbnn.models.likelihoods.crps import integrated_crps
from pbnn.models.likelihoods.marginals import LocationScaleMixture, Marginals
from pbnn.models.outputs import OutputMixture, Points
from pbnn.models.rows import Rows

_TINY = 1e-300  # the least that a probability or a rate is taken to be, before a division
_MIN_LOG_RATE = -20.0  # below it a positive count is one, and its moments would lose their digits
_ALMOST_ONE = 1 - 1e-15


class PositivePart(ABC):
    """The distribution of a target that is not zero, in the user's units.

    f holds the outputs of `forms` alone, and `rows` are the hurdle's.
    """

    def __init__(self, forms: ClosedForms) -> None:
        self.forms, self.targets = forms, forms.targets

    def rows(self, rows: Rows) -> Rows:
        """As `forms` reads them. A zero has no weight, and a harmless value in its place."""
        weight = (rows.y > 0).to(rows.y) if rows.weight is None else rows.weight * (rows.y > 0)
        return replace(rows, y=self.targets.standardise(self._filled(rows.y)), weight=weight)

    def _filled(self, y: Tensor) -> Tensor:
        return y.where(y > 0, self.targets.restore(y.new_ones(y.shape[-1])))

    @abstractmethod
    def log_density(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor: ...

    @abstractmethod
    def information(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor: ...

    @abstractmethod
    def moments(self, f: Tensor, beta: Tensor, rows: Rows) -> tuple[Tensor, Tensor]: ...

    @abstractmethod
    def simulate(
        self, f: Tensor, beta: Tensor, rows: Rows, rng: np.random.Generator
    ) -> np.ndarray: ...

    @abstractmethod
    def marginals(self, points: Points, logits: Tensor, rows: Rows) -> Marginals:
        """Of the whole hurdle, whose zeros have these logits at the points."""


class Amounts(PositivePart):
    """The transform maps the whole real line to the positive numbers, so nothing is cut off."""

    def log_density(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        y = self._filled(rows.y)
        own = replace(rows, y=self.targets.standardise(y))
        return self.forms._log_density(f, beta, own) + self.targets.log_slope(y)

    def information(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        return self.forms.fisher(f, beta, rows).information()

    def moments(self, f: Tensor, beta: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        return self.forms.restored_moments(f, beta, rows)

    def simulate(self, f: Tensor, beta: Tensor, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        return self.targets.restore(self.forms.simulate(f, beta, rows, rng)).clip(min=_TINY)

    def marginals(self, points: Points, logits: Tensor, rows: Rows) -> Marginals:
        each = self.forms.marginals(OutputMixture(points.f, None, points.beta), rows)
        assert isinstance(each, LocationScaleMixture)
        count = len(logits)
        weights = np.full(count, 1 / count) if points.weights is None else points.weights
        zero = np.tensordot(weights, logits.sigmoid().numpy(), 1)
        # Where a point has several components, all the points' first ones come first.
        shares = weights[:, None, None] * (-logits).sigmoid().clamp(min=_TINY).numpy()
        shares = np.tile(shares, (len(each.loc) // count, 1, 1))
        shares *= 1.0 if each.weights is None else each.weights
        return _ZeroOrAmount(zero, replace(each, weights=shares / shares.sum(0)), self.targets)


@dataclass(frozen=True, eq=False)
class _ZeroOrAmount:
    """The probability of a zero, and the distribution of the other values under `targets`."""

    has_atoms: ClassVar[bool] = True
    zero: np.ndarray
    amounts: LocationScaleMixture
    targets: TargetEncoder

    def cdf(self, value: np.ndarray) -> np.ndarray:
        below = self.amounts.cdf(self.targets.standardise(value))
        return (self.zero + (1 - self.zero) * below) * (value >= 0)

    def quantile(self, q: float) -> np.ndarray:
        is_positive = q > self.zero
        levels = np.where(is_positive, (q - self.zero) / (1 - self.zero).clip(min=_TINY), 0.5)
        return self.targets.restore(self.amounts.quantile(levels)) * is_positive

    def crps(self, y: np.ndarray, targets: TargetEncoder) -> np.ndarray:
        return integrated_crps(partial(self.cdfs, targets=targets), self.edges(targets), y)

    def edges(self, targets: TargetEncoder) -> np.ndarray:
        return np.concatenate([0 * self.zero[None], self.amounts.edges(self.targets)])

    def cdfs(self, values: np.ndarray, targets: TargetEncoder) -> np.ndarray:
        below = self.amounts.cdfs(values, self.targets)
        return (self.zero + (1 - self.zero) * below) * (values >= 0)


class PositiveCounts(PositivePart):
    """A count, given that it is not zero."""

    forms: LogRate

    def _above_zero(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        """The probability, before the cut."""
        tiny = torch.finfo(f.dtype).tiny ** 0.5
        return (-self.forms.log_prob_of_zero(f, beta, rows).expm1()).clamp(min=tiny)

    def _rate(self, f: Tensor, rows: Rows) -> Tensor:
        """Never zero, even at no exposure."""
        return self.forms.log_rate(f, rows).clamp(_MIN_LOG_RATE, MAX_LOG_RATE).exp()

    def log_density(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        whole = self.forms._log_density(f, beta, replace(rows, y=self._filled(rows.y)))
        return whole - self._above_zero(f, beta, rows).log()

    def information(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        # The score is linear in the count, so the cut scales its variance as it does the count's.
        rate = self._rate(f, rows)
        ratio = self.moments(f, beta, rows)[1] / (rate + rate**2 * _dispersion(beta))
        return self.forms.fisher(f, beta, rows).diagonal() * ratio

    def moments(self, f: Tensor, beta: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        rate, dispersion = self._rate(f, rows), _dispersion(beta)
        mean = rate / -(-_events(rate, beta)).expm1()
        return mean, (mean * (1 + rate * (1 + dispersion) - mean)).clamp(min=0)

    def simulate(self, f: Tensor, beta: Tensor, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        """A count adds up the events of a Poisson process: draw the first, and then the rest.

        The negative binomial's events come in clusters, of logarithmically distributed sizes.
        """
        rates = self._rate(f, rows)
        events, rate = _events(rates, beta).numpy(), rates.numpy()
        left = (1 + np.log1p(rng.random(rate.shape) * np.expm1(-events)) / events).clip(min=0)
        if not beta.shape[-1]:
            return 1.0 + rng.poisson(rate * left)
        shape = beta.numpy()
        first = rng.logseries((rate / (rate + shape)).clip(max=_ALMOST_ONE))
        rest = rng.gamma(shape * left, rate / shape).clip(max=np.exp(MAX_LOG_RATE))
        return 1.0 * first + rng.poisson(rest)

    def marginals(self, points: Points, logits: Tensor, rows: Rows) -> Marginals:
        rate, beta = self._rate(points.f, rows), points.beta
        shape = beta.expand_as(rate).numpy() if beta.shape[-1] else None
        gain = (-logits).sigmoid() / -(-_events(rate, beta)).expm1()
        return CountMixture(rate.numpy(), points.weights, shape, gain.numpy())


def _dispersion(beta: Tensor) -> Tensor | float:
    """Poisson counts have no beta. That of negative binomial ones is their shape."""
    return 1 / beta if beta.shape[-1] else 0.0


def _events(rate: Tensor, beta: Tensor) -> Tensor:
    """Minus the log probability of a zero."""
    return beta * (rate / beta).log1p() if beta.shape[-1] else rate
