"""Increasing maps from a positive target to the whole real line."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import special

from pbnn._data import summaries

TRANSFORMS = ("log", "power")
_POWERS = np.linspace(0, 1, 21).round(2)
_MARGIN = 2.0  # the factor by which the Box-Cox curve runs past the training targets
_LOG_MARGIN = 10.0  # larger, since whoever asks for a logarithm expects a lognormal's long tail
_MAX_CENSORED_ROWS, _EM_STEPS = 5_000, 60  # that find the power where some targets are bounds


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
    def log(cls, y: np.ndarray) -> Self:
        """z = ln y, up to a power of two that is well above these targets."""
        high = 2.0 ** math.ceil(math.log2(_LOG_MARGIN * y.max()))
        return cls(0.0, 0.0, 1.0, high / _LOG_MARGIN, high)

    @classmethod
    def learn(cls, y: np.ndarray, weights: np.ndarray | None, sides: np.ndarray | None) -> Self:
        """The power under which the targets are likeliest to be Gaussian.

        `sides` is as `censored`. A bound counts by its tail, so that a pile of them is no shape.
        """
        shift, is_positive = 0.0, y > 0
        if not is_positive.all():
            own = None if weights is None else weights[is_positive]
            shift = summaries.quantile(y[is_positive], 0.5, own) / 2 if is_positive.any() else 1.0
        unit = math.exp(summaries.mean(np.log(y + shift), weights))
        u = (y + shift) / unit  # with a geometric mean of one, every power has the same Jacobian
        low, high = float(u.min() / _MARGIN), float(u.max() * _MARGIN)
        if sides is None or not sides.any():
            power = min(_POWERS, key=lambda power: summaries.spread(_box_cox(u, power), weights))
            return cls(float(power), shift, unit, low, high)
        power = _POWERS[log_likelihoods(u, weights, sides, np.zeros((len(u), 0))).argmax()]
        return cls(float(power), shift, unit, low, high)

    @property
    def reaches_zero(self) -> bool:
        """With a shift, every z at or below that of zero stands for zero."""
        return self.shift > 0

    def forward(self, y: Any) -> Any:
        """Like the next two, it takes arrays or tensors. Outside the support it gives −∞."""
        u = library(y).where(y < 0, 0.0, (y + self.shift) / self.unit)
        below = self.low**self.power * _log((u / self.low).clip(max=1))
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

    def log_slope(self, y: Any) -> Any:
        log_u = _log((y + self.shift) / self.unit).clip(max=math.log(self.high))
        return self.power * log_u.clip(min=math.log(self.low)) - log_u - math.log(self.unit)


def log_likelihoods(
    u: np.ndarray, weights: np.ndarray | None, sides: np.ndarray, x: np.ndarray
) -> np.ndarray:
    """For each power, that of Tobin's (1958) censored regression of the transformed u on x."""
    some = slice(None, None, 1 + len(u) // _MAX_CENSORED_ROWS)
    u, sides, x = u[some], sides[some, None], np.column_stack([x[some], np.ones(len(u[some]))])
    weights = np.ones(len(u)) if weights is None else weights[some]
    solver = np.linalg.pinv(x * np.sqrt(weights)[:, None]) * np.sqrt(weights)
    z = np.column_stack([_box_cox(u, power) for power in _POWERS])
    filled, unseen, is_exact = z, 0 * z, sides == 0
    for _ in range(_EM_STEPS):  # each bound gives way to the mean and variance of its tail
        mean = x @ (solver @ filled)
        scale = np.sqrt(np.average((filled - mean) ** 2 + unseen, 0, weights)).clip(min=1e-100)
        gap = np.where(is_exact, 1, sides) * (z - mean) / scale
        hazard = math.sqrt(2 / math.pi) / special.erfcx(gap / math.sqrt(2))
        filled = np.where(is_exact, z, mean + sides * scale * hazard)
        unseen = ~is_exact * scale**2 * (1 + gap * hazard - hazard**2).clip(0, 1)
    densities = (_POWERS - 1) * np.log(u)[:, None] - np.log(scale) - gap**2 / 2
    return weights @ np.where(is_exact, densities, special.log_ndtr(-gap))


def _log(values: Any) -> Any:
    with np.errstate(divide="ignore"):
        return library(values).log(values.clip(min=0))


def _box_cox(u: Any, power: float) -> Any:
    xp = library(u)
    return xp.expm1(power * xp.log(u)) / power if power else xp.log(u)


def library(values: Any) -> Any:
    if isinstance(values, np.ndarray | np.generic):
        return np
    import torch  # which reading a table does not need

    return torch
