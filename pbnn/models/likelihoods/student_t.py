"""Heavy-tailed noise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from pbnn import _checks
from pbnn.models.likelihoods.base import CompiledKernel
from pbnn.models.likelihoods.built_in import NoisyLikelihood
from pbnn.models.likelihoods.marginals import LocationScaleMixture, Marginals
from pbnn.models.outputs import OutputMixture
from pbnn.models.priors import Learned, Scale
from pbnn.models.quadrature import log_mean_exp


@dataclass(frozen=True, repr=False)
class StudentT(NoisyLikelihood):
    """y = f + noise × t(df), for real targets with outliers.

    Args:
        df: the degrees of freedom, above 2 so that the variance is finite.
        noise: the scale, given as for `Gaussian`.
    """

    _name = "student-t"

    df: float = 4.0
    noise: Scale | Sequence[float] = Learned()

    def __post_init__(self) -> None:
        self._check("df", _checks.between, 2.0)
        self._check_noise()

    def distribution(self, f: Tensor) -> dist.Distribution:
        df, scale = f.new_tensor(self.df), self.beta.rsqrt()
        return dist.StudentT(df, f, scale, validate_args=False).to_event(1)

    def information(self, f: Tensor) -> Tensor:
        return (self.beta * (self.df + 1) / (self.df + 3)).expand_as(f)

    def moments(self, f: Tensor) -> tuple[Tensor, Tensor]:
        return f, (self.df / (self.df - 2) / self.beta).expand_as(f)

    def simulate(self, f: Tensor, rng: np.random.Generator) -> np.ndarray:
        return f.numpy() + self.beta.rsqrt().numpy() * rng.standard_t(self.df, f.shape)

    def noise_squares(self, f: Tensor, y: Tensor) -> Tensor:
        squares = (y - f).square()
        return squares * (self.df + 1) / (self.df + self.beta * squares)

    def compiled_kernel(self) -> CompiledKernel:
        return CompiledKernel("student-t", [self.df])

    def predictive_log_prob(self, outputs: OutputMixture, y: Tensor) -> Tensor:
        """An outlier is either far noise or a far f, and points that follow f find only one.

        But t noise is Gaussian given a Gamma factor u of its precision, and then f integrates
        out exactly. For one target, that leaves a sum over a grid of ln u.
        """
        if outputs.covariance is None or self.outputs > 1:
            return super().predictive_log_prob(outputs, y)
        squares, shape = (y - outputs.mean).square(), self.df / 2
        spread = shape**-0.5  # of ln u, roughly
        farthest = float((outputs.beta * squares / self.df).log1p().max().clamp(max=700))
        lowest, step = -farthest - 7 * spread - 20 / shape, spread / 2
        log_u = step * torch.arange(lowest // step, 7 * spread / step).to(y)
        log_weights = (shape * (log_u - log_u.exp())).log_softmax(0)
        variance = outputs.variance + (-log_u).exp() / outputs.beta
        log_density = -0.5 * ((2 * torch.pi * variance).log() + squares / variance)
        return log_mean_exp((log_density + log_weights).logsumexp(-1))

    def marginals(self, outputs: OutputMixture, tails: bool = False) -> Marginals:
        f, beta, weights = outputs.points(tails)
        return LocationScaleMixture(f.numpy(), beta.rsqrt().expand_as(f).numpy(), weights, self.df)
