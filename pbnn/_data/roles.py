"""Columns of X that are no inputs of the network, because the model reads them for another purpose.

Each has a role, which is also the name of its field in `Rows`.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pbnn._data.columns import Column
from pbnn._data.frames import unit_of
from pbnn._data.names import find_columns
from pbnn._errors import InputError
from pbnn._settings import located

Roles = Mapping[str, str]  # the name of each role's column
Known = Mapping[str, np.ndarray]  # each role's values, (rows, 1), known before the targets are

_RULES: dict[str, tuple[Callable[[np.ndarray], np.ndarray], str]] = {
    "exposure": (lambda values: values >= 0, "an exposure of zero or more"),
    "trials": (lambda values: (values >= 0) & (values % 1 == 0), "a whole number of trials"),
}


def columns_with(roles: Roles, X: Any) -> dict[str, Column]:
    """The encoding of each role's column, by its name in X."""
    found = {}
    for role, wanted in roles.items():
        if not isinstance(X, pd.DataFrame):
            raise InputError(f"{role} names a column of X, so X must be a table.")
        with located(role):
            name = X.columns[find_columns([wanted], list(X.columns))[0]]
        found[name] = Column(name, "number", unit=unit_of(X[name]), role=role)
    return found


def read(column: Column, cells: pd.Series) -> np.ndarray:
    check_values(column, values := column.read(cells), cells.index)
    return values[:, None].copy()


def check_values(column: Column, values: np.ndarray, index: Any) -> None:
    is_valid, wanted = _RULES[column.role]
    for row in np.flatnonzero(~is_valid(values))[:1]:
        shown = "a gap" if np.isnan(values[row]) else f"{values[row]:.12g}"
        raise InputError(f"Column {column.name!r}, row {index[row]}: {shown} is not {wanted}.")


def at_rows(known: Known, rows: Any) -> Known:
    return {role: values[rows] for role, values in known.items()}


def sizes(known: Known) -> np.ndarray | None:
    """What each row's mean count is proportional to, if anything: (rows,)."""
    return next((known[role][:, 0] for role in ("exposure", "trials") if role in known), None)


def of_unit_size(known: Known) -> Known:
    """With which a mean count is a rate, or a share."""
    return {role: np.ones_like(values) for role, values in known.items()}


def check_counts(known: Known, counts: np.ndarray, names: Sequence[str], index: Any) -> None:
    """Refuse counts, (rows, targets), that their rows could not have given."""

    def refuse(is_wrong: np.ndarray, reason: Callable[[int], str]) -> None:
        for row, at in np.argwhere(is_wrong)[:1]:
            place = f"The target {names[at]!r}, row {index[row]}"
            raise InputError(f"{place}: {counts[row, at]:.12g} {reason(row)}.")

    if (exposure := known.get("exposure")) is not None:
        refuse((counts > 0) & (exposure == 0), lambda _: "was counted at an exposure of zero")
    if (trials := known.get("trials")) is not None:
        refuse(counts % 1 > 0, lambda _: "is not a count of successes. Give counts, not shares")
        refuse(counts > trials, lambda row: f"is more than the row's trials, {trials[row, 0]:.0f}")
