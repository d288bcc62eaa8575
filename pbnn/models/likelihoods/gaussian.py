"""Gaussian noise."""

from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from pbnn import _checks
from pbnn._data import TargetEncoder
from pbnn._data.outline import TargetSizes
from pbnn._errors import InputError
from pbnn.models.likelihoods.additive import ConstantNoise
from pbnn.models.likelihoods.bound import KernelSpec
from pbnn.models.likelihoods.built_in import BuiltInLikelihood, ClosedForms
from pbnn.models.likelihoods.fisher import DiagonalFisher, Fisher
from pbnn.models.likelihoods.marginals import LocationScaleMixture, Marginals
from pbnn.models.outputs import OutputMixture, Points
from pbnn.models.priors import NOISE_DEFAULT, Learned, Scale
from pbnn.models.quadrature import log_mean_exp, normal_nodes
from pbnn.models.rows import Rows


@dataclass(frozen=True, repr=False)
class Gaussian(BuiltInLikelihood):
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
    _scales = {"noise": NOISE_DEFAULT}

    noise: Scale | Sequence[float] = Learned()
    _: KW_ONLY
    shared: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("shared", _checks.flag)
        if self.shared and isinstance(self.noise, Sequence):
            raise InputError("noise must be a single scale when shared is true.")

    def _forms(self, targets: TargetEncoder) -> type[ClosedForms]:
        return _GaussianForms


class _GaussianForms(ConstantNoise):
    """Gaussian outputs and Gaussian noise add up to a Gaussian, so no quadrature is needed."""

    likelihood: Gaussian
    _is_log_concave = True

    def _noises(self, sizes: TargetSizes) -> dict[str, Scale]:
        noises = super()._noises(sizes)
        return {"shared": noises[self.targets.names[0]]} if self.likelihood.shared else noises

    def distribution(self, f: Tensor, beta: Tensor, rows: Rows) -> dist.Distribution:
        scale = self._precision(beta, rows).rsqrt()
        return dist.Normal(f, scale, validate_args=False).to_event(1)

    def kernel(self) -> KernelSpec:
        return KernelSpec("gaussian")

    def _log_density(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        # Written out because building a distribution costs more than a small network does.
        precision = self._precision(beta, rows)
        return 0.5 * ((precision / (2 * torch.pi)).log() - precision * (rows.y - f).square())

    def _log_tail(self, f: Tensor, beta: Tensor, rows: Rows, side: Tensor) -> Tensor:
        return torch.special.log_ndtr(side * (f - rows.y) / self._precision(beta, rows).rsqrt())

    def _fisher(self, f: Tensor, beta: Tensor, rows: Rows) -> Fisher:
        return DiagonalFisher(self._precision(beta, rows).expand_as(f))

    def gaussian_precision(self, beta: Tensor) -> Tensor:
        return beta

    def _squares(self, residuals: Tensor, beta: Tensor) -> Tensor:
        return residuals.square()

    def moments(self, f: Tensor, beta: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        return f, self._precision(beta, rows).reciprocal().expand_as(f)

    def nodes(self, f: Tensor, beta: Tensor, rows: Rows) -> Iterator[tuple[Tensor, float]]:
        scale = self._precision(beta, rows).rsqrt()
        return ((f + z * scale, weight) for z, weight in normal_nodes())

    def simulate(self, f: Tensor, beta: Tensor, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(f.numpy(), self._precision(beta, rows).rsqrt().numpy())

    def _predictive_log_density(self, outputs: OutputMixture, rows: Rows) -> Tensor:
        if outputs.covariance is None:
            return super()._predictive_log_density(outputs, rows)
        noise = torch.diag_embed(outputs.beta.reciprocal().expand_as(outputs.mean))
        normal = dist.MultivariateNormal(
            outputs.mean, outputs.covariance + noise, validate_args=False
        )
        return log_mean_exp(normal.log_prob(rows.y))

    def predictive_moments(self, outputs: OutputMixture, rows: Rows) -> tuple[Tensor, ...]:
        mean, noise = outputs.mean.mean(0), self._precision(outputs.beta, rows).reciprocal()
        epistemic = ((outputs.mean - mean).square() + outputs.variance).mean(0)
        return mean, epistemic, noise.mean(0).expand_as(mean)

    def marginal_points(self, outputs: OutputMixture) -> Points:
        if outputs.covariance is None:
            return outputs.points()
        nodes, weights = np.transpose(normal_nodes())
        f = torch.cat([outputs.mean + z * outputs.variance.sqrt() for z in nodes])
        count = len(outputs.mean)
        return Points(f, outputs.beta.repeat(len(nodes), 1, 1), weights.repeat(count) / count)

    def marginals(self, outputs: OutputMixture, rows: Rows, tails: bool = False) -> Marginals:
        scale = (outputs.variance + self._precision(outputs.beta, rows).reciprocal()).sqrt()
        return LocationScaleMixture(outputs.mean.numpy(), scale.numpy())
