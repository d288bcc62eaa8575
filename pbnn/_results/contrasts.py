"""The average change in the prediction when one column is set to other values."""

import re
import warnings
from collections.abc import Callable, Iterable, Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from pbnn import _checks
from pbnn._data.columns import Column
from pbnn._data.groups import GroupColumn
from pbnn._data.names import find_columns, label_text
from pbnn._data.new_rows import NewRows
from pbnn._data.outline import StoredOutline
from pbnn._errors import InputError, InputWarning, listing, suggestion, warn
from pbnn._results import overlap
from pbnn._results.completions import row_chunks
from pbnn._results.pooled_mean import PooledMean, by_output
from pbnn._settings import located

# Every draw is run on this many rows. The rest of a long table is run on a few draws, which only
# have to tell how those rows differ from the whole.
_ROWS, _FEW_DRAWS = 4_000, 16
# The bounds get as many draws as make this many predictions. 1,000 place one to 0.07 sd.
_PREDICTIONS, _MIN_DRAWS, _MAX_DRAWS = 3_000_000, 1_000, 4_000
_MAX_NAMED = 4


def contrast(pooled: PooledMean, X: Any, name: Any, given: Any, level: float) -> pd.DataFrame:
    tail, outline = (1 - _checks.between("level", level, 0.0, 1.0)) / 2, pooled.outline
    column = _input_named(pooled, name)
    with located("values"):
        index, values = _read_values(column, given)
    with warnings.catch_warnings():  # its own gaps and new levels are about to be replaced
        warnings.filterwarnings("ignore", re.escape(f"Column {column.name!r}:"), InputWarning)
        rows = NewRows.read(outline, X)
    rng = np.random.default_rng(0)
    some = rows[np.sort(rng.choice(len(rows), min(len(rows), _ROWS), replace=False))]
    _warn_of_uncovered(some, column, index, values)

    average = _Averages(pooled, column, rows, values)
    count = int(np.clip(_PREDICTIONS // (len(some) * len(values)), _MIN_DRAWS, _MAX_DRAWS))
    count = min(count, pooled.stored_draws)  # past these, a sampler's would only repeat
    mean = average(lambda matrix: pooled(matrix)[None], some, 1)[0]
    draws = average(pooled.paths(count), some, count)
    if len(some) < len(rows):
        few = pooled.paths(_FEW_DRAWS)
        mean += (average(few, rows, _FEW_DRAWS) - average(few, some, _FEW_DRAWS)).mean(0)
    bounds = mean + np.quantile(draws - draws.mean(0), [tail, 1 - tail], axis=0)
    if not np.isfinite(bounds).all():
        raise InputError("The network's output overflows. Check the values, and those of X.")
    found = np.stack([mean, *bounds], -1)
    return by_output(found, index, ["mean", "lower", "upper"], outline.targets)


def _input_named(pooled: PooledMean, name: Any) -> Column:
    columns = pooled.outline.inputs.columns
    names = [column.name for column in columns]
    if isinstance(name, int | np.integer) and str(name) not in names:
        column = columns[_checks.whole("column", name, 0, len(names) - 1)]
    else:
        column = columns[find_columns([str(name)], names)[0]]
    if role := pooled.roles.get(column.name):
        raise InputError(f"{column.name!r} is no input: the fit reads it as the {role}.")
    if column.name not in pooled.inputs:
        raise InputError(f"The fit left {column.name!r} out, so it knows nothing of its effect.")
    return column


def _read_values(column: Column, given: Any) -> tuple[pd.Index, np.ndarray]:
    """As they were given, and as the column reads them."""
    given = given.tolist() if hasattr(given, "detach") else given
    is_list = isinstance(given, Iterable) and not isinstance(given, str | bytes | Set | Mapping)
    listed = list(given) if is_list and getattr(given, "ndim", 1) == 1 else []
    if len(listed) < 2 or not all(map(pd.api.types.is_scalar, listed)):
        raise InputError("give a list of two or more. The others are compared with the first.")
    cells = pd.Series(listed, range(1, len(listed) + 1), name=column.name)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* a level that the fit never saw", InputWarning)
        values = column.read(cells)
    for at in np.flatnonzero(np.isnan(values))[:1]:
        raise InputError(f"{listed[at]!r} is a gap. Give values that {column.name!r} can have.")
    for at in np.flatnonzero(column.is_unseen(values) | ((values < 0) & bool(column.levels)))[:1]:
        label = label_text(listed[at])
        is_hidden = isinstance(column, GroupColumn) and column.is_hidden
        hint = "" if is_hidden else suggestion(label, column.levels)
        raise InputError(f"the fit never saw {label!r} in {column.name!r}. {hint}".rstrip())
    return pd.Index(cells, name=column.name), values


def _with_values(rows: NewRows, column: Column, values: np.ndarray) -> NewRows:
    inputs, features, cells = rows.outline.inputs, rows.features.copy(), rows.values.copy()
    at = inputs.used.index(column)
    features[:, inputs.spans[at]], cells[:, at] = column.features(values), values
    return replace(rows, features=features, values=cells)


def _warn_of_uncovered(rows: NewRows, column: Column, index: pd.Index, values: np.ndarray) -> None:
    _with_values(rows, column, np.full(len(rows), np.nan)).warn_of_outside()
    blank = rows[np.zeros(len(values), int)]
    blank = replace(blank, values=np.full_like(blank.values, np.nan))
    is_beyond = _with_values(blank, column, values).outside
    if column in rows.outline.inputs.groups:  # whose effect is the same at every row
        shares = np.zeros(len(values))
    elif isinstance(rows.outline, StoredOutline):
        warn(f"The contrast's overlap is not checked, since that needs {rows.outline.absence}.")
        shares = np.zeros(len(values))
    else:
        shares = overlap.shares_without(rows, column, values) * ~is_beyond
    is_poor, labels, causes = shares > overlap.MAX_SHARE, np.array([*map(_shown, index)]), []
    if is_beyond.any():
        named = listing(labels[is_beyond].tolist(), _MAX_NAMED)
        causes.append(f"is outside the range that the fit saw at {named}")
    if is_poor.any():
        causes.append(
            f"has poor overlap at {listing(labels[is_poor].tolist(), _MAX_NAMED)}: for "
            f"{'up to ' if is_poor.sum() > 1 else ''}{shares.max():.0%} of these rows, "
            "no training row like them had such a value"
        )
    if causes:
        warn(
            f"The contrast of {column.name!r} {', and '.join(causes)}. There it rests on the "
            "model's form and not on data, and its interval may be far too narrow."
        )


def _shown(value: Any) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value).removesuffix(" 00:00:00")


class _Averages:
    """Over some rows, of a function with the column at each value, less that at the first."""

    def __init__(
        self, pooled: PooledMean, column: Column, rows: NewRows, values: np.ndarray
    ) -> None:
        self._pooled, self._is_set = pooled, pooled.owners == pooled.inputs.index(column.name)
        each = _with_values(rows[np.zeros(len(values), int)], column, values)
        self._settings = pooled.matrix(each)[:, self._is_set]

    def __call__(
        self, function: Callable[[np.ndarray], np.ndarray], rows: NewRows, draws: int
    ) -> np.ndarray:
        """(draws, values, outputs).

        Gaps are filled before the column is set. Or the value would change what they stand for,
        and their effect would pass for the column's.
        """
        pooled, total = self._pooled, np.zeros(())
        for chunk in row_chunks(rows, len(pooled.owners)):
            every = pooled.completions(rows[chunk])
            count = int(np.clip(_ROWS // len(rows), 1, len(every)))  # that each row takes, in turn
            turns = np.arange(len(chunk) * count)
            matrix = every[turns % len(every), turns // count]
            for some in pooled.chunks(len(matrix), draws):
                sums = []
                for setting in self._settings:
                    matrix[some, self._is_set] = setting
                    sums.append(function(matrix[some]).sum(1))
                total = total + np.stack(sums, 1) / count
        return np.asarray(total - total[:, :1]) / len(rows)
