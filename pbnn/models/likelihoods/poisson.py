"""Counts."""

from dataclasses import dataclass, field
from itertools import pairwise
from typing import TYPE_CHECKING, Self

import numpy as np
import pyro.distributions as dist
from scipy import special
from torch import Tensor

from pbnn._data import TargetEncoder
from pbnn.models.likelihoods.base import CompiledKernel
from pbnn.models.likelihoods.built_in import BuiltInLikelihood
from pbnn.models.likelihoods.marginals import Marginals, average
from pbnn.models.outputs import OutputMixture

_LARGEST_LOG_RATE = 34.0  # beyond it, floats no longer tell neighbouring counts apart


@dataclass(frozen=True, repr=False)
class Poisson(BuiltInLikelihood):
    """y ~ Poisson(exp f), for counts. When standardising, f is relative to the mean count."""

    _name = "poisson"
    target_kind = "count"
    is_log_concave = standardizes_targets = True
    if TYPE_CHECKING:  # set by `bind`, and so no argument
        offset: Tensor = field(init=False)

    def bind(self, targets: TargetEncoder, y: Tensor) -> Self:
        return self._with(outputs=len(targets.names), offset=y.new_tensor(targets.log_rate))

    def _log_rate(self, f: Tensor) -> Tensor:
        return f + self.offset.to(f)

    def _bounded_rate(self, f: Tensor) -> Tensor:
        return self._log_rate(f).clamp(max=_LARGEST_LOG_RATE).exp()

    def distribution(self, f: Tensor) -> dist.Distribution:
        return dist.Poisson(self._log_rate(f).exp(), validate_args=False).to_event(1)

    def log_prob(self, f: Tensor, y: Tensor) -> Tensor:
        # From the log rate, which stays finite where the rate underflows.
        return (y * self._log_rate(f) - self._log_rate(f).exp() - (y + 1).lgamma()).sum(-1)

    def information(self, f: Tensor) -> Tensor:
        return self._bounded_rate(f)

    def moments(self, f: Tensor) -> tuple[Tensor, Tensor]:
        rate = self._bounded_rate(f)
        return rate, rate

    def simulate(self, f: Tensor, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(self._bounded_rate(f).numpy()).astype(float)

    def compiled_kernel(self) -> CompiledKernel:
        return CompiledKernel("poisson", self.offset.tolist())

    def restore_outputs(self, f: Tensor, targets: TargetEncoder) -> Tensor:
        return self._log_rate(f)

    def marginals(self, outputs: OutputMixture, tails: bool = False) -> Marginals:
        f, _, weights = outputs.points(tails)
        return PoissonMixture(self._bounded_rate(f).numpy(), weights)


@dataclass(frozen=True, eq=False)
class PoissonMixture:
    rate: np.ndarray  # (components, rows, targets)
    weights: np.ndarray | None = None

    def cdf(self, value: np.ndarray) -> np.ndarray:
        below = special.gammaincc(np.floor(np.maximum(value, 0)) + 1, self.rate)
        return np.where(value < 0, 0.0, average(below, self.weights))

    def quantile(self, q: float) -> np.ndarray:
        """The least count whose distribution function reaches q, by bisection."""
        largest = self.rate.max(0)
        low, high = np.full_like(largest, -1), np.ceil(largest + 40 * np.sqrt(largest) + 40)
        while (high - low > 1).any():
            middle = np.floor((low + high) / 2)
            reached = self.cdf(middle) >= q
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return high

    def crps(self, y: np.ndarray) -> np.ndarray:
        """E|X − y| in closed form, less Σ F (1 − F), in strides where the counts range widely."""
        mass = np.exp(special.xlogy(y, self.rate) - self.rate - special.gammaln(y + 1))
        below = special.gammaincc(y + 1, self.rate)
        distance = average((y - self.rate) * (2 * below - 1) + 2 * self.rate * mass, self.weights)

        low, high = self.quantile(1e-8), self.quantile(1 - 1e-8) + 1
        parts = int(min(400, (high - low).max()))
        steps = np.arange(parts + 1)[:, None, None]
        # Strides grow geometrically, so that a long tail does not starve the bulk.
        edges = low + np.maximum(steps, np.floor((high - low + 1) ** (steps / 400)) - 1)
        overlap = np.zeros_like(distance)
        for start, stop in pairwise(edges):
            middle = (start + stop - 1) / 2
            share = (self.cdf(np.floor(middle)) + self.cdf(np.ceil(middle))) / 2
            overlap += share * (1 - share) * (stop - start) * (start < high)
        return distance - overlap
