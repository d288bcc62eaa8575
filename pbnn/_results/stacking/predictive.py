"""The predictions of a stack: its members' own, mixed by their weights."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy import special

from pbnn import _checks
from pbnn._data.new_rows import NewRows
from pbnn._data.qualifiers import Qualifiers
from pbnn._results.completions import by_chunks
from pbnn._results.distributions import is_far
from pbnn._results.fit_predictive import FitPredictive
from pbnn._results.parts import class_order
from pbnn._results.predictive import Predictive, entropy_of
from pbnn._results.stacking.marginals import Pool


class StackPredictive(Predictive):
    """The members predict the same rows, and cut them into the same chunks."""

    def __init__(
        self, rows: NewRows, members: Sequence[FitPredictive], weights: np.ndarray
    ) -> None:
        super().__init__(rows, rows.outline.targets)
        self._members, self._weights = members, weights
        self._orders = [class_order(one._targets, self._targets) for one in members]

    def _at(self, positions: np.ndarray) -> Self:
        members = [one._at(positions) for one in self._members]
        return type(self)(self._rows[positions], members, self._weights)

    def _average(self, of: Callable[[FitPredictive], np.ndarray]) -> np.ndarray:
        """One member at a time, since a result can be large."""
        pairs = zip(self._weights, self._members, strict=True)
        return np.asarray(sum(weight * of(one) for weight, one in pairs))

    def _by_chunks(self, compute: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`compute` takes the rows' positions. Both results have the rows along a second axis."""
        size = self._members[0].values_per_row
        return by_chunks(self._rows, size, lambda at: compute(at).swapaxes(0, 1)).swapaxes(0, 1)

    def _has_density(self, gaps: np.ndarray) -> np.ndarray:
        return np.all([one._has_density(gaps) for one in self._members], 0)

    def _log_prob(self, observed: np.ndarray, given: Qualifiers) -> np.ndarray:
        weight, each = given.row_weights(observed), []
        unit = 1.0 if weight is None else np.where(weight > 0, weight, 1.0)
        atoms = {atom for one in self._members for atom in one.atoms}
        for one, order in zip(self._members, self._orders, strict=True):
            own = observed if isinstance(order, slice) else order[observed.astype(int)] * 1.0
            found = one._log_prob(own, given) / unit
            # Beside another member's probability of a single value, a density counts for nothing.
            if missed := list(atoms.difference(one.atoms)):
                found[(np.isin(observed, missed) & given.is_exact(observed)).any(1)] = -np.inf
            each.append(found)
        return unit * special.logsumexp(each + np.log(self._weights)[:, None], axis=0)

    def _sample(self, count: int, seed: int, is_joint: bool) -> np.ndarray:
        values, rng = count * len(self) * len(self._targets.names), np.random.default_rng(seed)
        _checks.storable(f"{count:,} draws at {len(self):,} rows", values, "Ask for fewer.")
        shape = count, 1 if is_joint else len(self)
        chosen, found = rng.choice(len(self._members), shape, p=self._weights), None
        for index, one in enumerate(self._members):
            if not (is_own := chosen == index).any():
                continue
            draws = one._sample(int(is_own.sum(0).max()), int(rng.integers(2**32)), is_joint)
            if found is None:
                found = np.empty((count, *draws.shape[1:]), draws.dtype)
            if is_joint:
                found[is_own[:, 0]] = draws
            else:  # each row takes as many of the first draws as fell to this member
                is_used = np.arange(len(draws))[:, None] < is_own.sum(0)
                found.swapaxes(0, 1)[is_own.T] = draws.swapaxes(0, 1)[is_used.T]
        assert found is not None
        return found

    @cached_property
    def _moments(self) -> np.ndarray:
        found = self._average(lambda one: one._moments)
        found[1] += self._average(lambda one: np.square(one._moments[0] - found[0]))
        return found

    def _covariance(self) -> np.ndarray:
        def about_the_pool(one: FitPredictive) -> np.ndarray:
            offset = one._moments[0] - self._moments[0]
            return np.asarray(one._covariance() + offset[:, None] * offset)

        return self._average(about_the_pool)

    def _cdf(self, values: np.ndarray) -> np.ndarray:
        return self._average(lambda one: one._cdf(values)).clip(max=1)

    def _quantiles(self, levels: list[float]) -> np.ndarray:
        def find(at: np.ndarray) -> np.ndarray:
            pools = {
                far: Pool([one.distributions(at, far) for one in self._members], self._weights)
                for far in set(map(is_far, levels))
            }
            return np.stack([pools[is_far(level)].quantile(level) for level in levels])

        return self._by_chunks(find)

    def _mean_quantiles(self, levels: list[float]) -> np.ndarray:
        def find(at: np.ndarray) -> np.ndarray:
            pairs = zip(self._members, self._orders, strict=True)
            each = [one.mean_points(at)[..., order] for one, order in pairs]
            sizes = list(map(len, each))
            shares = np.repeat(self._weights / sizes, sizes)
            return _weighted_quantiles(np.concatenate(each), shares, levels)

        return self._by_chunks(find)

    def _pit_and_crps(self, observed: np.ndarray, given: Qualifiers) -> np.ndarray:
        data = [one.with_targets(observed, given) for one in self._members]

        def compute(at: np.ndarray) -> np.ndarray:
            pairs = zip(self._members, data, strict=True)
            pool = Pool([one.distributions(at, False, own) for one, own in pairs], self._weights)
            upto = pool.cdf(y := observed[at])
            return np.stack([pool.below(y, upto), upto, pool.crps(y)])

        return self._by_chunks(compute)

    @cached_property
    def _probs(self) -> np.ndarray:
        return self._average(lambda one: one._probs[:, class_order(one._targets, self._targets)])

    def _mutual_information(self) -> np.ndarray:
        """Not knowing which member is right adds to their own."""

        def entropy(one: Predictive) -> np.ndarray:
            return entropy_of(torch.from_numpy(one._probs), self._targets).numpy()

        noise = self._average(lambda one: entropy(one) - one._mutual_information())
        return np.asarray((entropy(self) - noise).clip(min=0))


def _weighted_quantiles(values: np.ndarray, shares: np.ndarray, levels: list[float]) -> np.ndarray:
    """Along the first axis. Each value stands at the middle of its share, as in Hazen's rule."""
    cells = np.ascontiguousarray(values.reshape(len(values), -1).T)
    found = np.empty((len(levels), len(cells)))
    for at, (cell, order) in enumerate(zip(cells, cells.argsort(1), strict=True)):
        own = shares[order]
        found[:, at] = np.interp(levels, own.cumsum() - own / 2, cell[order])
    return found.reshape(len(levels), *values.shape[1:])
