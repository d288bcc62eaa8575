"""The standard normal and Student's t distributions, as fast as mixtures of thousands need."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy import special
from torch import Tensor

_TABULATED = 8_192  # values of Student's distribution function
_LOG_RANGE = 30.0


def _interpolate(polynomials: Tensor, place: Tensor) -> Tensor:
    """A piecewise polynomial, (powers, steps) with the highest first. It overwrites `place`."""
    start = place.floor().clamp_(max=_TABULATED - 1)
    step, offset = start.int().clamp_(min=0).ravel(), place.sub_(start)
    value, *lower = (one.index_select(0, step).view(place.shape) for one in polynomials)
    for coefficient in lower:
        value = coefficient.addcmul_(value, offset)
    return value


@dataclass(frozen=True)
class Normal:
    """With a mean of zero and a scale of one."""

    def cdf(self, z: Tensor) -> Tensor:
        return (z * -math.sqrt(0.5)).erfc_().mul_(0.5)

    def rough_cdf(self, z: Tensor) -> Tensor:
        """Good to about 1e-7. It may overwrite z."""
        return z.mul_(math.sqrt(0.5)).erf_().add_(1).mul_(0.5)

    def pdf(self, z: Tensor) -> Tensor:
        # The floor avoids subnormal numbers, which are slow.
        return z.square().mul_(-0.5).clamp_(min=-600).exp_().div_(math.sqrt(2 * math.pi))

    def quantile(self, q: np.ndarray) -> np.ndarray:
        return special.ndtri(q)

    def upper_moment(self, z: Tensor) -> Tensor:
        """E[Z; Z > z]."""
        return self.pdf(z)


@dataclass(frozen=True)
class Student(Normal):
    """With a centre of zero and a scale of one. Its distribution function is tabulated."""

    df: float

    @cached_property
    def _cubics(self) -> Tensor:
        """Hermite's, for the log of the tail between even steps of ln(1 + |z|): (4, steps)."""
        z = np.expm1(np.linspace(0, _LOG_RANGE, _TABULATED + 1))
        tail = special.stdtr(self.df, -z).clip(min=1e-300)
        slope = -self.pdf(torch.from_numpy(z)).numpy() / tail * (1 + z) * _LOG_RANGE / _TABULATED
        rise, first, second = np.diff(np.log(tail)), slope[:-1], slope[1:]
        powers = first + second - 2 * rise, 3 * rise - 2 * first - second, first, np.log(tail[:-1])
        return torch.from_numpy(np.stack(powers))

    def cdf(self, z: Tensor) -> Tensor:
        """Good to about ten digits, and several times faster than SciPy's."""
        place = z.abs().log1p_().clamp_(max=_LOG_RANGE).mul_(_TABULATED / _LOG_RANGE)
        tail = _interpolate(self._cubics, place).exp_()
        return tail.where(z < 0, 1 - tail)

    @cached_property
    def _lines(self) -> Tensor:
        """For the distribution function between even steps of z/(1 + |z|): (2, steps)."""
        u = np.linspace(-1, 1, _TABULATED + 1)
        values = self.cdf(torch.from_numpy(u / (1 - np.abs(u) + 1e-100)))
        return torch.stack([values.diff(), values[:-1]])

    def rough_cdf(self, z: Tensor) -> Tensor:
        place = z.clamp_(-1e6, 1e6).div_(z.abs().add_(1)).add_(1).mul_(_TABULATED / 2)
        return _interpolate(self._lines.to(z.dtype), place)

    def pdf(self, z: Tensor) -> Tensor:
        log_peak = -0.5 * math.log(self.df) - special.betaln(0.5, self.df / 2)
        return z.square().div_(self.df).log1p_().mul_(-(self.df + 1) / 2).add_(log_peak).exp_()

    def quantile(self, q: np.ndarray) -> np.ndarray:
        return special.stdtrit(self.df, q)

    def upper_moment(self, z: Tensor) -> Tensor:
        return self.pdf(z) * (self.df + z * z) / (self.df - 1)
