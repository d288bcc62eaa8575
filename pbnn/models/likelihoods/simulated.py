"""The predictive distribution of each target, for a likelihood that gives only its distribution."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from pyro.distributions import Distribution
from torch import Tensor
from torch.distributions import Independent

from pbnn._data import TargetEncoder
from pbnn._isolation import seeded, unvalidated
from pbnn.models.outputs import Points
from pbnn.models.rows import Rows

_DRAWS = 16_384  # a row; they place a 5% quantile to about 0.02 standard deviations
_THINNING, _EDGES = 16, 16  # of those draws, to the ones that `cdfs` counts and `edges` gives


@dataclass(frozen=True, eq=False)
class SimulatedMarginals:
    """Exact where the distribution has a `cdf`, but for the CRPS; otherwise from draws.

    Every row's draws start from one seed, so that its result does not depend on the other rows.
    """

    has_atoms: ClassVar[bool] = True
    family: Callable[[Tensor, Tensor, Rows], Distribution]  # of f, beta and the rows
    points: Points
    rows: Rows

    def cdf(self, value: np.ndarray) -> np.ndarray:
        if self._has_cdf:
            return self._exact_cdf(value, np.arange(len(value)))
        return self._of_draws(lambda draws, row: (draws <= value[row]).mean(0))

    def quantile(self, q: float) -> np.ndarray:
        if not self._has_cdf:
            return self._of_draws(lambda draws, _: np.quantile(draws, q, 0, method="inverted_cdf"))
        from scipy.optimize import elementwise  # slow to import, and seldom needed

        near = [0.8 * q**1.2, 1 - 0.8 * (1 - q) ** 1.2]
        low, high = self._of_draws(lambda draws, _: np.quantile(draws, near, 0)).swapaxes(0, 1)

        def excess(value: np.ndarray, cell: np.ndarray) -> np.ndarray:
            rows, targets = np.divmod(cell.astype(int).ravel(), low.shape[1])
            found = self._exact_cdf(value.reshape(-1, 1), rows)[np.arange(len(rows)), targets]
            return found.reshape(value.shape) - q

        cells = (np.arange(low.size).reshape(low.shape),)
        bracket = elementwise.bracket_root(excess, low, high, args=cells).bracket
        found = elementwise.find_root(excess, bracket, args=cells, tolerances={"xrtol": 1e-10}).x
        return np.where(np.isnan(found), (low + high) / 2, found)  # a bracket lost in rounding

    def crps(self, y: np.ndarray, targets: TargetEncoder) -> np.ndarray:
        """E|X − y| − E|X − X′| / 2, with the second term from the order of the draws."""
        ranks = (2 * np.arange(_DRAWS) + 1 - _DRAWS) / _DRAWS**2

        def of_row(draws: np.ndarray, row: int) -> np.ndarray:
            draws = targets.restore(draws)
            return np.abs(draws - y[row]).mean(0) - ranks @ np.sort(draws, 0)

        return self._of_draws(of_row)

    def edges(self, targets: TargetEncoder) -> np.ndarray:
        chosen = np.linspace(0, self._ordered.shape[1] - 1, _EDGES).astype(int)
        return targets.restore(self._ordered[:, chosen].swapaxes(0, 1))

    def cdfs(self, values: np.ndarray, targets: TargetEncoder) -> np.ndarray:
        return np.stack(
            [(self._ordered <= y[:, None]).mean(1) for y in targets.standardise(values)]
        )

    @cached_property
    def _ordered(self) -> np.ndarray:
        """Evenly spaced quantiles: (rows, quantiles, targets)."""
        return self._of_draws(
            lambda draws, _: np.sort(draws, 0)[_THINNING // 2 :: _THINNING].copy()
        )

    @cached_property
    def _weights(self) -> np.ndarray:
        count = len(self.points.f)
        return np.full(count, 1 / count) if self.points.weights is None else self.points.weights

    @cached_property
    def _has_cdf(self) -> bool:
        try:
            self._exact_cdf(np.zeros((1, 1)), np.zeros(1, int))
        except NotImplementedError:
            return False
        return True

    def _exact_cdf(self, value: np.ndarray, rows: np.ndarray) -> np.ndarray:
        with unvalidated():
            distribution = self.family(self.points.f[:, rows], self.points.beta, self.rows[rows])
            at = torch.tensor(value if distribution.event_shape else value[:, 0])
            while isinstance(distribution, Independent):
                distribution = distribution.base_dist
            found, support = distribution.cdf(at), distribution.support
        # Beyond the support, a formula may give anything.
        support = getattr(support, "base_constraint", support)  # as of a mixture
        found = found.where(at >= getattr(support, "lower_bound", -np.inf), 0.0)
        found = found.where(at <= getattr(support, "upper_bound", np.inf), 1.0)
        return np.tensordot(self._weights, found.numpy(), 1).reshape(len(rows), -1)

    def _of_draws(self, summary: Callable[[np.ndarray, int], np.ndarray]) -> np.ndarray:
        """`summary` takes one row's draws, (draws, targets), and the row's number."""
        chosen = np.searchsorted(self._weights.cumsum(), (np.arange(_DRAWS) + 0.5) / _DRAWS)
        f, beta, results = self.points.f, self.points.beta[chosen], []
        for row in range(f.shape[1]):
            one = slice(row, row + 1)
            with seeded(0), unvalidated():
                draws = self.family(f[chosen, one], beta, self.rows[one]).sample()
            results.append(summary(draws.reshape(_DRAWS, -1).double().numpy(), row))
        return np.stack(results)
