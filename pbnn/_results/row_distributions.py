"""What a kind of prediction computes. All that `Predictive` offers follows from these members."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np

from pbnn._data import TargetEncoder
from pbnn._data.new_rows import NewRows
from pbnn._data.qualifiers import Qualifiers


class RowDistributions(ABC):
    """Arguments and results are in the user's units: (rows, targets), or (rows,) for classes."""

    def __init__(self, rows: NewRows, targets: TargetEncoder) -> None:
        self._rows, self._targets = rows, targets

    def __len__(self) -> int:
        return len(self._rows)

    @abstractmethod
    def _at(self, positions: np.ndarray) -> Self:
        """The predictions at some of the rows."""

    @abstractmethod
    def _has_density(self, gaps: np.ndarray) -> np.ndarray:
        """For each row, whether it can be scored with these of its targets missing."""

    @abstractmethod
    def _log_prob(self, observed: np.ndarray, given: Qualifiers) -> np.ndarray:
        """The log density of each row's measured targets, times its weight."""

    @abstractmethod
    def _sample(self, count: int, seed: int, is_joint: bool) -> np.ndarray:
        """Simulated targets or labels, with the draws along a first axis."""

    @property
    @abstractmethod
    def _moments(self) -> np.ndarray:
        """The mean, the epistemic variance and the aleatoric variance: (3, rows, targets)."""

    @abstractmethod
    def _covariance(self) -> np.ndarray:
        """The mean's covariance between rows: (rows, rows, targets)."""

    @abstractmethod
    def _cdf(self, values: np.ndarray) -> np.ndarray:
        """At one value a cell, or at several: (..., rows, targets)."""

    @abstractmethod
    def _quantiles(self, levels: list[float]) -> np.ndarray:
        """Quantiles of a new observation: (levels, rows, targets)."""

    @abstractmethod
    def _mean_quantiles(self, levels: list[float]) -> np.ndarray:
        """Quantiles of each target's mean, or of each class's probability: (levels, rows, ...)."""

    @abstractmethod
    def _pit_and_crps(self, observed: np.ndarray, given: Qualifiers) -> np.ndarray:
        """P(Y < y), P(Y ≤ y) and the CRPS: (3, rows, targets)."""

    @property
    @abstractmethod
    def _probs(self) -> np.ndarray: ...

    @abstractmethod
    def _mutual_information(self) -> np.ndarray: ...

    def _mean(self) -> np.ndarray:
        return self._moments[0].copy()

    def _std(self, epistemic: bool = True, aleatoric: bool = True) -> np.ndarray:
        return np.sqrt(self._moments[[False, epistemic, aleatoric]].sum(0))

    def _mean_and_std(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each target, or of each class's indicator, in an order that every fit shares."""
        if self._targets.kind == "class":
            probs = self._probs[:, np.argsort([str(label) for label in self._targets.classes])]
            return probs, np.sqrt(probs * (1 - probs).clip(0))
        return self._mean(), self._std()
