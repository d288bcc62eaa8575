"""What every method predicts: a mixture of Gaussians over the network's output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from pbnn.models.quadrature import (
    POINTS,
    log_expectation,
    log_mean_exp,
    matched_points,
    matrix_root,
    nested_root,
    normal_points,
    widening,
)


class Points(NamedTuple):
    """Outputs that stand in for a mixture."""

    f: Tensor  # (points, rows, outputs)
    beta: Tensor  # (points, 1, noises)
    weights: np.ndarray | None = None  # None if they are equal


@dataclass(frozen=True, eq=False)
class OutputMixture:
    """Equally weighted components. A draw is a component with no covariance."""

    mean: Tensor  # (components, rows, outputs)
    covariance: Tensor | None  # (components, rows, outputs, outputs)
    beta: Tensor  # the noise precisions, (components, 1, noises)

    def __getitem__(self, rows: np.ndarray | slice) -> Self:
        covariance = None if self.covariance is None else self.covariance[:, rows]
        return type(self)(self.mean[:, rows], covariance, self.beta)

    def points(self, tails: bool = False) -> Points:
        """With `tails` they spread further, and are weighted back."""
        if self.covariance is None:
            return Points(self.mean, self.beta)
        offsets, weights = normal_points(self.mean.shape[-1]), None
        if tails:
            widened = widening(offsets.shape[1]) * offsets
            log_ratio = 0.5 * (offsets.square() - widened.square()).sum(-1)
            offsets, weights = widened, log_ratio.repeat(len(self.mean)).softmax(0).numpy()
        spread = torch.einsum("cnvw,pw->cpnv", matrix_root(self.covariance), offsets)
        f = (self.mean[:, None] + spread).flatten(0, 1)
        return Points(f, self.beta.repeat_interleave(POINTS, dim=0), weights)

    def log_average(self, log_value: Callable[[Tensor, Tensor, Any], Tensor]) -> Tensor:
        """ln E[exp log_value(f, beta, rows)] for each row, where f holds only those rows."""
        if self.covariance is None:
            return log_mean_exp(log_value(self.mean, self.beta, slice(None)))

        def of_component(mean: Tensor, root: Tensor, beta: Tensor) -> Tensor:
            def at(z: Tensor, rows: Tensor) -> Tensor:
                f = mean[rows] + torch.einsum("nvw,pnw->pnv", root[rows], z)
                return log_value(f, beta, rows)

            return log_expectation(at, *mean.shape)

        parts = map(of_component, self.mean, matrix_root(self.covariance), self.beta)
        return log_mean_exp(torch.stack(list(parts)))

    def draw(self, count: int, rng: np.random.Generator) -> Points:
        """Random outputs, independent between rows, so that beta is (count, rows, noises)."""
        components, rows, _ = self.mean.shape
        chosen = torch.from_numpy(rng.integers(components, size=(count, rows)))
        f = self.mean[chosen, torch.arange(rows)]
        if self.covariance is not None:
            z = torch.from_numpy(rng.standard_normal(f.shape))
            for index, root in enumerate(matrix_root(self.covariance)):
                f += (chosen == index)[..., None] * torch.einsum("nvw,snw->snv", root, z)
        return Points(f, self.beta[chosen, 0])

    @property
    def variance(self) -> Tensor:
        if self.covariance is None:
            return self.mean.new_zeros(()).expand_as(self.mean)
        return self.covariance.diagonal(dim1=-2, dim2=-1)

    def cpu(self) -> Self:
        covariance = None if self.covariance is None else self.covariance.cpu()
        return type(self)(self.mean.cpu(), covariance, self.beta.cpu())

    @classmethod
    def pooled(cls, parts: Sequence[Self]) -> Self:
        """All their components."""
        if len(parts) == 1:
            return parts[0]
        means, betas = [part.mean for part in parts], [part.beta for part in parts]
        known = [part.covariance for part in parts if part.covariance is not None]
        return cls(torch.cat(means), torch.cat(known) if known else None, torch.cat(betas))

    def matched(self, count: int) -> Points:
        """At least `count` points a Gaussian, with exactly its mean and covariance."""
        return self._placed(max(count, 2 * self.mean.shape[-1]), matrix_root)

    def nested(self, count: int) -> Points:
        """`count` points a Gaussian, whose outputs stay the same when more are appended."""
        return self._placed(count, nested_root)

    def _placed(self, count: int, root: Callable[[Tensor], Tensor]) -> Points:
        if self.covariance is None:
            return Points(self.mean, self.beta)
        offsets = matched_points(self.mean.shape[-1], count).to(self.mean)
        f = self.mean[:, None] + torch.einsum("cnvw,pw->cpnv", root(self.covariance), offsets)
        return Points(f.flatten(0, 1), self.beta.repeat_interleave(len(offsets), dim=0))
