"""Predictions against what was then observed. `sample_weight` and `censored` are as for `fit`."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import stats

from pbnn import Predictive
from pbnn._data.qualifiers import Qualifiers
from pbnn._errors import InputError, counted, warn
from pbnn.plot import kaplan_meier
from pbnn.plot.axes import axes, centre_of, check_predictive, chosen_target, classes_of, has_labels

_BINS = 10  # of probability
_CHANCE = 0.9  # the grey bands hold this share of what a calibrated fit would give
_MAX_BARS = 400  # rows drawn with their intervals; more would hide each other
_CURVE_POINTS = 24  # evenly spaced, and as many again where the targets are
# Censored times and concentrations get logarithmic axes past these:
_LONG_TAIL = 20  # the largest value over the median
_WIDE_RATIO = 5  # a typical interval's upper end over its lower


class _Rows(NamedTuple):
    """Those that have the target to be plotted, with that target's weights and censoring."""

    predictive: Predictive
    observed: pd.DataFrame
    # Scaled so that they add up to as many equal rows as would be as precise (Kish).
    weight: np.ndarray
    side: np.ndarray


def _with_targets(
    predictive: Predictive, y: Any, target: Any, sample_weight: Any, censored: Any
) -> _Rows:
    check_predictive(predictive)
    observed = predictive.observed(y)
    position = 0 if classes_of(observed) else chosen_target(observed, target)[0]
    known = observed.iloc[:, position].notna().to_numpy()
    if not known.any():
        raise InputError("No row of y has a value to plot.")
    given = Qualifiers.read(observed, sample_weight=sample_weight, censored=censored)
    if given.censored is not None and has_labels(observed):
        raise InputError("censored is for real targets, and this fit predicts classes.")
    rows, name = counted((~known).sum(), "row"), observed.columns[position]
    if not known.all() and observed.shape[1] > 1:
        warn(f"{rows} with no {name!r}, left out of its pictures.")
    elif not known.all():
        warn(f"{rows} with no target, left out of the scores.")
    weight = known * (1.0 if given.sample_weight is None else given.sample_weight[:, position])
    side = np.zeros(len(known)) if given.censored is None else given.censored[:, position]
    weight, kept = weight * weight.sum() / (weight @ weight), weight > 0
    predictive = predictive if kept.all() else predictive.take(kept)
    return _Rows(predictive, observed[kept], weight[kept], side[kept])


def _require_numbers(plot: str, observed: pd.DataFrame) -> None:
    if has_labels(observed):
        raise InputError(
            f"{plot} applies to numbers, and this fit predicts classes. Use reliability()."
        )


def predicted_vs_observed(
    predictive: Predictive,
    y: Any,
    *,
    sample_weight: Any = None,
    censored: Any = None,
    level: float = 0.9,
    target: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Each row's predictive mean and interval against its target.

    A censored row is an arrowhead at its bound, pointing to where the truth lies. With any,
    the median takes the place of the mean, which would rest on a tail that was not seen.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy(100)
        >>> posterior = pbnn.fit(pbnn.BNN(), X[:50], y[:50], pbnn.GPLimit())
        >>> ax = pbnn.plot.predicted_vs_observed(posterior.predict(X[50:]), y[50:])
    """
    predictive, observed, _, side = _with_targets(predictive, y, target, sample_weight, censored)
    _require_numbers("predicted_vs_observed", observed)
    position, label = chosen_target(observed, target)
    rows = slice(None, None, 1 + len(observed) // _MAX_BARS)
    shown, truth = predictive.take(rows), observed.to_numpy()[rows, position]
    centres, name = (shown.median, "median") if side.any() else (centre_of(shown), "mean")
    mean, lower, upper = (
        part.reshape(len(shown), -1)[:, position] for part in (centres, *shown.interval(level))
    )
    ax, exact = axes(ax), side[rows] == 0
    ends = truth[exact], lower[exact], upper[exact]
    ax.vlines(*ends, color="C0", alpha=0.3, label=f"{level:.0%} interval")
    ax.plot(truth[exact], mean[exact], ".", color="C0", label=name)
    for own, marker in ((side[rows] < 0, "<"), (side[rows] > 0, ">")):
        if own.any():
            ax.plot(truth[own], mean[own], marker, color="C1", markersize=3, label="bound")
    ax.set(xlabel=f"observed {label}", ylabel=f"predicted {label}")
    ax.locator_params(nbins=4)  # prices' labels are long
    middle = truth.mean()
    if side.any() and min(truth.min(), lower.min()) > 0 and np.median(upper / lower) > _WIDE_RATIO:
        ax.set(xscale="log", yscale="log")
        ax.axline((middle / 2, middle / 2), (middle, middle), color="black", linewidth=0.8)
    else:
        ax.axline((middle, middle), slope=1, color="black", linewidth=0.8)
    return ax


def survival(
    predictive: Predictive,
    y: Any,
    *,
    sample_weight: Any = None,
    censored: Any = None,
    target: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """The chance of exceeding each value, averaged over the rows, beside Kaplan and Meier's curve.

    Theirs takes no model, and has a grey 90% band. It holds if being censored says nothing of the
    target. Bounds on both sides get Turnbull's curve, with no band.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy(100)
        >>> y, censored = y.clip(upper=1), 1 * (y > 1)
        >>> posterior = pbnn.fit(pbnn.BNN(), X, y, pbnn.GPLimit(), censored=censored)
        >>> ax = pbnn.plot.survival(posterior.predict(X), y, censored=censored)
    """
    predictive, observed, weight, side = _with_targets(
        predictive, y, target, sample_weight, censored
    )
    _require_numbers("survival", observed)
    position, label = chosen_target(observed, target)
    curve = kaplan_meier.estimate(observed.to_numpy()[:, position], side, weight)
    values, shares = curve.values, np.linspace(0, 1, _CURVE_POINTS)
    grid = np.union1d(np.quantile(values, shares), values[0] + shares * np.ptp(values))
    if len(values) <= _CURVE_POINTS:  # so that a count's curve falls in steps
        grid = np.union1d(grid, [*values, *np.nextafter(values[1:], -np.inf)])
    below = predictive.cdf(grid[:, None, None]).reshape(len(grid), len(weight), -1)[..., position]
    ax = axes(ax)
    if curve.std is not None:
        lower, upper = (curve.above + np.outer(stats.norm.interval(_CHANCE), curve.std)).clip(0, 1)
        ax.fill_between(values, lower, upper, step="post", color="0.85", linewidth=0)
    ax.step(values, curve.above, where="post", color="black", linewidth=0.8, label=curve.name)
    ax.plot(grid, 1 - np.average(below, 1, weight), color="C0", label="predicted")
    ax.set(xlabel=label, ylabel="share of rows above", ylim=(-0.02, 1.02))
    ax.locator_params(axis="x", nbins=4)
    if values[0] > 0 and values[-1] > _LONG_TAIL * np.median(values):
        ax.set_xscale("log")
    ax.legend(fontsize="small")
    return ax


def _pit_values(rows: _Rows, target: Any) -> np.ndarray:
    position, _ = chosen_target(rows.observed, target)
    observed = rows.observed.fillna(1.0)  # gaps in the other targets, whose values are not used
    below, upto = (
        rows.predictive.cdf(values).reshape(observed.shape)[:, position]
        for values in (np.nextafter(observed, -np.inf), observed)
    )
    # A count's probability is a span, and so is a bound's. A point drawn within it is uniform if
    # the fit is calibrated.
    below, upto = np.where(rows.side < 0, 0.0, below), np.where(rows.side > 0, 1.0, upto)
    return below + (upto - below) * np.random.default_rng(0).random(len(below))


def pit(
    predictive: Predictive,
    y: Any,
    *,
    sample_weight: Any = None,
    censored: Any = None,
    target: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """A histogram of where each target fell in its predictive distribution.

    A calibrated fit keeps about nine bars in ten inside the grey band. A U means intervals that
    are too narrow, and a hump intervals that are too wide. A censored row is placed at random in
    its tail, so many of them flatten the picture.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy(100)
        >>> posterior = pbnn.fit(pbnn.BNN(), X[:50], y[:50], pbnn.GPLimit())
        >>> ax = pbnn.plot.pit(posterior.predict(X[50:]), y[50:])
    """
    rows = _with_targets(predictive, y, target, sample_weight, censored)
    _require_numbers("pit", rows.observed)
    values, ax, edges = _pit_values(rows, target), axes(ax), np.linspace(0, 1, _BINS + 1).tolist()
    band = stats.binom.interval(_CHANCE, round(rows.weight.sum()), 1 / _BINS)
    ax.axhspan(*band, color="0.88", zorder=0)
    ax.hist(values, edges, weights=rows.weight, color="C0", alpha=0.7, edgecolor="white")
    ax.set(xlabel="predictive probability below the target", ylabel="rows", xlim=(0, 1))
    return ax


def reliability(
    predictive: Predictive,
    y: Any,
    *,
    sample_weight: Any = None,
    censored: Any = None,
    target: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Accuracy against confidence for classes, or coverage against level for numbers.

    The grey bars hold 90% of what a calibrated fit would show on this many rows.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy(100)
        >>> posterior = pbnn.fit(pbnn.BNN(), X[:50], y[:50], pbnn.GPLimit())
        >>> ax = pbnn.plot.reliability(posterior.predict(X[50:]), y[50:])
    """
    predictive, observed, weight, _ = shown = _with_targets(
        predictive, y, target, sample_weight, censored
    )
    if has_labels(observed):
        probs, position = predictive.probs, 0
        if not classes_of(observed):
            position, _ = chosen_target(observed, target)
            probs = np.column_stack([1 - probs[:, position], probs[:, position]])
        is_right = probs.argmax(1) == observed.iloc[:, position].cat.codes.to_numpy()
        bins = np.minimum((probs.max(1) * _BINS).astype(int), _BINS - 1)
        total, squares, claimed, found = (
            np.bincount(bins, weight * one)[np.unique(bins)]
            for one in (1, weight, probs.max(1), is_right)
        )
        rows, claimed, found = (total**2 / squares).round(), claimed / total, found / total
        labels = ("predicted probability of the label", "share of labels that were right")
    else:
        values, claimed = _pit_values(shown, target), np.linspace(0.1, 0.9, 9)
        found = np.average(abs(values - 0.5)[:, None] <= claimed / 2, 0, weight)
        rows = np.full(len(claimed), round(weight.sum()))
        labels = ("level of the interval", "share of targets inside")
    ax = axes(ax)
    lower, upper = stats.binom.interval(_CHANCE, rows, claimed.clip(0, 1))
    ax.vlines(claimed, lower / rows, upper / rows, color="0.85", linewidth=6)
    ax.plot([0, 1], [0, 1], color="black", linewidth=0.8)
    ax.plot(claimed, found, "o-")
    ax.set(xlabel=labels[0], ylabel=labels[1], xlim=(0, 1.02), ylim=(-0.02, 1.02))
    return ax
