"""Gaussian noise whose size the network also predicts."""

from collections.abc import Iterator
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
from pbnn.models.likelihoods.marginals import LocationScaleMixture, Marginals
from pbnn.models.outputs import OutputMixture
from pbnn.models.quadrature import log_expectation, log_mean_exp, normal_nodes

_LEAST_FLOOR = 1e-3


@dataclass(frozen=True, repr=False)
class Heteroscedastic(BuiltInLikelihood):
    """y ~ N(f, (softplus(s) + floor)²): the network gives all the means f, then all the s.

    The floor is 0.001 once standardised, and for whole numbers at least their rounding error.

    Examples:
        >>> import numpy as np
        >>> import pbnn
        >>> x = np.linspace(1, 10, 200)
        >>> y = np.random.default_rng(0).normal(0, x)
        >>> model = pbnn.BNN(pbnn.MLP(()), pbnn.Heteroscedastic())
        >>> quiet, noisy = pbnn.fit(model, x, y, pbnn.Laplace()).predict([2, 9]).aleatoric_std
        >>> print(noisy > 3 * quiet)
        True
    """

    _name = "heteroscedastic"
    is_continuous = is_cellwise = takes_errors = standardizes_targets = predicts_noise = True
    if TYPE_CHECKING:  # set by `bind`, and so no argument
        floor: Tensor = field(init=False)

    def bind(self, targets: TargetEncoder, sizes: TargetSizes) -> Self:
        # Without the rounding error, the density grows spikes at the commonest whole numbers.
        floor = torch.from_numpy(np.maximum(_LEAST_FLOOR, sizes.rounding))
        return self._with(outputs=2 * len(targets.names), floor=floor)

    def _scale(self, s: Tensor) -> Tensor:
        noise = torch.nn.functional.softplus(s) + self.floor.to(s)
        is_known = isinstance(self.known_variance, Tensor)
        return (noise**2 + self.known_variance).sqrt() if is_known else noise

    def _mean_and_scale(self, f: Tensor) -> tuple[Tensor, Tensor]:
        mean, s = f.chunk(2, dim=-1)
        return mean, self._scale(s)

    def distribution(self, f: Tensor) -> dist.Distribution:
        return dist.Normal(*self._mean_and_scale(f), validate_args=False).to_event(1)

    def information(self, f: Tensor) -> Tensor:
        s = f.chunk(2, dim=-1)[1]
        precision = self._scale(s) ** -2
        noise_share = 1 - self.known_variance * precision
        return torch.cat([precision, 2 * precision * noise_share * torch.sigmoid(s) ** 2], dim=-1)

    def log_tail(self, f: Tensor, y: Tensor, side: Tensor) -> Tensor:
        mean, scale = self._mean_and_scale(f)
        return torch.special.log_ndtr(side * (mean - y) / scale)

    def nodes(self, f: Tensor) -> Iterator[tuple[Tensor, float]]:
        mean, scale = self._mean_and_scale(f)
        return ((mean + z * scale, weight) for z, weight in normal_nodes())

    def moments(self, f: Tensor) -> tuple[Tensor, Tensor]:
        mean, scale = self._mean_and_scale(f)
        return mean, scale**2

    def simulate(self, f: Tensor, rng: np.random.Generator) -> np.ndarray:
        mean, scale = self._mean_and_scale(f)
        return rng.normal(mean.numpy(), scale.numpy())

    def compiled_kernel(self) -> CompiledKernel:
        return CompiledKernel("heteroscedastic", self.floor.tolist())

    def output_names(self, targets: TargetEncoder) -> list[str]:
        return [*targets.names, *(f"noise[{name}]" for name in targets.names)]

    def restore_outputs(self, f: Tensor, targets: TargetEncoder) -> Tensor:
        mean, s = f.chunk(2, dim=-1)
        return torch.cat([targets.restore(mean), s], dim=-1)

    def _given_s(self, centre: Tensor, covariance: Tensor, s: Tensor) -> tuple[Tensor, Tensor]:
        """For one target, y is Gaussian given s: the mean f integrates out exactly."""
        gain = covariance[..., 0, 1:] / covariance[..., 1, 1:].clamp(min=1e-300)
        left = (covariance[..., 0, :1] - gain * covariance[..., 0, 1:]).clamp(min=0)
        return centre[..., :1] + gain * (s - centre[..., 1:]), (self._scale(s) ** 2 + left).sqrt()

    def predictive_log_prob(self, outputs: OutputMixture, y: Tensor) -> Tensor:
        if outputs.covariance is None or self.outputs > 2:
            return super().predictive_log_prob(outputs, y)

        def of_component(centre: Tensor, covariance: Tensor) -> Tensor:
            def log_likelihood(z: Tensor, rows: Tensor) -> Tensor:
                s = centre[rows, 1:] + covariance[rows, 1, 1:].clamp(min=0).sqrt() * z
                mean, scale = self._given_s(centre[rows], covariance[rows], s)
                return dist.Normal(mean, scale, validate_args=False).log_prob(y[rows]).sum(-1)

            return log_expectation(log_likelihood, len(y), 1)

        return log_mean_exp(torch.stack(list(map(of_component, outputs.mean, outputs.covariance))))

    def marginals(self, outputs: OutputMixture, tails: bool = False) -> Marginals:
        centre, covariance = outputs.mean, outputs.covariance
        if covariance is None or self.outputs > 2:
            f, _, weights = outputs.points(tails)
            mean, scale = self._mean_and_scale(f)
        else:
            only_s = OutputMixture(centre[..., 1:], covariance[..., 1:, 1:], outputs.beta)
            s, _, weights = only_s.points(tails)
            parts = self._given_s(
                centre[:, None], covariance[:, None], s.unflatten(0, (len(centre), -1))
            )
            mean, scale = (part.flatten(0, 1) for part in parts)
        return LocationScaleMixture(mean.numpy(), scale.numpy(), weights)
