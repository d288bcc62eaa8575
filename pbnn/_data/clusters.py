"""Rows that are left out together, since a fit that had seen one would not find the others new.

They are the rows of one level of a random effect. With none, they are rows whose inputs are nearly
the same, as a subject's are from one visit to the next.
"""

from collections.abc import Iterator

import numpy as np

from pbnn._data.inputs import InputEncoder
from pbnn._data.subjects import repeated_subjects

ALONE = -1  # in place of a cluster's number
# With fewer clusters, a score would rest on a handful. A larger one bends a fit too far to be taken
# out again without refitting. In both cases rows are left out singly.
_MIN_CLUSTERS, _MAX_SIZE = 20, 50


def find_clusters(
    inputs: InputEncoder, features: np.ndarray, observed: np.ndarray
) -> np.ndarray | None:
    """Each row's cluster, or `ALONE`. None if the rows have no clusters to speak of."""
    if (finest := inputs.finest_group) is not None:
        labels = features[:, finest].astype(int)
    else:
        labels = repeated_subjects(inputs, features, observed)
    clusters = np.where(np.bincount(labels)[labels] <= _MAX_SIZE, labels, ALONE)
    return clusters if len(np.unique(clusters[clusters >= 0])) >= _MIN_CLUSTERS else None


def numbers_of(clusters: np.ndarray) -> np.ndarray:
    """From zero up, with one for each row that is alone."""
    distinct = np.where(clusters == ALONE, ALONE - np.arange(len(clusters)), clusters)
    return np.unique(distinct, return_inverse=True)[1]


def whole_parts(
    clusters: np.ndarray | None, order: np.ndarray, size: int, count: int
) -> list[np.ndarray]:
    """The first parts of the shuffled rows, of about this size. A cluster's rows stay together."""
    ends = np.arange(count + 1) * size
    if clusters is not None:
        numbers = numbers_of(clusters)
        # Each cluster has the turn of one of its rows, whatever its size.
        turns = order.argsort()[np.unique(numbers, return_index=True)[1]][numbers]
        order = turns.argsort(kind="stable")
        starts = np.append(np.flatnonzero(np.diff(turns[order], prepend=-1)), len(order))
        ends = starts[np.searchsorted(starts, ends).clip(max=len(starts) - 1)]
    return [part for part in np.split(order, ends)[1:-1] if len(part)]


def sampled_rows(
    clusters: np.ndarray | None, rows: int, size: int, rng: np.random.Generator
) -> np.ndarray:
    """About this many at most, in their own order."""
    return np.sort(whole_parts(clusters, rng.permutation(rows), size, 1)[0])


def sets_of(clusters: np.ndarray) -> Iterator[np.ndarray]:
    """For each size that clusters have, the positions of their rows: (clusters, size)."""
    numbers = numbers_of(clusters)
    order, sizes = numbers.argsort(kind="stable"), np.bincount(numbers)[numbers]
    for size in np.unique(sizes):
        yield order[sizes[order] == size].reshape(-1, size)
