"""A network as a function of one flat vector of weights, and its linearisation."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pbnn._data.bins import Binning


@dataclass(frozen=True)
class Site:
    """One tensor of weights: its Pyro site and its place in the flat vector."""

    name: str
    shape: tuple[int, ...]
    start: int

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)

    @property
    def index(self) -> Tensor:
        return torch.arange(self.start, self.start + self.size, device="cpu")

    @property
    def fan_in(self) -> int:
        """Zero for a bias."""
        return math.prod(self.shape[1:]) if len(self.shape) > 1 else 0

    def take(self, weights: Tensor) -> Tensor:
        return weights[..., self.span].reshape((*weights.shape[:-1], *self.shape))


@dataclass(frozen=True)
class Layer:
    """A linear layer that sees one vector a row."""

    weight: Site
    bias: Site | None

    @property
    def index(self) -> Tensor:
        """Flat positions of [weight | bias], (outputs, inputs + 1)."""
        sites = [self.weight, self.bias] if self.bias else [self.weight]
        blocks = [site.index for site in sites]
        return torch.cat([block.view(self.weight.shape[0], -1) for block in blocks], dim=1)

    def padded(self, inputs: Tensor) -> Tensor:
        """With a column of ones for the bias, if there is one."""
        return torch.nn.functional.pad(inputs, (0, 1), value=1.0) if self.bias else inputs


@dataclass(frozen=True)
class RandomEffect:
    """An intercept for each level of a column, whose codes lie at `column` in x.

    Its site is (outputs, levels). A new level has no weight, so `NewLevels` draws one.
    """

    site: Site
    column: int
    outputs: tuple[int, ...]  # of the network, that it adds to
    labels: tuple[str, ...]  # of each one's spread; empty text if they all share one

    def levels(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's level, or the first if it has none that is known; and whether it has."""
        codes = x[..., self.column].detach()
        return codes.clamp(min=0).long(), codes >= 0

    def __call__(self, effects: Tensor, x: Tensor) -> Tensor:
        """(..., rows, its outputs), given the site's value."""
        levels, is_known = self.levels(x)
        if x.ndim == 2:
            return effects.index_select(-1, levels).mT * is_known[:, None]
        batch = torch.broadcast_shapes(effects.shape[:-2], x.shape[:-2])
        index = levels[..., None, :].expand(*batch, len(self.outputs), -1)
        return effects.expand(*batch, -1, -1).gather(-1, index).mT * is_known[..., None]

    def added(self, f: Tensor, terms: Tensor) -> Tensor:
        """To the outputs that they are for."""
        return f + terms @ torch.eye(f.shape[-1]).to(terms)[list(self.outputs)]


class LookUps(NamedTuple):
    """The random effects at some rows. A term adds one weight to one output."""

    places: Tensor  # (rows, terms): that weight's, in the flat vector
    slopes: Tensor  # (rows, width, terms): zero if the row's level is not known


def lay_out(shapes: Mapping[str, Sequence[int]]) -> list[Site]:
    sites, start = [], 0
    for name, shape in shapes.items():
        sites.append(Site(name, tuple(shape), start))
        start += sites[-1].size
    return sites


class Network(ABC):
    """A function of the inputs and of one flat vector of weights, which `sites` divide up."""

    sites: list[Site]
    layers: Sequence[Layer]
    width: int  # the number of outputs
    input_site: Site | None  # the weights that read the inputs directly
    binning: Binning | None = None  # if it asks for bins; empty if no column has any
    bin_site: Site | None = None  # the weights that read them
    default_groups: str  # what `Prior(groups="auto")` means for it
    is_batched: bool  # whether many weight vectors at once are faster than one at a time
    values_per_row: int  # of one forward pass, to size chunks by
    shared_values = 0  # those of them that many weight vectors at once have in common
    is_linear = False  # known to be, in its weights
    effects: Sequence[RandomEffect] = ()  # their sites are the last, as are their columns in x
    declared_scales: Mapping[str, Tensor] = {}  # by site, where a module has priors of its own

    @property
    def size(self) -> int:
        return self.sites[-1].span.stop

    @property
    def shared_size(self) -> int:
        """Of the weights that all rows share, which are all but the random effects."""
        return self.effects[0].site.start if self.effects else self.size

    @property
    def work(self) -> int:
        """What a row costs the compiled gradient, in weights of a dense layer."""
        return self.size

    def inputs_of(self, x: Tensor) -> Tensor:
        """Less the codes of any groups."""
        return x[..., : -len(self.effects)] if self.effects else x

    def look_ups(self, x: Tensor) -> LookUps:
        places, slopes = [], []
        for effect in self.effects:
            (levels, is_known), site = effect.levels(x), effect.site
            places.append(levels[:, None] + site.index[:: site.shape[1]].to(x.device))
            slopes.append(is_known[:, None, None] * torch.eye(self.width).to(x)[:, effect.outputs])
        return LookUps(torch.cat(places, -1), torch.cat(slopes, -1))

    @property
    def readout(self) -> Layer | None:
        """The layer that turns the last hidden units into outputs, if there are hidden units."""
        return self.layers[-1] if len(self.layers) > 1 else None

    @property
    def output_sites(self) -> list[Site]:
        """The weights that are known to feed the outputs, with a row for each."""
        return []

    @property
    def other_sites(self) -> list[Site]:
        """The weights outside linear layers and random effects."""
        inside = {site for layer in self.layers for site in (layer.weight, layer.bias)}
        inside |= {effect.site for effect in self.effects}
        return [site for site in self.sites if site not in inside]

    @property
    def other_index(self) -> Tensor:
        spans = [site.index for site in self.other_sites]
        return torch.cat([torch.zeros(0, dtype=torch.long, device="cpu"), *spans])

    @property
    def masked(self) -> list[Site]:
        """The weights whose inputs, or input channels, dropout masks."""
        return [layer.weight for layer in self.layers]

    @property
    def mask_widths(self) -> list[int]:
        return [site.shape[1] for site in self.masked]

    @property
    def head(self) -> "Network":
        """The same function of the same weights, but of `features(x)` in place of x."""
        return self

    def features(self, x: Tensor) -> Tensor:
        """What a frozen trunk makes of the rows."""
        return x

    def jacobian_values(self, dense: bool) -> int:
        """The memory that one row's Jacobian takes, written out or in factors."""
        weights = self.size if dense else len(self.other_index)
        return self.width * (weights + self.values_per_row + self.width)

    def unflatten(self, weights: Tensor) -> dict[str, Tensor]:
        batch = weights.shape[:-1]
        parts = weights.split([site.size for site in self.sites], dim=-1)
        return {
            site.name: part.reshape((*batch, *site.shape))
            for site, part in zip(self.sites, parts, strict=True)
        }

    def flatten(self, values: Mapping[str, Tensor]) -> Tensor:
        parts = [
            values[site.name].reshape(*values[site.name].shape[: -len(site.shape) or None], -1)
            if site.shape
            else values[site.name][..., None]
            for site in self.sites
        ]
        if len(batches := {part.shape[:-1] for part in parts}) > 1:
            parts = [part.expand(*torch.broadcast_shapes(*batches), -1) for part in parts]
        return torch.cat(parts, dim=-1)

    @abstractmethod
    def __call__(self, weights: Tensor, x: Tensor, masks: Sequence[Tensor] = ()) -> Tensor:
        """The outputs, (..., rows, width), for weights (..., size).

        `masks`, one (..., rows, inputs) for each site in `masked`, multiply those weights' inputs.
        """

    @abstractmethod
    def initial(self, generator: torch.Generator, run: int = 0) -> Tensor:
        """Starting weights, on the CPU, for the chain or mode numbered `run`."""

    @abstractmethod
    def linearise(self, weights: Tensor, x: Tensor) -> "Linearisation":
        """The outputs and their Jacobian, at one vector of weights."""


@dataclass(frozen=True, eq=False)
class Linearisation:
    """Outputs and their Jacobian, kept in factors: a layer's block is `slopes ⊗ inputs`."""

    network: Network
    outputs: Tensor  # (rows, width)
    inputs: list[Tensor]  # per layer, (rows, inputs + 1)
    slopes: list[Tensor]  # per layer, d output / d pre-activation: (rows, width, units)
    others: Tensor  # the Jacobian of the weights outside linear layers: (rows, width, weights)
    effects: LookUps | None = None

    def scaled(self, root: Tensor) -> Self:
        """With the Jacobian J replaced by rootᵀ J, row by row."""
        slopes = [root.mT @ slope for slope in self.slopes]
        effects = self.effects and self.effects._replace(slopes=root.mT @ self.effects.slopes)
        return replace(self, slopes=slopes, others=root.mT @ self.others, effects=effects)

    def jacobian(self) -> Tensor:
        rows, width = self.outputs.shape
        dense = self.outputs.new_zeros(rows, width, self.network.size)
        for layer, inputs, slope in zip(self.network.layers, self.inputs, self.slopes, strict=True):
            block = dense[..., layer.weight.span].unflatten(-1, layer.weight.shape)
            block.addcmul_(slope[..., None], inputs[:, None, None, : layer.weight.shape[1]])
            if layer.bias:
                dense[..., layer.bias.span] = slope
        dense[..., self.network.other_index] = self.others
        if self.effects:
            places, slopes = self.effects
            dense.scatter_(2, places[:, None].expand_as(slopes), slopes)
        return dense

    def shifted(self, steps: Tensor) -> Tensor:
        """The linearised outputs, (draws, rows, width), after steps (draws, size) in weights."""
        shift = torch.einsum("nwp,sp->snw", self.others, steps[:, self.network.other_index])
        for layer, inputs, slope in zip(self.network.layers, self.inputs, self.slopes, strict=True):
            change = torch.einsum("ni,sui->nsu", inputs, steps[:, layer.index])
            shift = shift + (change @ slope.mT).transpose(0, 1)
        if self.effects:
            places, slopes = self.effects
            shift = shift + torch.einsum("nwt,snt->snw", slopes, steps[:, places])
        return self.outputs + shift
