"""Gaussian noise."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from pbnn import _checks
from pbnn._data import TargetEncoder
from pbnn._errors import InputError
from pbnn.models.likelihoods.base import CompiledKernel
from pbnn.models.likelihoods.built_in import NoisyLikelihood
from pbnn.models.likelihoods.marginals import LocationScaleMixture, Marginals
from pbnn.models.outputs import OutputMixture, Points
from pbnn.models.priors import Learned, Scale
from pbnn.models.quadrature import log_mean_exp, normal_nodes


@dataclass(frozen=True, repr=False)
class Gaussian(NoisyLikelihood):
    """y ~ N(f, noise²), for one or several real targets.

    Args:
        noise: the standard deviation: fixed, fixed per target (a list), or `Learned`. When
            standardising, it is a share of the target's spread. For an error in the units of y,
            give `fit` a `y_std`.
        shared: learn one noise for all targets.

    Examples:
        >>> import pbnn
        >>> model = pbnn.BNN(pbnn.MLP(()), pbnn.Gaussian(noise=0.04))
        >>> x, y = [1, 2, 3, 4, 5, 6], [2.1, 3.9, 6.2, 8.0, 9.8, 12.1]
        >>> posterior = pbnn.fit(model, x, y, pbnn.Laplace())
        >>> posterior.predict([3.5]).mean.round(1)
        array([7.])
    """

    _name = "gaussian"
    is_continuous = is_log_concave = is_gaussian = takes_errors = has_conjugate_noise = True

    noise: Scale | Sequence[float] = Learned()
    _: KW_ONLY
    shared: bool = False

    def __post_init__(self) -> None:
        self._check_noise()
        self._check("shared", _checks.flag)
        if self.shared and isinstance(self.noise, Sequence):
            raise InputError("noise must be a single scale when shared is true.")

    @property
    def _scale(self) -> Tensor:
        return self._precision(self.beta).rsqrt()

    def distribution(self, f: Tensor) -> dist.Distribution:
        return dist.Normal(f, self._scale, validate_args=False).to_event(1)

    def noise_scales(self, targets: TargetEncoder) -> dict[str, Scale]:
        scales = super().noise_scales(targets)
        return {"shared": scales[targets.names[0]]} if self.shared else scales

    def log_prob(self, f: Tensor, y: Tensor) -> Tensor:
        return self.cell_log_probs(f, y).sum(-1)

    def cell_log_probs(self, f: Tensor, y: Tensor) -> Tensor:
        # Written out because building a distribution costs more than a small network does.
        precision = self._precision(self.beta)
        return 0.5 * ((precision / (2 * torch.pi)).log() - precision * (y - f).square())

    def log_tail(self, f: Tensor, y: Tensor, side: Tensor) -> Tensor:
        return torch.special.log_ndtr(side * (f - y) / self._scale)

    def nodes(self, f: Tensor) -> Iterator[tuple[Tensor, float]]:
        return ((f + z * self._scale, weight) for z, weight in normal_nodes())

    def information(self, f: Tensor) -> Tensor:
        return self._precision(self.beta).expand_as(f)

    def moments(self, f: Tensor) -> tuple[Tensor, Tensor]:
        return f, self.beta.reciprocal().expand_as(f)

    def simulate(self, f: Tensor, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(f.numpy(), self._scale.numpy())

    def noise_squares(self, f: Tensor, y: Tensor) -> Tensor:
        return (y - f).square()

    def compiled_kernel(self) -> CompiledKernel:
        return CompiledKernel("gaussian")

    def predictive_log_prob(self, outputs: OutputMixture, y: Tensor) -> Tensor:
        if outputs.covariance is None:
            return super().predictive_log_prob(outputs, y)
        noise = torch.diag_embed(outputs.beta.reciprocal().expand_as(outputs.mean))
        normal = dist.MultivariateNormal(
            outputs.mean, outputs.covariance + noise, validate_args=False
        )
        return log_mean_exp(normal.log_prob(y))

    def predictive_moments(self, outputs: OutputMixture) -> tuple[Tensor, Tensor, Tensor]:
        mean = outputs.mean.mean(0)
        epistemic = ((outputs.mean - mean).square() + outputs.variance).mean(0)
        return mean, epistemic, outputs.beta.reciprocal().mean(0).expand_as(mean)

    def marginal_points(self, outputs: OutputMixture) -> Points:
        if outputs.covariance is None:
            return outputs.points()
        nodes, weights = np.transpose(normal_nodes())
        f = torch.cat([outputs.mean + z * outputs.variance.sqrt() for z in nodes])
        count = len(outputs.mean)
        return Points(f, outputs.beta.repeat(len(nodes), 1, 1), weights.repeat(count) / count)

    def marginals(self, outputs: OutputMixture, tails: bool = False) -> Marginals:
        scale = (outputs.variance + self._precision(outputs.beta).reciprocal()).sqrt()
        return LocationScaleMixture(outputs.mean.numpy(), scale.numpy())
