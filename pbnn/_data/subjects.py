"""Which rows are of one subject, where no column says so: those whose inputs are nearly the same.

A column or two may differ all the same, as the year of a visit does. But if those drive the target,
the rows are a design that sweeps them, and nothing is gained by telling whose they are.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse, spatial, stats

from pbnn._data.inputs import InputEncoder

# A table repeats its subjects if this share of the rows have another within a radius. That is this
# share of the distance to the neighbour of this rank, or less: only `_CHANCE` of the rows would
# have one so near if the columns were unrelated, or if the rows were evenly spread where they lie.
_MIN_SHARE, _NEAR, _RANK, _CHANCE = 0.5, 0.2, 25, 0.05
_LINKED, _LINKS = 0.3, 4  # rows are then joined up to this share, each to so many others
_PROBES = 200  # rows, from which the radius is found
_MAX_COUNTERS, _MIN_KEPT = 2, 3  # columns that are set aside, and that must be left
_MAX_DRIVEN = 0.1  # of the target's variance within subjects, that those may explain
_MIN_ROWS = 2 * _RANK
_MAX_VALUES = 2_000_000  # rows × inputs. On a longer table, a network has no room to learn rows.
_ROUNDING = 1e-4  # of a distance


def repeated_subjects(
    inputs: InputEncoder, features: np.ndarray, observed: np.ndarray
) -> np.ndarray:
    """A label for each row, which is the same for them all unless the table repeats subjects."""
    none = np.zeros(len(features), int)
    if not inputs.columns or len(features) < _MIN_ROWS or features.size > _MAX_VALUES:
        return none
    pairs = zip(inputs.used, inputs.values(features).T, strict=True)
    blocks = [_coordinates(values, len(column.levels)) for column, values in pairs]
    probes, aside = (
        np.random.default_rng(0).permutation(len(features))[:_PROBES],
        list[np.ndarray](),
    )
    while True:
        near = _Neighbours.of(np.hstack(blocks), probes)
        if (labels := _linked(blocks, probes, near)) is not None:
            return none if aside and _drive(np.hstack(aside), observed, labels) else labels
        if len(aside) == _MAX_COUNTERS or len(blocks) <= _MIN_KEPT:
            return none
        differences = [np.square(block[probes] - block[near.rows]).sum() for block in blocks]
        aside.append(blocks.pop(int(np.argmax(differences))))


def _coordinates(values: np.ndarray, levels: int = 0) -> np.ndarray:
    """By ranks, so that every model of a table finds the same subjects."""
    if levels:
        return 1.0 * (values[:, None] == np.arange(levels))
    ranks = stats.rankdata(np.nan_to_num(values, nan=np.inf))
    return np.asarray(12**0.5 * (ranks[:, None] / len(ranks) - 0.5))


class _Neighbours(NamedTuple):
    """Of some rows."""

    rows: np.ndarray  # the nearest other one
    nearest: np.ndarray  # its distance
    further: np.ndarray  # that of the one of `_RANK`
    furthest: np.ndarray  # and of about twice that rank

    @classmethod
    def of(cls, x: np.ndarray, probes: np.ndarray) -> "_Neighbours":
        squares, found = np.square(x).sum(1), []
        for at in probes:
            distances = squares - 2 * (x @ x[at]) + squares[at]
            distances[at] = np.inf
            ranks = [0, _RANK - 1, 2 * _RANK - 2]
            found.append((distances.argmin(), *np.partition(distances, ranks)[ranks]))
        rows, *squared = np.transpose(found).clip(min=0)
        return cls(rows.astype(int), *np.sqrt(squared))

    def by_chance(self) -> float:
        """Neighbours grow as a power of the distance: a low one, where columns nearly repeat."""
        further, furthest = np.median(self.further), np.median(self.furthest)
        return float(further * (_CHANCE / _RANK) ** np.log2(furthest / further))


def _linked(blocks: list[np.ndarray], probes: np.ndarray, near: _Neighbours) -> np.ndarray | None:
    scale, rng = np.median(near.further), np.random.default_rng(0)
    if np.mean(near.nearest < _NEAR * scale) < _MIN_SHARE:
        return None
    unrelated = _Neighbours.of(np.hstack([rng.permutation(block) for block in blocks]), probes)
    by_chance = min(np.quantile(unrelated.nearest, _CHANCE), near.by_chance())
    radius = min(_LINKED * scale, by_chance) - _ROUNDING
    if np.mean(near.nearest < radius) < _MIN_SHARE:
        return None
    points, places = np.unique(x := np.hstack(blocks), axis=0, return_inverse=True)
    ends = spatial.KDTree(points).query(points, 1 + _LINKS, distance_upper_bound=radius)[1]
    starts = np.nonzero(is_link := ends < len(points))[0]
    links = sparse.coo_array((np.ones(len(starts)), (starts, ends[is_link])))
    labels = sparse.csgraph.connected_components(links, directed=False)[1][places.ravel()]
    # Small steps can lead far, as along a curve.
    return labels if np.median(np.linalg.norm(_within(x, labels), axis=1)) < radius else None


def _within(values: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return np.asarray(values - pd.DataFrame(values).groupby(labels).transform("mean").to_numpy())


def _drive(x: np.ndarray, observed: np.ndarray, labels: np.ndarray) -> bool:
    y = np.hstack([_coordinates(values) for values in observed.reshape(len(x), -1).T])
    x, y = _within(np.hstack([x, x**2]), labels), _within(y, labels)
    explained = np.square(x @ np.linalg.lstsq(x, y, rcond=1e-6)[0]).sum()
    return bool(explained > _MAX_DRIVEN * np.square(y).sum())
