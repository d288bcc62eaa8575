"""Interventional Shapley values (Lundberg and Lee 2017), against the training rows.

In full, a row would take every coalition, at every training row, under every draw. Here a few
weighted rows stand for the training rows, and a few weighted draws for the posterior. Both are
balanced, so that a linear model loses nothing by it. Neither depends on the rows to explain.

The background matters much more than the draws do. So where the draws are networks of their own,
they meet only a small one, and a handful of them tell what a large one would change.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd

from pbnn._data.new_rows import NewRows
from pbnn._data.outline import Outline, StoredOutline
from pbnn._data.training import with_rows
from pbnn._errors import InputError, warn
from pbnn._progress import Monitor
from pbnn._results.draws import WeightSamples
from pbnn._results.explaining.balancing import balancing_weights, herded
from pbnn._results.explaining.coalitions import Coalitions, hybrids_per_row
from pbnn._results.explaining.explanation import Explanation
from pbnn._results.pooled_mean import MeanPaths, PooledMean, by_output, shown_outputs

_CANDIDATES = 1_000  # training rows, from which the backgrounds are chosen
_PROBES = 48  # coalitions, whose means over the candidates a background is to reproduce
_SHUFFLED = 500  # rows like the hybrids, at which the draws are to reproduce the predicted mean
_WORK = 1.6e8  # for a row against each background, in the units of `PooledMean.work`
_MIN_DRAWS, _MAX_DRAWS = 100, 400  # which give a standard deviation to 7%, and to 3.5%
_MIN_SMALL, _MAX_SMALL = 8, 64  # rows of the small background; the most, if it is the only one
_MIN_LARGE, _HANDFUL = 256, 4  # rows of the large one, and the draws that meet it


class _Background(NamedTuple):
    """Some training rows, and the hybrids of a row with them."""

    matrix: np.ndarray
    coalitions: Coalitions


class _Plan(NamedTuple):
    """The draws, and the rows of each background. The large one may have none."""

    draws: int
    small: int
    large: int

    @classmethod
    def of(cls, pooled: PooledMean) -> "_Plan":
        pairs = _WORK / pooled.work / hybrids_per_row(len(pooled.inputs))  # of a draw and a row
        small, large = _MAX_SMALL, 0
        # A Gaussian costs as much for one draw as for many, and a linear model needs no more rows.
        each = [part.approximation for part in pooled.parts]
        if all(isinstance(one, WeightSamples) for one in each) and not all(
            one.model.network.is_linear for one in each
        ):
            small = int(np.clip(pairs / min(_MIN_DRAWS, pooled.stored_draws), _MIN_SMALL, small))
            large = int(np.clip(pairs / _HANDFUL, _MIN_LARGE, _CANDIDATES))
        draws = int(np.clip(pairs / small, _MIN_DRAWS, _MAX_DRAWS))
        return cls(min(draws, pooled.stored_draws), small, large)


class Explainer:
    """All that the explanations of one fit share."""

    def __init__(self, pooled: PooledMean) -> None:
        if not pooled.inputs:
            raise InputError("explain needs a column that is an input of every member.")
        self._pooled, plan, rng = pooled, _Plan.of(pooled), np.random.default_rng(0)
        rows, shares = _candidates(pooled.outline, rng)
        candidates, inputs = pooled.matrix(rows), len(pooled.inputs)
        predicted = pooled(candidates)
        self._base = shares @ predicted
        units = np.where(np.ptp(predicted, 0) > 0, predicted.std(0), 1.0)

        self._paths = pooled.paths(plan.draws)
        self._handful = pooled.paths(_HANDFUL) if plan.large else None
        sources = rng.integers(len(rows), size=(_SHUFFLED, inputs + 1))[:, pooled.owners]
        shuffled = np.take_along_axis(candidates, sources, 0)
        errors = (self._paths(shuffled) - pooled(shuffled)) / units
        errors = errors.reshape(len(errors), -1)
        self._draw_weights = balancing_weights(errors, 0 * errors[0])

        def background(size: int, probed: np.ndarray) -> _Background:
            chosen, weights = np.arange(len(rows)), shares
            if size < len(rows):
                probed = np.moveaxis(probed / units, -2, 0).reshape(len(rows), -1)
                chosen = herded(probed, shares @ probed, size)
                weights = balancing_weights(probed[chosen], shares @ probed)
            return _Background(candidates[chosen], Coalitions.of(inputs, weights, size, rng))

        probes = []
        for share in np.arange(_PROBES if len(rows) > plan.small else 1) / _PROBES:
            taken = rng.random((1, inputs)) < share
            probes.append(self._quick(self._hybrids(taken, rng.choice(candidates), candidates)))
        drawn = np.array(probes)  # (probes, draws, candidates, outputs)
        means = drawn.mean(1, keepdims=True)
        # Beside a large one, the small background only has to tell how the draws differ.
        self._small = background(plan.small, drawn - means if plan.large else means)
        self._large = background(plan.large, means) if plan.large else self._small

    def _hybrids(self, taken: np.ndarray, own: np.ndarray, others: np.ndarray) -> np.ndarray:
        """A column with a role is always the row's own."""
        taken = np.column_stack([taken, np.ones(len(taken), bool)])
        return np.where(taken[:, self._pooled.owners], own, others)

    def _quick(self, matrix: np.ndarray) -> np.ndarray:
        """The handful of draws, or else the balanced mean of them all as one."""
        if self._handful:
            return self._handful(matrix)
        return np.tensordot(self._draw_weights[None], self._paths(matrix), 1)

    def _values(
        self, paths: MeanPaths, completions: np.ndarray, background: _Background
    ) -> np.ndarray:
        """Each draw's values, and then its base: (draws, inputs + 1, outputs).

        Each background row meets one of the ways to fill in what is unknown of the row.
        """
        pooled, coalitions, sums = self._pooled, background.coalitions, np.zeros(())
        for some in pooled.chunks(len(coalitions), len(self._draw_weights)):
            at = coalitions.background[some]
            own = completions[at % len(completions)] if len(completions) > 1 else completions
            means = paths(self._hybrids(coalitions.taken(some), own, background.matrix[at]))
            sums = sums + coalitions.sums[some].T @ means.swapaxes(0, 1).reshape(len(at), -1)
        return sums.reshape(len(sums), -1, pooled.outputs).swapaxes(0, 1)

    def _of_row(self, completions: np.ndarray, unknown: np.ndarray) -> np.ndarray:
        """The means and the variances of the values and then the base: (2, inputs + 1, outputs)."""
        values = self._values(self._paths, completions, self._small)
        means, variances = np.tensordot(self._draw_weights, values, 1), values.var(0)
        if self._handful:
            large, small = (
                self._values(self._handful, completions, one) for one in (self._large, self._small)
            )
            means += (large - small).mean(0)
        for at in unknown:
            taken = np.arange(len(self._pooled.inputs))[None] == at
            filled = self._hybrids(taken, completions, completions[0])
            variances[at] += self._quick(filled).mean(0).var(0)
        return np.stack([means, variances])

    def __call__(self, rows: NewRows, predicted: np.ndarray, monitor: Monitor) -> Explanation:
        """`predicted` is their means, (rows, outputs)."""
        pooled, outline = self._pooled, self._pooled.outline
        if isinstance(outline, StoredOutline):
            warn(
                f"Shapley values are taken against {outline.absence}. Made-up rows that resemble "
                "them stand in, so the values differ a little."
            )
        used = pd.Index([column.name for column in outline.inputs.used]).get_indexer(pooled.inputs)
        found = np.empty((2, len(rows), len(pooled.inputs) + 1, pooled.outputs))
        monitor.begin("explain", len(rows))
        for row, unknown in enumerate(rows.unknown[:, used]):
            completions = pooled.completions(rows[row : row + 1])[:, 0]
            found[:, row] = self._of_row(completions, np.flatnonzero(unknown))
            monitor.advance()
        means, variances = found[:, :, :-1]
        base = found[0, :, -1] if pooled.roles else self._base
        # The little that the few draws and rows have missed goes to the least certain values. All
        # classes share it alike, so that a column's values still add up to zero over them.
        doubts = variances.sum(-1, keepdims=True) if outline.targets.classes else variances
        doubts = doubts + np.finfo(float).tiny
        missed = predicted - base - means.sum(1)
        means = means + missed[:, None] * (doubts / doubts.sum(1, keepdims=True))
        return self._explanation(rows, means, np.sqrt(variances), base)

    def _explanation(
        self, rows: NewRows, means: np.ndarray, stds: np.ndarray, base: np.ndarray
    ) -> Explanation:
        pooled, targets = self._pooled, self._pooled.outline.targets
        columns = [
            one.name for one in pooled.outline.inputs.columns if one.name not in pooled.roles
        ]
        places = pd.Index(pooled.inputs).get_indexer(columns)  # −1, and so zero, if it was left out
        mean, std = (
            by_output(
                one[:, places].swapaxes(1, 2) * (places >= 0) + 0.0, rows.index, columns, targets
            )
            for one in (means, stds)
        )
        names = shown_outputs(targets)
        base = base[..., -len(names) :]
        if pooled.roles:
            bases = pd.DataFrame(base, rows.index, names)
            shaped = bases if names[1:] else bases.iloc[:, 0]
        else:
            shaped = pd.Series(base, names) if names[1:] else float(base[0])
        of = tuple(f"P({name})" if targets.has_labels else str(name) for name in names)
        cells = np.where(rows.unknown, np.nan, rows.values).T
        used = zip(pooled.outline.inputs.used, cells, strict=True)
        inputs = pd.DataFrame({column.name: column.typed(own) for column, own in used}, rows.index)
        return Explanation(mean, std, shaped, inputs, of)


def _candidates(outline: Outline, rng: np.random.Generator) -> tuple[NewRows, np.ndarray]:
    """Training rows, or without them made-up ones, and each one's share of the whole."""
    if isinstance(outline, StoredOutline):
        features, weights = outline.donors, None
        known = {one.role: np.ones((len(features), 1)) for one in outline.inputs.needed if one.role}
    else:
        training = with_rows(outline)
        features, known = training.features, dict(training.known)
        weights = training.qualifiers.row_weights(training.observed)
    shares = (
        np.full(len(features), 1 / len(features)) if weights is None else weights / weights.sum()
    )
    chosen = np.arange(len(features))
    if len(features) > _CANDIDATES:
        order, steps = rng.permutation(chosen), (np.arange(_CANDIDATES) + 0.5) / _CANDIDATES
        chosen = order[np.searchsorted(shares[order].cumsum(), steps)]
        units = np.where(outline.feature_spreads > 0, outline.feature_spreads, 1.0)
        shares = balancing_weights(features[chosen] / units, shares @ features / units)
    known = {role: values[chosen] for role, values in known.items()}
    return NewRows.encoded(outline, features[chosen], chosen, known), shares
