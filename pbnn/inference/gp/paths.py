"""Draws from the GP's prior as functions, which can be evaluated at any number of rows."""

import torch
from torch import Tensor

from pbnn._results.approximation import normal, seed_for_levels
from pbnn.models.activations import ACTIVATIONS
from pbnn.models.bound import BoundModel
from pbnn.models.kernels import Kernel
from pbnn.models.layers import add_to_level
from pbnn.models.mlp import MLPNetwork
from pbnn.models.new_levels import NewLevels

UNITS = 512  # of each hidden layer. They give the kernel to within a few per cent.


class PriorPaths:
    """One wide network with random weights, and an output unit for each output of each draw."""

    def __init__(
        self, model: BoundModel, kernel: Kernel, count: int, generator: torch.Generator
    ) -> None:
        network = model.network
        assert isinstance(network, MLPNetwork)
        self._activate, self._top = ACTIVATIONS[network.activation].value, kernel.output_level
        self._network, self._seed = network, seed_for_levels(model, generator)
        self._levels = NewLevels(
            network.effects, kernel.spreads[None, :, None].expand(1, -1, network.width)
        )
        self._shape, self._layers = (count, network.width), []
        for layer, weights, bias in kernel.priors:
            units = count * network.width if layer.target == self._top else UNITS
            variances = weights if layer.reads_inputs else weights.expand(UNITS) / UNITS
            matrix = variances.sqrt()[:, None] * normal(generator, len(variances), units)
            self._layers.append((layer, matrix, bias**0.5 * normal(generator, units)))

    def __call__(self, rows: Tensor) -> Tensor:
        """(draws, rows, outputs)."""
        x, sums = self._network.inputs_of(rows), dict[int, Tensor]()
        for layer, matrix, bias in self._layers:
            inputs = layer.features(x) if layer.reads_inputs else self._activate(sums[layer.source])
            add_to_level(sums, layer.target, torch.addmm(bias, inputs, matrix))
        f = sums[self._top].unflatten(1, self._shape).transpose(0, 1)
        if self._network.effects:
            f = f + self._levels.drawn(rows, torch.arange(len(f)), self._seed, of_all=True)
        return f
