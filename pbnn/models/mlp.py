"""The multilayer perceptron."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import pairwise
from numbers import Integral

import torch
from torch import Tensor

from pbnn import _checks
from pbnn._data.bins import Binning
from pbnn._errors import InputError
from pbnn._settings import Settings
from pbnn.models.activations import ACTIVATIONS
from pbnn.models.layers import Bins, Dense, LinearPath, MLPLayer, add_to_level
from pbnn.models.network import Layer, Linearisation, Network, RandomEffect, Site

# Starting weights have the standard deviation 1/√fan-in, and biases this one.
_STARTING_BIAS = 0.5
_OUTPUT_GAIN = 0.3  # on both, in layers that feed the outputs, to start near the targets' mean
_WEIGHTS_PER_LOOK_UP = 3  # the time that a column's bins take for one unit, however many they are


@dataclass(frozen=True, repr=False)
class MLP(Settings):
    """A fully connected network. Its input and output widths come from the data.

    Args:
        hidden: the width of each hidden layer; `()` is a linear model.
        activation: "tanh", "erf", "sigmoid" or "relu".
        skip: add a linear path from the inputs to the outputs, with a prior scale of its own.
        bins: each column of numbers or dates also enters the first layer through up to this many
            piecewise-linear features on its quantiles, with a prior scale of their own. They
            let the function bend sharply in one column. With no hidden layer, it is additive.

    Examples:
        >>> import pbnn
        >>> network = pbnn.MLP([30, 15], activation="relu", skip=True)
        >>> pbnn.BNN(network).network.hidden
        (30, 15)
    """

    hidden: Sequence[int] = (50,)
    _: KW_ONLY
    activation: str = "tanh"
    skip: bool = False
    bins: int = 0

    def __post_init__(self) -> None:
        hidden = [self.hidden] if isinstance(self.hidden, Integral) else self.hidden
        if isinstance(hidden, str | dict) or not hasattr(hidden, "__iter__"):
            raise InputError(f"hidden must be a list of widths, such as [50], not {hidden!r}.")
        self._set("hidden", tuple(_checks.whole("each width in hidden", n) for n in hidden))
        self._check("activation", _checks.one_of, ACTIVATIONS)
        self._check("skip", _checks.flag)
        self._check("bins", _checks.whole, 0)

    def __repr__(self) -> str:
        activation = "" if self.activation == "tanh" else f", activation={self.activation!r}"
        bins = f", bins={self.bins}" if self.bins else ""
        return f"MLP({list(self.hidden)}{activation}{', skip=True' * self.skip}{bins})"


class MLPNetwork(Network):
    """An `MLP` with its input and output widths known, as a list of layers.

    The dense layers come first, from the inputs up, and then those that go beside them.
    """

    default_groups = "ard"
    is_batched = True
    layers: Sequence[MLPLayer]

    def __init__(
        self,
        mlp: MLP,
        inputs: int,
        width: int,
        linear: int | None = None,
        binning: Binning | None = None,
    ) -> None:
        """A linear path leads to the first `linear` outputs, by default all."""
        self.activation, self.sites = mlp.activation, []
        self.output_level = len(mlp.hidden) + 1
        layers: list[MLPLayer] = []
        for level, (fan_in, units) in enumerate(pairwise((inputs, *mlp.hidden, width)), 1):
            weight = self._add_site(f"weight_{level}", units, fan_in)
            layers.append(Dense(weight, self._add_site(f"bias_{level}", units), level - 1, level))
        if mlp.skip and mlp.hidden:  # without hidden layers, that path is the whole network
            weight = self._add_site("weight_skip", linear or width, inputs)
            layers.append(LinearPath(weight, None, 0, self.output_level))
        if binning:
            self.bin_site = self._add_site("weight_bins", layers[0].weight.shape[0], len(binning))
            layers.append(Bins(self.bin_site, None, 0, 1, binning))
        self.binning = binning
        self.layers, self.input_site = layers, layers[0].weight
        self.width, self.is_linear = width, not mlp.hidden
        self.shared_values = 2 * len(binning or ())
        self.values_per_row = 2 * (sum(mlp.hidden) + width) + self.shared_values

    def add_effects(self, levels: Sequence[int], outputs: Mapping[int, str]) -> None:
        """On these labelled outputs, for columns after the inputs that have so many levels."""
        self.effects = [
            RandomEffect(
                self._add_site(f"random_effect_{at + 1}", len(outputs), count),
                self.layers[0].weight.fan_in + at,
                tuple(outputs),
                tuple(outputs.values()),
            )
            for at, count in enumerate(levels)
        ]

    def _add_site(self, name: str, *shape: int) -> Site:
        self.sites.append(Site(name, shape, self.size if self.sites else 0))
        return self.sites[-1]

    @property
    def work(self) -> int:
        if not (self.bin_site and self.binning):
            return self.shared_size
        look_ups = len(self.binning.spans) * self.bin_site.shape[0]
        return self.shared_size - self.bin_site.size + _WEIGHTS_PER_LOOK_UP * look_ups

    @property
    def upwards(self) -> list[MLPLayer]:
        """The layers, each after all those that add to the level that it reads."""
        return sorted(self.layers, key=lambda layer: layer.target)

    @property
    def readout(self) -> Layer | None:
        return next((one for one in reversed(self.layers) if not one.reads_inputs), None)

    @property
    def output_sites(self) -> list[Site]:
        layers = (layer for layer in self.layers if layer.target == self.output_level)
        return [site for layer in layers for site in (layer.weight, layer.bias) if site]

    def __call__(self, weights: Tensor, x: Tensor, masks: Sequence[Tensor] = ()) -> Tensor:
        activate, sites = ACTIVATIONS[self.activation].value, self.unflatten(weights)
        sums: dict[int, Tensor] = {}
        for layer in self.upwards:
            source = self.inputs_of(x) if layer.reads_inputs else activate(sums.pop(layer.source))
            inputs = layer.features(source)
            inputs = inputs * masks[self.layers.index(layer)] if masks else inputs
            add_to_level(sums, layer.target, layer(sites, inputs))
        return self._with_effects(sums[self.output_level], sites, x)

    def _with_effects(self, f: Tensor, sites: Mapping[str, Tensor], x: Tensor) -> Tensor:
        for effect in self.effects:
            f = effect.added(f, effect(sites[effect.site.name], x))
        return f

    def initial(self, generator: torch.Generator, run: int = 0) -> Tensor:
        weights = torch.randn(self.size, generator=generator, dtype=torch.float64)
        for layer in self.layers:
            gain = _OUTPUT_GAIN if layer.target == self.output_level else 1.0
            weights[layer.index] *= _STARTING_BIAS * gain
            weights[layer.weight.span] *= 1 / _STARTING_BIAS / math.sqrt(layer.weight.fan_in)
        weights[self.shared_size :] = 0
        return weights

    def linearise(self, weights: Tensor, x: Tensor) -> Linearisation:
        activation, sites = ACTIVATIONS[self.activation], self.unflatten(weights)
        values, features = {0: self.inputs_of(x)}, {}
        sums: dict[int, Tensor] = {}
        for layer in self.upwards:
            if layer.source not in values:
                values[layer.source] = activation.value(sums[layer.source])
            features[layer] = layer.features(values[layer.source])
            add_to_level(sums, layer.target, layer(sites, features[layer]))
        # Backpropagate the slope of the outputs in each level's sums.
        identity = torch.eye(self.width, dtype=x.dtype, device=x.device)
        slopes = {self.output_level: identity.expand(len(x), -1, -1)}
        for layer in reversed(self.upwards):
            if not layer.reads_inputs:
                derivative = activation.slope(sums[layer.source], values[layer.source])
                passed_down = slopes[layer.target] @ sites[layer.weight.name]
                add_to_level(slopes, layer.source, passed_down * derivative[:, None, :])
        return Linearisation(
            self,
            self._with_effects(sums[self.output_level], sites, x),
            [layer.padded(features[layer]) for layer in self.layers],
            [slopes[layer.target][..., : layer.weight.shape[0]] for layer in self.layers],
            x.new_zeros(len(x), self.width, 0),
            self.look_ups(x) if self.effects else None,
        )
