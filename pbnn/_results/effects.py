"""What the inputs do to the predicted mean: its slopes, and how far shuffling each moves it."""

from collections.abc import Sequence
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
from pbnn._results.parts import Part, allotted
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


def importance(parts: Sequence[Part], training: TrainingData) -> pd.DataFrame:
    """Of the inputs of `training`, whose rows all the parts were fitted to."""
    inputs, targets, rng = training.inputs, training.targets, np.random.default_rng(0)
    if not inputs.columns:
        raise InputError("importance needs a fit to a table, whose inputs are columns.")
    weights = training.qualifiers.row_weights(training.observed)
    order = rng.permutation(len(training.rows))
    shares = np.cumsum(np.ones(len(order)) if weights is None else weights[order])
    chosen = order[np.searchsorted(shares / shares[-1], (np.arange(_ROWS) + 0.5) / _ROWS)]
    partners, draws = rng.permutation(_ROWS), dict(allotted(parts, _DRAWS))
    each = [_Shuffler(part, chosen, partners, draws.get(part, 1)) for part in parts]
    # Several targets have no unit in common but their own spreads.
    is_mixed = len(targets.names) > 1 and not targets.has_labels
    spreads = np.nanstd(training.observed, axis=0) if is_mixed else 1.0
    units, found = np.where(spreads, spreads, 1.0), {}
    for column, span in zip(inputs.used, inputs.spans, strict=True):
        x = training.features[chosen, span]
        if not len(changed := np.flatnonzero((x != x[partners]).any(1))):
            continue
        moves, by_draw = zip(*(one.moves(column.name, changed) for one in each), strict=True)
        move = np.tensordot([part.weight for part in parts], moves, 1) / units
        size = float(np.sqrt(np.square(move).sum() / (_ROWS * move.shape[1])))
        every = np.concatenate(by_draw) / units
        lower, upper = _relative_bounds(every.reshape(len(every), -1))
        found[column.name] = size, lower * size, upper * size
    table = pd.DataFrame.from_dict(found, "index", columns=["importance", "lower", "upper"])
    table = table.reindex([one.name for one in inputs.columns if not one.role], fill_value=0.0)
    return table.sort_values("importance", ascending=False, kind="stable")


class _Shuffler:
    """One part's predictions at some training rows, as each takes a column from its partner."""

    def __init__(self, part: Part, chosen: np.ndarray, partners: np.ndarray, draws: int) -> None:
        self._part, self._partners, training = part, partners, part.training
        self._rows = Rows.at(training.features, training.known)[chosen]
        self._sample = part.approximation.sample(draws, torch.Generator().manual_seed(0))
        self._before, inputs = _means(part.approximation, self._rows), training.inputs
        self._spans = {one.name: span for one, span in zip(inputs.used, inputs.spans, strict=True)}

    def moves(self, column: str, changed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the predicted mean at these rows, and of each draw's at the first few of them."""
        part, rows, sample = self._part, self._rows, self._sample
        x, span = rows.x.clone(), self._spans.get(column, slice(0))  # it may have a role here
        x[:, span] = rows.x[self._partners, span]
        move = _means(part.approximation, replace(rows, x=x)[changed]) - self._before[changed]
        some = changed[:_JOINT_ROWS]
        both = replace(rows[np.tile(some, 2)], x=torch.cat([rows.x[some], x[some]]))
        means, _ = part.approximation.model.likelihood.restored_moments(
            sample.functions(both.x), sample.beta[:, None], both
        )
        old, new = means.chunk(2, dim=1)
        return move[..., part.order], (new - old).numpy()[..., part.order]


def _means(approximation: Approximation, every: Rows) -> np.ndarray:
    """The predicted mean of each target, or each class's probability."""
    chains, draws = approximation.export_shape(None)
    thinned, model = slice(None, None, -(-chains * draws // _DRAWS)), approximation.model
    return torch.cat(
        [
            moments.expected(model, approximation.outputs(rows.x, thinned), rows)
            for rows in every.chunks(approximation.values_per_row)
        ]
    ).numpy()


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
