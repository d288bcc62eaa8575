"""Distribution functions, quantiles and CRPS of the mixtures that predictions are."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar, Protocol

import numpy as np
import torch
from torch import Tensor

from pbnn import _limits
from pbnn._data import TargetEncoder
from pbnn.models.likelihoods.crps import integrated_crps
from pbnn.models.likelihoods.standard import Normal, Student

_EDGES, _NEGLIGIBLE = 16, 1e-4  # of the intervals that the CRPS starts from, and the tails beyond
_STEP, _LAST_ROUGH_STEP, _LAST_STEP = 0.25, 4.0, 9.0  # of the grid on which ∫ F (1 − F) is summed
_MAX_ITERATIONS = 400  # of a quantile's search, enough to bisect any range of scales


class Marginals(Protocol):
    """The predictive distribution of each number to predict. All arrays are (rows, targets)."""

    has_atoms: ClassVar[bool]  # whether a single value may have a probability

    def cdf(self, value: np.ndarray) -> np.ndarray: ...
    def quantile(self, q: float) -> np.ndarray: ...
    def crps(self, y: np.ndarray, targets: TargetEncoder) -> np.ndarray:
        """Unlike the others, it takes y, and gives its result, in the user's units."""

    # What the CRPS of a pool of fits needs, which is in the user's units too.

    def edges(self, targets: TargetEncoder) -> np.ndarray:
        """Values that span each cell's distribution, in order along a first axis."""
        return targets.restore(np.stack([self.quantile(q) for q in (_NEGLIGIBLE, 1 - _NEGLIGIBLE)]))

    def cdfs(self, values: np.ndarray, targets: TargetEncoder) -> np.ndarray:
        """Roughly, at values such as `edges` gives."""
        return np.stack([self.cdf(one) for one in targets.standardise(values)])


def average(values: np.ndarray, weights: np.ndarray | None, axis: int = 0) -> np.ndarray:
    """Over a mixture's components, whose weights are None if they are equal."""
    return values.mean(axis) if weights is None else np.tensordot(weights, values, (0, axis))


@dataclass(frozen=True, eq=False)
class LocationScaleMixture:
    """Normal (`df` None) or Student's t components, (components, rows, targets).

    The weights have that shape too, or are the same in every cell.
    """

    has_atoms: ClassVar[bool] = False
    loc: np.ndarray
    scale: np.ndarray
    weights: np.ndarray | None = None
    df: float | None = None

    @cached_property
    def _standard(self) -> Normal:
        return Normal() if self.df is None else Student(self.df)

    @cached_property
    def _by_cell(self) -> tuple[Tensor, Tensor, Tensor]:
        """The locations, the inverse scales and the weights: (cells, components) each."""
        count = len(self.loc)
        weights = np.full(count, 1 / count) if self.weights is None else self.weights
        loc, scale, shares = (
            torch.from_numpy(one.reshape(count, -1).T.copy())
            for one in (self.loc, self.scale, weights)
        )
        return loc, scale.reciprocal_(), shares

    def _summer(self, cells: Tensor | slice, dtype: torch.dtype) -> Callable[[Tensor], Tensor]:
        """What averages values at these cells, (..., cells, components), over the components."""
        if len(weights := self._by_cell[2]) == 1:
            return partial(torch.matmul, other=weights[0].to(dtype))
        return partial(torch.linalg.vecdot, y=weights[cells].to(dtype))

    def _average(
        self,
        of: Callable[[Tensor, Tensor, slice], Tensor],
        value: np.ndarray,
        cells: Tensor | None = None,
    ) -> np.ndarray:
        """Of a function of each component's z and inverse scale, at one value a cell.

        The function is also told which of the values it has.
        """
        loc, gain, _ = self._by_cell
        at, parts = torch.tensor(value).reshape(-1, 1), []
        for block in _limits.chunks(len(at), len(self.loc), _limits.CACHED_VALUES):
            own = block if cells is None else cells[block]
            gains = gain[own]
            found = of((at[block] - loc[own]).mul_(gains), gains, block)
            parts.append(self._summer(own, found.dtype)(found))
        return torch.cat(parts, -1).unflatten(-1, value.shape).numpy()

    def cdf(self, value: np.ndarray, cells: Tensor | None = None) -> np.ndarray:
        return self._average(lambda z, *_: self._standard.cdf(z), value, cells).clip(max=1)

    def _rough_cdfs(self, grid: np.ndarray, cells: Tensor | None = None) -> np.ndarray:
        """At several values a cell, which the first axis holds, in float32."""
        (loc, gain, _), centre = self._by_cell, torch.from_numpy(self._bulk[0].reshape(-1, 1))
        at = torch.tensor(grid).reshape(len(grid), -1, 1)
        found = torch.empty(at.shape[:2])
        for block in _limits.chunks(at.shape[1], len(self.loc), _limits.CACHED_VALUES):
            own = block if cells is None else cells[block]
            origin, gains, summed = centre[own], gain[own].float(), self._summer(own, found.dtype)
            first = ((origin - loc[own]) * gain[own]).float()
            for index, offset in enumerate((at[:, block] - origin).float()):
                found[index, block] = summed(self._standard.rough_cdf(first.addcmul(offset, gains)))
            # Rounded as the sums were, so that beyond every component they are exactly one.
            found[:, block] /= summed(torch.ones_like(first))
        return found.double().view(grid.shape).numpy()

    @cached_property
    def _bulk(self) -> tuple[np.ndarray, np.ndarray]:
        """A rough centre and scale, from a few of the components."""
        few = slice(None, None, max(1, len(self.loc) // 31) | 1)
        loc, scale = self.loc[few], self.scale[few]
        if self.weights is not None and self.weights.ndim > 1:
            shares = self.weights[few] + 1e-300
            centre = np.average(loc, 0, shares)
            return centre, np.average(np.abs(loc - centre) + scale, 0, shares)
        low, centre, high = np.quantile(loc, [0.16, 0.5, 0.84], axis=0)
        return centre, np.hypot((high - low) / 2, np.median(scale, axis=0))

    def quantile(self, q: float | np.ndarray) -> np.ndarray:
        """By Newton's steps on the log of the nearer tail, kept inside a shrinking bracket.

        Each cell may have a q of its own.
        """
        standard, (loc, gain, _), (centre, width) = self._standard, self._by_cell, self._bulk
        sides, tails = np.where(q <= 0.5, 1.0, -1.0), np.minimum(q, 1 - q)
        sides, tails, z = (
            np.broadcast_to(one, centre.shape).flatten()
            for one in (sides, tails, sides * standard.quantile(tails))
        )
        # The mixture's quantile lies among those of its components.
        ends = loc.addcdiv(torch.from_numpy(z)[:, None], gain).aminmax(dim=1)
        low, high = (end.numpy() for end in ends)
        found = (centre.ravel() + z * width.ravel()).clip(low, high)
        cells = np.flatnonzero(low < high)

        def tail_and_density(z: Tensor, gain: Tensor, block: slice) -> Tensor:
            side = torch.from_numpy(sides[cells[block], None])
            return torch.stack([standard.cdf(side * z), standard.pdf(z).mul_(gain)])

        for iteration in range(_MAX_ITERATIONS):
            if not len(cells):
                break
            at = found[cells]
            beyond, density = self._average(tail_and_density, at, torch.from_numpy(cells))
            with np.errstate(all="ignore"):
                excess = sides[cells] * np.log(beyond / tails[cells])
                stepped = at - excess * beyond / density
            low[cells], high[cells] = np.where(excess < 0, (at, high[cells]), (low[cells], at))
            is_close, middle = np.abs(excess) < 1e-6, (low[cells] + high[cells]) / 2
            is_inside = (low[cells] <= stepped) & (stepped <= high[cells])
            is_slow = iteration > 8 and iteration % 2 == 1
            found[cells] = np.where(is_inside & (is_close | (not is_slow)), stepped, middle)
            cells = cells[~(is_close & is_inside) & (low[cells] < middle) & (middle < high[cells])]
        return found.reshape(centre.shape)

    def crps(self, y: np.ndarray, targets: TargetEncoder) -> np.ndarray:
        # Weights that vary may make peaks far apart, for which a fixed grid would be too coarse.
        if targets.transforms or (self.weights is not None and self.weights.ndim > 1):
            return integrated_crps(partial(self.cdfs, targets=targets), self.edges(targets), y)
        return self._crps(targets.standardise(y)) * targets.scale

    def edges(self, targets: TargetEncoder) -> np.ndarray:
        centre, width = self._bulk
        ends = (self.quantile(q) for q in (_NEGLIGIBLE, 1 - _NEGLIGIBLE))
        first, last = (np.arcsinh((end - centre) / width) for end in ends)
        return targets.restore(centre + width * np.sinh(np.linspace(first, last, _EDGES)))

    def cdfs(self, values: np.ndarray, targets: TargetEncoder) -> np.ndarray:
        return self._rough_cdfs(targets.standardise(values))

    def _crps(self, y: np.ndarray) -> np.ndarray:
        """E|X − y|, which has a closed form, less half the mean distance between two draws."""
        standard = self._standard

        def distance(z: Tensor, gain: Tensor, _: slice) -> Tensor:
            signs = standard.rough_cdf(z.clone()).mul_(2).sub_(1)
            return signs.mul_(z).add_(standard.upper_moment(z), alpha=2).div_(gain)

        return self._average(distance, y) - self._overlap()

    def _overlap(self) -> np.ndarray:
        """∫ F (1 − F), by the trapezoid rule on a sinh grid that grows until a cell's tails end."""
        centre, width = (one.ravel() for one in self._bulk)
        overlap, cells, steps = np.zeros_like(centre), np.arange(centre.size), np.arange(-10, 11)
        while len(cells) and abs(steps).min() * _STEP <= _LAST_STEP:
            u, own = _STEP * steps[:, None], torch.from_numpy(cells)
            grid = centre[cells] + width[cells] * np.sinh(u)
            if abs(steps).min() * _STEP > _LAST_ROUGH_STEP:  # where rounding would add up
                shares = np.stack([self.cdf(value, own) for value in grid])
            else:
                shares = self._rough_cdfs(grid, own)
            heights = shares * (1 - shares) * np.cosh(u)
            overlap[cells] += heights.sum(0) * width[cells] * _STEP
            cells = cells[heights[[0, -1]].max(0) >= 1e-5]
            steps = np.concatenate([steps[0] - np.arange(2, 0, -1), steps[-1] + np.arange(1, 3)])
        return overlap.reshape(self.loc.shape[1:])
