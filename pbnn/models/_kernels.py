"""The covariance function of an `MLP`'s prior as its hidden layers grow without bound."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from typing import Self

import torch
from torch import Tensor

from pbnn._errors import InputError
from pbnn.models._mlp import Perceptron
from pbnn.models._program import Program

# tanh z = ∫ erf(a z) dμ(a), since the logistic distribution is a scale mixture of normals. These
# nodes a and weights integrate it to 1.1e-5 for every z, so no variance is too large for them.
_TANH_NODES = (0.4532285815, 0.6696699987, 0.9840053742, 1.4412190793)
_TANH_WEIGHTS = (0.0598781130, 0.3698388822, 0.4605261856, 0.1097568192)


def _arcsine(cov: Tensor, left: Tensor, right: Tensor, a: float = 1.0, b: float = 1.0) -> Tensor:
    """E[erf(a u) erf(b v)] for Gaussian u and v with these variances (Williams 1998)."""
    ratio = cov * (left + 0.5 / a**2).rsqrt() * (right + 0.5 / b**2).rsqrt()
    return 2 / math.pi * ratio.clamp(-1 + 1e-15, 1 - 1e-15).asin()


def _tanh(cov: Tensor, left: Tensor, right: Tensor) -> Tensor:
    terms = product(zip(_TANH_NODES, _TANH_WEIGHTS, strict=True), repeat=2)
    total = torch.zeros_like(cov)
    for (a, weight_a), (b, weight_b) in terms:
        total = total.add(_arcsine(cov, left, right, a, b), alpha=weight_a * weight_b)
    return total


def _sigmoid(cov: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return (1 + _tanh(cov / 4, left / 4, right / 4)) / 4


def _arc_cosine(cov: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """E[relu(u) relu(v)] (Cho and Saul 2009)."""
    norms = left.sqrt() * right.sqrt()
    cosine = cov / norms
    # The bracket's derivative in the angle is zero, which avoids acos's infinite slope at 1.
    angle = cosine.detach().clamp(-1, 1).acos()
    return norms * (angle.sin() + (math.pi - angle) * cosine) / (2 * math.pi)


_EXPECTATIONS: dict[str, Callable[[Tensor, Tensor, Tensor], Tensor]] = {
    "erf": _arcsine,
    "tanh": _tanh,
    "sigmoid": _sigmoid,
    "relu": _arc_cosine,
}


@dataclass(frozen=True, eq=False)
class Kernel:
    activation: str
    input_variances: Tensor  # of the first layer's weights, one a feature
    weight_variances: list[Tensor]  # of each later layer's weights, times their fan-in
    bias_variances: list[Tensor]

    @classmethod
    def of(cls, program: Program, alpha: Tensor) -> Self:
        network, prior = program.network, program.prior
        if not isinstance(network, Perceptron):
            raise InputError(
                "GPLimit needs an MLP, whose layers it can widen. For a module, use Laplace."
            )

        def variance(position: int | slice) -> Tensor:
            return 1 / (alpha[prior.group[position]] * prior.multiplier[position])

        weights, biases = network.sites[::2], network.sites[1::2]
        later = [variance(site.start) * site.fan_in for site in weights[1:]]
        first = variance(slice(0, weights[0].fan_in))
        return cls(network.activation, first, later, [variance(site.start) for site in biases])

    def _next_layer(self, layer: int, cov: Tensor, left: Tensor, right: Tensor) -> Tensor:
        expectation = _EXPECTATIONS[self.activation](cov, left, right)
        return self.bias_variances[layer + 1] + self.weight_variances[layer] * expectation

    def _variances(self, x: Tensor) -> list[Tensor]:
        variances = [self.bias_variances[0] + x.square() @ self.input_variances]
        for layer in range(len(self.weight_variances)):
            variances.append(self._next_layer(layer, *[variances[-1]] * 3))
        return variances

    def diagonal(self, x: Tensor) -> Tensor:
        return self._variances(x)[-1]

    def __call__(self, left: Tensor, right: Tensor) -> Tensor:
        cov = self.bias_variances[0] + (left * self.input_variances) @ right.T
        pairs = zip(self._variances(left)[:-1], self._variances(right)[:-1], strict=True)
        for layer, (left_variance, right_variance) in enumerate(pairs):
            cov = self._next_layer(layer, cov, left_variance[:, None], right_variance)
        return cov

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
