"""Predictions against what was then observed."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy import stats

from pbnn import Predictive
from pbnn._errors import InputError, counted, warn
from pbnn.plot.axes import axes, centre_of, check_kind, chosen_target, classes_of, has_labels

_BINS = 10  # of probability
_CHANCE = 0.9  # the grey bands hold this share of what a calibrated fit would give
_MAX_BARS = 400  # rows drawn with their intervals; more would hide each other


def _with_targets(predictive: Predictive, y: Any, target: Any) -> tuple[Predictive, pd.DataFrame]:
    """The predictions and the targets, at the rows that have the one to be plotted."""
    check_kind(predictive, Predictive)
    observed = predictive.observed(y)
    position = 0 if classes_of(observed) else chosen_target(observed, target)[0]
    known = observed.iloc[:, position].notna().to_numpy()
    if known.all():
        return predictive, observed
    if not known.any():
        raise InputError("No row of y has a value to plot.")
    rows, name = counted((~known).sum(), "row"), observed.columns[position]
    if observed.shape[1] > 1:
        warn(f"{rows} with no {name!r}, left out of its pictures.")
    else:
        warn(f"{rows} with no target, left out of the scores.")
    return predictive.take(known), observed[known]


def _require_numbers(plot: str, observed: pd.DataFrame) -> None:
    if has_labels(observed):
        raise InputError(
            f"{plot} applies to numbers, and this fit predicts classes. Use reliability()."
        )


def predicted_vs_observed(
    predictive: Predictive,
    y: Any,
    *,
    level: float = 0.9,
    target: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Each row's predictive mean and interval against its target.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy(100)
        >>> posterior = pbnn.fit(pbnn.BNN(), X[:50], y[:50], pbnn.GPLimit())
        >>> ax = pbnn.plot.predicted_vs_observed(posterior.predict(X[50:]), y[50:])
    """
    predictive, observed = _with_targets(predictive, y, target)
    _require_numbers("predicted_vs_observed", observed)
    position, label = chosen_target(observed, target)
    rows = slice(None, None, 1 + len(observed) // _MAX_BARS)
    shown, truth = predictive.take(rows), observed.to_numpy()[rows, position]
    centres, name = centre_of(shown)
    mean, lower, upper = (
        part.reshape(len(shown), -1)[:, position] for part in (centres, *shown.interval(level))
    )
    ax = axes(ax)
    ax.vlines(truth, lower, upper, color="C0", alpha=0.3, label=f"{level:.0%} interval")
    ax.plot(truth, mean, ".", color="C0", label=name)
    ax.axline((truth.mean(), truth.mean()), slope=1, color="black", linewidth=0.8)
    ax.set(xlabel=f"observed {label}", ylabel=f"predicted {label}")
    ax.locator_params(nbins=4)  # prices' labels are long
    return ax


def _pit_values(predictive: Predictive, observed: pd.DataFrame, target: Any) -> np.ndarray:
    position, _ = chosen_target(observed, target)
    observed = observed.fillna(1.0)  # gaps in the other targets, whose values are not used
    below, upto = (
        predictive.cdf(values).reshape(observed.shape)[:, position]
        for values in (np.nextafter(observed, -np.inf), observed)
    )
    # A count's probability is a span; a point drawn within it is uniform if the fit is calibrated.
    return below + (upto - below) * np.random.default_rng(0).random(len(below))


def pit(predictive: Predictive, y: Any, *, target: Any = None, ax: Axes | None = None) -> Axes:
    """A histogram of where each target fell in its predictive distribution.

    A calibrated fit keeps about nine bars in ten inside the grey band. A U means intervals that
    are too narrow, and a hump intervals that are too wide.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy(100)
        >>> posterior = pbnn.fit(pbnn.BNN(), X[:50], y[:50], pbnn.GPLimit())
        >>> ax = pbnn.plot.pit(posterior.predict(X[50:]), y[50:])
    """
    predictive, observed = _with_targets(predictive, y, target)
    _require_numbers("pit", observed)
    values, ax = _pit_values(predictive, observed, target), axes(ax)
    ax.axhspan(*stats.binom.interval(_CHANCE, len(values), 1 / _BINS), color="0.88", zorder=0)
    ax.hist(values, np.linspace(0, 1, _BINS + 1).tolist(), color="C0", alpha=0.7, edgecolor="white")
    ax.set(xlabel="predictive probability below the target", ylabel="rows", xlim=(0, 1))
    return ax


def reliability(
    predictive: Predictive, y: Any, *, target: Any = None, ax: Axes | None = None
) -> Axes:
    """Accuracy against confidence for classes, or coverage against level for numbers.

    The grey bars hold 90% of what a calibrated fit would show on this many rows.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy(100)
        >>> posterior = pbnn.fit(pbnn.BNN(), X[:50], y[:50], pbnn.GPLimit())
        >>> ax = pbnn.plot.reliability(posterior.predict(X[50:]), y[50:])
    """
    predictive, observed = _with_targets(predictive, y, target)
    if has_labels(observed):
        probs, position = predictive.probs, 0
        if not classes_of(observed):
            position, _ = chosen_target(observed, target)
            probs = np.column_stack([1 - probs[:, position], probs[:, position]])
        is_right = probs.argmax(1) == observed.iloc[:, position].cat.codes.to_numpy()
        table = pd.DataFrame({"claimed": probs.max(1), "found": is_right})
        bins = table.groupby(np.minimum((probs.max(1) * _BINS).astype(int), _BINS - 1))
        rows, (claimed, found) = bins.size().to_numpy(), bins.mean().to_numpy().T
        labels = ("predicted probability of the label", "share of labels that were right")
    else:
        values, claimed = _pit_values(predictive, observed, target), np.linspace(0.1, 0.9, 9)
        found = (abs(values - 0.5)[:, None] <= claimed / 2).mean(0)
        rows = np.full(len(claimed), len(values))
        labels = ("level of the interval", "share of targets inside")
    ax = axes(ax)
    lower, upper = stats.binom.interval(_CHANCE, rows, claimed.clip(0, 1))
    ax.vlines(claimed, lower / rows, upper / rows, color="0.85", linewidth=6)
    ax.plot([0, 1], [0, 1], color="black", linewidth=0.8)
    ax.plot(claimed, found, "o-")
    ax.set(xlabel=labels[0], ylabel=labels[1], xlim=(0, 1.02), ylim=(-0.02, 1.02))
    return ax
