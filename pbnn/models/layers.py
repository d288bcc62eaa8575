"""The kinds of layer that an `MLP` is made of.

The network's values lie in levels: 0 is the inputs, then come the hidden units, and the highest is
the outputs. A layer reads one level and adds to a higher one. A hidden level is activated once all
its layers have been added.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

import torch
from torch import Tensor

from pbnn._data.bins import Binning
from pbnn.models.network import Layer, Site


@dataclass(frozen=True)
class MLPLayer(Layer, ABC):
    """A layer with its place in an `MLP`. It is linear in its weights and in its features."""

    source: int
    target: int

    kind: ClassVar[str]  # as `_numba/layers.py` lists it

    @property
    def reads_inputs(self) -> bool:
        return self.source == 0

    def features(self, source: Tensor) -> Tensor:
        """What its weights multiply, (..., rows, fan-in), given the level that it reads."""
        return source

    @abstractmethod
    def __call__(self, sites: Mapping[str, Tensor], inputs: Tensor) -> Tensor:
        """What it adds to its target, (..., rows, units), given the sites and its features."""


@dataclass(frozen=True)
class Dense(MLPLayer):
    """Weights and biases from one level to the next."""

    bias: Site

    kind = "dense"

    def __call__(self, sites: Mapping[str, Tensor], inputs: Tensor) -> Tensor:
        weight, bias = sites[self.weight.name], sites[self.bias.name]
        # The first two cases only fuse the sum with the product, which is faster.
        if weight.ndim == 2:
            return torch.nn.functional.linear(inputs, weight, bias)
        if weight.ndim == 3:
            return torch.baddbmm(bias[:, None], inputs.expand(len(weight), -1, -1), weight.mT)
        return inputs @ weight.mT + bias[..., None, :]


@dataclass(frozen=True)
class LinearPath(MLPLayer):
    """Weights from the inputs past the hidden units, to the outputs or the first of them."""

    kind = "linear path"

    def __call__(self, sites: Mapping[str, Tensor], inputs: Tensor) -> Tensor:
        return inputs @ sites[self.weight.name].mT


@dataclass(frozen=True)
class Bins(MLPLayer):
    """Weights on a ramp for each bin of each number. Each is the rise of a piecewise-linear
    function across its bin, so independent ones give that function a Brownian prior."""

    binning: Binning = field(compare=False)

    kind = "bins"

    def features(self, source: Tensor) -> Tensor:
        bins = self.binning
        lower, upper, centre, gain = (
            source.new_tensor(one) for one in (bins.lower, bins.upper, bins.centre, bins.gain)
        )
        values = source.index_select(-1, torch.tensor(bins.inputs, device=source.device))
        # At a knot these give the mean of the slopes on either side. `clamp` would give their sum.
        inside = values.maximum(lower).minimum(upper)
        return ((inside - lower) / (upper - lower) - centre) * gain

    def __call__(self, sites: Mapping[str, Tensor], inputs: Tensor) -> Tensor:
        return inputs @ sites[self.weight.name].mT


def add_to_level(sums: dict[int, Tensor], level: int, term: Tensor) -> None:
    """A term may reach only the level's first units."""
    if level in sums and (missing := sums[level].shape[-1] - term.shape[-1]):
        term = torch.nn.functional.pad(term, (0, missing))
    sums[level] = sums[level] + term if level in sums else term
