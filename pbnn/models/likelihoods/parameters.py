"""A likelihood's parameters that are the same for every row.

Methods see them all as one positive vector, beta, which they search or sample in its logarithm.
Each parameter has a link from its entries of beta to its value.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from pyro.distributions import Distribution
from torch import Tensor

from pbnn._data import TargetEncoder
from pbnn.models.priors import Learned, Scale
from pbnn.models.scales import Precisions

Variable = tuple[tuple[str, ...], np.ndarray]  # for ArviZ: its dimensions, and (draws, ...)


class Parameters(ABC):
    """The prior of beta, its sites in the Pyro program, and its values by name."""

    learned: Tensor  # for each entry, whether it is learnt
    value: Tensor  # of each entry: the fixed one, or else a plausible one

    def __len__(self) -> int:
        return len(self.value)

    @property
    def any_learned(self) -> bool:
        return bool(self.learned.any())

    @property
    @abstractmethod
    def learned_scales(self) -> Tensor:
        """For each entry, whether it is a learnt spread, which may be retuned by itself."""

    @abstractmethod
    def priors(self) -> dict[str, Distribution]:
        """Of each site. Every site is a vector."""

    @abstractmethod
    def sites(self, beta: Tensor) -> dict[str, Tensor]: ...

    @abstractmethod
    def from_sites(self, sites: Mapping[str, Tensor]) -> Tensor: ...

    @abstractmethod
    def log_prob(self, beta: Tensor) -> Tensor:
        """The density of the sites."""

    @abstractmethod
    def log_jacobian(self, beta: Tensor) -> Tensor:
        """Of the sites against ln beta."""

    def log_prob_of_logs(self, beta: Tensor) -> Tensor:
        """The density of ln beta, up to a constant."""
        return self.log_prob(beta) + self.log_jacobian(beta)

    def penalty(self, beta: Tensor) -> Tensor:
        """Minus `log_prob`, up to a constant."""
        return -self.log_prob(beta)

    @abstractmethod
    def draws(self, count: int, rng: np.random.Generator) -> Tensor:
        """Of beta, from the prior."""

    @abstractmethod
    def start(self, spreads: Tensor) -> Tensor:
        """The beta that a method starts from, if it guesses this noise for each target."""

    @abstractmethod
    def values(self, beta: Tensor) -> dict[str, Tensor]:
        """Of each parameter, by name."""

    @abstractmethod
    def named(self, beta: Tensor) -> dict[str, Any]:
        """As `Posterior.hyperparameters` lists them, and `BNN.fix` takes them."""

    @abstractmethod
    def exported(self, beta: Tensor, targets: TargetEncoder) -> dict[str, Variable]:
        """Each parameter's draws, in the user's units."""

    def coordinates(self) -> dict[str, list[str]]:
        """Of the dimensions that `exported` adds."""
        return {}


class Spread(NamedTuple):
    """A positive parameter of a built-in likelihood, with an entry of beta for each label."""

    name: str
    scales: Mapping[str, Scale]  # by label
    start: float | None = None  # None for a noise in the units of the targets
    dimension: str = "target"  # that the labels run along
    power: int = 1  # of the standard deviation, beta^−½: 2 makes it a variance, or odds


@dataclass(frozen=True, eq=False)
class GammaParameters(Precisions, Parameters):
    """The parameters of a built-in likelihood. beta holds precisions, with Gamma priors."""

    spreads: Sequence[Spread] = ()

    @classmethod
    def of_spreads(cls, spreads: Sequence[Spread], device: torch.device) -> Self:
        scales = {
            f"{spread.name}[{label}]": _root(scale, spread.power)
            for spread in spreads
            for label, scale in spread.scales.items()
        }
        return replace(cls.of("noise_precision", scales, device), spreads=spreads)

    @property
    def learned_scales(self) -> Tensor:
        return self.learned

    def penalty(self, beta: Tensor) -> Tensor:
        # Written out because building a distribution costs more than a small network does.
        return -(self.learned * ((self.shape - 1) * beta.log() - self.rate * beta)).sum(-1)

    def start(self, spreads: Tensor) -> Tensor:
        scales = [self.value[:0]]
        for one in self.spreads:
            noise = spreads if len(one.scales) > 1 else spreads.mean()
            own = noise if one.start is None else noise.new_tensor(one.start ** (1 / one.power))
            scales.append(own.expand(len(one.scales)))
        return self.starting_at(torch.cat(scales))

    def values(self, beta: Tensor) -> dict[str, Tensor]:
        parts = beta.rsqrt().split([len(one.scales) for one in self.spreads] or 1, -1)
        return {one.name: part**one.power for one, part in zip(self.spreads, parts, strict=False)}

    def named(self, beta: Tensor) -> dict[str, Any]:
        found = {name: value.tolist() for name, value in self.values(beta).items()}
        return {name: tuple(one) if len(one) > 1 else one[0] for name, one in found.items() if one}

    def exported(self, beta: Tensor, targets: TargetEncoder) -> dict[str, Variable]:
        found: dict[str, Variable] = {}
        for spread, values in zip(self.spreads, self.values(beta).values(), strict=True):
            found[spread.name] = (spread.dimension,), values.numpy()
            if spread.dimension == "target":
                by_target = targets.shaped(
                    values.numpy() * np.array((targets.positive or targets).scale)
                )
                found[spread.name] = ("target",) * (not targets.flat), by_target
        return found

    def coordinates(self) -> dict[str, list[str]]:
        return {s.dimension: list(s.scales) for s in self.spreads if s.dimension != "target"}


def _root(scale: Scale, power: int) -> Scale:
    if not isinstance(scale, Learned):
        return scale ** (1 / power)
    assert scale.scale is not None
    return replace(scale, scale=scale.scale ** (1 / power))
