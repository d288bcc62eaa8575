"""The network's outputs at the completions of one row: (outputs, completions, points).

The layers run in float32, and all else in float64.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from pbnn._results.approximation import GaussianMode
from pbnn._results.draws import WeightSamples
from pbnn._results.onnx_export import inputs, special
from pbnn._results.onnx_export.graph import Value
from pbnn._results.parts import Part
from pbnn.models.bound import BoundModel
from pbnn.models.layers import Bins, MLPLayer
from pbnn.models.likelihoods.links import LogLink
from pbnn.models.mlp import MLPNetwork
from pbnn.models.quadrature import normal_points

_POINTS = 128  # that stand for a Gaussian
_JITTER = 1e-13  # of a covariance's trace, so that rounding makes no pivot


class _Activation(NamedTuple):
    value: Callable[[Value], Value]
    slope: Callable[[Value, Value], Value]  # from the argument and the value


_ACTIVATIONS = {
    "tanh": _Activation(Value.tanh, lambda _, h: 1 - h * h),
    "erf": _Activation(Value.erf, lambda z, _: 2 / math.sqrt(math.pi) * (-z * z).exp()),
    "sigmoid": _Activation(special.sigmoid, lambda _, h: h * (1 - h)),
    "relu": _Activation(Value.relu, lambda z, _: (z > 0).astype(np.float32)),
}


@dataclass(frozen=True, eq=False)
class ChosenDraws:
    """Some of a part's draws."""

    part: Part
    shares: np.ndarray  # of the whole prediction, one for each
    index: Tensor

    @property
    def _samples(self) -> WeightSamples:
        assert isinstance(self.part.approximation, WeightSamples)
        return self.part.approximation

    @property
    def beta(self) -> np.ndarray:
        """(parameters, points)."""
        return self._samples.precisions_of(self.index)[1].numpy().T

    def outputs(self, table: Value) -> Value:
        model, weights = self._samples.model, self._samples.weights_of(self.index)
        f = _forward(model, table, weights).astype(float).transpose(2, 1, 0)
        if not model.network.effects:
            return f
        levels = model.new_levels(self._samples.precisions_of(self.index)[0])
        return f + _effects(model, table, weights, levels.evenly(self.index))


@dataclass(frozen=True, eq=False)
class Tangent:
    """One mode of a part, with `steps` in its weights, whose products stand for its covariance."""

    part: Part
    share: float
    mode: GaussianMode
    steps: Tensor

    @property
    def _points(self) -> np.ndarray:
        return normal_points(self.part.approximation.model.network.width, _POINTS).numpy().T

    @property
    def shares(self) -> np.ndarray:
        return np.full(count := self._points.shape[1], self.share / count)

    @property
    def beta(self) -> np.ndarray:
        return self.mode.beta.numpy()[:, None].repeat(len(self.shares), 1)

    def outputs(self, table: Value) -> Value:
        model, centre = self.part.approximation.model, self.mode.weights[None]
        mean, slopes = (
            one.astype(float).transpose(2, 1, 0)
            for one in _tangent(model, table, centre, self.steps)
        )
        if effects := model.network.effects:
            nothing = torch.zeros(1, len(effects), model.network.width)
            mean += _effects(model, table, centre, nothing)
            slopes += _effects(model, table, self.steps, nothing.expand(len(self.steps), -1, -1))
        mean, identity = mean.transpose(1, 0, 2), mean.like(np.eye(model.network.width))
        # Old runtimes fuse a transpose and a product into an operator that takes no float64.
        covariance = table.graph.node("Einsum", slopes, slopes, equation="irk,jrk->rij")
        if self.mode.cap is not None:
            mean, covariance = self._capped(mean, covariance, identity)
        if effects:
            known = [len(one.levels) for one in model.inputs.groups]
            is_new = inputs.cells_of(table, model.inputs, model.inputs.groups) >= known
            variances = model.new_levels(self.mode.alpha[None]).spreads[0].square().numpy()
            covariance += (is_new.astype(float) @ variances).unsqueeze(1) * identity
        jitter = _JITTER * (covariance * identity).sum(1, 2, keepdims=True) + 1e-300
        _, root = special.conditioned(covariance, [jitter] * model.network.width)
        return (mean + root @ self._points).transpose(1, 0, 2)

    def _capped(self, mean: Value, covariance: Value, identity: Value) -> tuple[Value, Value]:
        """As `VarianceCap.applied`."""
        centre, spread, gain, shift = (one.numpy()[:, None] for one in self.mode.cap)
        capped, _ = special.conditioned(covariance, spread)
        before, after = ((one * identity).sum(2, keepdims=True) for one in (covariance, capped))
        logs = self.part.approximation.model.likelihood.outputs.linked_by(LogLink)
        is_plain = ~np.isin(np.arange(len(centre)), logs)[:, None]
        shrunk = centre + (mean - centre) / (1 + before / spread) - after / 2
        return (gain * mean + shift).where(is_plain, shrunk), capped


def _layers(model: BoundModel, table: Value) -> tuple[MLPNetwork, _Activation, Value]:
    """And the network's inputs."""
    network, x = model.network, inputs.features(table, model.inputs)
    assert isinstance(network, MLPNetwork)
    return network, _ACTIVATIONS[network.activation], x


def _features(layer: MLPLayer, source: Value) -> Value:
    if isinstance(layer, Bins):
        bins = layer.binning
        inside = source.take(bins.inputs, -1).at_least(bins.lower).at_most(bins.upper)
        source = ((inside - bins.lower) / (bins.upper - bins.lower) - bins.centre) * bins.gain
    return source.astype(np.float32)


def _product(network: MLPNetwork, layer: MLPLayer, features: Value, weights: Tensor) -> Value:
    """(draws, completions, units). A layer that reaches only the first outputs is padded."""
    matrix = layer.weight.take(weights).mT.numpy()
    missing = network.width - matrix.shape[2] if layer.target == network.output_level else 0
    return features @ np.pad(matrix, [(0, 0), (0, 0), (0, missing)])


def _add(sums: dict[int, Any], layer: MLPLayer, term: Value, weights: Tensor) -> None:
    term = term + layer.bias.take(weights)[:, None].numpy() if layer.bias else term
    sums[layer.target] = sums[layer.target] + term if layer.target in sums else term


def _forward(model: BoundModel, table: Value, weights: Tensor) -> Value:
    (network, activation, x), sums = _layers(model, table), dict[int, Value]()
    for layer in network.upwards:
        source = x if layer.reads_inputs else activation.value(sums[layer.source])
        _add(sums, layer, _product(network, layer, _features(layer, source), weights), weights)
    return sums[network.output_level]


def _tangent(model: BoundModel, table: Value, centre: Tensor, steps: Tensor) -> list[Value]:
    """The outputs at the centre, and their change along each step."""
    network, activation, x = _layers(model, table)
    sums, changes = dict[int, Value](), dict[int, Value]()
    for layer in network.upwards:
        source = x if layer.reads_inputs else activation.value(sums[layer.source])
        features = _features(layer, source)
        change = _product(network, layer, features, steps)
        if not layer.reads_inputs:
            below = changes[layer.source] * activation.slope(sums[layer.source], source)
            change += _product(network, layer, below, centre)
        _add(sums, layer, _product(network, layer, features, centre), centre)
        _add(changes, layer, change, steps)
    return [sums[network.output_level], changes[network.output_level]]


def _effects(model: BoundModel, table: Value, weights: Tensor, new: Tensor) -> Value:
    """`new` is what a new level adds: (draws, effects, outputs)."""
    terms = []
    for at, (effect, column) in enumerate(
        zip(model.network.effects, model.inputs.groups, strict=True)
    ):
        known = effect.site.take(weights)[..., : len(column.levels)]
        levels = torch.cat([known, new[:, at, list(effect.outputs), None].to(known)], 2)
        codes = table.take(model.inputs.names.index(column.name), 1)
        found = table.graph.constant(levels.permute(2, 0, 1).numpy(), np.float32).take(codes)
        terms.append(found @ np.eye(model.network.width)[list(effect.outputs)])
    return sum(terms[1:], terms[0]).astype(float).transpose(2, 0, 1)
