"""The activations that an `MLP` may name."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from pbnn.models import expectations


class Activation(NamedTuple):
    """An activation function, with what Laplace and the GP limit need of it."""

    value: Callable[[Tensor], Tensor]
    slope: Callable[[Tensor, Tensor], Tensor]  # from the argument and the value
    # E[g(u) g(v)] from the covariance and the two variances, which the GP limit needs.
    expectation: Callable[[Tensor, Tensor, Tensor], Tensor] | None = None


def _erf_slope(z: Tensor, _: Tensor) -> Tensor:
    return 2 / math.sqrt(math.pi) * torch.exp(-z * z)


ACTIVATIONS = {
    "tanh": Activation(torch.tanh, lambda _, h: 1 - h * h, expectations.tanh),
    "erf": Activation(torch.erf, _erf_slope, expectations.erf),
    "sigmoid": Activation(torch.sigmoid, lambda _, h: h * (1 - h), expectations.sigmoid),
    "relu": Activation(torch.relu, lambda z, _: (z > 0).to(z.dtype), expectations.relu),
}
