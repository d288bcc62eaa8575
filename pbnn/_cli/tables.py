"""A command's file as inputs and targets."""

from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from pbnn._cli.options import Reading
from pbnn._data.names import find_columns, label_text, match_names
from pbnn._data.qualifiers import FROM_FILE
from pbnn._data.reading.table import Table
from pbnn._errors import InputError, listing, warn
from pbnn._settings import located

if TYPE_CHECKING:
    from pbnn._workflow.schema import Schema


def _split(table: pd.DataFrame, targets: Sequence[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    table.index = pd.RangeIndex(1, len(table) + 1)  # people count rows from one
    positions = list(dict.fromkeys(find_columns(targets, list(table.columns))))
    return table.drop(columns=table.columns[positions]), table.iloc[:, positions]


class TrainingTable(NamedTuple):
    """A file's columns, sorted into the arguments of `fit`."""

    X: pd.DataFrame
    y: pd.DataFrame | pd.Series
    given: dict[str, pd.DataFrame]  # the arguments of `fit` that qualify the targets, or `group`


def training_table(
    path: str,
    targets: Sequence[str],
    reading: Reading,
    text: Sequence[str] | None,
    ignore: Sequence[str] | None,
    **qualifiers: Sequence[str] | None,
) -> TrainingTable:
    """`qualifiers` names the columns for each such argument. They are no inputs."""
    roles = {"target": targets, **qualifiers, "ignore": ignore}
    for (first, names), (second, others) in combinations(roles.items(), 2):
        is_exclusive = first == "target" or second == "ignore"
        if is_exclusive and (both := [name for name in names or () if name in (others or ())]):
            options = f"--{first} and --{second}".replace("_", "-")
            raise InputError(f"{both[0]!r} is given to both {options}.")
    file = Table(path, **reading._asdict())
    kinds = dict.fromkeys(file.columns, "") | dict.fromkeys(file.find(text or ()), "category")
    ignored = file.find(ignore or ())
    table = file.typed({name: kind for name, kind in kinds.items() if name not in ignored})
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
    """A file, read as a saved fit expects it."""

    X: pd.DataFrame
    y: pd.DataFrame
    given: dict[str, pd.DataFrame]
    kept: pd.DataFrame  # as the file spells them
    columns: list[str]  # all that the file has


def table_for(
    schema: "Schema",
    path: str,
    reading: Reading,
    with_targets: bool = False,
    keep: Sequence[str] | None = (),
) -> FittedTable:
    """The fit's columns are read, each as the type that it had then. `keep` of None is all."""
    return _read_as(schema, Table(path, **reading._asdict()), with_targets, keep, {})


def added_table(
    schema: "Schema", path: str, reading: Reading, roles: Mapping[str, Sequence[str] | None]
) -> FittedTable:
    """For an update: with the columns that the fit left out, and those that qualified it."""
    file = Table(path, **reading._asdict())
    qualifiers = schema.qualifiers | {role: names for role, names in roles.items() if names}
    for role, names in qualifiers.items():
        if min(match_names(names, list(file.columns)), default=0) < 0 and not roles[role]:
            raise InputError(
                f"{file.place}: the fit took {role} from {listing(names)}, which is not here. "
                f"Add it, or name another column with --{role.replace('_', '-')}."
            )
    found = zip(
        schema.left_out.items(), match_names(schema.left_out, list(file.columns)), strict=True
    )
    present = {name: kind for (name, kind), at in found if at >= 0}
    return _read_as(schema._replace(inputs=schema.inputs | present), file, True, (), qualifiers)


def scored_table(
    schema: "Schema",
    path: str,
    reading: Reading,
    fitted: Mapping[str, Sequence[str]],
    roles: Mapping[str, Sequence[str] | None],
) -> FittedTable:
    """For scores: with the columns that qualified the fit, unless `roles` names others."""
    file = Table(path, **reading._asdict())
    qualifiers = {role: names for role, names in roles.items() if names}
    for role, names in fitted.items():
        if role in qualifiers:
            continue
        if min(match_names(names, list(file.columns)), default=-1) >= 0:
            qualifiers[role] = names
            continue
        cause = f"took {role} from {listing(names)}, which is not here" if names else f"had {role}"
        remedy = f"Name its column with --{role.replace('_', '-')}"
        if role == "censored":  # or its bounds would pass for values
            raise InputError(
                f"{file.place}: the fit {cause}. {remedy}; it is 0 where a target is exact."
            )
        warn(f"{file.place}: the fit {cause}. These rows are scored without it. {remedy}.")
    return _read_as(schema, file, True, (), qualifiers)


def _read_as(
    schema: "Schema",
    file: Table,
    with_targets: bool,
    keep: Sequence[str] | None,
    qualifiers: Mapping[str, Sequence[str]],
) -> FittedTable:
    targets = schema.targets if with_targets else {}
    kinds = dict.fromkeys(file.columns, "")
    if schema.by_name:  # or else by position
        kinds = {name: "number" for names in qualifiers.values() for name in names}
        kinds |= schema.inputs | targets
        _warn_of_empty_lines(file)
    table, kept = file.typed(kinds), _verbatim(file, keep)
    with located(file.place):
        X, y = _split(table, list(targets))
        given = _taken(X, qualifiers)
    if not schema.by_name:
        extras = [*(name for part in given.values() for name in part), *(kept if keep else ())]
        spare = max(0, X.shape[1] - schema.width)
        X = X.drop(columns=[name for name in extras if name in X][:spare])
    return FittedTable(X, y, given, kept, list(file.columns))


def _warn_of_empty_lines(file: Table) -> None:
    left_out = set(file.grid.left_out)  # which have had a warning of their own
    for row, (line, following) in enumerate(pairwise(file.grid.rows)):
        if following > line + 1:
            end = line + sum(str(cells[row]).count("\n") for cells in file.grid.columns)
            if empty := set(range(end + 1, following)) - left_out:
                warn(
                    f"Empty lines get no prediction, from line {min(empty)} on. Write NA for a row."
                )
                return


def _verbatim(file: Table, wanted: Sequence[str] | None) -> pd.DataFrame:
    """These columns, or all, as the file spells them."""
    cells = dict(zip(file.columns, file.grid.columns, strict=True))
    names = list(cells) if wanted is None else file.find(wanted)
    table = pd.DataFrame({name: list(cells[name]) for name in names}, range(len(file.grid.rows)))
    return table.map(label_text, na_action="ignore").set_axis(table.index + 1)


def _taken(
    X: pd.DataFrame, qualifiers: Mapping[str, Sequence[str] | None]
) -> dict[str, pd.DataFrame]:
    given = {
        argument: X.iloc[:, find_columns(names, list(X.columns))]
        for argument, names in qualifiers.items()
        if names
    }
    for columns in given.values():
        columns.attrs[FROM_FILE] = True
    return given
