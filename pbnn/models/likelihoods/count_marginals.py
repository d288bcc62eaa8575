"""The predictive distribution of a count: a mixture of Poisson or negative binomial ones."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import ClassVar

import numpy as np
from scipy import special

from pbnn import _limits
from pbnn._data import TargetEncoder
from pbnn.models.likelihoods.marginals import Marginals, average

_TABULATED = 400  # counts, whose probabilities follow from each other far faster than by formula
_STRIDES = 200  # in which the CRPS sums over larger ones
_NEGLIGIBLE = 1e-13


def _tabulate(
    rate: np.ndarray, shape: np.ndarray | None, gain: np.ndarray | None, weights: np.ndarray
) -> list[np.ndarray]:
    # The ratio of the masses at k + 1 and k is (start + step × k)/(k + 1).
    step = None if shape is None else rate / (rate + shape)
    ratio = rate if step is None else step * shape
    log_zero = -rate if shape is None else -shape * np.log1p(rate / shape)
    mass = np.exp(log_zero) * (1.0 if gain is None else gain)
    table = [weights @ (mass if gain is None else 1 + gain * np.expm1(log_zero))]
    while len(table) < _TABULATED and table[-1].min() < 1 - _NEGLIGIBLE:
        mass *= ratio
        mass *= 1 / len(table)
        if step is not None:
            ratio += step
        table.append(table[-1] + weights @ mass)
    return table


@dataclass(frozen=True, eq=False)
class CountMixture(Marginals):
    """Components of variance rate + rate²/shape, (components, rows, targets).

    Without a shape they are Poisson. A `gain` multiplies the probability of each positive count,
    and zero takes what is left.
    """

    has_atoms: ClassVar[bool] = True
    rate: np.ndarray
    weights: np.ndarray | None = None
    shape: np.ndarray | None = None
    gain: np.ndarray | None = None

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
        extras = [
            None if one is None else one.reshape(count, -1) for one in (self.shape, self.gain)
        ]
        table, longest = np.ones((_TABULATED, rate.shape[1])), 1
        order = rate.max(0).argsort()  # so that the cells of a block end together
        for block in _limits.chunks(len(order), count, _limits.CACHED_VALUES // 2):
            cells = order[block]
            shape, gain = (None if one is None else one[:, cells] for one in extras)
            part = _tabulate(rate[:, cells], shape, gain, weights)
            table[: len(part), cells], longest = part, max(longest, len(part))
        return table[:longest].reshape(-1, *self.rate.shape[1:]).clip(max=1)

    def cdf(self, value: np.ndarray) -> np.ndarray:
        counts, table = np.floor(value), self._table
        found = np.take_along_axis(table, counts.clip(0, len(table) - 1).astype(int)[None], 0)[0]
        beyond = (counts >= len(table)) & (found < 1 - _NEGLIGIBLE)
        below = self._below(counts, beyond)
        below = below if self.gain is None else 1 - self.gain[:, beyond] * (1 - below)
        found[beyond] = average(below, self.weights)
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
        means = self.rate if self.gain is None else self.rate * self.gain
        distance = y * (2 * self.cdf(y) - 1) + average(means * (1 - 2 * lower), self.weights)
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
