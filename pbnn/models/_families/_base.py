"""What every inference method may ask of a likelihood."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cache
from typing import ClassVar, Protocol

import numpy as np
import pyro.distributions as dist
import torch
from torch import Tensor

from pbnn._tables import TargetEncoder

POINTS = 512  # that stand in for one Gaussian where no closed form exists


@cache
def _normal_points(width: int) -> Tensor:
    """One fixed, evenly spread set of standard normal points, so that results repeat."""
    cells = torch.quasirandom.SobolEngine(width).draw(POINTS, dtype=torch.float64)
    points = torch.special.ndtri(cells + 0.5 / POINTS)
    return points / points.square().mean(0).sqrt()


def _root(covariance: Tensor) -> Tensor:
    """The symmetric square root, which exists even where the covariance is singular."""
    values, vectors = torch.linalg.eigh(covariance)
    return (vectors * values.clamp(min=0).sqrt()[..., None, :]) @ vectors.mT


@dataclass(frozen=True, eq=False)
class Outputs:
    """An equally weighted mixture of Gaussians over the network's output at some rows."""

    mean: Tensor  # (components, rows, width)
    covariance: Tensor | None  # (components, rows, width, width); None for draws
    beta: Tensor  # the noise precisions, (components, 1, noises)

    def points(self) -> tuple[Tensor, Tensor]:
        """Outputs and noise precisions of zero-variance components with the same spread."""
        if self.covariance is None:
            return self.mean, self.beta
        offsets = _normal_points(self.mean.shape[-1])
        spread = torch.einsum("cnvw,pw->cpnv", _root(self.covariance), offsets)
        points = (self.mean[:, None] + spread).flatten(0, 1)
        return points, self.beta.repeat_interleave(POINTS, dim=0)

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Random outputs, (count, rows, width), and their noise precisions."""
        components, rows, _ = self.mean.shape
        chosen = torch.from_numpy(rng.integers(components, size=(count, rows)))
        f = self.mean[chosen, torch.arange(rows)]
        if self.covariance is not None:
            z = torch.from_numpy(rng.standard_normal(f.shape))
            for index, root in enumerate(_root(self.covariance)):
                f += (chosen == index)[..., None] * torch.einsum("nvw,snw->snv", root, z)
        return f, self.beta[chosen, 0]

    @property
    def variance(self) -> Tensor:
        if self.covariance is None:
            return self.mean.new_zeros(()).expand_as(self.mean)
        return self.covariance.diagonal(dim1=-2, dim2=-1)

    def cpu(self) -> "Outputs":
        covariance = None if self.covariance is None else self.covariance.cpu()
        return Outputs(self.mean.cpu(), covariance, self.beta.cpu())


class Quantities(Protocol):
    """The predictive distribution of each number to predict. All arrays are (rows, targets)."""

    def cdf(self, value: np.ndarray) -> np.ndarray: ...
    def quantile(self, q: float) -> np.ndarray: ...
    def crps(self, y: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True, eq=False)
class Family(ABC):
    """Outputs f are (..., rows, width) and noise precisions beta are (..., 1, noises)."""

    width: int

    # The name of its derivative in the compiled sampler.
    derivative: ClassVar[str]
    # Whether `curvature_root` is the exact curvature, as the GP's Laplace approximation needs.
    log_concave: ClassVar[bool] = True
    # Whether the curvature is diag(d) − d dᵀ, as a softmax's is, rather than diag(d).
    coupled: ClassVar[bool] = False

    @abstractmethod
    def distribution(self, f: Tensor, beta: Tensor) -> dist.Distribution:
        """One event a row."""

    @abstractmethod
    def information(self, f: Tensor, beta: Tensor) -> Tensor:
        """d, (..., rows, width), which gives the Fisher information about f."""

    @abstractmethod
    def moments(self, f: Tensor, beta: Tensor) -> tuple[Tensor, Tensor]:
        """The mean and variance of y, or of each class's indicator."""

    @abstractmethod
    def sample(self, f: Tensor, beta: Tensor, rng: np.random.Generator) -> np.ndarray: ...

    def log_prob(self, f: Tensor, y: Tensor, beta: Tensor) -> Tensor:
        return self.distribution(f, beta).log_prob(y)

    def curvature_root(self, f: Tensor, beta: Tensor) -> Tensor:
        """R, (rows, width, width), such that R Rᵀ is the Fisher information about f."""
        diagonal = self.information(f, beta)
        root = torch.diag_embed(diagonal.sqrt())
        return root - diagonal[..., None] * diagonal.sqrt()[..., None, :] if self.coupled else root

    def noise_squares(self, f: Tensor, y: Tensor, beta: Tensor) -> Tensor:
        """Each target's contribution, (rows, targets), to the estimate of its noise variance."""
        raise NotImplementedError

    def constants(self) -> list[float]:
        """What the compiled derivative needs beside f, y and beta."""
        return []

    def identified(self, f: Tensor) -> Tensor:
        """The outputs less any part that the likelihood ignores."""
        return f

    def output_names(self, targets: TargetEncoder) -> list[str]:
        return list(targets.names)

    def user_outputs(self, f: np.ndarray, targets: TargetEncoder) -> np.ndarray:
        """The outputs before the link, in the user's units."""
        return f

    def predictive_log_prob(self, outputs: Outputs, y: Tensor) -> Tensor:
        f, beta = outputs.points()
        return log_mean_exp(self.log_prob(f, y, beta))

    def predictive_moments(self, outputs: Outputs) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, the epistemic variance and the aleatoric variance."""
        mean, variance = self.moments(*outputs.points())
        return mean.mean(0), mean.var(0, correction=0), variance.mean(0)

    def quantities(self, outputs: Outputs) -> Quantities:
        raise NotImplementedError


def log_mean_exp(values: Tensor) -> Tensor:
    return values.logsumexp(0) - math.log(len(values))
