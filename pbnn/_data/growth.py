"""A fit's training data with new rows added, encoded afresh as one table."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pbnn._data import summaries
from pbnn._data.bundles import BundleEncoder
from pbnn._data.columns import Column
from pbnn._data.frames import as_frame, as_row, as_text, check_same_order, is_labelled
from pbnn._data.inputs import InputEncoder
from pbnn._data.loaders import paired
from pbnn._data.names import match_labels
from pbnn._data.qualifiers import Qualifiers, plain_value
from pbnn._data.training import TrainingData
from pbnn._errors import InputError, listing, warn


def grown(
    old: TrainingData, X: Any, y: Any, given: dict[str, Any], encode: Callable[..., TrainingData]
) -> TrainingData:
    """`encode` is the model's. Columns keep their types, and may gain levels and gaps."""
    (old_X, old_y), inputs = old.decoded(), old.inputs
    X, y = paired(X, y)
    X, y = as_row(X, inputs.names), as_row(y, old.targets.names)
    new_X = _typed(inputs, X) if inputs.columns else inputs.encode(X)
    index = getattr(new_X, "index", pd.RangeIndex(len(new_X)))
    if inputs.columns and is_labelled(X) and is_labelled(y):
        check_same_order(index, as_frame(y, "y").index, "X and y", "y.loc[X.index]")
    new_y = old.targets.as_table(old.targets.read(y, len(new_X)), index)
    if new_y.isna().all(axis=None):
        raise InputError(f"No new row has a value for the target {listing(new_y.columns)}.")
    if isinstance(old_X, pd.DataFrame):
        all_X = pd.concat([old_X, new_X])
        all_X = all_X.astype({one.name: "category" for one in inputs.used if one.levels})
    else:
        features = np.concatenate([old.features, new_X])
        all_X = (
            inputs.bundle(features)
            if isinstance(inputs, BundleEncoder)
            else inputs.decode(features, index)
        )
    all_y = pd.concat([pd.DataFrame(old_y), new_y])
    qualifiers = _joined(old, Qualifiers.read(new_y, **given), given, new_y.shape)
    data = encode(all_X, all_y.iloc[:, 0] if old.targets.flat else all_y, **qualifiers)
    _warn_of_copies(data, len(old.rows), index)

    learnt = {column.name: column for column in data.inputs.columns}
    columns = tuple(learnt.get(column.name, column) for column in inputs.columns)
    positions = np.append(old.rows, old.rows[-1] + 1 + np.arange(len(new_y)))
    encoder = replace(data.inputs, columns=columns, by_name=inputs.by_name)
    return replace(data, inputs=encoder, rows=positions[data.rows])


def _warn_of_copies(data: TrainingData, old_rows: int, index: pd.Index) -> None:
    """Counts and classes do repeat, so only a copy of the whole table is suspect there."""
    inputs = data.inputs.values(data.features) if data.inputs.columns else data.features
    parts = [part.reshape(len(data.rows), -1) for part in (inputs, data.observed)]
    keys = summaries.row_keys(np.hstack(parts))
    old, new = keys[:old_rows], keys[old_rows:]
    copies = np.isin(new, old) & (data.targets.kind == "real" or np.isin(old, new).all())
    if copies.any():
        first = index[data.rows[old_rows + copies.argmax()] - old_rows]
        warn(
            f"The fit already holds {copies.sum():,} of the new rows, inputs and targets "
            f"alike, first row {first}. They now count twice; give only the rows that are new."
        )


def _typed(inputs: InputEncoder, X: Any) -> pd.DataFrame:
    frame = as_frame(X, "X")
    pairs = zip(inputs.used, inputs.positions(frame, is_labelled(X)), strict=True)
    columns = {
        one.name: _as_at_the_fit(one, frame.iloc[:, at].rename(one.name)) for one, at in pairs
    }
    return pd.DataFrame(columns, frame.index)


def _as_at_the_fit(column: Column, raw: pd.Series) -> Any:
    if column.kind != "category":
        return column.typed(column.read(raw))
    codes, found = pd.factorize(as_text(raw).labels())
    matches = list(zip(found, match_labels(found, column.levels), strict=True))
    if unseen := [label for label, at in matches if at < 0]:
        warn(f"Column {column.name!r} gains a level that the fit never saw: {listing(unseen, 3)}.")
    return np.array([*(column.levels[at] if at >= 0 else new for new, at in matches), None])[codes]


def _joined(
    old: TrainingData, new: Qualifiers, given: dict[str, Any], shape: tuple[int, ...]
) -> dict[str, np.ndarray]:
    before, after = old.qualifiers.arrays(), new.arrays()
    for name in sorted(before.keys() - {"censored"}):
        if given[name] is None:
            warn(f"The fit had {name}, and the new rows have none. They get {plain_value(name):g}.")
    parts = ((before, (len(old.rows), shape[1])), (after, shape))
    return {
        name: np.vstack([one.get(name, np.full(size, plain_value(name))) for one, size in parts])
        for name in before | after
    }
