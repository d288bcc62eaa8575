"""The covariance function of an `MLP`'s prior as its hidden layers grow without bound."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from pbnn._errors import InputError
from pbnn.models.activations import ACTIVATIONS
from pbnn.models.bound import BoundModel
from pbnn.models.mlp import MLPNetwork


@dataclass(frozen=True, eq=False)
class Kernel:
    expectation: Callable[[Tensor, Tensor, Tensor], Tensor]
    input_variances: Tensor  # of the first layer's weights, one a feature
    weight_variances: list[Tensor]  # of each later layer's weights, times their fan-in
    bias_variances: list[Tensor]
    skip_variance: Tensor | None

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

        def variance(position: int | slice) -> Tensor:
            return 1 / (alpha[prior.group[position]] * prior.multiplier[position])

        weights, biases = [layer.weight for layer in network.stack], network.sites[1::2]
        later = [variance(site.start) * site.fan_in for site in weights[1:]]
        first = variance(slice(0, weights[0].fan_in))
        skip = variance(network.skip.weight.start) if network.skip else None
        return cls(expectation, first, later, [variance(site.start) for site in biases], skip)

    def _next_layer(self, layer: int, cov: Tensor, left: Tensor, right: Tensor) -> Tensor:
        expectation = self.expectation(cov, left, right)
        return self.bias_variances[layer + 1] + self.weight_variances[layer] * expectation

    def _variances(self, x: Tensor) -> list[Tensor]:
        variances = [self.bias_variances[0] + x.square() @ self.input_variances]
        for layer in range(len(self.weight_variances)):
            variances.append(self._next_layer(layer, *[variances[-1]] * 3))
        return variances

    def diagonal(self, x: Tensor) -> Tensor:
        variance, skip = self._variances(x)[-1], self.skip_variance
        return variance if skip is None else variance + skip * x.square().sum(-1)

    def __call__(self, left: Tensor, right: Tensor) -> Tensor:
        cov = self.bias_variances[0] + (left * self.input_variances) @ right.mT
        pairs = zip(self._variances(left)[:-1], self._variances(right)[:-1], strict=True)
        for layer, (left_variance, right_variance) in enumerate(pairs):
            cov = self._next_layer(
                layer, cov, left_variance[..., None], right_variance[..., None, :]
            )
        return cov if self.skip_variance is None else cov + self.skip_variance * (left @ right.mT)

    def gram(self, x: Tensor) -> Tensor:
        """The kernel between all pairs of rows, from its lower triangle, without gradients."""
        matrix = x.new_empty(len(x), len(x))
        with torch.no_grad():
            for rows in triangle_blocks(len(x)):
                matrix[rows, : rows.stop] = self(x[rows], x[: rows.stop])
                matrix[: rows.start, rows] = matrix[rows, : rows.start].T
        return matrix


def triangle_blocks(rows: int) -> list[slice]:
    """Bands of rows small enough that a band's intermediate results stay in the cache."""
    size = max(8, 100_000 // rows)
    return [slice(start, min(start + size, rows)) for start in range(0, rows, size)]
