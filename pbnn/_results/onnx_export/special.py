"""The functions and the linear algebra for which ONNX has no operator in float64."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pbnn._results.onnx_export.graph import Value, concatenate

_TINY, _ROUNDING = 1e-100, 1e-12
_SHAPE_STEPS = 2  # from shapes of two, Peizer and Pratt's error is under 0.001
_INVERSE_STEPS = 32  # each doubles the condition number that is reached


def sigmoid(x: Value) -> Value:
    """A runtime's own loses the digits of the lower tail."""
    return 1 / (1 + (-x).exp())


def softplus(x: Value) -> Value:
    return x.at_least(0) + (1 + (-abs(x)).exp()).log()


def arcsinh(x: Value) -> Value:
    size = (abs(x) + (x * x + 1).sqrt()).log()
    return size.where(x > 0, -size)


def sinh(x: Value) -> Value:
    return (x.exp() - (-x).exp()) / 2


def entropy(probs: Value) -> Value:
    """Over the first axis."""
    return -(probs * probs.at_least(_TINY).log()).sum(0)


def log_gamma(x: Value) -> Value:
    """Stirling's series, three steps further on, where it is good to five digits."""
    z = x + 3
    series = (z - 0.5) * z.log() - z + (1 / 12 - 1 / 360 / (z * z)) / z
    return series + 0.5 * math.log(2 * math.pi) - (x * (x + 1) * (x + 2)).log()


def log_beta(a: Value, b: Value) -> Value:
    return log_gamma(a) + log_gamma(b) - log_gamma(a + b)


def incomplete_beta(a: Value, b: Value, x: Value, rest: Value) -> Value:
    """P(Beta(a, b) ≤ x), where `rest` is 1 − x, to about 0.001.

    An exact recurrence raises the shapes, and then Peizer and Pratt's (1968) normal score serves.
    """
    x, rest = x.at_least(_TINY), rest.at_least(_TINY)
    # Vast shapes leave only rounding in the exponent, but the term can be no larger than this.
    term = (a * x.log() + b * rest.log() - log_beta(a, b)).exp().at_most(a.at_most(b).sqrt())
    passed = []
    for _ in range(_SHAPE_STEPS):
        passed.append((term := term / (a * b)) * (b * rest - a * x))
        term, a, b = term * (x * rest) * ((a + b) * (a + b + 1)), a + 1, b + 1
    n = a + b - 1
    excess = b - 1 / 3 - (n + 1 / 3) * rest + 0.02 * (x / b - rest / a + (x - 0.5) / (a + b))
    skew = 1 + x * _skew((b - 0.5) / (n * rest)) + rest * _skew((a - 0.5) / (n * x))
    z = excess * (skew.at_least(_ROUNDING) / (2 * (n + 1 / 6) * x * rest)).sqrt()
    return sum(passed, 0.5 + 0.5 * z.astype(np.float32).erf().astype(float))


def _skew(u: Value) -> Value:
    gap = 1 - u
    return (gap / 3).where(abs(gap) < 1e-3, (gap * (1 + u) + 2 * u * u.log()) / (gap * gap))


def inverse(matrix: Value) -> Value:
    """Of a positive definite matrix of any size, by Newton and Schulz's iteration."""
    identity = matrix.graph.node("EyeLike", matrix)
    found = identity / (matrix * identity).sum(0, 1)
    for _ in range(_INVERSE_STEPS):
        found = found @ (2 * identity - matrix @ found)
    return found


def conditioned(covariance: Value, noises: Sequence[Any]) -> tuple[Value, Value]:
    """Covariances once each variable has been seen through a noise, and a root of what they lost.

    With no noise, that root is Cholesky's.
    """
    columns = []
    for at, noise in enumerate(noises):
        column = covariance.take([at], -1)
        columns.append(column := column / (column.take([at], -2).at_least(0) + noise).sqrt())
        covariance -= column * column.transpose(0, 2, 1)
    return covariance, concatenate(columns, -1)
