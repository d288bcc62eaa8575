"""What qualifies an observed target: its weight, its known error, and its censoring."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from pbnn._data.frames import as_frame, as_numbers, check_same_order, is_labelled, unit_of
from pbnn._data.names import match_names
from pbnn._data.reading import units
from pbnn._errors import InputError, counted, listing
from pbnn._settings import located

FROM_FILE = "is_from_file"  # among a frame's `attrs`

_RULES: dict[str, tuple[Callable[[np.ndarray], np.ndarray], str]] = {
    "sample_weight": (lambda values: values >= 0, "a weight of zero or more"),
    "y_std": (lambda values: values >= 0, "a standard deviation of zero or more"),
    "censored": (
        lambda values: np.isin(values, (-1, 0, 1)),
        "-1 (at most y), 0 (exactly y) or 1 (at least y)",
    ),
}


@dataclass(frozen=True, eq=False)
class Qualifiers:
    """Each is (rows, targets) in the user's units, or None if it would change nothing."""

    sample_weight: np.ndarray | None = None
    y_std: np.ndarray | None = None
    censored: np.ndarray | None = None

    @classmethod
    def read(cls, targets: pd.DataFrame, **given: Any) -> Self:
        """From one value for all, one a row, or one a cell. A cell with no target needs none."""
        read = {name: _cells(name, one, targets) for name, one in given.items() if one is not None}
        return cls(**read)[slice(None)]

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: values for name, values in vars(self).items() if values is not None}

    def __getitem__(self, rows: Any) -> Self:
        parts = {name: values[rows] for name, values in self.arrays().items()}
        return type(self)(
            **{k: part for k, part in parts.items() if (part != plain_value(k)).any()}
        )

    def row_weights(self, observed: np.ndarray) -> np.ndarray | None:
        """The largest weight among each row's measured cells."""
        if self.sample_weight is None:
            return None
        return (self.sample_weight * ~np.isnan(observed.reshape(len(observed), -1))).max(1)

    def is_exact(self, observed: np.ndarray) -> np.ndarray:
        """For each cell, whether it holds a value, rather than a gap or a bound."""
        is_measured = ~np.isnan(observed.reshape(len(observed), -1))
        return is_measured if self.censored is None else is_measured & (self.censored == 0)


NONE = Qualifiers()


def plain_value(name: str) -> float:
    return 1.0 if name == "sample_weight" else 0.0


def columns_of(given: dict[str, Any]) -> dict[str, list[str]]:
    """Each qualifier that is given, with its names if the command line took it from a file.

    Other names prove nothing: `0.1 * y` is still called as y is.
    """
    return {
        name: list(one.columns) if getattr(one, "attrs", {}).get(FROM_FILE) else []
        for name, one in given.items()
        if one is not None
    }


def _numbers(name: str, column: pd.Series, targets: pd.DataFrame) -> np.ndarray:
    """An error is in the unit of its target, if it names one. A weight may be in any."""
    unit, theirs = unit_of(column), [unit_of(one) for _, one in targets.items()]
    if name != "y_std":
        return as_numbers(column, unit)
    if unit and any(units.key(one) != units.key(unit) for one in theirs if one):
        raise InputError(f"it is in {unit!r}, but y is in {listing(theirs)}. Convert it.")
    return as_numbers(column, unit if all(theirs) else "")


def _cells(name: str, given: Any, targets: pd.DataFrame) -> np.ndarray:
    if isinstance(given, str):
        raise InputError(f"{name} takes values, such as table[{given!r}], not a column's name.")
    is_single = np.isscalar(given) or getattr(given, "ndim", 1) == 0
    frame = as_frame(np.full(len(targets), np.asarray(given)) if is_single else given, name)
    if len(frame) != len(targets):
        is_by_target = len(frame) == targets.shape[1] > 1
        raise InputError(
            f"{name} has {counted(len(frame), 'value')}, but y has {len(targets):,} rows."
            + f" For one a target, give np.tile({name}, (len(y), 1))." * is_by_target
        )
    if frame.shape[1] not in (1, targets.shape[1]):
        raise InputError(f"{name} has {frame.shape[1]} columns, but y has {targets.shape[1]}.")
    if is_labelled(given):
        check_same_order(frame.index, targets.index, f"{name} and y", f"{name}.loc[y.index]")
    if min(positions := match_names(targets.columns, list(frame.columns))) >= 0:
        frame = frame.iloc[:, positions]
    elif is_labelled(given) and max(positions) >= 0:
        raise InputError(
            f"{name} names the target {targets.columns[np.argmax(positions)]!r} but not "
            f"{targets.columns[np.argmin(positions)]!r}. Give a column for each target or, to "
            "apply one to them all, its .to_numpy()."
        )
    is_valid, wanted = _RULES[name]
    if name == "censored" and any(column.dtype.kind == "b" for _, column in frame.items()):
        raise InputError(
            f"censored is true or false, which does not say on which side. Give {wanted}."
        )
    with located(name):
        columns = [_numbers(name, one.set_axis(targets.index), targets) for _, one in frame.items()]
    values = np.where(targets.isna(), plain_value(name), np.column_stack(columns))
    if len(wrong := np.argwhere(~is_valid(values))):
        row, column = wrong[0]
        shown = "a gap" if np.isnan(values[row, column]) else f"{values[row, column]:g}"
        raise InputError(f"{name}, row {targets.index[row]}: {shown} is not {wanted}.")
    if name == "sample_weight" and not (values * targets.notna()).any().all():
        raise InputError("sample_weight is zero for every value of a target.")
    return values
