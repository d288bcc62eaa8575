"""A likelihood's curvature in the outputs of each row, in the form that suits its structure."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from pbnn.models.quadrature import matrix_root


@dataclass(frozen=True, eq=False)
class Fisher(ABC):
    """One positive semi-definite matrix a row."""

    values: Tensor

    @abstractmethod
    def root(self) -> Tensor:
        """R, (rows, outputs, outputs), such that R Rᵀ is the matrix."""

    @abstractmethod
    def diagonal(self) -> Tensor:
        """(rows, outputs)."""

    @abstractmethod
    def information(self) -> Tensor:
        """As `Likelihood.information` gives it."""


class DiagonalFisher(Fisher):
    """diag(values)."""

    def root(self) -> Tensor:
        return torch.diag_embed(self.values.sqrt())

    def diagonal(self) -> Tensor:
        return self.values

    def information(self) -> Tensor:
        return self.values


@dataclass(frozen=True, eq=False)
class SoftmaxFisher(Fisher):
    """diag(d) − d dᵀ/Σd, where the values d are the classes' probabilities times a weight."""

    weight: Tensor | float = 1.0

    @property
    def probs(self) -> Tensor:
        return self.values / self.weight

    def root(self) -> Tensor:
        roots = self.values.sqrt()
        return torch.diag_embed(roots) - self.probs[..., None] * roots[..., None, :]

    def diagonal(self) -> Tensor:
        return self.values * (1 - self.probs)

    def information(self) -> Tensor:
        return torch.diag_embed(self.values) - self.probs[..., None] * self.values[..., None, :]


class DenseFisher(Fisher):
    """The values are the matrices themselves."""

    def root(self) -> Tensor:
        return matrix_root(self.values)

    def diagonal(self) -> Tensor:
        return self.values.diagonal(dim1=-2, dim2=-1)

    def information(self) -> Tensor:
        return self.values
