"""Which rows each fold of a cross-validation trains on, and which it scores."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pbnn import _checks
from pbnn._data.frames import as_frame, check_same_order, is_labelled
from pbnn._data.training import TrainingData
from pbnn._errors import InputError, counted


class Split(NamedTuple):
    """One fold, as positions among the rows that have a target."""

    training: np.ndarray
    held_out: np.ndarray


def _read_groups(groups: Any, index: pd.Index) -> pd.Series | None:
    if groups is None:
        return None
    if isinstance(groups, str):
        raise InputError(f"groups takes labels, such as table[{groups!r}], not a column's name.")
    frame = as_frame(groups, "groups")
    if frame.shape != (len(index), 1):
        raise InputError(
            f"groups has shape {frame.shape}, but must be one label for each of "
            f"{counted(len(index), 'row')}."
        )
    if is_labelled(groups):
        check_same_order(frame.index, index, "groups and y", "groups.loc[y.index]")
    return frame.iloc[:, 0].set_axis(index)


def split_rows(data: TrainingData, y: Any, folds: Any, groups: Any, seed: int) -> list[Split]:
    """`y` and `groups` are as the user gave them."""
    table = as_frame(y, "y")
    groups = _read_groups(groups, table.index)
    if groups is not None and (groups := groups.iloc[data.rows]).isna().any():
        raise InputError(f"groups, row {groups.index[groups.isna().argmax()]}: there is no label.")
    if hasattr(folds, "split") and not isinstance(folds, str | type):
        return _by_splitter(data, len(table), folds, groups)
    return _shuffled(data, _checks.whole("folds (if not a splitter)", folds, 2), groups, seed)


def _shuffled(data: TrainingData, folds: int, groups: pd.Series | None, seed: int) -> list[Split]:
    from sklearn.model_selection import GroupKFold, KFold, StratifiedKFold  # slow to import

    rows, kind, classes, codes = len(data.rows), KFold, None, None
    if groups is not None:
        kind, (codes, labels) = GroupKFold, pd.factorize(groups)
        if folds > len(labels):
            raise InputError(
                f"folds is {folds}, but the rows form {counted(len(labels), 'group')}."
            )
    elif folds > rows:
        raise InputError(f"folds is {folds}, but only {rows} rows have a target.")
    elif data.targets.kind == "class":
        classes = data.observed.astype(int)
        if np.bincount(classes).max() >= folds:  # or else no class can be in every fold
            kind = StratifiedKFold
    # By way of MT19937, which takes seeds of any size.
    splitter = kind(
        folds, shuffle=True, random_state=np.random.RandomState(np.random.MT19937(seed))
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a rare class is no fault
        return [Split(*parts) for parts in splitter.split(np.arange(rows), classes, codes)]


def _by_splitter(
    data: TrainingData, rows: int, splitter: Any, groups: pd.Series | None
) -> list[Split]:
    """A user's splitter sees their whole table. A row with no target borrows the next one's."""
    table = np.arange(rows)
    source = np.searchsorted(data.rows, table).clip(max=len(data.rows) - 1)
    observed = data.observed if data.observed.ndim == 1 else data.targets.shaped(data.observed)
    labels = None if groups is None else groups.to_numpy()[source]
    try:
        parts = splitter.split(table, observed[source], labels)
        found = [(table[training], table[held_out]) for training, held_out in parts]
    except (ValueError, IndexError) as error:
        raise InputError(f"{splitter!r} cannot split these rows: {error}") from None
    splits = [Split(*(source[one[np.isin(one, data.rows)]] for one in pair)) for pair in found]
    splits = [split for split in splits if len(split.held_out)]
    if not splits or any(not len(split.training) for split in splits):
        raise InputError(f"{splitter!r} leaves a fold with no rows to train on or to score.")
    return splits
