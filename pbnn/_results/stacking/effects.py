"""The members' slopes, and their functions of a tensor, pooled."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from pbnn._data.new_rows import NewRows
from pbnn._results import effects
from pbnn._results.differentiable import MeanDraws
from pbnn._results.effects import Gradient
from pbnn._results.parts import Part, allotted

_MIN_DRAWS = 32  # that a member is asked for, so that each of its Gaussians has some


def gradient(parts: Sequence[Part], rows: NewRows) -> Gradient:
    """Against the columns that are inputs of every member."""
    each = [effects.gradient(part.approximation, rows.as_read_by(part.outline)) for part in parts]
    columns, classes = each[0].mean.columns, rows.outline.targets.classes
    for one in each:
        columns = columns[columns.isin(one.mean.columns)]
    if len(classes) > 2:
        columns = pd.MultiIndex.from_product([list(classes), columns.unique(level=1)])
    # Of two classes, a member gives the slope of its own second one.
    signs = [-1 if len(classes) == 2 and not isinstance(one.order, slice) else 1 for one in parts]
    means = np.array([sign * one.mean[columns] for sign, one in zip(signs, each, strict=True)])
    stds, weights = np.array([one.std[columns] for one in each]), [part.weight for part in parts]
    mean = np.tensordot(weights, means, 1)
    std = np.sqrt(np.tensordot(weights, stds**2 + (means - mean) ** 2, 1))
    return Gradient(*(pd.DataFrame(one, rows.index, columns) for one in (mean, std)))


class PooledMeanDraws:
    """What `Stack.to_torch` returns: `MeanDraws`, with each member's share of the draws."""

    def __init__(self, parts: Sequence[Part], draws: int) -> None:
        self._members = [
            (MeanDraws(part.approximation, max(count, _MIN_DRAWS)), count, part.order)
            for part, count in allotted(parts, draws)
        ]

    @property
    def outputs(self) -> int:
        """The number of targets or classes."""
        return self._members[0][0].outputs

    def __call__(self, X: Tensor) -> tuple[Tensor, Tensor]:
        means, variances = [], []
        for function, count, order in self._members:
            mean, variance = function(X)
            chosen = torch.arange(count, device=mean.device) * len(mean) // count
            means.append(mean[chosen][..., order])
            variances.append(variance[chosen][..., order])
        return torch.cat(means), torch.cat(variances)
