"""Predictions against what was then observed."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from scipy import stats

from pbnn._posterior import Predictive, _scores
from pbnn.plot._axes import axes, check_kind, chosen_target

_BINS = 10
_MOST_BARS = 400


def predicted_vs_observed(
    predictive: Predictive,
    y: Any,
    *,
    level: float = 0.9,
    target: Any = None,
    ax: Axes | None = None,
) -> Axes:
    """Each row's predictive mean and interval against its target."""
    check_kind(predictive, Predictive)
    predictive._require_numbers("predicted_vs_observed")
    values, known = _scores.observed(predictive, y)
    position, label = chosen_target(predictive._targets, target)
    rows = np.flatnonzero(known)[:: 1 + known.sum() // _MOST_BARS]
    shown = Predictive(predictive._belief, predictive._x[rows].numpy())
    mean, lower, upper = (
        part.reshape(len(rows), -1)[:, position] for part in (shown.mean, *shown.interval(level))
    )
    ax, truth = axes(ax), values[rows, position]
    ax.vlines(truth, lower, upper, color="C0", alpha=0.3, label=f"{level:.0%} interval")
    ax.plot(truth, mean, ".", color="C0", label="mean")
    ax.axline((truth.mean(), truth.mean()), slope=1, color="black", linewidth=0.8)
    ax.set(xlabel=f"observed {label}", ylabel=f"predicted {label}")
    return ax


def _pit_values(predictive: Predictive, y: Any, target: Any) -> np.ndarray:
    values, known = _scores.observed(predictive, y)
    position, _ = chosen_target(predictive._targets, target)
    below, upto = (part[known, position] for part in _scores.probability_span(predictive, values))
    # A count's probability is a span; a point drawn within it is uniform if the fit is calibrated.
    return below + (upto - below) * np.random.default_rng(0).random(len(below))


def pit(predictive: Predictive, y: Any, *, target: Any = None, ax: Axes | None = None) -> Axes:
    """A histogram of where each target fell in its predictive distribution.

    A calibrated fit keeps about nine bars in ten inside the grey band. A U means intervals that
    are too narrow, and a hump intervals that are too wide.
    """
    check_kind(predictive, Predictive)
    predictive._require_numbers("pit")
    values, ax = _pit_values(predictive, y, target), axes(ax)
    ax.axhspan(*stats.binom.interval(0.9, len(values), 1 / _BINS), color="0.88", zorder=0)
    ax.hist(values, np.linspace(0, 1, _BINS + 1).tolist(), color="C0", alpha=0.7, edgecolor="white")
    ax.set(xlabel="predictive probability below the target", ylabel="rows", xlim=(0, 1))
    return ax


def reliability(
    predictive: Predictive, y: Any, *, target: Any = None, ax: Axes | None = None
) -> Axes:
    """Accuracy against confidence for classes, or coverage against level for numbers.

    The grey bars hold 90% of what a calibrated fit would show on this many rows.
    """
    check_kind(predictive, Predictive)
    if predictive._targets.kind == "class":
        rows, claimed, found = _scores.confidence_bins(_scores.per_row(predictive, y))
        labels = ("predicted probability of the label", "share of labels that were right")
    else:
        values, claimed = _pit_values(predictive, y, target), np.linspace(0.1, 0.9, 9)
        found = (abs(values - 0.5)[:, None] <= claimed / 2).mean(0)
        rows = np.full(len(claimed), len(values))
        labels = ("level of the interval", "share of targets inside")
    ax = axes(ax)
    lower, upper = stats.binom.interval(0.9, rows, claimed.clip(0, 1))
    ax.vlines(claimed, lower / rows, upper / rows, color="0.85", linewidth=6)
    ax.plot([0, 1], [0, 1], color="black", linewidth=0.8)
    ax.plot(claimed, found, "o-")
    ax.set(xlabel=labels[0], ylabel=labels[1], xlim=(0, 1.02), ylim=(-0.02, 1.02))
    return ax
