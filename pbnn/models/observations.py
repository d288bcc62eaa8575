"""The rows that a model is fitted to."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pyro
import torch
from pyro.distributions import TorchDistribution
from torch import Tensor

from pbnn import _limits
from pbnn._data import TargetEncoder
from pbnn._data.qualifiers import Qualifiers
from pbnn._data.training import TrainingData
from pbnn.models.likelihoods import Likelihood
from pbnn.models.outputs import OutputMixture
from pbnn.models.quadrature import matrix_root


@dataclass(frozen=True, eq=False)
class Observations:
    """Inputs and targets, in float64 and the model's units.

    Every engine meets the targets through these methods, so that what qualifies an observation
    is applied in one place. f is the network's output at `x`: (..., rows, outputs).
    """

    x: Tensor
    y: Tensor  # (rows, targets), or the position of each row's class
    # Each of these is (rows, targets), or None if it would change nothing.
    weight: Tensor | None = None  # zero where a target was not measured
    known_variance: Tensor | None = None
    censored: Tensor | None = None  # −1 at most y, 0 exactly y, 1 at least y

    @classmethod
    def of(cls, training: TrainingData, device: torch.device) -> Self:
        values = (training.features, training.observed, training.qualifiers)
        return cls.from_values(training.targets, *values).to(device)

    @classmethod
    def from_values(
        cls, targets: TargetEncoder, features: np.ndarray, observed: np.ndarray, given: Qualifiers
    ) -> Self:
        y, weight, variance = targets.standardise(observed), given.sample_weight, None
        if (gaps := ~np.isfinite(y).reshape(len(y), -1)).any():
            weight = ~gaps * (1.0 if weight is None else weight)
            y = np.where(np.isfinite(y), y, 0.0)
        if given.y_std is not None:  # through the tangent of any transform
            variance = np.where(gaps, 0.0, given.y_std * np.exp(targets.log_slope(observed))) ** 2
        extras = (weight, variance, given.censored)
        tensors = (None if part is None else torch.from_numpy(part) for part in extras)
        return cls(torch.from_numpy(features), torch.from_numpy(y), *tensors)

    def __len__(self) -> int:
        return len(self.x)

    def _map(self, change: Callable[[Tensor], Tensor]) -> Self:
        return replace(self, **{k: change(v) for k, v in vars(self).items() if v is not None})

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

    def with_errors(self, likelihood: Likelihood) -> Likelihood:
        if self.known_variance is None:
            return likelihood
        return likelihood._with(known_variance=self.known_variance)

    def observe(self, likelihood: Likelihood, f: Tensor) -> Tensor:
        """The Pyro site `y`."""
        distribution = self.with_errors(likelihood).distribution(f)
        y = likelihood.as_event(self.y, distribution)
        if self.weight is not None or self.censored is not None:

            def log_prob(value: Tensor) -> Tensor:
                cells = value[..., None] if y.ndim < self.y.ndim else value
                return replace(self, y=cells).log_likelihood(likelihood, f)

            distribution = Qualified(distribution, log_prob)
        return pyro.sample("y", distribution, obs=y)

    def log_likelihood(self, likelihood: Likelihood, f: Tensor) -> Tensor:
        """Of each row, times its weight: (..., rows)."""
        likelihood = self.with_errors(likelihood)
        if self.weight is None and self.censored is None:
            return likelihood.log_prob(f, self.y)
        cells = likelihood.cell_log_probs(f, self.y)
        if self.censored is not None:
            cells = cells.where(self.censored == 0, likelihood.log_tail(f, self.y, self.censored))
        return (cells * self.cell_weights[:, : cells.shape[-1]]).sum(-1)

    def predictive_log_prob(self, likelihood: Likelihood, outputs: OutputMixture) -> Tensor:
        """Of each row, averaged over a mixture of outputs, times the row's weight."""
        largest = self.cell_weights.amax(1, keepdim=True)
        shares = self.cell_weights / largest.clamp(min=1e-300)
        if self.is_exact and (shares == 1).all():
            return largest[:, 0] * likelihood.predictive_log_prob(outputs, self.y)
        once = replace(self, weight=shares)
        return largest[:, 0] * outputs.log_average(
            lambda f, beta, rows: once[rows].log_likelihood(likelihood.given(beta), f)
        )

    def curvature_root(self, likelihood: Likelihood, f: Tensor) -> Tensor:
        """R for each row, such that R Rᵀ is its Fisher information about f.

        A censored cell gives its own curvature instead, which vanishes far inside its bound.
        """
        root = self.with_errors(likelihood).curvature_root(f)
        if self.weight is None and self.censored is None:
            return root
        weights, is_censored = self.cell_weights, self.censored is not None and self.censored != 0
        exact = weights - weights * is_censored
        root = root * exact[:, torch.arange(f.shape[-1]) % exact.shape[1], None].sqrt()
        if self.censored is None:
            return root
        bounds = replace(self, weight=weights * is_censored)
        axes = torch.eye(f.shape[-1]).to(f)
        own = matrix_root(torch.stack(bounds._curvature_along(likelihood, f, list(axes)), -1))
        return matrix_root(root @ root.mT + own @ own.mT)

    def curvature(self, likelihood: Likelihood, f: Tensor) -> Tensor:
        """Minus the second derivative in each output, for the GP. For a softmax, the d of
        diag(d) − d dᵀ/Σd."""
        if likelihood.is_softmax:
            return self.cell_weights * likelihood.information(f)
        return self._curvature_along(likelihood, f, [torch.ones_like(f)])[0].clamp(min=0)

    def _curvature_along(
        self, likelihood: Likelihood, f: Tensor, directions: Sequence[Tensor]
    ) -> list[Tensor]:
        keeps_graph = f.requires_grad
        with torch.enable_grad():
            f = f if keeps_graph else f.detach().requires_grad_()
            cost = -self.log_likelihood(likelihood, f).sum()
            (slope,) = torch.autograd.grad(cost, f, create_graph=True)
            return [
                torch.autograd.grad((slope * one).sum(), f, None, True, keeps_graph)[0]
                for one in directions
            ]

    def noise_squares(self, likelihood: Likelihood, f: Tensor) -> Tensor:
        """The sum of squares that each target adds to the conjugate update of its noise."""
        return (self.cell_weights * likelihood.noise_squares(f, self.y)).sum(0)


class Qualified(TorchDistribution):
    """A likelihood's distribution, whose log density has the weights and the censoring in it."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, base: TorchDistribution, log_prob: Callable[[Tensor], Tensor]) -> None:
        self.base, self._log_prob = base, log_prob
        super().__init__(base.batch_shape, base.event_shape, validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "Qualified":
        return Qualified(self.base.expand(batch_shape), self._log_prob)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base.sample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        found = self._log_prob(value)
        return found.expand(torch.broadcast_shapes(found.shape, self.batch_shape))
