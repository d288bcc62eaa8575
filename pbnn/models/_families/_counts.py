"""The likelihood for counts."""

from dataclasses import dataclass

import numpy as np
import pyro.distributions as dist
from torch import Tensor

from pbnn._tables import TargetEncoder
from pbnn.models._families._base import Family, Outputs, Quantities
from pbnn.models._families._mixtures import PoissonMixture

_LARGEST_LOG_RATE = 34.0  # beyond it, floats no longer tell neighbouring counts apart


@dataclass(frozen=True, eq=False)
class PoissonFamily(Family):
    offset: Tensor

    derivative = "poisson"

    def _rate(self, f: Tensor) -> Tensor:
        return (f + self.offset.to(f)).exp()

    def _bounded_rate(self, f: Tensor) -> Tensor:
        return (f + self.offset.to(f)).clamp(max=_LARGEST_LOG_RATE).exp()

    def distribution(self, f: Tensor, beta: Tensor) -> dist.Distribution:
        return dist.Poisson(self._rate(f), validate_args=False).to_event(1)

    def log_prob(self, f: Tensor, y: Tensor, beta: Tensor) -> Tensor:
        # From the log rate, which stays finite where the rate underflows.
        return (y * (f + self.offset.to(f)) - self._rate(f) - (y + 1).lgamma()).sum(-1)

    def information(self, f: Tensor, beta: Tensor) -> Tensor:
        return self._bounded_rate(f)

    def moments(self, f: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
        rate = self._bounded_rate(f)
        return rate, rate

    def sample(self, f: Tensor, beta: Tensor, rng: np.random.Generator) -> np.ndarray:
        return rng.poisson(self._bounded_rate(f).numpy()).astype(float)

    def constants(self) -> list[float]:
        return self.offset.tolist()

    def user_outputs(self, f: np.ndarray, targets: TargetEncoder) -> np.ndarray:
        return f + np.array(targets.log_rate)

    def quantities(self, outputs: Outputs) -> Quantities:
        return PoissonMixture(self._bounded_rate(outputs.points()[0]).numpy())
