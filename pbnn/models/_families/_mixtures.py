"""Distribution functions, quantiles and CRPS of the mixtures that predictions are."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy import special
from scipy.optimize import elementwise


@dataclass(frozen=True, eq=False)
class LocationScaleMixture:
    """Equal parts of normal (`df` None) or Student's t components, (components, rows, targets)."""

    loc: np.ndarray
    scale: np.ndarray
    df: float | None = None

    def _standard_cdf(self, z: np.ndarray) -> np.ndarray:
        return special.ndtr(z) if self.df is None else special.stdtr(self.df, z)

    def cdf(self, value: np.ndarray) -> np.ndarray:
        return self._standard_cdf((value - self.loc) / self.scale).mean(0)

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
            return self._standard_cdf((value[..., None] - loc[index]) / scale[index]).mean(-1) - q

        cells = np.arange(low.size).reshape(low.shape)
        tolerances = {"xatol": 0.0, "xrtol": 1e-14, "fatol": 1e-10 * min(q, 1 - q)}
        bracket = (low - margin, high + margin)
        found = elementwise.find_root(excess, bracket, args=(cells,), tolerances=tolerances)
        return np.where(np.isnan(found.x), (low + high) / 2, found.x)  # a bracket lost in rounding

    def crps(self, y: np.ndarray) -> np.ndarray:
        """E|X − y| in closed form, less ∫ F (1 − F) by the trapezoid rule on a sinh grid."""
        z = (y - self.loc) / self.scale
        if self.df is None:
            tail = np.sqrt(2 / np.pi) * np.exp(-z * z / 2)
        else:
            density = (1 + z * z / self.df) ** (-(self.df + 1) / 2)
            density /= np.sqrt(self.df) * special.beta(0.5, self.df / 2)
            tail = 2 * density * (self.df + z * z) / (self.df - 1)
        distance = (self.scale * (z * (2 * self._standard_cdf(z) - 1) + tail)).mean(0)

        low, high = self.quantile(0.25), self.quantile(0.75)
        centre, width = (low + high) / 2, (high - low) / 2
        step, overlap = 0.2, np.zeros_like(distance)
        for u in np.arange(-9, 9 + step, step):
            share = self.cdf(centre + width * np.sinh(u))
            overlap += share * (1 - share) * width * np.cosh(u) * step
        return distance - overlap


@dataclass(frozen=True, eq=False)
class PoissonMixture:
    rate: np.ndarray  # (components, rows, targets)

    def cdf(self, value: np.ndarray) -> np.ndarray:
        below = special.gammaincc(np.floor(np.maximum(value, 0)) + 1, self.rate).mean(0)
        return np.where(value < 0, 0.0, below)

    def quantile(self, q: float) -> np.ndarray:
        """The least count whose distribution function reaches q, by bisection."""
        largest = self.rate.max(0)
        low, high = np.full_like(largest, -1), np.ceil(largest + 40 * np.sqrt(largest) + 40)
        while (high - low > 1).any():
            middle = np.floor((low + high) / 2)
            reached = self.cdf(middle) >= q
            low, high = np.where(reached, low, middle), np.where(reached, middle, high)
        return high

    def crps(self, y: np.ndarray) -> np.ndarray:
        """E|X − y| in closed form, less Σ F (1 − F), in strides where the counts range widely."""
        mass = np.exp(special.xlogy(y, self.rate) - self.rate - special.gammaln(y + 1))
        below = special.gammaincc(y + 1, self.rate)
        distance = ((y - self.rate) * (2 * below - 1) + 2 * self.rate * mass).mean(0)

        low, high = self.quantile(1e-8), self.quantile(1 - 1e-8) + 1
        parts = int(min(400, (high - low).max()))
        steps = np.arange(parts + 1)[:, None, None]
        # Strides grow geometrically, so that a long tail does not starve the bulk.
        edges = low + np.maximum(steps, np.floor((high - low + 1) ** (steps / 400)) - 1)
        overlap = np.zeros_like(distance)
        for start, stop in pairwise(edges):
            middle = (start + stop - 1) / 2
            share = (self.cdf(np.floor(middle)) + self.cdf(np.ceil(middle))) / 2
            overlap += share * (1 - share) * (stop - start) * (start < high)
        return distance - overlap
