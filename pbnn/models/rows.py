"""Rows as one value, whether a model is fitted to them or predicts at them."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from pbnn import _limits
from pbnn._data import TargetEncoder
from pbnn._data.new_rows import NewRows
from pbnn._data.qualifiers import Qualifiers
from pbnn._data.training import TrainingData


@dataclass(frozen=True, eq=False)
class Rows:
    """All that is known of some rows, in float64 and the model's units.

    Every field has the rows along its first axis, so they are picked and moved together, and all
    reach the likelihood. An optional one is None if it would change nothing.
    """

    x: Tensor
    y: Tensor  # (rows, targets), or the position of each row's class; (rows, 0) if unobserved
    _: KW_ONLY
    # Known before the targets are: (rows, 1) each.
    exposure: Tensor | None = None
    trials: Tensor | None = None
    group: Tensor | None = None  # rows that share one are left out together, as in `clusters.py`
    # Of the observed targets: (rows, targets) each.
    weight: Tensor | None = None  # zero where a target was not measured
    known_variance: Tensor | None = None
    censored: Tensor | None = None  # −1 at most y, 0 exactly y, 1 at least y

    @classmethod
    def at(cls, features: Tensor | np.ndarray, known: Mapping[str, Any] | None = None) -> Self:
        """Rows to predict at, from their encoded inputs and the values of each role."""
        x = torch.as_tensor(features)
        others = {role: torch.as_tensor(one).to(x) for role, one in (known or {}).items()}
        return cls(x, x.new_empty(len(x), 0), **others)

    @classmethod
    def new(cls, rows: NewRows) -> Self:
        return cls.at(rows.features, rows.known)

    @classmethod
    def of(cls, training: TrainingData, device: torch.device) -> Self:
        rows = cls.at(training.features, training.known)
        return rows.observed(training.targets, training.observed, training.qualifiers).to(device)

    def grouped(self, training: TrainingData) -> Self:
        """All the rows of `training`, ready for some to be left out."""
        if (clusters := training.clusters) is None:
            return self
        return replace(self, group=torch.from_numpy(clusters[:, None]).to(self.x))

    @property
    def clusters(self) -> np.ndarray | None:
        return None if self.group is None else self.group[:, 0].long().cpu().numpy()

    def observed(self, targets: TargetEncoder, values: np.ndarray, given: Qualifiers) -> Self:
        """With these targets, which are in the user's units."""
        y, weight, variance = targets.standardise(values), given.sample_weight, None
        if (gaps := ~np.isfinite(y).reshape(len(y), -1)).any():
            weight = ~gaps * (1.0 if weight is None else weight)
            y = np.where(np.isfinite(y), y, 0.0)
        if given.y_std is not None:  # through the tangent of any transform
            variance = np.where(gaps, 0.0, given.y_std * np.exp(targets.log_slope(values))) ** 2
        parts = {"y": y, "weight": weight, "known_variance": variance, "censored": given.censored}
        return self._with({k: torch.from_numpy(v) for k, v in parts.items() if v is not None})

    def unobserved(self) -> Self:
        """As they were before their targets were seen."""
        y = self.x.new_empty(len(self), 0)
        return replace(self, y=y, weight=None, known_variance=None, censored=None)

    def __len__(self) -> int:
        return len(self.x)

    def _with(self, fields: dict[str, Tensor]) -> Self:
        return type(self)(**(vars(self) | fields))

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return self._with({k: change(v) for k, v in vars(self).items() if v is not None})

    def __getitem__(self, rows: Tensor | np.ndarray | slice) -> Self:
        return self._map(lambda part: part[rows])

    def chunks(self, values_per_row: int) -> list[Self]:
        """Parts small enough that work on each keeps the memory flat."""
        parts = _limits.chunks(len(self), values_per_row)
        return [self] if len(parts) == 1 else [self[rows] for rows in parts]

    def to(self, target: torch.device | torch.dtype) -> Self:
        return self._map(lambda part: part.to(target))

    @property
    def is_exact(self) -> bool:
        """Whether each target is a value with no error of its own, whatever its weight."""
        return self.known_variance is None and self.censored is None

    @property
    def is_plain(self) -> bool:
        return self.is_exact and self.weight is None

    @property
    def cell_weights(self) -> Tensor:
        return torch.ones_like(self.y).view(len(self), -1) if self.weight is None else self.weight

    @property
    def total_weight(self) -> float:
        """The number of rows that these stand for."""
        return len(self) if self.weight is None else float(self.weight.amax(1).sum())


def weighted_variance(values: Tensor, weights: Tensor) -> Tensor:
    """Of each column; zero for one with no weight."""
    shares = weights / weights.sum(0).clamp(min=1e-300)
    return (shares * (values - (shares * values).sum(0)).square()).sum(0)
