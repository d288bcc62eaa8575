"""A command's file as inputs and targets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pandas as pd

from pbnn._errors import InputError
from pbnn._settings import located
from pbnn._tables._names import find_columns
from pbnn._tables._reader import Reading, read

if TYPE_CHECKING:
    from pbnn._posterior import Posterior


def _split(table: pd.DataFrame, targets: Sequence[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    table.index = pd.RangeIndex(1, len(table) + 1)  # people count rows from one
    positions = list(dict.fromkeys(find_columns(targets, list(table.columns))))
    return table.drop(columns=table.columns[positions]), table.iloc[:, positions]


def training_table(
    path: str, targets: Sequence[str], reading: Reading
) -> tuple[pd.DataFrame, pd.DataFrame | pd.Series]:
    if both := [name for name in targets if name in reading.ignore]:
        raise InputError(f"{both[0]!r} is given to both --target and --ignore.")
    table = read(path, reading)
    with located(path):
        X, y = _split(table, targets)
        if X.shape[1] == 0:
            raise InputError("no column is left to predict from.")
    # Gaps would make the classes 1 and 2 into 1.0 and 2.0.
    y = y.astype(
        {
            name: "Int64"
            for name in y.select_dtypes(float)
            if y[name].dropna().isin(range(-999, 10_000)).all()
        }
    )
    return X, y.iloc[:, 0] if y.shape[1] == 1 else y


def table_for(
    posterior: "Posterior", path: str, reading: Reading, with_targets: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Only the fit's columns are read, each as the type that it had then."""
    inputs, targets = posterior._program.data.inputs, posterior._program.data.targets
    kinds: dict[str, str] = {column.name: column.kind for column in inputs.used}
    names = targets.names if with_targets else ()
    if not inputs.by_name:  # fitted to an array: the file's columns count by position
        return _split(read(path, reading), names)
    kinds |= dict.fromkeys(names, "category" if targets.kind == "class" else "number")
    return _split(read(path, replace(reading, kinds=kinds)), names)
