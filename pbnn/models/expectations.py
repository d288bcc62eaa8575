"""E[g(u) g(v)] for each activation g, from the covariance and the variances of Gaussian u and v."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

# tanh z = ∫ erf(a z) dμ(a), since the logistic distribution is a scale mixture of normals. These
# nodes a and weights integrate it to 1.1e-5 for every z, so no variance is too large for them.
_TANH_NODES = (0.4532285815, 0.6696699987, 0.9840053742, 1.4412190793)
_TANH_WEIGHTS = (0.0598781130, 0.3698388822, 0.4605261856, 0.1097568192)
_MAX_SINE = 1 - 1e-15  # the arcsine's slope is infinite at one


def erf(cov: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return _erf_mixture(cov, left, right, (1.0,), (1.0,))


def tanh(cov: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return _erf_mixture(cov, left, right, _TANH_NODES, _TANH_WEIGHTS)


def _erf_mixture(
    cov: Tensor, left: Tensor, right: Tensor, nodes: Sequence[float], weights: Sequence[float]
) -> Tensor:
    """For g(z) = Σ weight × erf(node × z): a sum of arcsine kernels (Williams 1998)."""
    by_right = [(right + 0.5 / node**2).rsqrt() for node in nodes]
    total = torch.zeros_like(cov)
    for node, weight in zip(nodes, weights, strict=True):
        scaled = cov * (left + 0.5 / node**2).rsqrt()
        for factor, other in zip(by_right, weights, strict=True):
            # `hardtanh` is `clamp`, with a gradient that takes one pass over the matrix.
            sine = torch.nn.functional.hardtanh(scaled * factor, -_MAX_SINE, _MAX_SINE)
            total = total.add(sine.asin(), alpha=2 / math.pi * weight * other)
    return total


def sigmoid(cov: Tensor, left: Tensor, right: Tensor) -> Tensor:
    return (1 + tanh(cov / 4, left / 4, right / 4)) / 4


def relu(cov: Tensor, left: Tensor, right: Tensor) -> Tensor:
    """The arc-cosine kernel (Cho and Saul 2009)."""
    norms = left.sqrt() * right.sqrt()
    cosine = cov / norms
    # The bracket's derivative in the angle is zero, which avoids acos's infinite slope at 1.
    angle = cosine.detach().clamp(-1, 1).acos()
    return norms * (angle.sin() + (math.pi - angle) * cosine) / (2 * math.pi)
