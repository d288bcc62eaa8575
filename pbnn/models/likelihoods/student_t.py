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
from pbnn._data import TargetEncoder
from pbnn._data.summaries import is_wild
from pbnn._data.targets import TargetSettings
from pbnn.models.likelihoods.additive import ConstantNoise
from pbnn.models.likelihoods.bound import KernelSpec
from pbnn.models.likelihoods.built_in import BuiltInLikelihood, ClosedForms
from pbnn.models.likelihoods.fisher import DiagonalFisher, Fisher
from pbnn.models.likelihoods.marginals import LocationScaleMixture, Marginals
from pbnn.models.likelihoods.standard import Student
from pbnn.models.outputs import OutputMixture
from pbnn.models.priors import NOISE_DEFAULT, Learned, Scale
from pbnn.models.quadrature import log_mean_exp
from pbnn.models.rows import Rows

_MAX_SQUARE = 1e6  # of a censored residual in noise scales, for which the tail is exact


@dataclass(frozen=True, repr=False)
class StudentT(BuiltInLikelihood):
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
    _scales = {"noise": NOISE_DEFAULT}

    df: float = 4.0
    noise: Scale | Sequence[float] = Learned()

    def __post_init__(self) -> None:
        self._check("df", _checks.between, 2.0)
        super().__post_init__()

    def _target_settings(self, standardize: bool, transform: str | None) -> TargetSettings:
        return super()._target_settings(standardize, transform)._replace(has_outliers=True)

    def _forms(self, targets: TargetEncoder) -> type[ClosedForms]:
        return _StudentForms


class _StudentForms(ConstantNoise):
    """t noise is Gaussian given a Gamma factor of its precision, over which these forms sum."""

    likelihood: StudentT

    @property
    def df(self) -> float:
        return self.likelihood.df

    def distribution(self, f: Tensor, beta: Tensor, rows: Rows) -> dist.Distribution:
        scale = self._precision(beta, rows).rsqrt()
        return dist.StudentT(f.new_tensor(self.df), f, scale, validate_args=False).to_event(1)

    def kernel(self) -> KernelSpec:
        return KernelSpec("student-t", [self.df])

    def _log_density(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        # Written out because torch works out the constant again for every cell.
        precision, power = self._precision(beta, rows) / self.df, (self.df + 1) / 2
        constant = 0.5 * precision.log() - float(special.betaln(0.5, self.df / 2))
        return constant - power * (precision * (rows.y - f).square()).log1p()

    def _gamma_factor(self, largest_square: float, like: Tensor) -> tuple[Tensor, Tensor]:
        """A grid of the factor u with its log weights, for residuals up to this β r²."""
        shape = self.df / 2
        spread = shape**-0.5  # of ln u, roughly
        farthest = min(700.0, math.log1p(largest_square / self.df))
        lowest, step = -farthest - 7 * spread - 20 / shape, spread / 2
        log_u = step * torch.arange(lowest // step, 7 * spread / step).to(like)
        return log_u.exp(), (shape * (log_u - log_u.exp())).log_softmax(0)

    def _log_tail(self, f: Tensor, beta: Tensor, rows: Rows, side: Tensor) -> Tensor:
        u, log_weights = self._gamma_factor(_MAX_SQUARE, f)
        z = (side * (f - rows.y) / self._precision(beta, rows).rsqrt())[..., None]
        return (torch.special.log_ndtr(z * u.sqrt()) + log_weights).logsumexp(-1)

    def _fisher(self, f: Tensor, beta: Tensor, rows: Rows) -> Fisher:
        information = self._precision(beta, rows) * (self.df + 1) / (self.df + 3)
        return DiagonalFisher(information.expand_as(f))

    def _squares(self, residuals: Tensor, beta: Tensor) -> Tensor:
        squares = residuals.square()
        return squares * (self.df + 1) / (self.df + beta * squares)

    def typical_cells(self, rows: Rows) -> Tensor:
        measured = rows.y.where(rows.cell_weights > 0, torch.nan).cpu().numpy()
        return rows.cell_weights * rows.y.new_tensor(~np.apply_along_axis(is_wild, 0, measured))

    def moments(self, f: Tensor, beta: Tensor, rows: Rows) -> tuple[Tensor, Tensor]:
        return f, (self.df / (self.df - 2) / self._precision(beta, rows)).expand_as(f)

    def nodes(self, f: Tensor, beta: Tensor, rows: Rows) -> Iterator[tuple[Tensor, float]]:
        steps, scale = np.arange(-10, 10.1, 0.25), self._precision(beta, rows).rsqrt()
        weights = Student(self.df).pdf(torch.from_numpy(np.sinh(steps))).numpy() * np.cosh(steps)
        pairs = zip(np.sinh(steps), weights / weights.sum(), strict=True)
        return ((f + z * scale, weight) for z, weight in pairs)

    def simulate(self, f: Tensor, beta: Tensor, rows: Rows, rng: np.random.Generator) -> np.ndarray:
        scale = self._precision(beta, rows).rsqrt()
        return f.numpy() + scale.numpy() * rng.standard_t(self.df, f.shape)

    def _predictive_log_density(self, outputs: OutputMixture, rows: Rows) -> Tensor:
        """An outlier is either far noise or a far f, and points that follow f find only one.

        Given the Gamma factor, f integrates out exactly. One target leaves a sum over its grid.
        """
        if outputs.covariance is None or len(self.outputs) > 1:
            return super()._predictive_log_density(outputs, rows)
        squares = (rows.y - outputs.mean).square()
        u, log_weights = self._gamma_factor(float((outputs.beta * squares).max()), rows.y)
        variance = outputs.variance + 1 / (u * outputs.beta)
        log_density = -0.5 * ((2 * torch.pi * variance).log() + squares / variance)
        return log_mean_exp((log_density + log_weights).logsumexp(-1))

    def marginals(self, outputs: OutputMixture, rows: Rows, tails: bool = False) -> Marginals:
        f, beta, weights = outputs.points(tails)
        scale = self._precision(beta, rows).rsqrt().expand_as(f)
        return LocationScaleMixture(f.numpy(), scale.numpy(), weights, self.df)
