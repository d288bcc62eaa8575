"""What the inputs do to the predicted mean: its slopes, and how far shuffling each moves it."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from pbnn._data.new_rows import NewRows
from pbnn._data.training import TrainingData
from pbnn._errors import InputError
from pbnn._isolation import CPU
from pbnn._results import joint, moments
from pbnn._results.approximation import Approximation
from pbnn._results.completions import completed, row_chunks
from pbnn.models.rows import Rows

_STEP = 1e-3  # of a central difference, each way, in the feature's standard deviations
_MIN_STEP_SHARE = 0.02  # next to a bin's knot, the other side keeps this much, against rounding
_POINTS = 128  # that stand in for the Gaussian at a pair of rows
_ROWS, _DRAWS = 500, 200  # over which the importance is averaged, so that its cost is bounded
_TAIL = 0.05  # left out at each end of the importance's bounds
_JOINT_ROWS = 64  # that those bounds use, since a GP's joint draw takes the square of the rows


class Gradient(NamedTuple):
    """Slopes of the predicted mean, in units of y for one unit of each column.

    Both are frames of rows by numeric columns. With several targets, or more than two classes,
    the columns have two levels: `gradient.mean["yield"]` is one target's frame.
    """

    mean: pd.DataFrame
    std: pd.DataFrame


def gradient(approximation: Approximation, rows: NewRows) -> Gradient:
    """By central differences, which are taken within each draw."""
    model = approximation.model
    used = zip(model.inputs.used, model.inputs.spans, strict=True)
    numbers = [(column, span.start) for column, span in used if column.kind == "number"]
    if not numbers:
        raise InputError("gradient needs a fit to a table with a column of numbers.")
    names = list(model.targets.classes or model.targets.names)
    found = np.empty((2, len(rows), len(names), len(numbers)))
    for position, (column, at) in enumerate(numbers):
        step = _STEP * (rows.outline.feature_spreads[at] or 1.0)
        for some in row_chunks(rows, 4 * approximation.values_per_row):
            slopes, known = [], {role: one[some, None] for role, one in rows.known.items()}
            for x, draws in completed(rows[some], CPU):
                pairs, values = x[:, None].repeat(1, 2, 1), x[:, at].numpy()
                steps = np.array([[-step, step]])
                if binning := model.network.binning:  # the slope jumps at a knot, so stop short
                    room = binning.around(at, values) - values[:, None]
                    half = np.abs(room).min(1, keepdims=True).clip(_MIN_STEP_SHARE * step, step)
                    steps = (half * [-1, 1]).clip(room[:, :1], room[:, 1:])
                pairs[..., at] += torch.from_numpy(steps)
                mixture = approximation.joint(pairs, draws)
                means, _ = joint.given_points(
                    model, mixture.matched(_POINTS), Rows.at(pairs, known)
                )
                chain = column.slope(values)[:, None] / np.diff(steps)
                slopes.append(means.diff(dim=2)[:, :, 0].numpy() * chain)
            every = np.concatenate(slopes)
            found[0, some, :, position], found[1, some, :, position] = every.mean(0), every.std(0)
    columns = pd.Index([column.name for column, _ in numbers])
    if len(names) == 1 or len(model.targets.classes) == 2:
        return Gradient(*(pd.DataFrame(part[:, -1], rows.index, columns) for part in found))
    levels = pd.MultiIndex.from_product([names, columns])
    return Gradient(
        *(pd.DataFrame(one.reshape(len(rows), -1), rows.index, levels) for one in found)
    )


def importance(approximation: Approximation, training: TrainingData) -> pd.DataFrame:
    model, inputs, rng = approximation.model, approximation.model.inputs, np.random.default_rng(0)
    if not inputs.columns:
        raise InputError("importance needs a fit to a table, whose inputs are columns.")
    weights = training.qualifiers.row_weights(training.observed)
    order = rng.permutation(len(training.rows))
    shares = np.cumsum(np.ones(len(order)) if weights is None else weights[order])
    chosen = order[np.searchsorted(shares / shares[-1], (np.arange(_ROWS) + 0.5) / _ROWS)]
    rows = Rows.at(training.features, training.known)[chosen]
    x, partners = rows.x, rng.permutation(_ROWS)
    sample, found = approximation.sample(_DRAWS, torch.Generator().manual_seed(0)), {}
    # Several targets have no unit in common but their own spreads.
    is_mixed = len(model.targets.names) > 1 and not model.targets.has_labels
    spreads = np.nanstd(training.observed, axis=0) if is_mixed else 1.0
    units, before = np.where(spreads, spreads, 1.0), _means(approximation, rows)
    for column, span in zip(inputs.used, inputs.spans, strict=True):
        shuffled = x.clone()
        shuffled[:, span] = x[partners, span]
        if not len(changed := (shuffled != x).any(1).nonzero()[:, 0]):
            continue
        moved = replace(rows, x=shuffled)[changed]
        moves = (_means(approximation, moved) - before[changed.numpy()]) / units
        size = float(np.sqrt(np.square(moves).sum() / before.size))
        some = changed[:_JOINT_ROWS]
        both = replace(rows[some.repeat(2)], x=torch.cat([x[some], shuffled[some]]))
        means, _ = model.likelihood.restored_moments(
            sample.functions(both.x), sample.beta[:, None], both
        )
        old, new = means.chunk(2, dim=1)
        lower, upper = _relative_bounds(((new - old).numpy() / units).reshape(_DRAWS, -1))
        found[column.name] = size, lower * size, upper * size
    table = pd.DataFrame.from_dict(found, "index", columns=["importance", "lower", "upper"])
    table = table.reindex([one.name for one in inputs.columns if not one.role], fill_value=0.0)
    return table.sort_values("importance", ascending=False, kind="stable")


def _means(approximation: Approximation, every: Rows) -> np.ndarray:
    """The predicted mean of each target, or each class's probability."""
    chains, draws = approximation.export_shape(None)
    thinned = slice(None, None, -(-chains * draws // _DRAWS))
    model, means = approximation.model, []
    for rows in every.chunks(approximation.values_per_row):
        outputs = approximation.outputs(rows.x, thinned)
        if model.targets.kind == "class":
            means.append(model.likelihood.predictive_class_log_probs(outputs, rows).exp())
        else:
            means.append(moments.of_mixture(model, outputs, rows)[0])
    return torch.cat(means).numpy()


def _relative_bounds(moves: np.ndarray) -> tuple[float, float]:
    """Bounds on the size of the draws' changes, as multiples of the size of their mean change.

    Uncertainty alone makes each draw change a little, even with a column that has no effect. So
    the lower bound counts only the part of a change that lies along the mean one.
    """
    mean = moves.mean(0)
    square = float(mean @ mean) or 1.0
    lower = np.quantile(moves @ mean / square, _TAIL)
    upper = np.quantile(np.sqrt(np.square(moves).sum(1) / square), 1 - _TAIL)
    return float(np.clip(lower, 0, 1)), float(max(upper, 1))
