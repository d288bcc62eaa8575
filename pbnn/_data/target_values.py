"""A user's target columns, checked and typed as measurements, counts or classes."""

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import pandas as pd

from pbnn import _limits
from pbnn._data.columns import level_positions
from pbnn._data.frames import as_numbers, as_text, is_plain_number, unit_of
from pbnn._errors import InputError, listing

TargetKind = Literal["real", "count", "class", "binary"]  # the last: several of yes or no


def typed_targets(frame: pd.DataFrame, kind: TargetKind, is_ordered: bool = False) -> pd.DataFrame:
    """The targets as floats or as labels, with gaps marked and anything else refused."""
    if kind == "binary":
        return pd.concat([typed_targets(frame[[name]], "class") for name in frame], axis=1)
    if kind != "class":
        values = {name: _measurements(column, kind) for name, column in frame.items()}
        typed = pd.DataFrame(values, index=frame.index)
        typed.attrs["units"] = {name: unit_of(column) for name, column in frame.items()}
        return typed
    if frame.shape[1] > 1:
        raise InputError(
            f"y has {frame.shape[1]} columns, but classification takes one column of labels. For "
            "several targets of yes or no, use Bernoulli()."
        )
    column = frame.iloc[:, 0]
    if is_plain_number(column):
        if not is_ordered:
            reason = "is no class. Use Gaussian() for measurements"
            _require_whole(column, as_numbers(column, unit_of(column)), reason)
        return frame
    if is_ordered and has_order(column):
        return frame
    as_text(column)  # refuses cells that are not single values
    is_blank = column.astype(object).map(lambda label: isinstance(label, str) and not label.strip())
    return column.astype(object).mask(is_blank.to_numpy(dtype=bool)).to_frame()


def _measurements(column: pd.Series, kind: TargetKind) -> np.ndarray:
    is_numeric = column.dtype.kind in "biufcm"
    if not is_numeric and as_text(column).interpret().dtype.kind not in "fm":
        raise InputError(
            f"The target {column.name!r} holds labels, such as {column.dropna().iloc[0]!r}, but "
            "the likelihood needs numbers. For classes, use Categorical() or Bernoulli()."
        )
    values = as_numbers(column, unit_of(column))
    if kind == "count":
        negative_as_half = np.where(values < 0, 0.5, values)
        reason = "is not a count (0, 1, 2, ...), as the likelihood needs"
        advice = ". Give counts, not shares or rates" * bool((values % 1 > 0).any())
        _require_whole(column, negative_as_half, reason + advice)
    return values


def _require_whole(column: pd.Series, values: np.ndarray, reason: str) -> None:
    refuse(column, values % 1 > 0, reason)


def refuse(column: pd.Series, wrong: np.ndarray, reason: str) -> None:
    if wrong.any():
        row = int(wrong.argmax())
        raise InputError(
            f"The target {column.name!r}, row {column.index[row]}: {column.iloc[row]} {reason}."
        )


def classes_of(column: pd.Series) -> tuple[Any, ...]:
    found = [label.item() if isinstance(label, np.generic) else label for label in column.unique()]
    if len(found) < 2:
        raise InputError(
            f"The target {column.name!r} has only one class, {found[0]!r}; it needs at least two."
        )
    if len(found) > _limits.LEVELS:
        raise InputError(
            f"The target {column.name!r} has {len(found):,} classes, and the limit is "
            f"{_limits.LEVELS:,}. Group the rare ones, or use Gaussian() if it is a measurement."
        )
    return tuple(sorted(map(storable, found), key=lambda label: (isinstance(label, str), label)))


def no_and_yes(column: pd.Series) -> tuple[Any, ...]:
    """Of one among several targets. Zeros and ones need not both occur."""
    if column.isin([0, 1]).all():
        return (False, True) if isinstance(column.iloc[0], bool | np.bool_) else (0, 1)
    if len(classes := classes_of(column)) > 2:
        raise InputError(
            f"Bernoulli() takes two classes in each target, but {column.name!r} has "
            f"{len(classes)}: {listing(classes, 5)}."
        )
    return classes


def storable(label: Any) -> str | int | float:
    label = label.item() if isinstance(label, np.generic) else label
    return label if isinstance(label, str | int | float) else str(label)


def has_order(column: pd.Series) -> bool:
    return isinstance(column.dtype, pd.CategoricalDtype) and bool(column.dtype.ordered)


def ordered_classes(column: pd.Series, order: Sequence[Any] | None) -> tuple[Any, ...]:
    found = classes_of(column)
    if order is None and has_order(column):
        order = [storable(level) for level in column.dtype.categories]
    if order is None:
        if any(isinstance(label, str) for label in found):
            raise InputError(
                f"The target {column.name!r} holds labels with no order: {listing(found, 5)}. "
                "Give one, lowest first, as Ordinal(order=[...]) or --order."
            )
        return found
    classes = list(order)
    for label, at in zip(found, level_positions(found, order), strict=False):
        if not at >= 0:
            is_it = (column.astype(object).map(storable) == label).to_numpy(dtype=bool)
            refuse(column, is_it, f"is not in the order, {listing(order)}")
        classes[int(at)] = label  # as the data spell it: 1 rather than "1"
    return tuple(classes)
