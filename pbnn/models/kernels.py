"""The covariance function of an `MLP`'s prior as its hidden layers grow without bound."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor

from pbnn._data.groups import NO_GROUP
from pbnn._errors import InputError
from pbnn.models.activations import ACTIVATIONS
from pbnn.models.bound import BoundModel
from pbnn.models.layers import MLPLayer, add_to_level
from pbnn.models.mlp import MLPNetwork

# A band of the Gram matrix has about this many cells, so that its intermediate results stay in the
# cache, but enough rows to repay the calls.
_CELLS_PER_BAND, _MIN_BAND_ROWS = 100_000, 8


class _LayerPrior(NamedTuple):
    """A layer, and the prior variances of the weights into one of its units."""

    layer: MLPLayer
    weights: Tensor  # one an input; for hidden units, which are all alike, their total
    bias: Tensor | float


@dataclass(frozen=True, eq=False)
class Kernel:
    """The prior covariance of one output at two rows. Layers into a level add their covariances."""

    expectation: Callable[[Tensor, Tensor, Tensor], Tensor]
    priors: list[_LayerPrior]
    output_level: int
    inputs: int  # the columns of x that layers read. The codes of any groups follow them.
    spreads: Tensor  # of those groups' effects

    @classmethod
    def of(cls, model: BoundModel, alpha: Tensor) -> Self:
        network, prior = model.network, model.prior
        if not isinstance(network, MLPNetwork):
            raise InputError(
                "GPLimit needs an MLP, whose layers it can widen. For a module, use Laplace."
            )
        expectation = ACTIVATIONS[network.activation].expectation
        if expectation is None:
            raise InputError(
                f"GPLimit has no kernel for the activation {network.activation!r}. Use Laplace."
            )

        def variance(position: int | slice | list[int]) -> Tensor:
            return 1 / (alpha[prior.group[position]] * prior.multiplier[position])

        def prior_of(layer: MLPLayer) -> _LayerPrior:
            start, fan_in = layer.weight.start, layer.weight.fan_in
            bias = variance(layer.bias.start) if layer.bias else 0.0
            if layer.reads_inputs:
                return _LayerPrior(layer, variance(slice(start, start + fan_in)), bias)
            return _LayerPrior(layer, variance(start) * fan_in, bias)

        for site in (effect.site for effect in network.effects):
            if site.shape[0] < network.width or len(prior.group[site.span].unique()) > 1:
                raise InputError(
                    "GPLimit has one kernel for all the outputs, and here each has random effects "
                    "of its own. Fit one target at a time, or use Laplace or a sampler."
                )
        spreads = variance([effect.site.start for effect in network.effects]).sqrt()
        priors, inputs = list(map(prior_of, network.upwards)), network.layers[0].weight.fan_in
        return cls(expectation, priors, network.output_level, inputs, spreads)

    def _variances(self, x: Tensor) -> dict[int, Tensor]:
        """Of each level's sums, at each row."""
        found: dict[int, Tensor] = {}
        for layer, weights, bias in self.priors:
            if layer.reads_inputs:
                term = layer.features(x).square() @ weights
            else:
                term = weights * self.expectation(*[found[layer.source]] * 3)
            add_to_level(found, layer.target, bias + term)
        return found

    def diagonal(self, x: Tensor) -> Tensor:
        x, codes = x[..., : self.inputs], x[..., self.inputs :]
        return self._variances(x)[self.output_level] + (codes != NO_GROUP).to(x) @ self.spreads**2

    def __call__(self, left: Tensor, right: Tensor) -> Tensor:
        found = self._of_layers(left[..., : self.inputs], right[..., : self.inputs])
        for column, spread in enumerate(self.spreads, self.inputs):
            own, other = left[..., :, None, column], right[..., None, :, column]
            found = found + spread**2 * ((own == other) & (own != NO_GROUP))
        return found

    def _of_layers(self, left: Tensor, right: Tensor) -> Tensor:
        at_left, at_right = self._variances(left), self._variances(right)
        found: dict[int, Tensor] = {}
        for layer, weights, bias in self.priors:
            if layer.reads_inputs:
                term = (layer.features(left) * weights) @ layer.features(right).mT
            else:
                variances = at_left[layer.source][..., None], at_right[layer.source][..., None, :]
                term = weights * self.expectation(found.pop(layer.source), *variances)
            add_to_level(found, layer.target, bias + term)
        return found[self.output_level]

    def gram(self, x: Tensor) -> Tensor:
        """The kernel between all pairs of rows, from its lower triangle, without gradients."""
        matrix = x.new_empty(len(x), len(x))
        with torch.no_grad():
            for rows in triangle_blocks(len(x)):
                matrix[rows, : rows.stop] = self(x[rows], x[: rows.stop])
                matrix[: rows.start, rows] = matrix[rows, : rows.start].T
        return matrix


def triangle_blocks(rows: int) -> list[slice]:
    """The bands of rows in which a Gram matrix is computed."""
    size = max(_MIN_BAND_ROWS, _CELLS_PER_BAND // rows)
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]
