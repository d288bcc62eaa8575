"""The distribution function, quantiles and CRPS of a weighted pool, at one chunk of rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from pbnn._results.distributions import Distributions
from pbnn.models.likelihoods.crps import integrated_crps

_TOLERANCE = 1e-6  # of a quantile: in its normal score, or as a share of its first bracket
_MAX_ITERATIONS = 200  # every third step at least halves a bracket
_STRIDES = 100  # in which the members' disagreement about a count is summed


@dataclass(frozen=True, eq=False)
class Pool:
    """Its arrays are (rows, targets), in the user's units."""

    members: Sequence[Distributions]
    weights: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Self:
        return type(self)([one[rows] for one in self.members], self.weights)

    def _average(self, of: Callable[[Distributions], np.ndarray]) -> np.ndarray:
        return np.tensordot(self.weights, [of(one) for one in self.members], 1)

    @property
    def _are_counts(self) -> bool:
        return self.members[0].targets.kind == "count"

    @property
    def _atoms(self) -> list[float]:
        return sorted({atom for one in self.members for atom in one.atoms})

    def cdf(self, values: np.ndarray) -> np.ndarray:
        return self._average(lambda one: one.cdf(values)).clip(max=1)

    def below(self, values: np.ndarray, upto: np.ndarray) -> np.ndarray:
        """P(Y < y), given P(Y ≤ y)."""
        if not any(one.has_atoms for one in self.members):
            return upto
        return self.cdf(np.nextafter(values, -np.inf))

    def quantile(self, q: float) -> np.ndarray:
        """The least value at which the pool reaches q. It lies among the members' own."""
        each = np.array([one.quantile(q) for one in self.members])
        low, high = each.min(0), each.max(0)
        if self._are_counts:
            return self._bisected(q, low - 1, high)
        for atom in self._atoms:  # a search could only creep up on a jump
            if (is_inside := (low <= atom) & (atom <= high) & (low < high)).any():
                upto = self.cdf(at := np.full_like(low, atom))
                low = np.where(is_inside & (self.below(at, upto) < q), atom, low)
                high = np.where(is_inside & (upto >= q), atom, high)
        return self._root(q, low, high, np.tensordot(self.weights, each, 1))

    def _bisected(self, q: float, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        while (is_open := (low < (middle := np.floor((low + high) / 2))) & (middle < high)).any():
            reached = self.cdf(middle * is_open) >= q
            low = np.where(is_open & ~reached, middle, low)
            high = np.where(is_open & reached, middle, high)
        return high

    def _root(self, q: float, low: np.ndarray, high: np.ndarray, guess: np.ndarray) -> np.ndarray:
        """By secants through the normal score, which is nearly straight, inside a bracket."""
        found, rows, pool = guess.clip(low, high), np.arange(len(low)), self
        at, last, last_excess = found.copy(), np.full_like(low, np.nan), np.zeros_like(low)
        resolution, is_open = _TOLERANCE * (high - low), low < high
        for iteration in range(_MAX_ITERATIONS):
            if not (is_left := is_open.any(1)).any():
                break
            if is_left.mean() < 0.5:  # dropping rows takes a copy, so it waits until it pays
                pool, rows = pool[np.flatnonzero(is_left)], rows[is_left]
                at, last, last_excess, low, high, resolution, is_open = (
                    one[is_left] for one in (at, last, last_excess, low, high, resolution, is_open)
                )
            excess = special.ndtri(pool.cdf(at).clip(1e-300, 1 - 1e-16)) - special.ndtri(q)
            low, high = np.where(excess < 0, (at, high), (low, at))
            resolution = np.minimum(resolution, _TOLERANCE * np.maximum(abs(low), abs(high)))
            with np.errstate(all="ignore"):
                stepped = at - excess * (at - last) / (excess - last_excess)
            is_slow = iteration > 5 and iteration % 3 == 0
            is_inside = (low < stepped) & (stepped < high) & (not is_slow)
            middle = (low + high) / 2
            is_open &= (abs(excess) > _TOLERANCE) & (high - low > resolution)
            is_open &= (low < middle) & (middle < high)
            last, last_excess = at, excess
            found[rows] = at = np.where(is_open, np.where(is_inside, stepped, middle), at)
        return found

    def crps(self, y: np.ndarray) -> np.ndarray:
        edges = [one.edges() for one in self.members]
        if self._are_counts:
            return self._average(lambda one: one.crps(y)) - self._disagreement(edges)
        # Every member's ends, lest one stride span both a wild member's tail and another's.
        inside = np.sort(np.concatenate([one[1:-1] for one in edges]), axis=0)
        jumps = [np.nextafter(atom, side) for atom in self._atoms for side in (-1, 2)]
        ends = [*(one[at] for one in edges for at in (0, -1)), *(0 * y + one for one in jumps)]
        chosen = np.concatenate([inside[len(edges) // 2 :: len(edges)], ends])
        return integrated_crps(
            lambda values: self._average(lambda one: one.cdfs(values)), np.sort(chosen, axis=0), y
        )

    def _disagreement(self, edges: list[np.ndarray]) -> np.ndarray:
        """The variance of the members' distribution functions, summed over the counts.

        A pool's CRPS is less than its members' average by just this.
        """
        low, high = np.min([one[0] for one in edges], 0), np.max([one[-1] for one in edges], 0) + 1
        strides = int(min(_STRIDES, (high - low).max()))
        steps = np.arange(strides + 1)[:, None, None]
        # Strides grow geometrically, so that a long tail does not starve the bulk.
        ends = low + np.maximum(steps, np.round((high - low + 1) ** (steps / strides) - 1))
        each = np.array([one.cdfs((ends[:-1] + ends[1:]) // 2) for one in self.members])
        variance = np.tensordot(self.weights, (each - np.tensordot(self.weights, each, 1)) ** 2, 1)
        return (variance * np.diff(ends, axis=0)).sum(0)
