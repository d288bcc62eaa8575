"""The beta-binomial distribution, and mixtures of it, at a cost that is bounded in the trials.

Throughout, a and b are the beta's two shapes, and n is the trials.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any, ClassVar

import numpy as np
import torch
from scipy import special
from torch import Tensor

from pbnn import _limits
from pbnn._data import TargetEncoder
from pbnn.models.likelihoods.marginals import Marginals

_STRIDES, _REACH = 48, 8.0  # in which the information is summed, this many sd to each side
_MAX_TABULATED = 5_000  # trials, past which a search for one quantile costs less than a whole table
_MAX_SUMMED = 64  # counts from an end; further in, the logit of an order statistic is near Gaussian
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(16)  # then good to seven digits
_DRAWS = 16_384  # for the CRPS where there is no table, which they give to about 1%
_STIRLING_FROM = 1e5  # past it, the series keeps more digits than two log-gammas do


def _log_rising(x: Tensor, count: Tensor) -> Tensor:
    """ln Γ(x + count) − ln Γ(x)."""
    direct = (x + count).lgamma() - x.lgamma()
    if not (is_large := x > _STIRLING_FROM).any():
        return direct
    x = x.clamp(min=_STIRLING_FROM)
    series = (x - 0.5) * (count / x).log1p() + count * ((x + count).log() - 1)
    return direct.where(~is_large, series - count / (12 * x * (x + count)))


def log_mass(k: Tensor, a: Tensor, b: Tensor, n: Tensor) -> Tensor:
    ways = (n + 1).lgamma() - (k + 1).lgamma() - (n - k + 1).lgamma()
    return ways + _log_rising(a, k) + _log_rising(b, n - k) - _log_rising(a + b, n)


def moments(a: Any, b: Any, n: Any) -> tuple[Any, Any]:
    total = a + b
    return n * a / total, n * (a / total) * (b / total) * (total + n) / (total + 1)


def draws(a: np.ndarray, b: np.ndarray, n: Any, rng: np.random.Generator) -> np.ndarray:
    return rng.binomial(np.asarray(n, np.int64), rng.beta(a, b)).astype(float)


def information(a: Tensor, b: Tensor, n: Tensor) -> Tensor:
    """About the logit of the mean: the mean square of the score, summed over the counts.

    It is exact for few trials. For more, each stride of counts stands at its middle.
    """
    a, b, n = (one[..., None] for one in (a, b, n))
    steps = torch.arange(min(_STRIDES, int(n.max()) + 1) + 1).to(n)
    # The strides are even in the logit, so that they shrink to single counts at the ends.
    centre = (a / b).log()
    near = (n + 1) * a / (a + b), (n + 1) * b / (a + b)
    reach = _REACH * sum(1 / one + 1 / one**2 for one in (a, b, *near)) ** 0.5
    end = (2 * n + 3).log()  # at which an edge rounds to 0, or to n + 1
    low, high = (centre - reach).clamp(-end, end), (centre + reach).clamp(-end, end)
    edges = ((n + 1) * low.lerp(high, steps / _STRIDES).sigmoid()).round()
    edges = edges.where(n >= _STRIDES, steps.minimum(n + 1))
    k = ((edges[..., 1:] + edges[..., :-1] - 1) / 2).clamp(min=0).minimum(n)
    shares = (log_mass(k, a, b, n) + edges.diff().log()).softmax(-1)
    scores = (a + k).digamma() - a.digamma() - ((b + (n - k)).digamma() - b.digamma())
    return (shares * (scores * a * b / (a + b)) ** 2).sum(-1)


def _first_masses(a: Tensor, b: Tensor, n: float, count: int) -> Tensor:
    """Of 0, 1, ..., count − 1 for each component, each by its ratio to the one before."""
    k, a, b = torch.arange(count - 1).to(a), a[:, None], b[:, None]
    ratios = (a + k).div_(b + (n - 1 - k)).mul_((n - k) / (k + 1)).log_()
    at_zero = _log_rising(b, a.new_tensor(n)) - _log_rising(a + b, a.new_tensor(n))
    return torch.cat([at_zero, ratios], 1).cumsum_(1).clamp_(min=-700).exp_()


def _is_below(a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray) -> np.ndarray:
    """P(Beta(a, b) < Beta(c, d)), by quadrature over the logit of the narrower one."""
    is_swapped = 1 / a + 1 / b < 1 / c + 1 / d  # then compare one less each, the other way round
    a, b, c, d = np.where(is_swapped, (d, c, b, a), (a, b, c, d))
    logits = np.log(c / d) + np.sqrt(1 / c + 1 / d) * _NODES[:, None]
    logs = c * special.log_expit(logits) + d * special.log_expit(-logits)
    weights = special.softmax(logs + (np.log(_NODE_WEIGHTS) + _NODES**2 / 2)[:, None], 0)
    return (weights * special.betainc(a, b, special.expit(logits))).sum(0)


@dataclass(frozen=True, eq=False)
class _Cell:
    """The mixture for one target of one row."""

    a: Tensor
    b: Tensor
    n: int
    weights: np.ndarray

    def _masses(self, a: Tensor, b: Tensor, count: int) -> np.ndarray:
        blocks = _limits.chunks(len(a), count, _limits.CACHED_VALUES)
        parts = [self.weights[s] @ _first_masses(a[s], b[s], self.n, count).numpy() for s in blocks]
        return np.sum(parts, 0)

    @cached_property
    def _table(self) -> np.ndarray | None:
        """The distribution function at every count."""
        if self.n > _MAX_TABULATED:
            return None
        table = self._masses(self.a, self.b, self.n + 1).cumsum()
        return table / table[-1]

    def cdf(self, value: float) -> float:
        if not 0 <= value < self.n:
            return float(value >= 0)
        if self._table is not None:
            return self._table[int(value)]
        upto, above = int(value) + 1, self.n - int(value)
        if upto <= _MAX_SUMMED:
            return min(1.0, self._masses(self.a, self.b, upto).sum())
        if above <= _MAX_SUMMED:
            return max(0.0, 1 - self._masses(self.b, self.a, above).sum())
        # At most k succeed if the chance is below the (k + 1)th of n uniform numbers.
        shapes = np.broadcast_arrays(self.a.numpy(), self.b.numpy(), upto, above)
        return min(1.0, self.weights @ _is_below(*shapes))

    def quantile(self, q: float) -> float:
        """The least count whose distribution function reaches q."""
        if self._table is not None:
            return float(np.searchsorted(self._table, q))
        from scipy.optimize import brentq  # slow to import, and seldom needed

        means, variances = moments(self.a.numpy(), self.b.numpy(), self.n)
        mean = self.weights @ means
        variance = self.weights @ (variances + (means - mean) ** 2)
        # By Chebyshev's inequality, it lies between these.
        low, high = mean - (variance / q) ** 0.5 - 1, mean + (variance / (1 - q)) ** 0.5 + 1
        cdf = cache(self.cdf)
        ends = max(low, -1), min(high, self.n)
        count = math.ceil(brentq(lambda at: cdf(math.floor(at)) - q, *ends, xtol=0.9) - 1)
        while cdf(count) < q:
            count += 1
        return count

    def crps(self, y: float) -> float:
        """E|X − y| − E|X − X′| / 2."""
        if (table := self._table) is not None:
            return np.abs(np.arange(self.n + 1) - y) @ np.diff(table, prepend=0) - table @ (
                1 - table
            )
        chosen = np.searchsorted(self.weights.cumsum(), (np.arange(_DRAWS) + 0.5) / _DRAWS)
        a, b = self.a.numpy()[chosen], self.b.numpy()[chosen]
        values = np.sort(draws(a, b, self.n, np.random.default_rng(0)))
        return np.abs(values - y).mean() - (2 * np.arange(_DRAWS) + 1 - _DRAWS) @ values / _DRAWS**2


@dataclass(frozen=True, eq=False)
class BetaBinomialMixture(Marginals):
    """The shapes are (components, rows, targets), and the trials (rows, targets)."""

    has_atoms: ClassVar[bool] = True
    a: Tensor
    b: Tensor
    n: np.ndarray
    weights: np.ndarray | None = None

    @cached_property
    def _cells(self) -> list[_Cell]:
        count = len(self.a)
        weights = np.full(count, 1 / count) if self.weights is None else self.weights
        shapes = (one.flatten(1).T.contiguous() for one in (self.a, self.b))
        return list(map(partial(_Cell, weights=weights), *shapes, map(int, self.n.flat)))

    def _each(self, member: Any, values: Any) -> np.ndarray:
        found = map(member, self._cells, np.broadcast_to(values, self.n.shape).flat)
        return np.fromiter(found, float).reshape(self.n.shape)

    def cdf(self, value: np.ndarray) -> np.ndarray:
        return self._each(_Cell.cdf, value)

    def quantile(self, q: float) -> np.ndarray:
        return self._each(_Cell.quantile, q)

    def crps(self, y: np.ndarray, targets: TargetEncoder) -> np.ndarray:
        return self._each(_Cell.crps, y)
