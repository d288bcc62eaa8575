"""Counts."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from pbnn._data import TargetEncoder
from pbnn._data.outline import TargetSizes
from pbnn.models.likelihoods.base import CompiledKernel
from pbnn.models.likelihoods.built_in import BuiltInLikelihood
from pbnn.models.likelihoods.counts import LARGEST_LOG_RATE, CountMixture
from pbnn.models.likelihoods.marginals import Marginals
from pbnn.models.outputs import OutputMixture


@dataclass(frozen=True, repr=False)
class Poisson(BuiltInLikelihood):
    """y ~ Poisson(exp f), for counts. When standardising, f is relative to the mean count.

    Examples:
        >>> import pbnn
        >>> model = pbnn.BNN(pbnn.MLP(()), pbnn.Poisson())
        >>> x, y = [1, 2, 3, 4, 5, 6], [1, 3, 4, 9, 15, 33]
        >>> posterior = pbnn.fit(model, x, y, pbnn.Laplace())
        >>> posterior.predict([4]).median
        array([9.])
    """

    _name = "poisson"
    target_kind = "count"
    has_log_link = is_cellwise = is_log_concave = standardizes_targets = True
    if TYPE_CHECKING:  # set by `bind`, and so no argument
        offset: Tensor = field(init=False)

    def bind(self, targets: TargetEncoder, sizes: TargetSizes) -> Self:
        offset = torch.tensor(targets.log_rate, dtype=torch.float64)
        return self._with(outputs=len(targets.names), offset=offset)

    def _log_rate(self, f: Tensor) -> Tensor:
        return f + self.offset.to(f)

    def _bounded_rate(self, f: Tensor) -> Tensor:
        return self._log_rate(f).clamp(max=LARGEST_LOG_RATE).exp()

    def distribution(self, f: Tensor) -> dist.Distribution:
        return dist.Poisson(self._log_rate(f).exp(), validate_args=False).to_event(1)

    def log_prob(self, f: Tensor, y: Tensor) -> Tensor:
        return self.cell_log_probs(f, y).sum(-1)

    def cell_log_probs(self, f: Tensor, y: Tensor) -> Tensor:
        # From the log rate, which stays finite where the rate underflows.
        return y * self._log_rate(f) - self._log_rate(f).exp() - (y + 1).lgamma()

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
        return CountMixture(self._bounded_rate(f).numpy(), weights)
