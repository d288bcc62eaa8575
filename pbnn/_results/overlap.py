"""Whether training rows like the given ones ever had a value of a column.

Rows are alike if their other inputs predict that column alike: a propensity score (Rosenbaum and
Rubin 1983). The neighbours' own values then say what such rows had.
"""

import numpy as np
from scipy import stats

from pbnn._data.columns import Column
from pbnn._data.new_rows import NewRows
from pbnn._data.training import with_rows

MAX_SHARE = 0.1  # of the rows, that may lack a value without a warning
_MAX_ROWS = 2_000  # of the training rows, and of those that are judged
_MIN_NEIGHBOURS = 30  # so a value is missed where its chance is under about one in 30
_MIN_EXPECTED = 5  # of the neighbours that would have a rare value, were it given at random
_REACH = 0.25  # of the neighbours' range, within which a number counts as one that they had
_FOREST = {"n_estimators": 40, "min_samples_leaf": 5, "random_state": 0}
_MAX_TRIED = 50  # features at a split, which bounds the time on a wide table


def shares_without(rows: NewRows, column: Column, values: np.ndarray) -> np.ndarray:
    """For each value, the share of the rows whose neighbours never had it."""
    training, rng = with_rows(rows.outline), np.random.default_rng(0)
    span, seen = training.inputs.spans[training.inputs.used.index(column)], training.features
    seen = seen[rng.choice(len(seen), min(len(seen), _MAX_ROWS), replace=False)]
    cells = column.values(seen[:, span])
    seen, cells = seen[~np.isnan(cells)], cells[~np.isnan(cells)]
    if len(seen) < 2:
        return np.zeros(len(values))
    if column.kind == "category":  # then each value is a one among zeros
        had, values = (cells[:, None] == values).astype(float), np.ones(len(values))
    else:
        had = np.tile(cells[:, None], len(values))
    old, new = (
        seen.copy(),
        rows.features[:: 1 + len(rows) // _MAX_ROWS].clip(seen.min(0), seen.max(0)),
    )
    old[:, span] = 0
    old, new = training.inputs.reals(old), training.inputs.reals(new)
    # Each half is scored by the other, or a score that fitted noise would part the values itself.
    halves = slice(0, None, 2), slice(1, None, 2)
    scores = [_scores(old[own], had[own], old[other], new) for own, other in (halves, halves[::-1])]
    shares = np.empty(len(values))
    for at, (value, own) in enumerate(zip(values, had.T, strict=True)):
        rounding = 1e-9 * np.abs(own).max()
        beyond = min((own <= value + rounding).mean(), (own >= value - rounding).mean())
        count = int(max(_MIN_NEIGHBOURS, _MIN_EXPECTED / max(beyond, 1 / len(own)))) // 2
        near = np.hstack(
            [
                _neighbours(of_old[:, at], own[half], of_new[:, at], count)
                for (of_old, of_new), half in zip(scores, halves[::-1], strict=True)
            ]
        )
        shares[at] = (np.abs(near - value).min(1) > _REACH * np.ptp(near, 1) + rounding).mean()
    return shares


def _scores(x: np.ndarray, had: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
    """At the other rows, from a forest that predicts the ranks of what these had."""
    from sklearn.ensemble import ExtraTreesRegressor  # which is slow to import

    forest = ExtraTreesRegressor(max_features=min(x.shape[1], _MAX_TRIED), **_FOREST)
    forest.fit(x, stats.rankdata(had, axis=0))
    return [forest.predict(rows) for rows in others]


def _neighbours(scores: np.ndarray, had: np.ndarray, wanted: np.ndarray, count: int) -> np.ndarray:
    """What the rows had whose scores lie on either side of each wanted one: (wanted, count)."""
    order, count = scores.argsort(kind="stable"), min(count, len(scores))
    rounding = 1e-9 * np.abs(scores).max()
    ends = np.searchsorted(scores[order], [wanted - rounding, wanted + rounding])
    starts = ((ends.sum(0) - count) // 2).clip(0, len(scores) - count)
    return np.asarray(had[order[starts[:, None] + np.arange(count)]])
