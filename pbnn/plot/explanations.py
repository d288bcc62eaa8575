"""Shapley values: those of one row as bars, or those of many as dots."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from scipy import special

from pbnn import Explanation, InputError, _checks
from pbnn._data.names import match_labels
from pbnn._errors import suggestion
from pbnn.plot.axes import MAX_POINTS, axes, literal, require
from pbnn.plot.inputs import cell_text

_COLOURS = "coolwarm"


def explanation(
    explanation: Explanation,
    *,
    row: int | None = None,
    most: int = 12,
    level: float = 0.9,
    target: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The Shapley values of the `most` influential columns, from `posterior.explain(X)`.

    One `row`, given by its position, is drawn as bars with intervals. Otherwise each row is a dot,
    coloured by the rank of its own number or date in that column.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.diamonds()
        >>> posterior = pbnn.fit(pbnn.BNN(transform="log"), X[:80], y[:80], pbnn.GPLimit())
        >>> ax = pbnn.plot.explanation(posterior.explain(X[:3]), row=0)
    """
    require(isinstance(explanation, Explanation), "an Explanation, from explain(X)", explanation)
    most, width = _checks.whole("most", most), _checks.between("level", level, 0.0, 1.0)
    mean, std, base, name = _of_target(explanation, target)
    if row is None and len(mean) > 1:
        _draw_dots(mean, explanation.inputs, most, ax := axes(ax))
    else:
        row = _checks.whole("row", row or 0, 0, len(mean) - 1)
        margins = special.ndtri((1 + width) / 2) * std.iloc[row]
        _draw_bars(mean.iloc[row], margins, explanation.inputs.iloc[row], most, ax := axes(ax))
        start = base.iloc[row] if isinstance(base, pd.Series) else base
        ends = f"from a base of {cell_text(start)} to {cell_text(start + mean.iloc[row].sum())}"
        ax.set_title(f"Row {literal(mean.index[row])}: {ends}", fontsize="medium")
    ax.axvline(0, color="black", linewidth=0.8)
    ax.locator_params(axis="x", nbins=5)
    ax.set_xlabel(f"Shapley value for {literal(name)}")
    return ax


def _of_target(found: Explanation, target: Any) -> tuple[pd.DataFrame, pd.DataFrame, Any, str]:
    """By default the first of several targets or classes."""
    names = found.mean.columns.unique(0).tolist() if found.of[1:] else list(found.of)
    at = 0 if target is None else max(match_labels([target, f"P({target})"], names))
    if at < 0:
        hint = suggestion(str(target), map(str, names))
        raise InputError(f"This explanation has nothing for {target!r}. {hint}")
    if not found.of[1:]:
        return found.mean, found.std, found.base, found.of[0]
    parts: Any = found.mean, found.std, found.base
    mean, std, base = (part[names[at]] for part in parts)
    return mean, std, base, found.of[at]


def _draw_bars(mean: pd.Series, margins: pd.Series, cells: pd.Series, most: int, ax: Axes) -> None:
    shown = mean[mean.index.isin(cells.index)].abs().nlargest(most).index
    labels = [literal(f"{name} = {cell_text(cells[name])}") for name in shown]
    values, places = mean[shown].tolist(), -np.arange(len(shown))
    ax.hlines(places, (mean - margins)[shown], (mean + margins)[shown], color="black", linewidth=1)
    if others := len(cells.index.intersection(mean.index)) - len(shown):
        labels.append(f"{others:,} more")
        values.append(mean.drop(shown).sum())
    places = -np.arange(len(values))
    ax.barh(places, values, color=["C0" if value < 0 else "C1" for value in values])
    ax.set_yticks(places, labels)
    ax.use_sticky_edges = False


def _draw_dots(mean: pd.DataFrame, cells: pd.DataFrame, most: int, ax: Axes) -> None:
    shown = mean.loc[:, mean.columns.isin(cells.columns)].abs().mean().nlargest(most).index
    some, colours = slice(None, None, 1 + len(mean) // MAX_POINTS), colormaps[_COLOURS]
    colours, rng = colours.with_extremes(bad="dimgrey"), np.random.default_rng(0)
    for place, name in enumerate(shown):
        values, own = mean[name].to_numpy()[some], cells[name].iloc[some]
        is_label = isinstance(own.dtype, pd.CategoricalDtype)
        ranks = pd.Series(np.nan, own.index) if is_label else own.rank()
        ranks = 0.5 + (ranks - (ranks.min() + ranks.max()) / 2) / (ranks.max() - ranks.min() or 1)
        heights = rng.uniform(-0.3, 0.3, len(values)) - place
        ax.scatter(values, heights, 12, colours(np.asarray(ranks)), linewidths=0)
    ax.set_yticks(-np.arange(len(shown)), [literal(name) for name in shown])
    bar = ax.figure.colorbar(ScalarMappable(cmap=colours), ax=ax, aspect=40)
    bar.set_ticks([0, 1], labels=["low", "high"])
    bar.set_label("the column's value (grey: a label or a gap)", fontsize="small", labelpad=-12)
