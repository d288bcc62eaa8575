"""A likelihood's parameters that the network predicts, each with its link from the outputs."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

import torch
from torch import Tensor

from pbnn._data import TargetEncoder
from pbnn.models.priors import OutputPrior


class Link:
    """From outputs to a parameter's value. This base is one that only the user's code knows."""

    def restored(self, f: Tensor, targets: TargetEncoder) -> Tensor:
        """The outputs, still before the link, in the user's units."""
        return f

    def identified(self, f: Tensor) -> Tensor:
        """The outputs less any part that the link ignores."""
        return f


class IdentityLink(Link):
    """The outputs are in the model's units of the targets."""

    def restored(self, f: Tensor, targets: TargetEncoder) -> Tensor:
        return targets.restore(f)


@dataclass(frozen=True, eq=False)
class OffsetLink(Link):
    """A link of f + offset, where the offset stands in for standardising the targets."""

    offsets: Sequence[float] = (0.0,)

    def shifted(self, f: Tensor) -> Tensor:
        return f + f.new_tensor(self.offsets)

    def restored(self, f: Tensor, targets: TargetEncoder) -> Tensor:
        return self.shifted(f)


@dataclass(frozen=True, eq=False)
class LogLink(OffsetLink):
    """A rate of exp(f + offset). Past a ceiling it goes on along its tangent, as a line."""

    log_ceilings: Sequence[float] = (math.inf,)

    def _excess(self, f: Tensor) -> Tensor:
        return (self.shifted(f) - f.new_tensor(self.log_ceilings)).clamp(min=0)

    def log_rate(self, f: Tensor) -> Tensor:
        excess = self._excess(f)
        return self.shifted(f).where(excess == 0, f.new_tensor(self.log_ceilings) + excess.log1p())

    def slope(self, f: Tensor) -> Tensor:
        """Of `log_rate`."""
        return 1 / (1 + self._excess(f))

    def restored(self, f: Tensor, targets: TargetEncoder) -> Tensor:
        return self.log_rate(f)


class LogitLink(OffsetLink):
    """A probability of sigmoid(f + offset)."""


@dataclass(frozen=True, eq=False)
class SoftplusLink(Link):
    """A scale of softplus(f) + floor."""

    floor: Tensor

    def __call__(self, f: Tensor) -> Tensor:
        return torch.nn.functional.softplus(f) + self.floor.to(f)

    def inverse(self, scale: Tensor, least: float) -> Tensor:
        excess = (scale - self.floor.to(scale)).clamp(min=least)
        return excess + torch.log(-torch.expm1(-excess))


class SoftmaxLink(Link):
    """Probabilities of softmax(f)."""

    def identified(self, f: Tensor) -> Tensor:
        return f - f.mean(-1, keepdim=True)


class Predicted(NamedTuple):
    """A parameter that differs from row to row. It takes one output for each of its labels."""

    name: str
    link: Link
    labels: Sequence[str]
    prior: OutputPrior | None = None
    scales_noise: bool = False  # adding to its outputs multiplies the noise, as a logarithm would
    varies_by_group: bool = True  # whether random effects add to it


class Outputs:
    """What the network's outputs mean: the predicted parameters, in order. Its length is theirs."""

    def __init__(self, *parts: Predicted) -> None:
        ends = list(accumulate((len(part.labels) for part in parts), initial=0))
        self.links = {part.name: part.link for part in parts}
        self.spans = {part.name: slice(*ends[at : at + 2]) for at, part in enumerate(parts)}
        self.priors = [part.prior for part in parts for _ in part.labels]
        self.scales_noise = [part.scales_noise for part in parts for _ in part.labels]
        self.labels = [
            f"{part.name}[{label}]" if at else label
            for at, part in enumerate(parts)
            for label in part.labels
        ]
        # The outputs that random effects add to, each with a label if it has a spread of its own.
        varies = [part.varies_by_group for part in parts for _ in part.labels]
        is_shared = sum(varies) == 1 or isinstance(parts[0].link, SoftmaxLink)
        self.with_effects = {
            at: "" if is_shared else label for at, label in enumerate(self.labels) if varies[at]
        }

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def linear(self) -> int:
        """How many a linear path leads to: those before the first whose weights are held tight."""
        is_tight = [prior is not None and prior.weight is not None for prior in self.priors]
        return [*is_tight, True].index(True)

    def linked_by(self, kind: type[Link]) -> list[int]:
        """The positions of the outputs that have such a link."""
        spans = (self.spans[name] for name, link in self.links.items() if isinstance(link, kind))
        return [position for span in spans for position in range(len(self))[span]]

    def restored(self, f: Tensor, targets: TargetEncoder) -> Tensor:
        parts = [link.restored(f[..., self.spans[n]], targets) for n, link in self.links.items()]
        return torch.cat(parts, -1)

    def identified(self, f: Tensor) -> Tensor:
        parts = [link.identified(f[..., self.spans[name]]) for name, link in self.links.items()]
        return torch.cat(parts, -1)
