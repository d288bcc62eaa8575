"""A command's file as inputs and targets."""

from collections.abc import Generator, Mapping, Sequence
from itertools import chain, combinations, pairwise
from typing import TYPE_CHECKING, NamedTuple

import pandas as pd

from pbnn._cli.options import Reading
from pbnn._data.names import find_columns, label_text, match_names
from pbnn._data.qualifiers import FROM_FILE
from pbnn._data.reading.batches import Batch, batches
from pbnn._data.reading.table import Options, Table
from pbnn._errors import InputError, listing, warn
from pbnn._findings import gathered
from pbnn._settings import located

if TYPE_CHECKING:
    from pbnn._workflow.schema import Schema


def _options(reading: Reading) -> Options:
    return Options(**reading._asdict()).checked()


def _whole(path: str, reading: Reading) -> Table:
    return Table.read(path, _options(reading))


def _split(
    table: pd.DataFrame, targets: Sequence[str], above: int = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    table.index = pd.RangeIndex(len(table)) + above + 1  # people count rows from one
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
    file = _whole(path, reading)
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
    return _read_as(schema, _whole(path, reading), with_targets, keep, {})


def batches_for(
    schema: "Schema", path: str, reading: Reading, keep: Sequence[str], with_types: bool
) -> Generator[tuple[FittedTable, Batch], None, None]:
    """As `table_for`, in batches. `with_types` keeps a Parquet file's columns as it has them."""
    empty_lines, above, kinds = _EmptyLines(), 0, None
    for batch in batches(path, _options(reading)):
        file = batch.table
        if schema.by_name:
            kinds = schema.inputs
            empty_lines.look_at(file)
        elif kinds is None:
            kinds = dict.fromkeys(file.columns, "") if batch.is_whole else _first_kinds(file)
        kept = _stored(file, keep) if with_types and file.grid.stored else _verbatim(file, keep)
        yield _sorted(schema, file, kinds, kept, spare=list(kept), above=above), batch
        above += len(kept)


def _first_kinds(file: Table) -> dict[str, str]:
    """What the first batch holds, so that no later one is read as something else."""
    with gathered():  # its cells are counted when it is read again
        types = file.typed(dict.fromkeys(file.columns, "")).dtypes
    kinds = {"f": "number", "i": "number", "M": "date", "O": "category"}
    return {name: kinds.get(dtype.kind, "") for name, dtype in types.items()}


def added_table(
    schema: "Schema", path: str, reading: Reading, roles: Mapping[str, Sequence[str] | None]
) -> FittedTable:
    """For an update: with the columns that the fit left out, and those that qualified it."""
    file = _whole(path, reading)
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
    file = _whole(path, reading)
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
        _EmptyLines().look_at(file)
    kept = _verbatim(file, keep)
    return _sorted(schema, file, kinds, kept, list(kept) if keep else [], list(targets), qualifiers)


def _sorted(
    schema: "Schema",
    file: Table,
    kinds: Mapping[str, str],
    kept: pd.DataFrame,
    spare: Sequence[str],
    targets: Sequence[str] = (),
    qualifiers: Mapping[str, Sequence[str]] | None = None,
    above: int = 0,
) -> FittedTable:
    """`above` is the number of the file's rows before these.

    Where inputs go by position and are too many, the qualifiers give way, and then the `spare`.
    """
    table = file.typed(kinds)
    with located(file.place):
        X, y = _split(table, targets, above)
        given = _taken(X, qualifiers or {})
    if not schema.by_name:
        extras = [name for name in chain(*given.values(), spare) if name in X]
        X = X.drop(columns=extras[: max(0, X.shape[1] - schema.width)])
    return FittedTable(X, y, given, kept.set_axis(X.index), list(file.columns))


class _EmptyLines:
    """Warns of the first one between two rows, in a file or in its batches."""

    def __init__(self) -> None:
        self._following: int | None = None  # the line after the last row so far
        self._left_out: Sequence[int] = ()  # which have a warning of their own
        self._has_warned = False

    def look_at(self, file: Table) -> None:
        if self._has_warned or file.grid.stored:  # a Parquet file has no lines
            return
        grid, left_out = file.grid, {*self._left_out, *file.grid.left_out}

        def line_after(row: int) -> int:
            return grid.rows[row] + 1 + sum(str(one[row]).count("\n") for one in grid.columns)

        gaps = chain(
            [range(self._following or grid.rows[0], grid.rows[0])],
            (
                range(line_after(row), following)
                for row, (line, following) in enumerate(pairwise(grid.rows))
                if following > line + 1
            ),
        )
        if line := next((line for gap in gaps for line in gap if line not in left_out), None):
            warn(f"Empty lines get no prediction, from line {line} on. Write NA for a row.")
            self._has_warned = True
        self._following, self._left_out = line_after(-1), grid.left_out


def _verbatim(file: Table, wanted: Sequence[str] | None) -> pd.DataFrame:
    """These columns, or all, as the file spells them."""
    cells = dict(zip(file.columns, file.grid.columns, strict=True))
    names = list(cells) if wanted is None else file.find(wanted)
    for name, stored in zip(file.columns, file.grid.stored, strict=False):
        if name in names and stored.type.num_fields:  # as an array, a long list is cut short
            cells[name] = stored.to_pylist()
    # As objects, or else a gap would make floats of whole numbers.
    columns = {name: pd.Series(list(cells[name]), dtype=object) for name in names}
    table = pd.DataFrame(columns, range(len(file.grid.rows)))
    return table.map(lambda one: one if type(one) is str else label_text(one), na_action="ignore")


def _stored(file: Table, wanted: Sequence[str]) -> pd.DataFrame:
    cells = dict(zip(file.columns, file.grid.stored, strict=True))
    columns = {name: pd.arrays.ArrowExtensionArray(cells[name]) for name in file.find(wanted)}
    return pd.DataFrame(columns, range(len(file.grid.rows)))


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
