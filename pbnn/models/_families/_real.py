"""Likelihoods for real targets."""

from dataclasses import dataclass

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from pbnn._tables import TargetEncoder
from pbnn.models._families._base import Family, Outputs, Quantities, log_mean_exp
from pbnn.models._families._mixtures import LocationScaleMixture


class GaussianFamily(Family):
    derivative = "gaussian"

    def distribution(self, f: Tensor, beta: Tensor) -> dist.Distribution:
        return dist.Normal(f, beta.rsqrt(), validate_args=False).to_event(1)

    def log_prob(self, f: Tensor, y: Tensor, beta: Tensor) -> Tensor:
        # Written out because building a distribution costs more than a small network does.
        return 0.5 * ((beta / (2 * torch.pi)).log() - beta * (y - f).square()).sum(-1)

    def information(self, f: Tensor, beta: Tensor) -> Tensor:
        return beta.expand_as(f)

    def moments(self, f: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
        return f, beta.reciprocal().expand_as(f)

    def sample(self, f: Tensor, beta: Tensor, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(f.numpy(), beta.rsqrt().numpy())

    def noise_squares(self, f: Tensor, y: Tensor, beta: Tensor) -> Tensor:
        return (y - f).square()

    def user_outputs(self, f: np.ndarray, targets: TargetEncoder) -> np.ndarray:
        return targets.restore(f)

    def predictive_log_prob(self, outputs: Outputs, y: Tensor) -> Tensor:
        if outputs.covariance is None:
            return super().predictive_log_prob(outputs, y)
        noise = torch.diag_embed(outputs.beta.reciprocal().expand_as(outputs.mean))
        normal = dist.MultivariateNormal(
            outputs.mean, outputs.covariance + noise, validate_args=False
        )
        return log_mean_exp(normal.log_prob(y))

    def predictive_moments(self, outputs: Outputs) -> tuple[Tensor, Tensor, Tensor]:
        mean = outputs.mean.mean(0)
        epistemic = ((outputs.mean - mean).square() + outputs.variance).mean(0)
        return mean, epistemic, outputs.beta.reciprocal().mean(0).expand_as(mean)

    def quantities(self, outputs: Outputs) -> Quantities:
        scale = (outputs.variance + outputs.beta.reciprocal()).sqrt()
        return LocationScaleMixture(outputs.mean.numpy(), scale.numpy())


@dataclass(frozen=True, eq=False)
class StudentTFamily(Family):
    df: float

    derivative = "student-t"
    log_concave = False

    def distribution(self, f: Tensor, beta: Tensor) -> dist.Distribution:
        return dist.StudentT(f.new_tensor(self.df), f, beta.rsqrt(), validate_args=False).to_event(
            1
        )

    def information(self, f: Tensor, beta: Tensor) -> Tensor:
        return (beta * (self.df + 1) / (self.df + 3)).expand_as(f)

    def moments(self, f: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
        return f, (self.df / (self.df - 2) / beta).expand_as(f)

    def sample(self, f: Tensor, beta: Tensor, rng: np.random.Generator) -> np.ndarray:
        return f.numpy() + beta.rsqrt().numpy() * rng.standard_t(self.df, f.shape)

    def noise_squares(self, f: Tensor, y: Tensor, beta: Tensor) -> Tensor:
        squares = (y - f).square()
        return squares * (self.df + 1) / (self.df + beta * squares)

    def constants(self) -> list[float]:
        return [self.df]

    def user_outputs(self, f: np.ndarray, targets: TargetEncoder) -> np.ndarray:
        return targets.restore(f)

    def quantities(self, outputs: Outputs) -> Quantities:
        f, beta = outputs.points()
        return LocationScaleMixture(f.numpy(), beta.rsqrt().expand_as(f).numpy(), self.df)


@dataclass(frozen=True, eq=False)
class HeteroscedasticFamily(Family):
    floor: Tensor  # of each target's noise

    derivative = "heteroscedastic"
    log_concave = False

    def _mean_and_scale(self, f: Tensor) -> tuple[Tensor, Tensor]:
        mean, raw = f.chunk(2, dim=-1)
        return mean, torch.nn.functional.softplus(raw) + self.floor.to(raw)

    def distribution(self, f: Tensor, beta: Tensor) -> dist.Distribution:
        return dist.Normal(*self._mean_and_scale(f), validate_args=False).to_event(1)

    def information(self, f: Tensor, beta: Tensor) -> Tensor:
        precision = self._mean_and_scale(f)[1] ** -2
        slope = torch.sigmoid(f.chunk(2, dim=-1)[1])
        return torch.cat([precision, 2 * precision * slope**2], dim=-1)

    def moments(self, f: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
        mean, scale = self._mean_and_scale(f)
        return mean, scale**2

    def sample(self, f: Tensor, beta: Tensor, rng: np.random.Generator) -> np.ndarray:
        mean, scale = self._mean_and_scale(f)
        return rng.normal(mean.numpy(), scale.numpy())

    def constants(self) -> list[float]:
        return self.floor.tolist()

    def output_names(self, targets: TargetEncoder) -> list[str]:
        return [*targets.names, *(f"noise[{name}]" for name in targets.names)]

    def user_outputs(self, f: np.ndarray, targets: TargetEncoder) -> np.ndarray:
        mean, raw = np.split(f, 2, axis=-1)
        return np.concatenate([targets.restore(mean), raw], axis=-1)

    def _conditional(self, outputs: Outputs) -> tuple[Tensor, Tensor] | None:
        """For one target, the mean integrated out exactly at each fixed value of s."""
        if outputs.covariance is None or self.width > 2:
            return None
        spread = outputs.covariance
        gain = spread[..., 0, 1] / spread[..., 1, 1].clamp(min=1e-300)
        raw, _ = Outputs(outputs.mean[..., 1:], spread[..., 1:, 1:], outputs.beta).points()
        raw = raw.view(len(spread), -1, *raw.shape[1:])
        centre = outputs.mean[:, None]
        mean = centre[..., :1] + gain[:, None, :, None] * (raw - centre[..., 1:])
        left = (spread[..., 0, 0] - gain * spread[..., 0, 1]).clamp(min=0)[:, None, :, None]
        scale = (self._mean_and_scale(torch.cat([mean, raw], -1))[1] ** 2 + left).sqrt()
        return mean.flatten(0, 1), scale.flatten(0, 1)

    def _components(self, outputs: Outputs) -> tuple[Tensor, Tensor]:
        return self._conditional(outputs) or self._mean_and_scale(outputs.points()[0])

    def predictive_log_prob(self, outputs: Outputs, y: Tensor) -> Tensor:
        normal = dist.Normal(*self._components(outputs), validate_args=False)
        return log_mean_exp(normal.log_prob(y).sum(-1))

    def quantities(self, outputs: Outputs) -> Quantities:
        mean, scale = self._components(outputs)
        return LocationScaleMixture(mean.numpy(), scale.numpy())
