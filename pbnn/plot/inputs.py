"""A fit's input columns as the axes of a plot."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from pbnn import Posterior, Stack, _checks
from pbnn._data.names import find_columns
from pbnn._errors import InputError, counted
from pbnn.plot.axes import literal
from pbnn.plot.dates import date_grid, held_phase

_MAX_LEVELS = 12  # of a category; more do not fit along an axis
_MAX_LETTERS = 40  # of all the levels' names, that fit along an axis without turning
_NEW_LEVEL = "(a level that no table has)"


def training_tables(posterior: Posterior | Stack) -> tuple[pd.DataFrame, pd.DataFrame]:
    X, y = posterior.training_data
    if not isinstance(X, pd.DataFrame):
        raise InputError("This plot needs a fit to a table, whose inputs are columns.")
    return X, pd.DataFrame(y)


def size_column(X: pd.DataFrame) -> str | None:
    """That of the exposure or the trials. Counts are drawn for one unit of it."""
    roles: dict[str, str] = X.attrs.get("roles", {})
    return roles.get("exposure", roles.get("trials"))


def group_columns(X: pd.DataFrame) -> list[str]:
    """Those of the random effects. A curve is for a new level of each."""
    return list(X.attrs.get("groups", ()))


def typical_size(X: pd.DataFrame) -> float:
    """One that some row has, since trials must be whole."""
    sizes = X[size_column(X)]
    return float(sizes[sizes > 0].quantile(0.5, "nearest"))


def cell_text(value: Any) -> str:
    if isinstance(value, pd.Timestamp):
        return str(value.round("s")).removesuffix(" 00:00:00")
    if pd.isna(value):
        return "unknown"
    if isinstance(value, float):
        return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"
    return str(value)


@dataclass(frozen=True, eq=False)
class Input:
    """An input column, as one axis of a picture."""

    seen: pd.Series  # the column's values in the training rows
    as_points: bool = False  # whether even numbers are drawn as levels are

    @classmethod
    def named(cls, X: pd.DataFrame, name: str | int) -> Self:
        names = list(X.columns)
        if isinstance(name, int) and str(name) not in names:
            position = _checks.whole("column", name, 0, len(names) - 1)
        else:
            (position,) = find_columns([str(name)], names)
        if names[position] == size_column(X):
            raise InputError(f"{names[position]!r} is no input: the mean is proportional to it.")
        return cls(X.iloc[:, position])

    @classmethod
    def all_of(cls, X: pd.DataFrame, count: int, instead: str) -> list[Self]:
        X = X.drop(columns=[name for name in X if name in (size_column(X), *group_columns(X))])
        if X.shape[1] != count:
            raise InputError(
                f"This plot is for {counted(count, 'input column')}, not {X.shape[1]}. {instead}"
            )
        return [cls(column) for _, column in X.items()]

    @property
    def is_category(self) -> bool:
        return isinstance(self.seen.dtype, pd.CategoricalDtype)

    @cached_property
    def has_two_values(self) -> bool:
        return bool(self.seen.nunique() == 2)

    @property
    def is_discrete(self) -> bool:
        """Whether its values are drawn side by side, with nothing between them."""
        return self.is_category or self.as_points

    @property
    def typical(self) -> Any:
        """Its commonest level, or the value that is nearest to the median."""
        return self.seen.mode()[0] if self.is_category else self.seen.quantile(0.5, "nearest")

    def grid(self, margin: float, points: int) -> pd.Series:
        """Values across the column's range and a margin, or its commonest levels."""
        seen = self.seen
        if self.is_discrete:
            counts = seen.value_counts()
            levels = counts[counts > 0].index[:_MAX_LEVELS].sort_values()
            return pd.Series(levels, name=seen.name)
        return self._across(seen, margin, points)

    def _across(self, values: pd.Series, margin: float, points: int) -> pd.Series:
        low, high = values.min(), values.max()
        if values.dtype.kind == "M":
            beyond = margin * (high - low).as_unit("us")
            return date_grid(self.seen, low - beyond, high + beyond, points)
        shares = pd.Series(np.linspace(-margin, 1 + margin, points), name=values.name)
        return low + shares * (high - low)

    def bulk(self, points: int) -> pd.Series:
        """As `grid`, without the rare far values, beside which the rest would be a sliver."""
        if self.is_discrete:
            return self.grid(0, points)
        inside = self.seen[self.seen.between(*self.seen.quantile([0.025, 0.975], "nearest"))]
        return self._across(inside if inside.nunique() > 1 else self.seen, 0, points)

    def steps(self, points: int) -> pd.Series:
        """As `bulk`, with each number moved to the nearest one that some row has."""
        if self.is_discrete or self.seen.dtype.kind == "M":
            return self.bulk(points)
        had = pd.Index(self.seen.dropna().unique(), name=self.seen.name).sort_values()
        return pd.Series(had[np.unique(had.get_indexer(self.bulk(points), "nearest"))])

    def positions(self, values: pd.Series) -> np.ndarray:
        """Where on the axis the values lie."""
        if self.is_discrete:
            places = pd.Index(self.grid(0, 0)).get_indexer(values)
            return np.where(places < 0, np.nan, places)
        return values.to_numpy()

    def label(self, axis: Any, drawn: pd.Series | None = None) -> None:
        axis.set_label_text(literal(self.seen.name))
        if self.is_discrete:
            levels = self.grid(0, 0)
            shown = levels
            if levels.dtype.kind == "f":  # a zero comes back from the encoder with some rounding
                shown = levels.where(levels.abs() > 1e-12 * levels.abs().max(), 0.0)
            names = [literal(cell_text(level)) for level in shown]
            is_crowded = len(names) * (1 + max(map(len, names))) > _MAX_LETTERS
            style = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"} if is_crowded else {}
            axis.set_ticks(self.positions(levels), names, **style)
        elif self.seen.dtype.kind == "M":
            axis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=5))
            axis.set_major_formatter(ConciseDateFormatter(locator))
            if drawn is not None:
                axis.set_label_text(axis.get_label_text() + held_phase(self.seen, drawn))
        else:
            axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))


def typical_rows(X: pd.DataFrame, *varied: pd.Series) -> pd.DataFrame:
    """Rows with the varied columns, and every other at its median or its commonest level."""
    columns = {
        name: Input(column).typical if column.dtype.kind in "OM" else column.median()
        for name, column in X.items()
    }
    columns |= dict.fromkeys(group_columns(X), _NEW_LEVEL)
    if (size := size_column(X)) is not None:
        columns[size] = typical_size(X)
    return pd.DataFrame(columns | {one.name: one.reset_index(drop=True) for one in varied})
