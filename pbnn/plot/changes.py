"""A column's effect as a change from one of its values, with the interval of that change."""

import math
import warnings
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from pbnn import InputWarning, Posterior, Stack
from pbnn.plot.axes import centre_of, chosen_target
from pbnn.plot.inputs import Input, size_column, typical_size

# A curve averages over as many rows as make this many predictions, but no fewer than the next.
_CURVE_PREDICTIONS, _MIN_CURVE_ROWS = 2_000, 25
_LEVEL_ROWS = 4_000  # for the height of the first of two values


def _spread_out(rows: pd.DataFrame, y: pd.DataFrame, count: int) -> pd.DataFrame:
    """Evenly over the targets, which makes them more like the whole than chance would."""
    if len(rows) <= count:
        return rows
    order = y.reset_index(drop=True).sort_values(list(y.columns)).index
    return rows.iloc[order[((np.arange(count) + 0.5) * len(rows) / count).astype(int)]]


def draw_changes(
    posterior: Posterior | Stack,
    tables: tuple[pd.DataFrame, pd.DataFrame],
    rows: pd.DataFrame,
    one: Input,
    values: pd.Series,
    level: float,
    target: Any,
    ax: Axes,
) -> None:
    """The mean over `rows`, which are the training rows or just one, at each of the values."""
    (X, y), name, unit = tables, one.seen.name, 1.0
    position, _ = chosen_target(y, target)
    if (size := size_column(X)) is not None:
        rows = rows.assign(**{size: (unit := typical_size(X))})
    count = max(_MIN_CURVE_ROWS, _CURVE_PREDICTIONS // len(values))
    rows = rows if one.has_two_values else _spread_out(rows, y, count)
    start = values.iloc[0] if one.has_two_values else one.typical
    values = pd.concat([pd.Series([start], dtype=values.dtype), values[values != start]])
    with warnings.catch_warnings():  # the fit has told of gaps in its rows; poor overlap is news
        warnings.filterwarnings("ignore", "(?!The contrast of)", InputWarning)
        changes = posterior.contrast(rows, name, values, level=level).to_numpy()
        first = posterior.predict(_spread_out(rows, y, _LEVEL_ROWS).assign(**{name: start}))
    changes = changes.reshape(len(values), -1, 3)
    if changes.shape[1] > 1:
        changes = changes[:, position] / unit
    else:  # of two classes, it is the second's
        is_first_class = position == 0 and hasattr(first, "probs")
        changes = (-changes[:, 0, [0, 2, 1]] if is_first_class else changes[:, 0]) / unit
    height = centre_of(first).reshape(len(first), -1)[:, position].mean() / unit
    order = np.argsort(at := one.positions(values))
    at, (mean, lower, upper) = at[order], height + changes[order].T

    (line,) = ax.plot(at, mean, "o" if one.is_discrete else "-", label="mean")
    style: Any = {"color": line.get_color(), "alpha": 0.3, "label": f"{level:.0%} for the change"}
    if one.is_discrete:
        ax.vlines(at, lower, upper, linewidth=8, **style)
        ax.axhline(height, color="grey", linewidth=0.8, linestyle=":", zorder=0)
    else:
        ax.fill_between(at, lower, upper, linewidth=0, **style)
    if one.has_two_values:
        ax.set_title(_difference(changes[1], level), fontsize="medium")


def _difference(change: np.ndarray, level: float) -> str:
    """With as many digits as tell the ends apart."""
    mean, lower, upper = change
    digits = 1 - math.floor(math.log10((upper - lower) / 2 or 1.0))
    spec = f"+z,.{max(0, digits)}f" if -6 < digits < 6 else "+.2e"
    return f"Difference {mean:{spec}} ({level:.0%}: {lower:{spec}} to {upper:{spec}})"
