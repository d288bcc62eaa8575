"""What the likelihoods of counts share: a log link, and an exposure."""

import math
from abc import abstractmethod

import numpy as np
import torch
from torch import Tensor

from pbnn import _checks
from pbnn._data.outline import TargetSizes
from pbnn._data.roles import Roles
from pbnn._data.targets import TargetSettings
from pbnn.models.likelihoods.built_in import BuiltInLikelihood, ClosedForms
from pbnn.models.likelihoods.links import LogLink, Predicted
from pbnn.models.likelihoods.parameters import Spread
from pbnn.models.rows import Rows

MAX_LOG_RATE = 34.0  # beyond it, floats no longer tell neighbouring counts apart
_NO_EXPOSURE = 1e-30  # stands for zero in a logarithm, so that a count of zero there costs nothing


class CountLikelihood(BuiltInLikelihood):
    """When standardising, its outputs are relative to the log of the mean rate."""

    target_kind = "count"
    exposure: str | None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("exposure", _checks.column)

    @property
    def _roles(self) -> Roles:
        return {} if self.exposure is None else {"exposure": self.exposure}

    def _target_settings(self, standardize: bool, transform: str | None) -> TargetSettings:
        settings = super()._target_settings(standardize, transform)
        return settings._replace(offset=_log_mean, has_ceiling=True)


def _log_mean(rates: np.ndarray, weights: np.ndarray) -> float:
    return float(np.log((weights @ rates + 0.5) / weights.sum()))


def log_exposure(rows: Rows) -> Tensor | float:
    exposure = rows.exposure
    return 0.0 if exposure is None else exposure.where(exposure > 0, _NO_EXPOSURE).log()


class LogRate(ClosedForms):
    """Each target's mean is its link's rate, times any exposure of the row."""

    likelihood: CountLikelihood
    _is_cellwise = _is_log_concave = True  # up to the ceiling, which no count is near

    def _declare(self, sizes: TargetSizes) -> list[Predicted | Spread]:
        ceilings = self.targets.ceilings or [math.inf] * len(self.targets.offsets)
        self._link = LogLink(self.targets.offsets, [math.log(one) for one in ceilings])
        return [Predicted("rate", self._link, self.targets.names)]

    def _log_exposure(self, rows: Rows) -> Tensor | float:
        assert (rows.exposure is None) == (self.likelihood.exposure is None)
        return log_exposure(rows)

    def log_rate(self, f: Tensor, rows: Rows) -> Tensor:
        """Of the mean count at each row's own exposure."""
        return self._link.log_rate(f) + self._log_exposure(rows)

    def rate(self, f: Tensor, rows: Rows) -> Tensor:
        rate = self.log_rate(f, rows).clamp(max=MAX_LOG_RATE).exp()
        return rate if rows.exposure is None else rate * (rows.exposure > 0)

    @abstractmethod
    def log_prob_of_zero(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        """(..., rows, targets)."""

    @property
    def constants(self) -> list[float]:
        """Of the kernel: each target's offset, and then the log of each one's ceiling."""
        return [*self._link.offsets, *self._link.log_ceilings]

    def planes(self, rows: Rows) -> list[Tensor]:
        return [*super().planes(rows), torch.zeros_like(rows.y) + self._log_exposure(rows)]
