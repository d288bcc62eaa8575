"""Predictions at several rows together, in the user's units."""

import numpy as np
import torch
from torch import Tensor

from pbnn import _checks
from pbnn._data.new_rows import COMPLETIONS, NewRows
from pbnn._isolation import CPU, torch_defaults
from pbnn._results.approximation import Approximation, Sample
from pbnn._results.completions import completed
from pbnn.models.bound import BoundModel
from pbnn.models.outputs import Points
from pbnn.models.rows import Rows

_POINTS = 2_048  # that stand in for a Gaussian over all the rows
_COPIES = 10  # of a covariance matrix, that finding it can take


def checked_size(model: BoundModel, rows: NewRows, count: int) -> NewRows:
    """The rows, unless this many functions at them would not fit in memory."""
    completions = COMPLETIONS * rows.features[0].size * bool(rows.unknown.any())
    values = len(rows) * max(count * model.network.width, completions)
    _checks.storable(f"{count:,} functions at {len(rows):,} rows", values, "Ask for fewer.")
    return rows


def functions(model: BoundModel, sample: Sample, rows: NewRows, seed: int = 0) -> Tensor:
    """The outputs, (draws, rows, outputs). Unknown inputs differ from draw to draw."""
    checked_size(model, rows, count := len(sample.beta))
    parts = completed(rows, CPU, np.random.default_rng(seed))[:count]
    if len(parts) == 1:
        return sample.functions(parts[0][0])
    f = torch.empty(count, len(rows), model.network.width, dtype=torch.float64)
    for x, draws in parts:
        f[draws] = sample.functions(x, draws)
    return f


def given_points(model: BoundModel, points: Points, sets: Rows) -> tuple[Tensor, Tensor]:
    """The means and variances at points of `Approximation.joint`: (points, sets, rows, ...).

    Each field of `sets` is (sets, rows, ...), or broadcasts to that.
    """
    f = points.f.unflatten(-1, (-1, model.network.width))
    return model.likelihood.restored_moments(f, points.beta[:, None], sets)


@torch_defaults()
@torch.no_grad()
def joint_sample(approximation: Approximation, rows: NewRows, count: int, seed: int) -> np.ndarray:
    """Simulated targets, (count, rows, ...), each from one function for all the rows."""
    model = approximation.model
    draws = approximation.sample(count, torch.Generator().manual_seed(seed))
    f, rng = functions(model, draws, rows, seed), np.random.default_rng((seed, 1))
    y = model.likelihood.simulate(f, draws.beta[:, None], Rows.new(rows), rng)
    return model.targets.answered(model.targets.restore(y))


@torch_defaults()
@torch.no_grad()
def covariance(approximation: Approximation, rows: NewRows) -> np.ndarray:
    """The covariance of the targets' means between rows: (rows, rows, targets)."""
    model, side = approximation.model, len(rows) * approximation.model.network.width
    remedy = "Take fewer rows, or use sample(n, joint=True)."
    _checks.storable(f"The covariance of {len(rows):,} rows", _COPIES * side**2, remedy)
    count, first, second, origin = 0, torch.zeros(()), torch.zeros(()), None
    for x, draws in completed(rows, CPU, np.random.default_rng(0)):
        mixture = approximation.joint(x[None], draws)
        if len(mixture.mean):
            sets = Rows.at(x[None], rows.known)
            means = given_points(model, mixture.matched(_POINTS), sets)[0][:, 0].permute(2, 1, 0)
            if origin is None:  # sums of squares about zero would lose their digits
                origin = means.mean(-1, keepdim=True)
            means, count = means - origin, count + means.shape[-1]
            first, second = first + means.sum(-1, keepdim=True), second + means @ means.mT
    return (second / count - first @ first.mT / count**2).permute(1, 2, 0).numpy()
