"""E[g(u) g(v)] for each activation g, from the covariance and the variances of Gaussian u and v."""

import math
from itertools import product

import torch
from torch import Tensor

# tanh z = ∫ erf(a z) dμ(a), since the logistic distribution is a scale mixture of normals. These
# nodes a and weights integrate it to 1.1e-5 for every z, so no variance is too large for them.
_TANH_NODES = (0.4532285815, 0.6696699987, 0.9840053742, 1.4412190793)
_TANH_WEIGHTS = (0.0598781130, 0.3698388822, 0.4605261856, 0.1097568192)
_MAX_SINE = 1 - 1e-15  # the arcsine's slope is infinite at one


def erf(cov: Tensor, left: Tensor, right: Tensor, a: float = 1.0, b: float = 1.0) -> Tensor:
    """E[erf(a u) erf(b v)]: the arcsine kernel (Williams 1998)."""
    ratio = cov * (left + 0.5 / a**2).rsqrt() * (right + 0.5 / b**2).rsqrt()
    return 2 / math.pi * ratio.clamp(-_MAX_SINE, _MAX_SINE).asin()


def tanh(cov: Tensor, left: Tensor, right: Tensor) -> Tensor:
    terms = product(zip(_TANH_NODES, _TANH_WEIGHTS, strict=True), repeat=2)
    total = torch.zeros_like(cov)
    for (a, weight_a), (b, weight_b) in terms:
        total = total.add(erf(cov, left, right, a, b), alpha=weight_a * weight_b)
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
