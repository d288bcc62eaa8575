"""What a method has learnt about the network's function, whatever the method."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self, TypeVar

import torch
from torch import Tensor

from pbnn.models.bound import BoundModel
from pbnn.models.outputs import OutputMixture
from pbnn.models.program import Program
from pbnn.models.rows import Rows

Array = TypeVar("Array")

EVERY = slice(None)
INDEPENDENT_DRAWS = 1_000  # exported by an approximation that stores none

APPROXIMATIONS: dict[str, type["Approximation"]] = {}


class Functions(Protocol):
    """Functions drawn from an approximation, which can be evaluated at any rows."""

    def __call__(self, x: Tensor, draws: slice = EVERY) -> Tensor:
        """(draws, rows, outputs), jointly over the rows of one call."""


class GaussianMode(Protocol):
    """A Gaussian over the weights that predicts through the network's tangent, as Laplace's do."""

    weights: Tensor
    alpha: Tensor
    beta: Tensor
    covariance: Any
    cap: Any


@dataclass(frozen=True, eq=False)
class Sample:
    """Draws from an approximation, chain after chain."""

    chains: int
    alpha: Tensor  # the precisions of the weights' prior, (draws, groups)
    beta: Tensor  # the likelihood's parameters, (draws, parameters)
    functions: Functions
    weights: Callable[[], Tensor] | None  # a call, since they can be large; None for the GP limit


class Approximation(ABC):
    """A method's own form of the posterior. Its `kind` names it in archives."""

    kind: ClassVar[str]
    holds_rows: ClassVar[bool] = False  # whether its tensors have an entry for each training row
    # Whether each training row added just its likelihood's `curvature` to a Gaussian's precision.
    has_exact_curvature: ClassVar[bool] = False
    model: BoundModel

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            APPROXIMATIONS[cls.kind] = cls

    @property
    @abstractmethod
    def values_per_row(self) -> int:
        """The memory that predicting one row takes."""

    @abstractmethod
    def outputs(self, x: Tensor, draws: slice = EVERY) -> OutputMixture:
        """The network's outputs at each row by itself. `draws` picks among stored draws, if any."""

    @abstractmethod
    def joint(self, x: Tensor, draws: slice = EVERY) -> OutputMixture:
        """For sets of rows, (sets, rows, ...): as if each were one row with all their outputs.

        It is differentiable in x.
        """

    @abstractmethod
    def sample(self, count: int, generator: torch.Generator) -> Sample: ...

    def paths(self, count: int, generator: torch.Generator) -> Sample:
        """As `sample`, for many calls at many rows: each draw is one function in all of them."""
        return self.sample(count, generator)

    @abstractmethod
    def precisions(self) -> tuple[Tensor, Tensor]:
        """One representative alpha and beta."""

    @abstractmethod
    def tensors(self) -> dict[str, Tensor]:
        """What an archive stores, and `restore` takes."""

    @classmethod
    @abstractmethod
    def restore(cls, model: BoundModel, data: Rows, tensors: Mapping[str, Tensor]) -> Self: ...

    @property
    def learns_prior(self) -> bool:
        return True

    @property
    def has_seen_targets(self) -> bool:
        return True

    @property
    def has_chains(self) -> bool:
        """Whether the draws come from Markov chains, and so aim at the exact posterior."""
        return False

    def each_chain(self) -> list[Self]:
        return [self]

    @property
    def is_linearised(self) -> bool:
        """Whether its weights predict through something other than the network itself."""
        return False

    @property
    def gaussians(self) -> Sequence[Any]:
        """Each `GaussianMode`, if it is an equal mixture of such."""
        return ()

    def export_shape(self, most: int | None) -> tuple[int, int]:
        """The chains and draws of `export`."""
        return 1, most or INDEPENDENT_DRAWS

    def export(self, most: int | None = None) -> Sample:
        """The stored draws, thinned to `most` a chain, or else a fixed set of fresh ones."""
        return self.sample(self.export_shape(most)[1], torch.Generator().manual_seed(0))

    def guide(self, program: Program) -> Any:
        return None


def normal(generator: torch.Generator, *shape: int) -> Tensor:
    return torch.randn(shape, generator=generator, dtype=torch.float64)


def seed_for_levels(model: BoundModel, generator: torch.Generator) -> int:
    """Of a sample's draws for any new levels."""
    return int(torch.randint(2**62, (), generator=generator)) if model.network.effects else 0


def under(prefix: str, tensors: Mapping[str, Array]) -> dict[str, Array]:
    """The entries whose names begin with `prefix`, without it."""
    return {key.removeprefix(prefix): tensors[key] for key in tensors if key.startswith(prefix)}
