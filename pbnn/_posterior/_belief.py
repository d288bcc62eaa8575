"""What a method has learnt about the network's function, whatever the method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import torch
from torch import Tensor

from pbnn.models._families import Outputs
from pbnn.models._program import Program

INDEPENDENT_DRAWS = 1_000  # exported by a belief that stores none


@dataclass(frozen=True, eq=False)
class Sample:
    """Draws from a belief, chain after chain."""

    chains: int
    alpha: Tensor  # (draws, groups)
    beta: Tensor  # (draws, noises)
    functions: Callable[[Tensor], Tensor]  # inputs to outputs, (draws, rows, width)
    weights: Callable[[], Tensor] | None


class Belief(ABC):
    kind: ClassVar[str]
    program: Program

    @property
    @abstractmethod
    def values_per_row(self) -> int:
        """The memory that predicting one row takes."""

    @abstractmethod
    def outputs(self, x: Tensor) -> Outputs: ...

    @abstractmethod
    def sample(self, count: int, generator: torch.Generator) -> Sample: ...

    @abstractmethod
    def precisions(self) -> tuple[Tensor, Tensor]:
        """One representative alpha and beta."""

    @abstractmethod
    def tensors(self) -> dict[str, Tensor]: ...

    @classmethod
    @abstractmethod
    def restore(cls, program: Program, tensors: Mapping[str, Tensor]) -> Self: ...

    @property
    def learns_prior(self) -> bool:
        return True

    def export_shape(self, most: int | None) -> tuple[int, int]:
        """The chains and draws of `export`."""
        return 1, most or INDEPENDENT_DRAWS

    def export(self, most: int | None = None) -> Sample:
        """The stored draws, thinned to `most` a chain, or else a fixed set of fresh ones."""
        return self.sample(self.export_shape(most)[1], torch.Generator().manual_seed(0))

    def guide(self) -> Any:
        return None

    def to(self, device: torch.device) -> Self:
        if device == self.program.device:
            return self
        moved = {name: value.to(device) for name, value in self.tensors().items()}
        return self.restore(self.program.to(device), moved)


def normal(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=torch.float64)


def under(prefix: str, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)}
