"""Counts that scatter more than Poisson's do."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from pbnn._data import TargetEncoder
from pbnn._data.outline import TargetSizes
from pbnn.models.likelihoods.base import CompiledKernel
from pbnn.models.likelihoods.built_in import NoisyLikelihood
from pbnn.models.likelihoods.counts import LARGEST_LOG_RATE, CountMixture
from pbnn.models.likelihoods.marginals import Marginals
from pbnn.models.outputs import OutputMixture
from pbnn.models.priors import Learned, Scale


@dataclass(frozen=True, repr=False)
class NegativeBinomial(NoisyLikelihood):
    """Counts of mean μ = exp f and variance μ + (noise × μ)².

    When standardising, f is relative to the mean count.

    Args:
        noise: how far the rate varies between rows with the same inputs, as a share of its mean.
            It is fixed, fixed per target (a list), or `Learned`. Near zero, this is `Poisson`.

    Examples:
        >>> import pbnn
        >>> model = pbnn.BNN(pbnn.MLP(()), pbnn.NegativeBinomial())
        >>> x, y = [1, 2, 3, 4, 5, 6], [0, 14, 2, 41, 5, 63]
        >>> posterior = pbnn.fit(model, x, y, pbnn.Laplace())
        >>> print(posterior.predict([4]).std ** 2 > posterior.predict([4]).mean)
        [ True]
    """

    _name = "negative-binomial"
    target_kind = "count"
    has_log_link = is_log_concave = True
    starting_scale = 0.5

    noise: Scale | Sequence[float] = Learned()

    if TYPE_CHECKING:  # set by `bind`, and so no argument
        offset: Tensor = field(init=False)

    def __post_init__(self) -> None:
        self._check_noise()

    def bind(self, targets: TargetEncoder, sizes: TargetSizes) -> Self:
        offset = torch.tensor(targets.log_rate, dtype=torch.float64)
        return super().bind(targets, sizes)._with(offset=offset)

    def _rate(self, f: Tensor) -> Tensor:
        return (f + self.offset.to(f)).clamp(max=LARGEST_LOG_RATE).exp()

    def _logits(self, f: Tensor) -> Tensor:
        return f + self.offset.to(f) - self.beta.log()

    def distribution(self, f: Tensor) -> dist.Distribution:
        each = dist.NegativeBinomial(self.beta, logits=self._logits(f), validate_args=False)
        return each.to_event(1)

    def log_prob(self, f: Tensor, y: Tensor) -> Tensor:
        return self.cell_log_probs(f, y).sum(-1)

    def cell_log_probs(self, f: Tensor, y: Tensor) -> Tensor:
        # In float64, because the two log-gammas all but cancel.
        shape, logits = self.beta.double(), self._logits(f)
        ways = ((y + shape).lgamma() - shape.lgamma()).to(f) - (y + 1).lgamma()
        return ways + y * logsigmoid(logits) + self.beta * logsigmoid(-logits)

    def information(self, f: Tensor) -> Tensor:
        return self.beta * self._logits(f).sigmoid()

    def moments(self, f: Tensor) -> tuple[Tensor, Tensor]:
        rate = self._rate(f)
        return rate, rate + rate**2 / self.beta

    def simulate(self, f: Tensor, rng: np.random.Generator) -> np.ndarray:
        rates = rng.gamma(self.beta.numpy(), (self._rate(f) / self.beta).numpy())
        return rng.poisson(rates.clip(max=np.exp(LARGEST_LOG_RATE))).astype(float)

    def compiled_kernel(self) -> CompiledKernel:
        return CompiledKernel("negative-binomial", self.offset.tolist())

    def restore_outputs(self, f: Tensor, targets: TargetEncoder) -> Tensor:
        return f + self.offset.to(f)

    def marginals(self, outputs: OutputMixture, tails: bool = False) -> Marginals:
        f, beta, weights = outputs.points(tails)
        return CountMixture(self._rate(f).numpy(), weights, beta.expand_as(f).numpy())
