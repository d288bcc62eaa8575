"""Gaussian noise whose size the network also predicts."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from pbnn._data import TargetEncoder
from pbnn._data.outline import TargetSizes
from pbnn.models.likelihoods.additive import MAX_WEIGHT, AdditiveNoise, noise_floors
from pbnn.models.likelihoods.bound import KernelSpec
from pbnn.models.likelihoods.built_in import BuiltInLikelihood, ClosedForms
from pbnn.models.likelihoods.fisher import DiagonalFisher, Fisher
from pbnn.models.likelihoods.gaussian import Gaussian
from pbnn.models.likelihoods.links import IdentityLink, Predicted, SoftplusLink
from pbnn.models.likelihoods.marginals import LocationScaleMixture, Marginals
from pbnn.models.outputs import OutputMixture
from pbnn.models.quadrature import log_expectation, log_mean_exp, normal_nodes
from pbnn.models.rows import Rows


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
    _max_weight = MAX_WEIGHT

    def _with_constant_noise(self) -> BuiltInLikelihood:
        return Gaussian()

    def _forms(self, targets: TargetEncoder) -> type[ClosedForms]:
        return _HeteroscedasticForms


class _HeteroscedasticForms(AdditiveNoise):
    """For one target, y is Gaussian given s, so that only s needs quadrature."""

    def _declare(self, sizes: TargetSizes) -> list[Predicted]:
        self._link = SoftplusLink(noise_floors(sizes))
        names = self.targets.names
        noise = Predicted("noise", self._link, names, scales_noise=True, varies_by_group=False)
        return [Predicted("mean", IdentityLink(), names), noise]

    def _scale(self, s: Tensor, rows: Rows) -> Tensor:
        noise = self._link(s)
        return noise if rows.known_variance is None else (noise**2 + rows.known_variance).sqrt()

    def _mean_and_scale(self, f: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        mean, s = f.chunk(2, dim=-1)
        return mean, self._scale(s, rows)

    def distribution(self, f: Tensor, beta: Tensor, rows: Rows) -> dist.Distribution:
        return dist.Normal(*self._mean_and_scale(f, rows), validate_args=False).to_event(1)

    def kernel(self) -> KernelSpec:
        return KernelSpec("heteroscedastic", self._link.floor.tolist())

    def _log_tail(self, f: Tensor, beta: Tensor, rows: Rows, side: Tensor) -> Tensor:
        mean, scale = self._mean_and_scale(f, rows)
        return torch.special.log_ndtr(side * (mean - rows.y) / scale)

    def _fisher(self, f: Tensor, beta: Tensor, rows: Rows) -> Fisher:
        s = f.chunk(2, dim=-1)[1]
        precision = self._scale(s, rows) ** -2
        noise_share = 1 if rows.known_variance is None else 1 - rows.known_variance * precision
        about_s = 2 * precision * noise_share * torch.sigmoid(s) ** 2
        return DiagonalFisher(torch.cat([precision, about_s], dim=-1))

    def moments(self, f: Tensor, beta: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        mean, scale = self._mean_and_scale(f, rows)
        return mean, scale**2

    def nodes(self, f: Tensor, beta: Tensor, rows: Rows) -> Iterator[tuple[Tensor, float]]:
        mean, scale = self._mean_and_scale(f, rows)
        return ((mean + z * scale, weight) for z, weight in normal_nodes())

    def simulate(self, f: Tensor, beta: Tensor, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        mean, scale = self._mean_and_scale(f, rows)
        return rng.normal(mean.numpy(), scale.numpy())

    def _given_s(
        self, centre: Tensor, covariance: Tensor, s: Tensor, rows: Rows
    ) -> tuple[Tensor, Tensor]:
        """The mean and scale of y, with the mean f integrated out."""
        gain = covariance[..., 0, 1:] / covariance[..., 1, 1:].clamp(min=1e-300)
        left = (covariance[..., 0, :1] - gain * covariance[..., 0, 1:]).clamp(min=0)
        scale = (self._scale(s, rows) ** 2 + left).sqrt()
        return centre[..., :1] + gain * (s - centre[..., 1:]), scale

    def _predictive_log_density(self, outputs: OutputMixture, rows: Rows) -> Tensor:
        if outputs.covariance is None or len(self.outputs) > 2:
            return super()._predictive_log_density(outputs, rows)

        def of_component(centre: Tensor, covariance: Tensor) -> Tensor:
            def log_likelihood(z: Tensor, some: Tensor) -> Tensor:
                s = centre[some, 1:] + covariance[some, 1, 1:].clamp(min=0).sqrt() * z
                mean, scale = self._given_s(centre[some], covariance[some], s, own := rows[some])
                return dist.Normal(mean, scale, validate_args=False).log_prob(own.y).sum(-1)

            return log_expectation(log_likelihood, len(rows), 1)

        return log_mean_exp(torch.stack(list(map(of_component, outputs.mean, outputs.covariance))))

    def marginals(self, outputs: OutputMixture, rows: Rows, tails: bool = False) -> Marginals:
        centre, covariance = outputs.mean, outputs.covariance
        if covariance is None or len(self.outputs) > 2:
            f, _, weights = outputs.points(tails)
            mean, scale = self._mean_and_scale(f, rows)
        else:
            only_s = OutputMixture(centre[..., 1:], covariance[..., 1:, 1:], outputs.beta)
            s, _, weights = only_s.points(tails)
            s = s.unflatten(0, (len(centre), -1))
            parts = self._given_s(centre[:, None], covariance[:, None], s, rows)
            mean, scale = (part.flatten(0, 1) for part in parts)
        return LocationScaleMixture(mean.numpy(), scale.numpy(), weights)
