"""Which rows each fold of a cross-validation trains on, and which it scores."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pbnn import _checks
from pbnn._data.frames import as_frame, check_same_order, is_labelled
from pbnn._data.training import TrainingData
from pbnn._errors import InputError, counted
from pbnn.inference import holdout


class Split(NamedTuple):
    """Positions among the rows that have a target."""

    training: np.ndarray
    held_out: np.ndarray


def read_groups(groups: Any, y: Any) -> pd.Series | None:
    if groups is None:
        return None
    if isinstance(groups, str):
        raise InputError(f"groups takes labels, such as table[{groups!r}], not a column's name.")
    frame, targets = as_frame(groups, "groups"), as_frame(y, "y")
    if frame.shape != (len(targets), 1):
        raise InputError(
            f"groups has shape {frame.shape}, but must be one label for each of "
            f"{counted(len(targets), 'row')}."
        )
    if is_labelled(groups):
        check_same_order(frame.index, targets.index, "groups and y", "groups.loc[y.index]")
    return frame.iloc[:, 0].set_axis(targets.index)


def split_rows(data: TrainingData, folds: Any, groups: pd.Series | None, seed: int) -> list[Split]:
    if groups is not None and (groups := groups.iloc[data.rows]).isna().any():
        raise InputError(f"groups, row {groups.index[groups.isna().argmax()]}: there is no label.")
    rows, rng = len(data.rows), np.random.default_rng(seed)
    if hasattr(folds, "split") and not isinstance(folds, str):
        return _by_splitter(data, folds, groups)
    folds = _checks.whole("folds (if not a splitter)", folds, 2)
    if groups is None:
        if folds > rows:
            raise InputError(f"folds is {folds}, but only {rows} rows have a target.")
        classes = data.observed if data.targets.kind == "class" else np.zeros(rows)
        order = holdout.stratified(classes, folds, rng)
        masks = [np.isin(np.arange(rows), one.held_out) for one in holdout.splits(order, folds)]
    else:
        codes, labels = pd.factorize(groups)
        if folds > len(labels):
            raise InputError(
                f"folds is {folds}, but the rows form {counted(len(labels), 'group')}."
            )
        turns = rng.permutation(len(labels))[codes] % folds
        masks = [turns == fold for fold in range(folds)]
    return [Split(np.flatnonzero(~mask), np.flatnonzero(mask)) for mask in masks]


def _by_splitter(data: TrainingData, splitter: Any, groups: pd.Series | None) -> list[Split]:
    observed = data.observed if data.observed.ndim == 1 else data.targets.shaped(data.observed)
    labels = None if groups is None else groups.to_numpy()
    try:
        found = [
            Split(*map(np.asarray, one)) for one in splitter.split(data.rows, observed, labels)
        ]
    except ValueError as error:
        raise InputError(f"{splitter!r} cannot split these rows: {error}") from None
    if not found or any(not len(part) for split in found for part in split):
        raise InputError(f"{splitter!r} leaves a fold with no rows to train on or to score.")
    return found
