"""Heavy-tailed noise."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyro.distributions as dist
import torch
from scipy import special
from torch import Tensor

from pbnn import _checks
from pbnn.models.likelihoods.base import CompiledKernel
from pbnn.models.likelihoods.built_in import NoisyLikelihood
from pbnn.models.likelihoods.marginals import LocationScaleMixture, Marginals
from pbnn.models.likelihoods.standard import Student
from pbnn.models.outputs import OutputMixture
from pbnn.models.priors import Learned, Scale
from pbnn.models.quadrature import log_mean_exp

_LARGEST_SQUARE = 1e6  # of a censored residual in noise scales, for which the tail is exact


@dataclass(frozen=True, repr=False)
class StudentT(NoisyLikelihood):
    """y = f + noise × t(df), for real targets with outliers.

    Args:
        df: the degrees of freedom, above 2 so that the variance is finite.
        noise: the scale, given as for `Gaussian`.

    Examples:
        >>> import pbnn
        >>> model = pbnn.BNN(pbnn.MLP(()), pbnn.StudentT())
        >>> x, y = [1, 2, 3, 4, 5, 6, 7, 8], [2.1, 3.9, 6.2, 8.0, 30.0, 12.1, 13.9, 16.1]
        >>> posterior = pbnn.fit(model, x, y, pbnn.Laplace())
        >>> posterior.predict([5]).mean.round()  # the 30 is taken for an outlier
        array([10.])
    """

    _name = "student-t"
    is_continuous = has_outliers = takes_errors = has_conjugate_noise = True

    df: float = 4.0
    noise: Scale | Sequence[float] = Learned()

    def __post_init__(self) -> None:
        self._check("df", _checks.between, 2.0)
        self._check_noise()

    @property
    def _scale(self) -> Tensor:
        return self._precision(self.beta).rsqrt()

    def distribution(self, f: Tensor) -> dist.Distribution:
        df, scale = f.new_tensor(self.df), self._scale
        return dist.StudentT(df, f, scale, validate_args=False).to_event(1)

    def log_prob(self, f: Tensor, y: Tensor) -> Tensor:
        return self.cell_log_probs(f, y).sum(-1)

    def cell_log_probs(self, f: Tensor, y: Tensor) -> Tensor:
        # Written out because torch works out the constant again for every cell.
        precision, power = self._precision(self.beta) / self.df, (self.df + 1) / 2
        constant = 0.5 * precision.log() - float(special.betaln(0.5, self.df / 2))
        return constant - power * (precision * (y - f).square()).log1p()

    def information(self, f: Tensor) -> Tensor:
        return (self._precision(self.beta) * (self.df + 1) / (self.df + 3)).expand_as(f)

    def moments(self, f: Tensor) -> tuple[Tensor, Tensor]:
        return f, (self.df / (self.df - 2) / self.beta).expand_as(f)

    def simulate(self, f: Tensor, rng: np.random.Generator) -> np.ndarray:
        return f.numpy() + self._scale.numpy() * rng.standard_t(self.df, f.shape)

    def noise_squares(self, f: Tensor, y: Tensor) -> Tensor:
        squares = (y - f).square()
        return squares * (self.df + 1) / (self.df + self.beta * squares)

    def compiled_kernel(self) -> CompiledKernel:
        return CompiledKernel("student-t", [self.df])

    def _gamma_factor(self, largest_square: float, like: Tensor) -> tuple[Tensor, Tensor]:
        """t noise is Gaussian given a Gamma factor u of its precision.

        Returns a grid of u with its log weights, wide enough for residuals up to this β r².
        """
        shape = self.df / 2
        spread = shape**-0.5  # of ln u, roughly
        farthest = min(700.0, math.log1p(largest_square / self.df))
        lowest, step = -farthest - 7 * spread - 20 / shape, spread / 2
        log_u = step * torch.arange(lowest // step, 7 * spread / step).to(like)
        return log_u.exp(), (shape * (log_u - log_u.exp())).log_softmax(0)

    def log_tail(self, f: Tensor, y: Tensor, side: Tensor) -> Tensor:
        u, log_weights = self._gamma_factor(_LARGEST_SQUARE, f)
        z = (side * (f - y) / self._scale)[..., None]
        return (torch.special.log_ndtr(z * u.sqrt()) + log_weights).logsumexp(-1)

    def nodes(self, f: Tensor) -> Iterator[tuple[Tensor, float]]:
        steps = np.arange(-10, 10.1, 0.25)
        weights = Student(self.df).pdf(torch.from_numpy(np.sinh(steps))).numpy() * np.cosh(steps)
        pairs = zip(np.sinh(steps), weights / weights.sum(), strict=True)
        return ((f + z * self._scale, weight) for z, weight in pairs)

    def predictive_log_prob(self, outputs: OutputMixture, y: Tensor) -> Tensor:
        """An outlier is either far noise or a far f, and points that follow f find only one.

        Given the Gamma factor, f integrates out exactly. One target leaves a sum over its grid.
        """
        if outputs.covariance is None or self.outputs > 1:
            return super().predictive_log_prob(outputs, y)
        squares = (y - outputs.mean).square()
        u, log_weights = self._gamma_factor(float((outputs.beta * squares).max()), y)
        variance = outputs.variance + 1 / (u * outputs.beta)
        log_density = -0.5 * ((2 * torch.pi * variance).log() + squares / variance)
        return log_mean_exp((log_density + log_weights).logsumexp(-1))

    def marginals(self, outputs: OutputMixture, tails: bool = False) -> Marginals:
        f, beta, weights = outputs.points(tails)
        scale = self._precision(beta).rsqrt().expand_as(f)
        return LocationScaleMixture(f.numpy(), scale.numpy(), weights, self.df)
