"""A fit's training data with new rows added, encoded afresh as one table."""

from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from pbnn._data import summaries
from pbnn._data.bundles import BundleEncoder
from pbnn._data.columns import Column, level_positions
from pbnn._data.frames import (
    as_frame,
    as_numbers,
    as_row,
    as_text,
    as_written,
    check_same_order,
    is_labelled,
    unit_of,
    zone_of,
)
from pbnn._data.groups import GroupColumn
from pbnn._data.inputs import InputEncoder
from pbnn._data.loaders import paired
from pbnn._data.names import match_names, spelling_key
from pbnn._data.qualifiers import Qualifiers, columns_of, plain_value
from pbnn._data.source import Source, is_declared, plain_cells
from pbnn._data.target_values import storable, typed_targets
from pbnn._data.targets import TargetEncoder
from pbnn._data.training import TrainingData
from pbnn._errors import InputError, listing, warn

_MIN_TELLING_ROWS = 8  # of an earlier table, that chance would not repeat in order inside another


def grown(
    old: TrainingData,
    X: Any,
    y: Any,
    given: dict[str, Any],
    weight_kind: str | None,
    force: bool,
    encode: Callable[..., TrainingData],
) -> TrainingData:
    """`encode` is the model's. With `force`, the new rows count even if they repeat others."""
    source, inputs = old.source, old.inputs
    assert source is not None
    _require_qualifiers(source, given)
    X, y = paired(X, y)
    X, y = as_row(X, inputs.names), as_row(y, old.targets.names)
    all_X, index = _joined_table(source, inputs, X) if inputs.columns else _joined_arrays(old, X)
    if inputs.columns and is_labelled(X) and is_labelled(y):
        check_same_order(index, as_frame(y, "y").index, "X and y", "y.loc[X.index]")
    targets = _with_new_classes(old.targets, y)
    new_y = targets.as_table(targets.read(y, len(index)), index)
    if new_y.isna().all(axis=None):
        raise InputError(f"No new row has a value for the target {listing(new_y.columns)}.")
    old_y = old.targets.as_table(source.observed, pd.Index(source.rows)).astype(new_y.dtypes)
    all_y = pd.concat([old_y, new_y])

    added = source.ends[-1] + np.arange(len(new_y))
    positions = np.append(source.rows, added)
    forced = np.append(source.forced, added) if force else source.forced
    data = encode(
        all_X,
        all_y.iloc[:, 0] if old.targets.flat else all_y,
        weight_kind=weight_kind or source.weight_kind,
        is_forced=np.isin(positions, forced),
        **_joined_qualifiers(source, Qualifiers.read(new_y, **given), new_y.shape),
    )
    assert data.source is not None
    grown_source = replace(
        data.source,
        rows=positions[data.source.rows],
        ends=[*source.ends, int(added[-1]) + 1],
        forced=forced,
        given=source.given
        | {k: v or source.given.get(k, []) for k, v in columns_of(given).items()},
    )
    encoder = replace(data.inputs, by_name=inputs.by_name)
    data = replace(data, inputs=encoder, rows=positions[data.rows], source=grown_source)
    if not force:
        _require_new_rows(data, grown_source.ends)
    return data


def _require_qualifiers(source: Source, given: dict[str, Any]) -> None:
    for name in source.given:
        if given[name] is None:
            option = "--" + name.replace("_", "-")
            raise InputError(
                f"The fit had {name}, so the new rows need it too. Give {name} ({option} COL), "
                f"which is {plain_value(name):g} for an ordinary row."
            )


def _require_new_rows(data: TrainingData, ends: list[int]) -> None:
    """Classes and counts do repeat by chance, but not as a whole table at a time."""
    inputs = data.inputs.values(data.features) if data.inputs.columns else data.features
    parts = [
        part.reshape(len(data.rows), -1) for part in (inputs, *data.known.values(), data.observed)
    ]
    keys = summaries.row_keys(np.hstack(parts))
    *earlier, new = (
        keys[(start <= data.rows) & (data.rows < end)] for start, end in pairwise([0, *ends])
    )
    if not len(new) or any(_repeats(table, new) for table in earlier):
        raise InputError(
            "The fit already holds these rows, inputs and targets alike. Give only the rows that "
            "are new. If they really were measured again, give force=True (--force)."
        )


def _repeats(table: np.ndarray, new: np.ndarray) -> bool:
    is_inside = len(table) >= _MIN_TELLING_ROWS and table.tobytes() in new.tobytes()
    return is_inside or np.array_equal(np.sort(table), np.sort(new))


def _joined_arrays(old: TrainingData, X: Any) -> tuple[Any, pd.Index]:
    inputs, new = old.inputs, old.inputs.encode(X)
    features, index = np.concatenate([old.features, new]), pd.RangeIndex(len(new))
    if isinstance(inputs, BundleEncoder):
        return inputs.bundle(features), index
    return inputs.decode(features, index), index


def _joined_table(source: Source, inputs: InputEncoder, X: Any) -> tuple[pd.DataFrame, pd.Index]:
    """A column that the fit left out may be absent from the new rows, and is then all gaps."""
    frame, old = as_frame(X, "X"), source.table(inputs)
    places = dict(zip(inputs.names, inputs.positions(frame, is_labelled(X)), strict=True))
    if inputs.matches_by_name(frame, is_labelled(X)):
        others = match_names(old.columns, list(frame.columns))
    else:
        others = list(range(old.shape[1]))
    columns, units, zones = {}, {}, {}
    for column, other in zip(inputs.columns, others, strict=True):
        at = places.get(column.name, -1 if other in places.values() else other)
        cells = frame.iloc[:, at] if at >= 0 else pd.Series(np.nan, frame.index)
        columns[column.name] = _joined_column(column, old[column.name], cells.rename(column.name))
        was_empty = old[column.name].isna().all()
        units[column.name] = unit_of(cells) if was_empty else column.unit
        if column.kind == "date":  # new dates with a zone were read in UTC, if the old had none
            zones[column.name] = column.zone or "UTC" * bool(zone_of(cells))
        elif was_empty:
            zones[column.name] = zone_of(cells)
    joined = pd.DataFrame(columns).set_axis(pd.Index(source.rows).append(frame.index))
    joined.attrs = {"units": units, "zones": zones}
    return joined, frame.index


def _joined_column(column: Column, old: pd.Series, new: pd.Series) -> pd.Series:
    if old.isna().all() and not is_declared(old):  # so the new cells alone decide its type
        places = np.arange(-len(old), len(new))
        return new.reset_index(drop=True).reindex(places).reset_index(drop=True)
    if column.kind in ("number", "date"):
        return pd.concat([old, plain_cells(column, new)], ignore_index=True)
    labels = as_text(as_written(new)).labels(verbatim=True)
    if isinstance(column, GroupColumn):
        labels = column.respelt(new)
    elif column.kind == "category":
        labels = _respelt(column, labels, is_verbatim=is_declared(old) and is_declared(new))
    joined = pd.concat([old.astype(object), labels], ignore_index=True)
    return joined.astype("category") if is_declared(old) else joined


def _respelt(column: Column, labels: pd.Series, is_verbatim: bool) -> pd.Series:
    """As the fit spells its levels. A new level is spelt as it first appears."""
    codes, found = pd.factorize(labels)
    spellings: list[str | None] = []
    unseen: dict[str, str] = {}
    for label, at in zip(found, level_positions(found, column.levels), strict=False):
        if at >= 0:
            spellings.append(column.levels[int(at)])
        elif is_verbatim:
            spellings.append(unseen.setdefault(label, label))
        else:
            spellings.append(
                None if np.isnan(at) else unseen.setdefault(spelling_key(label), label)
            )
    if unseen:
        new = listing(unseen.values(), 3)
        warn(f"Column {column.name!r} gains a level that the fit never saw: {new}.")
    return pd.Series(np.array([*spellings, None], object)[codes], dtype=object)


def _with_new_classes(targets: TargetEncoder, y: Any) -> TargetEncoder:
    """Only numbers say where a new class stands among ordered ones."""
    classes, frame = list(targets.classes), as_frame(y, "y")
    are_numbers = all(type(label) in (int, float) for label in classes)
    is_open = not targets.is_ordered or (are_numbers and classes == sorted(classes))
    if targets.kind != "class" or frame.shape[1] > 1 or not is_open:
        return targets
    found = typed_targets(frame, "class", targets.is_ordered).iloc[:, 0].dropna().drop_duplicates()
    unseen = found[level_positions(list(found), classes)[:-1] < 0]
    if not len(unseen):
        return targets
    new = list(map(storable, unseen))
    if are_numbers:
        are_whole = type(classes[0]) is int
        new = [int(x) if are_whole and x.is_integer() else x for x in as_numbers(unseen).tolist()]
    warn(
        f"The target {targets.names[0]!r} gains a class that the fit never saw: {listing(new, 3)}."
    )
    return replace(
        targets, classes=tuple(sorted({*classes, *new}) if are_numbers else classes + new)
    )


def _joined_qualifiers(
    source: Source, new: Qualifiers, shape: tuple[int, ...]
) -> dict[str, np.ndarray]:
    before, after = source.qualifiers.arrays(), new.arrays()
    parts = ((before, (len(source.rows), shape[1])), (after, shape))
    return {
        name: np.vstack([one.get(name, np.full(size, plain_value(name))) for one, size in parts])
        for name in before | after
    }
