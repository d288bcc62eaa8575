"""Predictions along one input column, or over two."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb

from pbnn import _checks
from pbnn._errors import InputError, counted
from pbnn._posterior import Posterior, Predictive
from pbnn._tables._columns import Column
from pbnn._tables._names import find_columns
from pbnn.plot._axes import MOST_POINTS, axes, check_kind, chosen_target, legend, literal

_GRID = 200
_MOST_LEVELS = 30


@dataclass(frozen=True, eq=False)
class _Input:
    column: Column
    span: slice
    seen: np.ndarray  # its values in the training rows

    @classmethod
    def named(cls, posterior: Posterior, name: str | int) -> Self:
        data = posterior._program.data
        if not data.inputs.columns:
            raise InputError("This plot needs a fit to a table, whose inputs are columns.")
        names = [column.name for column in data.inputs.used]
        if isinstance(name, int) and str(name) not in names:
            position = _checks.whole("column", name, 0, len(names) - 1)
        else:
            (position,) = find_columns([str(name)], names)
        column, span = data.inputs.used[position], data.inputs.spans[position]
        return cls(column, span, column.values(data.features[:, span]))

    def grid(self, margin: float, points: int = _GRID) -> np.ndarray:
        if self.column.kind == "category":
            return np.sort(np.argsort(self.column.means)[::-1][:_MOST_LEVELS]).astype(float)
        low, high = np.nanmin(self.seen), np.nanmax(self.seen)
        return np.linspace(low - margin * (high - low), high + margin * (high - low), points)

    def shown(self, values: np.ndarray) -> np.ndarray:
        is_date = self.column.kind == "date"
        return (values * 86_400_000).astype("datetime64[ms]") if is_date else values

    def label(self, axis: Any) -> None:
        axis.set_label_text(literal(self.column.name))
        if self.column.kind == "category":
            levels = self.grid(0)
            axis.set_ticks(levels, [literal(self.column.levels[int(level)]) for level in levels])


def _only_inputs(posterior: Posterior, count: int, instead: str) -> list[_Input]:
    found = len(posterior._program.data.inputs.used)
    if found != count:
        raise InputError(
            f"This plot is for {counted(count, 'input column')}, not {found}. {instead}"
        )
    return [_Input.named(posterior, index) for index in range(count)]


def _typical_rows(posterior: Posterior, varied: list[tuple[_Input, np.ndarray]]) -> np.ndarray:
    """Features with every other column at its median, or its commonest level."""
    data = posterior._program.data
    features = np.empty((len(varied[0][1]), data.features.shape[1]))
    for column, span in zip(data.inputs.used, data.inputs.spans, strict=True):
        if column.kind == "category":
            typical = float(np.argmax(column.means))
        else:
            typical = float(np.nanmedian(column.values(data.features[:, span])))
        features[:, span] = column.features(np.array([typical]))
    for one, values in varied:
        features[:, one.span] = one.column.features(values)
    return features


def _along(posterior: Posterior, X: Any) -> tuple[_Input, np.ndarray]:
    (one,) = _only_inputs(posterior, 1, "Use effect().")
    if X is None:
        return one, one.grid(margin=0.25)
    return one, np.sort(one.column.values(posterior._program.data.inputs.encode(X)))


@torch.no_grad()
def _mean_draws(
    posterior: Posterior, features: np.ndarray, count: int, position: int
) -> np.ndarray:
    """Draws of the target's mean, or of the class's probability: (count, rows)."""
    sample = posterior._belief.sample(count, torch.Generator().manual_seed(0))
    f = sample.functions(torch.from_numpy(features))
    means = posterior._program.family.moments(f, sample.beta[:, None])[0].numpy()
    targets = posterior._program.data.targets
    return (means if targets.kind == "class" else targets.restore(means))[..., position]


def _draw_band(ax: Axes, one: _Input, values: np.ndarray, band: Any, **style: Any) -> None:
    if one.column.kind == "category":
        ax.vlines(values, *band, linewidth=8, **style)
    else:
        ax.fill_between(one.shown(values), *band, linewidth=0, **style)


def _draw_curve(
    posterior: Posterior,
    one: _Input,
    values: np.ndarray,
    level: float,
    target: Any,
    ax: Axes,
    noise: bool,
) -> None:
    tail = (1 - _checks.between("level", level, 0.0, 1.0)) / 2
    targets = posterior._program.data.targets
    position, label = chosen_target(targets, target)
    features = _typical_rows(posterior, [(one, values)])
    predictive = Predictive(posterior._predictor, features)
    centre = predictive.probs if targets.kind == "class" else predictive.mean
    style = "o" if one.column.kind == "category" else "-"
    (line,) = ax.plot(
        one.shown(values), centre.reshape(len(values), -1)[:, position], style, label="mean"
    )
    band = np.quantile(_mean_draws(posterior, features, 1_000, position), [tail, 1 - tail], axis=0)
    _draw_band(
        ax, one, values, band, color=line.get_color(), alpha=0.3, label=f"{level:.0%} for the mean"
    )
    if noise and targets.kind != "class":
        band = np.reshape(predictive.interval(level), (2, len(values), -1))[..., position]
        _draw_band(
            ax,
            one,
            values,
            band,
            color=line.get_color(),
            alpha=0.15,
            label=f"{level:.0%} for new data",
        )
    one.label(ax.xaxis)
    ax.set_ylabel(label)


def _draw_data(posterior: Posterior, one: _Input, target: Any, ax: Axes) -> None:
    data = posterior._program.data
    position, _ = chosen_target(data.targets, target)
    y = data.observed == position if data.targets.kind == "class" else data.observed[:, position]
    some = slice(None, None, 1 + len(y) // MOST_POINTS)
    ax.plot(one.shown(one.seen[some]), y[some], ".", color="black", markersize=4, label="data")


def bands(
    posterior: Posterior,
    X: Any = None,
    *,
    level: float = 0.9,
    target: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """For one input: the data, the mean, and bands for the mean and for new data.

    X gives the inputs to draw at; by default they reach a little past the training rows.
    """
    check_kind(posterior, Posterior)
    one, values = _along(posterior, X)
    ax = axes(ax)
    _draw_curve(posterior, one, values, level, target, ax, noise=True)
    _draw_data(posterior, one, target, ax)
    return ax


def functions(
    posterior: Posterior, X: Any = None, *, n: int = 20, target: Any = None, ax: Axes | None = None
) -> Axes:
    """For one input: the data, and n draws of the mean function. X is as for `bands`."""
    check_kind(posterior, Posterior)
    one, values = _along(posterior, X)
    position, label = chosen_target(posterior._program.data.targets, target)
    features = _typical_rows(posterior, [(one, values)])
    draws = _mean_draws(posterior, features, _checks.whole("n", n), position)
    ax = axes(ax)
    ax.plot(one.shown(values), draws.T, color="C0", linewidth=0.8, alpha=0.6)
    _draw_data(posterior, one, target, ax)
    one.label(ax.xaxis)
    ax.set_ylabel(label)
    return ax


def effect(
    posterior: Posterior,
    column: str | int,
    *,
    level: float = 0.9,
    target: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The mean and its band as one column varies, with the others at typical values.

    Ticks on the axis mark the training rows. This describes the fit, not causes.
    """
    check_kind(posterior, Posterior)
    one, ax = _Input.named(posterior, column), axes(ax)
    _draw_curve(posterior, one, one.grid(margin=0, points=80), level, target, ax, noise=False)
    if one.column.kind == "category":
        ax.margins(x=0.25)
    else:
        seen = one.shown(one.seen[:: 1 + len(one.seen) // 500])
        ax.plot(
            seen,
            np.full(len(seen), 0.02),
            "|",
            color="black",
            alpha=0.3,
            transform=ax.get_xaxis_transform(),
        )
    return ax


def decision_surface(posterior: Posterior, *, margin: float = 0.5, ax: Axes | None = None) -> Axes:
    """For two inputs: the classes' colours, fading to white as their entropy grows.

    `margin` is how far the picture reaches past the training rows, as a share of their range.
    """
    check_kind(posterior, Posterior)
    data = posterior._program.data
    if data.targets.kind != "class":
        raise InputError("decision_surface is for classes. For numbers, use effect().")
    pair = _only_inputs(posterior, 2, "Use effect(), or fit two columns.")
    if any(one.column.kind != "number" for one in pair):
        raise InputError("decision_surface needs two numeric columns. Use effect().")
    across, up = np.meshgrid(*(one.grid(margin, 100) for one in pair))
    features = _typical_rows(posterior, [(pair[0], across.ravel()), (pair[1], up.ravel())])
    predictive, count = Predictive(posterior._predictor, features), len(data.targets.classes)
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
        rows = np.flatnonzero(data.observed == index)[: MOST_POINTS // count]
        x, y = (one.seen[rows] for one in pair)
        handles.append(
            ax.scatter(x, y, s=14, color=colours[index], edgecolor="black", linewidth=0.4)
        )
    legend(ax, handles, data.targets.classes, loc="upper right")
    pair[0].label(ax.xaxis)
    pair[1].label(ax.yaxis)
    return ax
