"""A Gaussian's covariance over the weights, as independent blocks of three structures.

A block covers all the weights, one linear layer's, the random effects, or any others.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import ClassVar, Self

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from pbnn.inference.laplace import tuning
from pbnn.models.network import Linearisation, Network

# A block's `part` is a linear layer's position, or one of these.
ALL, OTHERS, EFFECTS = -1, -2, -3


@dataclass(eq=False)
class Block(ABC):
    """A covariance Σ = C Cᵀ, with C one fixed root. Vectors are (..., *index.shape)."""

    structure: ClassVar[str]  # its name in the keys of `Covariance.tensors`, and so in archives
    network: Network
    part: int

    def __post_init__(self) -> None:
        # The layout that an archive restores, so that products round alike before and after.
        for field in fields(self)[2:]:
            setattr(self, field.name, getattr(self, field.name).contiguous())

    @staticmethod
    def index_of(network: Network, part: int) -> Tensor:
        """The positions of this part's weights in the flat vector."""
        if part == ALL:
            return torch.arange(network.size, device="cpu")
        if part == EFFECTS:
            return torch.arange(network.shared_size, network.size, device="cpu")
        return network.other_index if part == OTHERS else network.layers[part].index

    @cached_property
    def index(self) -> Tensor:
        return self.index_of(self.network, self.part)

    def colour(self, z: Tensor) -> Tensor:
        """C z. Like the next two, only a fit's final covariance needs it."""
        raise NotImplementedError

    def whiten(self, v: Tensor) -> Tensor:
        """C⁻¹ v."""
        raise NotImplementedError

    def scaled(self, factor: float) -> "Block":
        """With the covariance `factor` Σ."""
        raise NotImplementedError

    @abstractmethod
    def solve(self, v: Tensor) -> Tensor:
        """Σ v."""

    @abstractmethod
    def variances(self) -> Tensor:
        """The diagonal of Σ, shaped like `index`."""

    @abstractmethod
    def log_det_precision(self) -> Tensor:
        """ln det Σ⁻¹."""

    @abstractmethod
    def output_covariance(self, linear: Linearisation) -> Tensor:
        """J Σ Jᵀ for each row."""


def _inverse_of_lower(matrix: Tensor) -> Tensor:
    """By bands of columns, which skips the zeros: torch has no triangular inverse."""
    size, inverse = len(matrix), torch.zeros_like(matrix)
    inverse.diagonal().fill_(1)
    for start in range(0, size, band := max(tuning.MIN_BAND, size // tuning.BANDS)):
        part = inverse[start:, start : start + band]
        part[:] = solve_triangular(matrix[start:, start:], part, upper=False)
    return inverse


@dataclass(eq=False)
class DenseBlock(Block):
    """A full matrix, held as the Cholesky factor of its inverse."""

    structure = "dense"
    cholesky: Tensor

    def _triangular_solve(self, v: Tensor, transposed: bool) -> Tensor:
        rows = v.reshape(-1, v.shape[-1])
        factor = self.cholesky if transposed else self.cholesky.T
        return solve_triangular(factor, rows, upper=not transposed, left=False).reshape(v.shape)

    def colour(self, z: Tensor) -> Tensor:
        return self._triangular_solve(z, transposed=True)

    def whiten(self, v: Tensor) -> Tensor:
        return v @ self.cholesky

    def scaled(self, factor: float) -> Self:
        return replace(self, cholesky=self.cholesky / factor**0.5)

    def solve(self, v: Tensor) -> Tensor:
        return self.colour(self._triangular_solve(v, transposed=False))

    def variances(self) -> Tensor:
        return _inverse_of_lower(self.cholesky).square_().sum(0)

    def log_det_precision(self) -> Tensor:
        return 2 * self.cholesky.diagonal().log().sum()

    def output_covariance(self, linear: Linearisation) -> Tensor:
        root = self._triangular_solve(
            linear.jacobian() if self.part == ALL else linear.others, False
        )
        return root @ root.mT


def _layer_covariance(slopes: Tensor, inputs: Tensor, precision: Tensor) -> Tensor:
    return (slopes * (inputs.square() @ precision.reciprocal().T)[:, None, :]) @ slopes.mT


@dataclass(eq=False)
class DiagonalBlock(Block):
    """Independent weights."""

    structure = "diagonal"
    precision: Tensor

    def colour(self, z: Tensor) -> Tensor:
        return z * self.precision.rsqrt()

    def whiten(self, v: Tensor) -> Tensor:
        return v * self.precision.sqrt()

    def scaled(self, factor: float) -> Self:
        return replace(self, precision=self.precision / factor)

    def solve(self, v: Tensor) -> Tensor:
        return v / self.precision

    def variances(self) -> Tensor:
        return self.precision.reciprocal()

    def log_det_precision(self) -> Tensor:
        return self.precision.log().sum()

    def output_covariance(self, linear: Linearisation) -> Tensor:
        if self.part == EFFECTS:
            assert linear.effects is not None
            places, slopes = linear.effects
            return (slopes / self.precision[places - self.network.shared_size][:, None]) @ slopes.mT
        if self.part == OTHERS:
            return (linear.others / self.precision) @ linear.others.mT
        return _layer_covariance(linear.slopes[self.part], linear.inputs[self.part], self.precision)


@dataclass(eq=False)
class KroneckerBlock(Block):
    """The inverse of G ⊗ S + I ⊗ diag(prior), exactly: it is diagonal along `left` and `right`."""

    structure = "kronecker"
    left: Tensor
    right: Tensor  # orthonormal columns, divided row by row by the root of `prior`
    prior: Tensor
    precision: Tensor

    @classmethod
    def of(cls, network: Network, part: int, units: Tensor, inputs: Tensor, prior: Tensor) -> Self:
        scale = prior.rsqrt()
        unit_values, left = torch.linalg.eigh(units)
        input_values, right = torch.linalg.eigh(inputs * scale * scale[:, None])
        precision = 1 + torch.outer(unit_values.clamp(min=0), input_values.clamp(min=0))
        return cls(network, part, left, right * scale[:, None], prior, precision)

    def colour(self, z: Tensor) -> Tensor:
        return self.left @ (z * self.precision.rsqrt()) @ self.right.T

    def whiten(self, v: Tensor) -> Tensor:
        return (self.left.T @ (v * self.prior) @ self.right) * self.precision.sqrt()

    def scaled(self, factor: float) -> Self:
        return replace(self, precision=self.precision / factor)

    def solve(self, v: Tensor) -> Tensor:
        return self.left @ ((self.left.T @ v @ self.right) / self.precision) @ self.right.T

    def variances(self) -> Tensor:
        return self.left.square() @ self.precision.reciprocal() @ self.right.square().T

    def log_det_precision(self) -> Tensor:
        return self.precision.log().sum() + len(self.left) * self.prior.log().sum()

    def output_covariance(self, linear: Linearisation) -> Tensor:
        slopes, inputs = linear.slopes[self.part] @ self.left, linear.inputs[self.part] @ self.right
        return _layer_covariance(slopes, inputs, self.precision)


_STRUCTURES: dict[str, type[Block]] = {
    kind.structure: kind for kind in (DenseBlock, DiagonalBlock, KroneckerBlock)
}


@dataclass(frozen=True, eq=False)
class Covariance:
    """Over all the weights. It has the methods of a `Block`, for vectors (..., weights)."""

    blocks: list[Block]

    @property
    def dense(self) -> DenseBlock | None:
        block = self.blocks[0]
        return block if isinstance(block, DenseBlock) and block.part == ALL else None

    @property
    def values_per_row(self) -> int:
        return self.blocks[0].network.jacobian_values(dense=self.blocks[0].part == ALL)

    def _blockwise(self, apply: Callable[[Block, Tensor], Tensor], vectors: Tensor) -> Tensor:
        if self.blocks[0].part == ALL:
            return apply(self.blocks[0], vectors)
        result = torch.empty_like(vectors)
        for block in self.blocks:
            result[..., block.index] = apply(block, vectors[..., block.index])
        return result

    def colour(self, z: Tensor) -> Tensor:
        return self._blockwise(lambda block, part: block.colour(part), z)

    def whiten(self, v: Tensor) -> Tensor:
        return self._blockwise(lambda block, part: block.whiten(part), v)

    def solve(self, v: Tensor) -> Tensor:
        return self._blockwise(lambda block, part: block.solve(part), v)

    def variances(self) -> Tensor:
        blank = next(iter(self.tensors().values())).new_empty(self.blocks[0].network.size)
        return self._blockwise(lambda block, _: block.variances(), blank)

    def log_det_precision(self) -> float:
        return sum(float(block.log_det_precision()) for block in self.blocks)

    def output_covariance(self, linear: Linearisation) -> Tensor:
        return torch.stack([block.output_covariance(linear) for block in self.blocks]).sum(0)

    def scaled(self, factor: float) -> "Covariance":
        return Covariance([block.scaled(factor) for block in self.blocks])

    def tensors(self) -> dict[str, Tensor]:
        return {
            f"{block.part}/{block.structure}/{field.name}": getattr(block, field.name)
            for block in self.blocks
            for field in fields(block)[2:]
        }

    @classmethod
    def restore(cls, network: Network, tensors: Mapping[str, Tensor]) -> Self:
        found: dict[tuple[int, str], dict[str, Tensor]] = {}
        for key, value in tensors.items():
            part, structure, name = key.split("/")
            found.setdefault((int(part), structure), {})[name] = value
        return cls(
            [_STRUCTURES[kind](network, part, **found[part, kind]) for part, kind in sorted(found)]
        )
