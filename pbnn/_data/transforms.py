"""Increasing maps from a positive target to the whole real line."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from pbnn._data import summaries

TRANSFORMS = ("log", "power")
_POWERS = np.linspace(0, 1, 21).round(2)
_MARGIN = 2.0  # the factor by which the Box-Cox curve runs past the training targets


class Log:
    """z = ln y. `inverse` takes arrays or tensors, and `forward` gives −∞ outside the support."""

    reaches_zero = False

    def forward(self, y: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            return np.log(y.clip(min=0))

    def inverse(self, z: Any) -> Any:
        return library(z).exp(z.clip(max=345))  # a square of it is still finite

    def log_slope(self, y: np.ndarray) -> np.ndarray:
        return -self.forward(y)


@dataclass(frozen=True)
class Power:
    """Box and Cox's z = (u^power − 1)/power, of u = (y + shift)/unit, from `low` to `high`.

    Below `low` it goes on as a logarithm, so that every z has a positive u. Above `high` it goes
    on as a line, so that a wide distribution of z does not give y an absurd mean.
    """

    power: float
    shift: float
    unit: float
    low: float
    high: float

    @classmethod
    def learn(cls, y: np.ndarray, weights: np.ndarray | None) -> Self:
        """The power under which the targets are likeliest to be Gaussian."""
        shift, is_positive = 0.0, y > 0
        if not is_positive.all():
            own = None if weights is None else weights[is_positive]
            shift = summaries.quantile(y[is_positive], 0.5, own) / 2 if is_positive.any() else 1.0
        unit = math.exp(summaries.mean(np.log(y + shift), weights))
        u = (y + shift) / unit  # with a geometric mean of one, every power has the same Jacobian
        power = min(_POWERS, key=lambda power: summaries.spread(_box_cox(u, power), weights))
        return cls(float(power), shift, unit, float(u.min() / _MARGIN), float(u.max() * _MARGIN))

    @property
    def reaches_zero(self) -> bool:
        """With a shift, every z at or below that of zero stands for zero."""
        return self.shift > 0

    def forward(self, y: np.ndarray) -> np.ndarray:
        u = np.where(y < 0, 0.0, (y + self.shift) / self.unit)
        below = self.low**self.power * Log().forward((u / self.low).clip(max=1))
        above = self.high ** (self.power - 1) * (u - self.high).clip(min=0)
        return _box_cox(u.clip(self.low, self.high), self.power) + below + above

    def inverse(self, z: Any) -> Any:
        xp, power = library(z), self.power
        first, last = _box_cox(np.array([self.low, self.high]), power).tolist()
        inside = z.clip(first, last)
        log_u = xp.log1p(power * inside) / power if power else inside
        u = xp.exp(log_u + (z - first).clip(max=0) / self.low**power)
        u = u + (z - last).clip(min=0) * self.high ** (1 - power)
        return (u * self.unit - self.shift).clip(min=0)

    def log_slope(self, y: np.ndarray) -> np.ndarray:
        log_u = Log().forward((y + self.shift) / self.unit).clip(max=math.log(self.high))
        return self.power * log_u.clip(min=math.log(self.low)) - log_u - math.log(self.unit)


Transform = Log | Power


def _box_cox(u: np.ndarray, power: float) -> np.ndarray:
    return np.expm1(power * np.log(u)) / power if power else np.log(u)


def library(values: Any) -> Any:
    if isinstance(values, np.ndarray | np.generic):
        return np
    import torch  # which reading a table does not need

    return torch
