"""One fit's predictive distribution of each number at a chunk of rows, in the user's units."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from pbnn._data import TargetEncoder
from pbnn.models.likelihoods.bound import BoundLikelihood
from pbnn.models.likelihoods.marginals import Marginals
from pbnn.models.outputs import OutputMixture
from pbnn.models.rows import Rows

_FAR_TAIL = 0.005  # beyond this probability, too few of the fixed points are left to place it


def is_far(level: float) -> bool:
    return min(level, 1 - level) < _FAR_TAIL * (1 - 1e-9)


@dataclass(frozen=True, eq=False)
class Distributions:
    """Arrays are (rows, targets). The members are those of `Marginals`."""

    likelihood: BoundLikelihood
    outputs: OutputMixture
    rows: Rows
    tails: bool = False  # whether it must be good far out too

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, outputs=self.outputs[rows], rows=self.rows[rows])

    @property
    def targets(self) -> TargetEncoder:
        return self.likelihood.targets

    @cached_property
    def _marginals(self) -> Marginals:
        return self.likelihood.marginals(self.outputs, self.rows, self.tails)

    @property
    def atoms(self) -> tuple[float, ...]:
        """The values at which the distribution of a real target is known to jump."""
        has_zeros = any(one.reaches_zero for one in self.targets.transforms)
        return self.likelihood.atoms + (0.0,) * has_zeros

    @property
    def has_atoms(self) -> bool:
        return bool(self.atoms) or self._marginals.has_atoms

    def cdf(self, values: np.ndarray) -> np.ndarray:
        y = self.targets.standardise(values)
        return np.where(np.isneginf(y), 0.0, self._marginals.cdf(y))

    def quantile(self, q: float) -> np.ndarray:
        return np.asarray(self.targets.restore(self._marginals.quantile(q)))

    def crps(self, y: np.ndarray) -> np.ndarray:
        return self._marginals.crps(y, self.targets)

    def edges(self) -> np.ndarray:
        return self._marginals.edges(self.targets)

    def cdfs(self, values: np.ndarray) -> np.ndarray:
        return self._marginals.cdfs(values, self.targets)
