"""A command's file as inputs and targets."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import combinations
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from pbnn._data.names import find_columns
from pbnn._data.reader import Reading, load, read
from pbnn._errors import InputError
from pbnn._settings import located

if TYPE_CHECKING:
    from pbnn import Posterior

_KINDS = {"f": "number", "M": "date", "O": "category"}  # by NumPy's kind of a training column


def _split(table: pd.DataFrame, targets: Sequence[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    table.index = pd.RangeIndex(1, len(table) + 1)  # people count rows from one
    positions = list(dict.fromkeys(find_columns(targets, list(table.columns))))
    return table.drop(columns=table.columns[positions]), table.iloc[:, positions]


class TrainingTable(NamedTuple):
    X: pd.DataFrame
    y: pd.DataFrame | pd.Series
    given: dict[str, pd.DataFrame]  # the arguments of `fit` that qualify the targets, or `group`


def training_table(
    path: str, targets: Sequence[str], reading: Reading, **qualifiers: Sequence[str] | None
) -> TrainingTable:
    """`qualifiers` names the columns for each such argument. They are no inputs."""
    roles = {"target": targets, **qualifiers, "ignore": reading.ignore}
    for (first, names), (second, others) in combinations(roles.items(), 2):
        is_exclusive = first == "target" or second == "ignore"
        if is_exclusive and (both := [name for name in names or () if name in (others or ())]):
            options = f"--{first} and --{second}".replace("_", "-")
            raise InputError(f"{both[0]!r} is given to both {options}.")
    table = read(path, reading)
    with located(path):
        X, y = _split(table, targets)
        given = _taken(X, qualifiers)
        X = X.drop(columns=[name for columns in given.values() for name in columns])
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
    return TrainingTable(X, y.iloc[:, 0] if y.shape[1] == 1 else y, given)


class FittedTable(NamedTuple):
    X: pd.DataFrame
    y: pd.DataFrame
    given: dict[str, pd.DataFrame]
    kept: pd.DataFrame  # as the file spells them


def table_for(
    posterior: "Posterior",
    path: str,
    reading: Reading,
    with_targets: bool = False,
    keep: Sequence[str] | None = (),
    **qualifiers: Sequence[str] | None,
) -> FittedTable:
    """The fit's columns are read, each as the type that it had then. `keep` of None is all."""
    X, y = posterior.training_data
    y, width = pd.DataFrame(y), X.shape[1]
    names = list(y.columns) if with_targets else []
    by_name, cells = isinstance(X, pd.DataFrame) and X.attrs["by_name"], load(path, reading)
    if by_name:  # or else the columns count by position
        columns = [*pd.DataFrame(X).items(), *y[names].items()]
        kinds = {name: _KINDS[column.dtype.kind] for name, column in columns}
        others = {name: "number" for named in qualifiers.values() for name in named or ()}
        reading = replace(reading, kinds=others | kinds)
    with located(cells.place):
        X, y = _split(cells.typed(reading), names)
        kept = cells.verbatim(keep).reindex(range(len(X))).set_axis(X.index)
        given = _taken(X, qualifiers)
    if not by_name:
        extras = [*(name for part in given.values() for name in part), *(kept if keep else ())]
        X = X.drop(columns=[name for name in extras if name in X][: max(0, X.shape[1] - width)])
    return FittedTable(X, y, given, kept)


def _taken(
    X: pd.DataFrame, qualifiers: Mapping[str, Sequence[str] | None]
) -> dict[str, pd.DataFrame]:
    return {
        argument: X.iloc[:, find_columns(names, list(X.columns))]
        for argument, names in qualifiers.items()
        if names
    }
