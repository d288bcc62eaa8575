"""What the likelihoods of counts share: a log link, and a mixture that they predict."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import numpy as np
import torch
from scipy import special
from torch import Tensor

from pbnn import _checks, _limits
from pbnn._data import TargetEncoder
from pbnn._data.outline import TargetSizes
from pbnn._data.roles import Roles
from pbnn._data.targets import TargetSettings
from pbnn.models.likelihoods.built_in import BuiltInLikelihood, ClosedForms
from pbnn.models.likelihoods.links import LogLink, Predicted
from pbnn.models.likelihoods.marginals import average
from pbnn.models.likelihoods.parameters import Spread
from pbnn.models.rows import Rows

MAX_LOG_RATE = 34.0  # beyond it, floats no longer tell neighbouring counts apart
_TABULATED = 400  # counts, whose probabilities follow from each other far faster than by formula
_STRIDES = 200  # in which the CRPS sums over larger ones
_NEGLIGIBLE = 1e-13
_NO_EXPOSURE = 1e-30  # stands for zero in a logarithm, so that a count of zero there costs nothing


class CountLikelihood(BuiltInLikelihood):
    """When standardising, its outputs are relative to the log of the mean rate."""

    target_kind = "count"
    exposure: str | None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("exposure", _checks.column)

    @property
    def _roles(self) -> Roles:
        return {} if self.exposure is None else {"exposure": self.exposure}

    def _target_settings(self, standardize: bool, transform: str | None) -> TargetSettings:
        settings = super()._target_settings(standardize, transform)
        return settings._replace(offset=_log_mean, has_ceiling=True)


def _log_mean(rates: np.ndarray, weights: np.ndarray) -> float:
    return float(np.log((weights @ rates + 0.5) / weights.sum()))


class LogRate(ClosedForms):
    """Each target's mean is its link's rate, times any exposure of the row."""

    likelihood: CountLikelihood
    _is_cellwise = _is_log_concave = True  # up to the ceiling, which no count is near

    def _declare(self, sizes: TargetSizes) -> list[Predicted | Spread]:
        ceilings = self.targets.ceilings or [math.inf] * len(self.targets.offsets)
        self._link = LogLink(self.targets.offsets, [math.log(one) for one in ceilings])
        return [Predicted("rate", self._link, self.targets.names)]

    def _log_exposure(self, rows: Rows) -> Tensor | float:
        if self.likelihood.exposure is None:
            return 0.0
        assert rows.exposure is not None
        return rows.exposure.where(rows.exposure > 0, _NO_EXPOSURE).log()

    def log_rate(self, f: Tensor, rows: Rows) -> Tensor:
        """Of the mean count at each row's own exposure."""
        return self._link.log_rate(f) + self._log_exposure(rows)

    def rate(self, f: Tensor, rows: Rows) -> Tensor:
        rate = self.log_rate(f, rows).clamp(max=MAX_LOG_RATE).exp()
        return rate if rows.exposure is None else rate * (rows.exposure > 0)

    @abstractmethod
    def log_prob_of_zero(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        """(..., rows, targets)."""

    @property
    def constants(self) -> list[float]:
        """Of the kernel: each target's offset, and then the log of each one's ceiling."""
        return [*self._link.offsets, *self._link.log_ceilings]

    def planes(self, rows: Rows) -> list[Tensor]:
        return [*super().planes(rows), torch.zeros_like(rows.y) + self._log_exposure(rows)]


def _tabulate(rate: np.ndarray, shape: np.ndarray | None, weights: np.ndarray) -> list[np.ndarray]:
    # The ratio of the masses at k + 1 and k is (start + step × k)/(k + 1).
    step = None if shape is None else rate / (rate + shape)
    ratio = rate if step is None else step * shape
    mass = np.exp(-rate if shape is None else -shape * np.log1p(rate / shape))
    table = [weights @ mass]
    while len(table) < _TABULATED and table[-1].min() < 1 - _NEGLIGIBLE:
        mass *= ratio
        mass *= 1 / len(table)
        if step is not None:
            ratio += step
        table.append(table[-1] + weights @ mass)
    return table


@dataclass(frozen=True, eq=False)
class CountMixture:
    """Components of variance rate + rate²/shape, (components, rows, targets).

    Without a shape they are Poisson.
    """

    has_atoms: ClassVar[bool] = True
    rate: np.ndarray
    weights: np.ndarray | None = None
    shape: np.ndarray | None = None

    def _below(self, counts: np.ndarray, cells: np.ndarray, added_shape: int = 0) -> np.ndarray:
        """Each component's distribution function, at the cells that a mask picks."""
        rate, above = self.rate[:, cells], counts[cells].clip(min=0) + 1
        if self.shape is None:
            return special.gammaincc(above, rate) * (counts[cells] >= 0)
        shape = self.shape[:, cells]
        return special.betainc(shape + added_shape, above, shape / (shape + rate)) * (
            counts[cells] >= 0
        )

    @cached_property
    def _table(self) -> np.ndarray:
        """The distribution function at 0, 1, ..., until it reaches one or the table is full."""
        count = len(self.rate)
        rate, weights = self.rate.reshape(count, -1), self.weights
        weights = np.full(count, 1 / count) if weights is None else weights
        shape = None if self.shape is None else self.shape.reshape(count, -1)
        table, longest = np.ones((_TABULATED, rate.shape[1])), 1
        order = rate.max(0).argsort()  # so that the cells of a block end together
        for block in _limits.chunks(len(order), count, _limits.CACHED_VALUES // 2):
            cells = order[block]
            part = _tabulate(rate[:, cells], None if shape is None else shape[:, cells], weights)
            table[: len(part), cells], longest = part, max(longest, len(part))
        return table[:longest].reshape(-1, *self.rate.shape[1:]).clip(max=1)

    def cdf(self, value: np.ndarray) -> np.ndarray:
        counts, table = np.floor(value), self._table
        found = np.take_along_axis(table, counts.clip(0, len(table) - 1).astype(int)[None], 0)[0]
        beyond = (counts >= len(table)) & (found < 1 - _NEGLIGIBLE)
        found[beyond] = average(self._below(counts, beyond), self.weights)
        return found * (counts >= 0)

    def quantile(self, q: float) -> np.ndarray:
        """The least count whose distribution function reaches q."""
        high = (self._table < q).sum(0).astype(float)
        low, is_open = high - 1, high == len(self._table)
        while (is_open := is_open & (self.cdf(high * is_open) < q) & (high < 2**52)).any():
            low, high = np.where(is_open, high, low), np.where(is_open, 2 * high, high)
        while (is_open := high - low > 1).any():
            middle = np.floor((low + high) / 2)
            reached = self.cdf(middle * is_open) >= q
            low, high = np.where(reached, low, middle), np.where(reached & is_open, middle, high)
        return high

    def crps(self, y: np.ndarray, targets: TargetEncoder) -> np.ndarray:
        """E|X − y| in closed form, less Σ F (1 − F), in strides beyond the table."""
        counts, table = np.floor(y), self._table
        # E[X; X ≤ k] is the rate times the distribution function, at k − 1, of one more shape.
        lower = self._below(counts - 1, np.ones(y.shape, bool), 1).reshape(self.rate.shape)
        distance = y * (2 * self.cdf(y) - 1) + average(self.rate * (1 - 2 * lower), self.weights)
        overlap = (table * (1 - table)).sum(0)
        if (is_long := table[-1] < 1 - 1e-6).any():
            low = np.maximum(self.quantile(1e-6), len(table))
            high = np.maximum(self.quantile(1 - 1e-6) + 1, low)
            # Strides grow geometrically, so that a long tail does not starve the bulk.
            shares = np.linspace(0, 1, _STRIDES + 1)[:, None, None]
            for start, stop in pairwise(np.round(low * (high / low) ** shares)):
                middle = (start + stop - 1) / 2 * (is_long & (stop > start))
                share = (self.cdf(np.floor(middle)) + self.cdf(np.ceil(middle))) / 2
                overlap += share * (1 - share) * (stop - start) * is_long
        return distance - overlap
