"""Predictions along one input column, or over two."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from pbnn import Posterior, Predictive, Stack, _checks
from pbnn._data.frames import computed
from pbnn._errors import InputError, InputWarning
from pbnn.plot.axes import (
    MAX_POINTS,
    axes,
    centre_of,
    check_fit,
    chosen_target,
    classes_of,
    has_labels,
    legend,
    literal,
)
from pbnn.plot.changes import draw_changes
from pbnn.plot.inputs import Input, size_column, training_tables, typical_rows

_AVERAGED_POINTS = 20  # of a curve, each of which takes a prediction at many rows


def _predict_on_purpose(posterior: Posterior | Stack, X: Any) -> Predictive:
    """A picture's grid is meant to go beyond the data."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".* outside what the fit saw", InputWarning)
        return posterior.predict(computed(X))


def _only_input(
    posterior: Posterior | Stack, table: pd.DataFrame, X: Any
) -> tuple[Input, pd.Series]:
    (one,) = Input.all_of(table, 1, "Use effect().")
    if X is None:
        return one, one.grid(margin=0.25, points=200)
    return one, pd.DataFrame(_predict_on_purpose(posterior, X).inputs)[one.seen.name].sort_values()


def _mean_draws(
    posterior: Posterior | Stack, rows: pd.DataFrame, position: int, draws: int | None = None
) -> np.ndarray:
    """Of one target's mean, or one class's probability: (draws, rows)."""
    found = posterior.mean_draws(rows, draws=draws)
    return found.reshape(found.shape[0] * found.shape[1], len(rows), -1)[..., position]


def _per_unit(X: pd.DataFrame, rows: pd.DataFrame, values: Any) -> Any:
    """Counts, (..., rows), as rates or shares. All else passes."""
    size = size_column(X)
    return values if size is None else values / rows[size].replace(0, np.nan).to_numpy()


def _label_heights(X: pd.DataFrame, label: str, ax: Axes) -> None:
    size = size_column(X)
    ax.set_ylabel(label if size is None else f"{label} / {literal(size)}")


def _draw_curve(
    posterior: Posterior | Stack,
    tables: tuple[pd.DataFrame, pd.DataFrame],
    one: Input,
    values: pd.Series,
    level: float,
    target: Any,
    ax: Axes,
    noise: bool,
) -> None:
    tail = (1 - _checks.between("level", level, 0.0, 1.0)) / 2
    (X, y), at = tables, one.positions(values)
    (position, label), rows = chosen_target(y, target), typical_rows(X, values)
    predictive, is_class = _predict_on_purpose(posterior, rows), has_labels(y)
    centre = _per_unit(X, rows, centre_of(predictive).reshape(len(rows), -1)[:, position])
    (line,) = ax.plot(at, centre, "o" if one.is_category else "-", label="mean")

    def draw_band(band: Any, alpha: float, what: str) -> None:
        style: Any = {"color": line.get_color(), "alpha": alpha, "label": f"{level:.0%} for {what}"}
        band = _per_unit(X, rows, band)
        if one.is_category:
            ax.vlines(at, *band, linewidth=8, **style)
        else:
            ax.fill_between(at, *band, linewidth=0, **style)

    means = _mean_draws(posterior, rows, position, 1_000)
    draw_band(np.quantile(means, [tail, 1 - tail], axis=0), 0.3, "the mean")
    if noise and not is_class:
        band = np.reshape(predictive.interval(level), (2, len(rows), -1))
        size = size_column(X)
        where = "" if size is None else f" with {literal(size)} = {rows[size].iloc[0]:g}"
        draw_band(band[..., position], 0.15, f"new data{where}")
    one.label(ax.xaxis, values)
    _label_heights(X, label, ax)


def _draw_data(one: Input, X: pd.DataFrame, y: pd.DataFrame, target: Any, ax: Axes) -> None:
    position, _ = chosen_target(y, target)
    heights = y.iloc[:, 0].cat.codes == position if classes_of(y) else y.iloc[:, position]
    if isinstance(heights.dtype, pd.CategoricalDtype):
        heights = heights.cat.codes.where(heights.notna())
    some = slice(None, None, 1 + len(y) // MAX_POINTS)
    at = one.positions(one.seen)[some]
    ax.plot(
        at,
        _per_unit(X, X, heights.to_numpy())[some],
        ".",
        color="black",
        markersize=4,
        label="data",
    )


def bands(
    posterior: Posterior | Stack,
    X: Any = None,
    *,
    level: float = 0.9,
    target: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """For one input: the data, the mean, and bands for the mean and for new data.

    X gives the inputs to draw at; by default they go a little past the training rows.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy()
        >>> posterior = pbnn.fit(pbnn.BNN(pbnn.MLP([5])), X, y, pbnn.GPLimit())
        >>> pbnn.plot.bands(posterior).figure.savefig("bands.png")
    """
    check_fit(posterior)
    tables = training_tables(posterior)
    one, values = _only_input(posterior, tables[0], X)
    ax = axes(ax)
    _draw_curve(posterior, tables, one, values, level, target, ax, noise=True)
    _draw_data(one, *tables, target, ax)
    return ax


def functions(
    posterior: Posterior | Stack,
    X: Any = None,
    *,
    n: int = 20,
    target: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """For one input: the data, and n draws of the mean function. X is as for `bands`.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy()
        >>> posterior = pbnn.fit(pbnn.BNN(pbnn.MLP([5])), X, y, pbnn.GPLimit())
        >>> ax = pbnn.plot.functions(posterior, n=10)
    """
    check_fit(posterior)
    table, y = training_tables(posterior)
    (one, values), n = _only_input(posterior, table, X), _checks.whole("n", n)
    position, label = chosen_target(y, target)
    rows = typical_rows(table, values)
    draws = _per_unit(table, rows, _mean_draws(posterior, rows, position, 2 * n))
    chosen = draws[np.arange(n) * len(draws) // n]
    ax = axes(ax)
    ax.plot(one.positions(values), chosen.T, color="C0", linewidth=0.8, alpha=0.6)
    _draw_data(one, table, y, target, ax)
    one.label(ax.xaxis, values)
    _label_heights(table, label, ax)
    return ax


def effect(
    posterior: Posterior | Stack,
    column: str | int,
    *,
    average: bool = False,
    level: float = 0.9,
    target: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean and its band as one column varies, with the others at typical values.

    With `average`, it is averaged over the training rows instead, and the band is that of the
    change from the median or the commonest level, as `contrast` gives it. A column of two values is
    always two points, with the interval of their difference.

    It spans the middle 95% of the training rows, which ticks mark. It describes the fit, not
    causes. Counts with an exposure or trials are drawn as rates or shares.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.diamonds()
        >>> posterior = pbnn.fit(pbnn.BNN(transform="log"), X[:80], y[:80], pbnn.GPLimit())
        >>> ax = pbnn.plot.effect(posterior, "carat")
    """
    check_fit(posterior)
    tables = training_tables(posterior)
    X, average = tables[0], _checks.flag("average", average)
    one = Input.named(X, column)
    one, ax = replace(one, as_points=one.has_two_values), axes(ax)
    values = one.steps(_AVERAGED_POINTS) if average else one.bulk(80)
    if one.has_two_values or (average and one.seen.nunique() > 1):
        rows = X if average else typical_rows(X, values[:1])
        draw_changes(posterior, tables, rows, one, values, level, target, ax)
        one.label(ax.xaxis, values)
        _label_heights(X, chosen_target(tables[1], target)[1], ax)
    else:
        _draw_curve(posterior, tables, one, values, level, target, ax, noise=False)
    if one.is_discrete:
        ax.set_xlim(-0.6, len(values) - 0.4)
    else:
        seen = one.seen[one.seen.between(values.min(), values.max())]
        seen = one.positions(seen)[:: 1 + len(seen) // 500]
        heights, transform = np.full(len(seen), 0.02), ax.get_xaxis_transform()
        ax.plot(seen, heights, "|", color="black", alpha=0.3, transform=transform)
    return ax


def decision_surface(
    posterior: Posterior | Stack, *, margin: float = 0.5, ax: Axes | None = None
) -> Axes:
    """For two inputs: the classes' colours, fading to white as their entropy grows.

    `margin` is how far the picture goes past the training rows, as a share of their range.

    Examples:
        >>> from sklearn.datasets import load_iris
        >>> import pbnn
        >>> X, y = load_iris(return_X_y=True)
        >>> model = pbnn.BNN(pbnn.MLP(()), pbnn.Categorical())
        >>> ax = pbnn.plot.decision_surface(pbnn.fit(model, X[:, :2], y, pbnn.Laplace()))
    """
    check_fit(posterior)
    X, y = training_tables(posterior)
    if not (classes := classes_of(y)):
        raise InputError("decision_surface is for classes, of one target. Use effect().")
    pair = Input.all_of(X, 2, "Use effect(), or fit two columns.")
    if any(one.seen.dtype != float for one in pair):
        raise InputError("decision_surface needs two numeric columns. Use effect().")
    across, up = np.meshgrid(*(one.grid(margin, 100) for one in pair))
    grid = pd.DataFrame(np.column_stack([across.ravel(), up.ravel()]), columns=X.columns)
    predictive, count = _predict_on_purpose(posterior, grid), len(classes)
    colours = np.array([to_rgb(f"C{index}") for index in range(count)])
    certainty = np.sqrt((1 - predictive.entropy / np.log(count)).clip(0))[:, None]
    image = 1 - 0.6 * certainty * (1 - colours[predictive.probs.argmax(1)])

    ax = axes(ax)
    extent = (across.min(), across.max(), up.min(), up.max())
    ax.imshow(
        image.reshape(*across.shape, 3),
        extent=extent,
        origin="lower",
        aspect="auto",
        interpolation="bilinear",
    )
    handles = []
    for index in range(count):
        ax.contour(across, up, predictive.probs[:, index].reshape(across.shape), [0.5, 0.9],
                   colors="black", linewidths=[1, 0.5], linestyles=["-", ":"])  # fmt: skip
        points = X[y.iloc[:, 0].cat.codes == index].to_numpy()[: MAX_POINTS // count].T
        style: Any = {"color": colours[index], "edgecolor": "black", "linewidth": 0.4}
        handles.append(ax.scatter(points[0], points[1], s=14, **style))
    legend(ax, handles, classes, loc="upper right")
    pair[0].label(ax.xaxis)
    pair[1].label(ax.yaxis)
    return ax
