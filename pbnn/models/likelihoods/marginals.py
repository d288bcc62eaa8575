"""Distribution functions, quantiles and CRPS of the mixtures that predictions are."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special
from scipy.optimize import elementwise

from pbnn._data import TargetEncoder

_CELLS = 40  # on each side of the target; the CRPS is then good to three or four digits


class Marginals(Protocol):
    """The predictive distribution of each number to predict. All arrays are (rows, targets)."""

    def cdf(self, value: np.ndarray) -> np.ndarray: ...
    def quantile(self, q: float) -> np.ndarray: ...
    def crps(self, y: np.ndarray, targets: TargetEncoder) -> np.ndarray:
        """Unlike the others, it takes y, and gives its result, in the user's units."""


def average(values: np.ndarray, weights: np.ndarray | None, axis: int = 0) -> np.ndarray:
    """Over a mixture's components, whose weights are None if they are equal."""
    return values.mean(axis) if weights is None else np.tensordot(weights, values, (0, axis))


@dataclass(frozen=True, eq=False)
class LocationScaleMixture:
    """Normal (`df` None) or Student's t components, (components, rows, targets)."""

    loc: np.ndarray
    scale: np.ndarray
    weights: np.ndarray | None = None
    df: float | None = None

    def _standard_cdf(self, z: np.ndarray) -> np.ndarray:
        return special.ndtr(z) if self.df is None else special.stdtr(self.df, z)

    def cdf(self, value: np.ndarray) -> np.ndarray:
        return average(self._standard_cdf((value - self.loc) / self.scale), self.weights)

    def quantile(self, q: float) -> np.ndarray:
        z = special.ndtri(q) if self.df is None else special.stdtrit(self.df, q)
        # The mixture's quantile lies among those of its components.
        own = self.loc + z * self.scale
        low, high = own.min(0), own.max(0)
        if len(own) == 1:
            return low
        loc, scale = (part.reshape(len(own), -1).T.copy() for part in (self.loc, self.scale))
        margin = 1e-6 * self.scale.min(0)

        def excess(value: np.ndarray, cell: np.ndarray) -> np.ndarray:
            index = cell.astype(int)
            below = self._standard_cdf((value[..., None] - loc[index]) / scale[index])
            return average(below, self.weights, -1) - q

        cells = np.arange(low.size).reshape(low.shape)
        tolerances = {"xatol": 0.0, "xrtol": 1e-14, "fatol": 1e-10 * min(q, 1 - q)}
        bracket = (low - margin, high + margin)
        found = elementwise.find_root(excess, bracket, args=(cells,), tolerances=tolerances)
        return np.where(np.isnan(found.x), (low + high) / 2, found.x)  # a bracket lost in rounding

    def crps(self, y: np.ndarray, targets: TargetEncoder) -> np.ndarray:
        if targets.transforms:
            return self._transformed_crps(y, targets)
        return self._crps(targets.standardise(y)) * targets.scale

    def _transformed_crps(self, y: np.ndarray, targets: TargetEncoder) -> np.ndarray:
        """∫ F² below y and ∫ (1 − F)² above it, by the midpoint rule on a sinh grid."""
        first, low, high, last = map(self.quantile, (1e-4, 0.25, 0.75, 1 - 1e-4))
        centre, width, at = (low + high) / 2, (high - low) / 2, targets.standardise(y)
        at = at.clip(first, last)
        total = np.abs(y - targets.restore(at))  # out there the integrand is all but one
        shares = np.linspace(0, 1, 2 * _CELLS + 1)[:, None, None]
        for end, level in ((first, 0), (last, 1)):
            start, stop = (np.arcsinh((one - centre) / width) for one in (at, end))
            grid = centre + width * np.sinh(start + shares * (stop - start))
            lengths = np.abs(np.diff(targets.restore(grid[::2]), axis=0))
            for middle, length in zip(grid[1::2], lengths, strict=True):
                total += (self.cdf(middle) - level) ** 2 * length
        return total

    def _crps(self, y: np.ndarray) -> np.ndarray:
        """E|X − y| in closed form, less ∫ F (1 − F) by the trapezoid rule on a sinh grid."""
        z = (y - self.loc) / self.scale
        if self.df is None:
            tail = np.sqrt(2 / np.pi) * np.exp(-z * z / 2)
        else:
            density = (1 + z * z / self.df) ** (-(self.df + 1) / 2)
            density /= np.sqrt(self.df) * special.beta(0.5, self.df / 2)
            tail = 2 * density * (self.df + z * z) / (self.df - 1)
        distance = average(self.scale * (z * (2 * self._standard_cdf(z) - 1) + tail), self.weights)

        low, high = self.quantile(0.25), self.quantile(0.75)
        centre, width = (low + high) / 2, (high - low) / 2
        step, overlap = 0.2, np.zeros_like(distance)
        for u in np.arange(-9, 9 + step, step):
            share = self.cdf(centre + width * np.sinh(u))
            overlap += share * (1 - share) * width * np.cosh(u) * step
        return distance - overlap
