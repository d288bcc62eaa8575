"""The rows that a model is fitted to."""

from dataclasses import dataclass
from typing import Self

import pyro
import torch
from torch import Tensor

from pbnn import _limits
from pbnn._data.training import TrainingData
from pbnn.models.likelihoods import Likelihood


@dataclass(frozen=True, eq=False)
class Observations:
    """Inputs and targets, in float64 and the model's units.

    Every engine meets the targets through these methods, so that what qualifies an observation
    is applied in one place. f is the network's output at `x`: (..., rows, outputs).
    """

    x: Tensor
    y: Tensor  # (rows, targets), or the position of each row's class

    @classmethod
    def of(cls, training: TrainingData, device: torch.device) -> Self:
        y = training.targets.standardise(training.observed)
        return cls(torch.from_numpy(training.features).to(device), torch.from_numpy(y).to(device))

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return type(self)(self.x[rows], self.y[rows])

    def chunks(self, values_per_row: int) -> list[Self]:
        """Parts small enough that work on each keeps the memory flat."""
        return [self[rows] for rows in _limits.chunks(len(self), values_per_row)]

    def to(self, target: torch.device | torch.dtype) -> Self:
        return type(self)(self.x.to(target), self.y.to(target))

    def observe(self, likelihood: Likelihood, f: Tensor) -> Tensor:
        """The Pyro site `y`."""
        distribution = likelihood.distribution(f)
        return pyro.sample("y", distribution, obs=likelihood.as_event(self.y, distribution))

    def log_likelihood(self, likelihood: Likelihood, f: Tensor) -> Tensor:
        """Of each row: (..., rows)."""
        return likelihood.log_prob(f, self.y)

    def curvature_root(self, likelihood: Likelihood, f: Tensor) -> Tensor:
        """R for each row, such that R Rᵀ is its Fisher information about f."""
        return likelihood.curvature_root(f)

    def noise_squares(self, likelihood: Likelihood, f: Tensor) -> Tensor:
        """The sum of squares that each target adds to the update of its noise."""
        return likelihood.noise_squares(f, self.y).sum(0)
