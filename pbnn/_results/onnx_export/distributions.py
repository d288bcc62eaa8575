"""The distribution of one target at each point, (completions, points), in the user's units."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import special, stats

from pbnn._data.transforms import Power
from pbnn._results.onnx_export.graph import Value
from pbnn._results.onnx_export.special import incomplete_beta, log_beta
from pbnn.models.quadrature import normal_nodes

_TINY = 1e-300
_WIDTHS, _LOST = 16, 1e-5  # the Gaussians that stand for Student's t, and the mass beyond them
_POISSON_SHAPE = 1e3  # times the rate, at which a negative binomial is as good as Poisson
_SUMMED = 256  # successes, past which a beta with the same moments stands for the beta-binomial


class Distribution(NamedTuple):
    """`cdf` takes values of shape (values, 1, 1)."""

    mean: Value
    variance: Value
    cdf: Callable[[Value], Value]
    lowest: float = -math.inf
    highest: float = math.inf


class Units(NamedTuple):
    """As `TargetEncoder.standardise` and `restore`."""

    shift: float
    scale: float
    transform: Power | None

    def standardise(self, y: Value) -> Value:
        if one := self.transform:
            u = ((y + one.shift) / one.unit).where(y >= 0, 0).at_least(_TINY)
            inside = u.at_least(one.low).at_most(one.high).log()
            y = ((one.power * inside).exp() - 1) / one.power if one.power else inside
            y += one.low**one.power * (u.at_most(one.low) / one.low).log()
            y += one.high ** (one.power - 1) * (u.at_least(one.high) - one.high)
        return (y - self.shift) / self.scale

    def restore(self, z: Value) -> Value:
        z = z * self.scale + self.shift
        if not (one := self.transform):
            return z
        first, last = special.boxcox([one.low, one.high], one.power).tolist()
        inside = z.at_least(first).at_most(last)
        log_u = (1 + one.power * inside).log() / one.power if one.power else inside
        u = (log_u + (z.at_most(first) - first) / one.low**one.power).exp()
        u += (z.at_least(last) - last) * one.high ** (1 - one.power)
        return (u * one.unit - one.shift).at_least(0)


def _nodes(df: float) -> tuple[np.ndarray, np.ndarray]:
    """Values of the standard noise, and their weights."""
    if df == math.inf:
        z, weights = np.transpose(normal_nodes())
    else:
        z = np.sinh(steps := np.arange(-10, 10.1, 0.25))
        weights = stats.t.pdf(z, df) * np.cosh(steps)
    return z, weights / weights.sum()


def _widths(df: float) -> tuple[np.ndarray, np.ndarray]:
    """The standard noise as a mixture of Gaussians: their scales and their weights."""
    if df == math.inf:
        return np.ones(1), np.ones(1)
    low, high = stats.gamma.ppf([_LOST, 1 - _LOST], df / 2, scale=2 / df)
    precisions = np.geomspace(low, high, _WIDTHS)
    return precisions**-0.5, special.softmax(df / 2 * (np.log(precisions) - precisions))


def location_scale_mixture(
    shares: Value, loc: Value, scale: Value, df: float, units: Units
) -> Distribution:
    """The components lie along a first axis, in the model's units."""
    if units.transform:
        z, weights = _nodes(df)
        values = units.restore(loc.unsqueeze(3) + scale.unsqueeze(3) * z)
        means = values.weighted_sum(weights)
        variances = ((excess := values - means.unsqueeze(3)) * excess).weighted_sum(weights)
    else:
        means, variances = units.restore(loc), scale * scale * (units.scale**2 / (1 - 2 / df))
    mean = (shares * means).sum(0)
    variance = (shares * (variances + (excess := means - mean) * excess)).sum(0)

    widths, weights = (one.reshape(-1, 1, 1, 1) for one in _widths(df))
    parts = loc, 1 / (scale * (widths * math.sqrt(2))), shares * (weights / 2)
    centres, gains, halves = (one.astype(np.float32) for one in parts)

    def cdf(y: Value) -> Value:
        z = units.standardise(y).astype(np.float32).unsqueeze(1, 2)
        return (((z - centres) * gains).erf() * halves).sum(1, 2).astype(float) + 0.5

    return Distribution(mean, variance, cdf, 0 if units.transform else -math.inf)


def counts(rate: Value, shape: Value | None, is_positive: bool) -> Distribution:
    """Negative binomial, or with no shape Poisson. `is_positive` cuts off the zeros."""
    variance = rate if shape is None else rate + rate * rate / shape
    size = _POISSON_SHAPE * (1 + rate) if shape is None else shape

    def cdf(y: Value) -> Value:
        odds = size / (size + rate), rate / (size + rate)
        return incomplete_beta(size, y.floor().at_least(0) + 1, *odds).where(y >= 0, 0)

    if not is_positive:
        return Distribution(rate, variance, cdf, 0)
    zero = (-rate if shape is None else -shape * (1 + rate / shape).log()).exp()
    mean = rate / (1 - zero)
    variance = ((variance + rate * rate) / (1 - zero) - mean * mean).at_least(0)
    return Distribution(
        mean, variance, lambda y: ((cdf(y) - zero) / (1 - zero)).where(y >= 1, 0), 0
    )


def hurdle(zero: Value, positive: Distribution) -> Distribution:
    """With this probability of a zero."""
    mean, share = positive.mean, 1 - zero
    return Distribution(
        share * mean,
        share * (positive.variance + zero * mean * mean),
        lambda y: (zero + share * positive.cdf(y)).where(y >= 0, 0),
        0,
    )


def beta_binomial(a: Value, b: Value, trials: Value) -> Distribution:
    total = a + b
    mean = trials * a / total
    variance = mean * b / total * (total + trials) / (total + 1)
    k = a.like(np.arange(_SUMMED)[:, None, None])
    left = (trials - k).at_least(1)
    ratios = ((a + k) * left / ((b + (left - 1)) * (k + 1))).log()
    masses = (log_beta(a, b + trials) - log_beta(a, b) + ratios.cumsum(0, exclusive=True)).exp()
    table = masses.where(k < trials, 0).cumsum(0)
    # Each count is spread evenly over its own step of the range from 0 to 1.
    steps = trials + 1
    centre = (mean + 0.5) / steps
    size = centre * (1 - centre) * (steps * steps) / (variance + 1 / 12) - 1

    def cdf(y: Value) -> Value:
        count = y.floor().at_least(0).at_most(trials)
        ends = (count + 1) / steps, (trials - count) / steps
        far = incomplete_beta(size * centre, size * (1 - centre), *ends)
        near = table.take(count.at_most(_SUMMED - 1).reshape(-1))
        return near.where(count < _SUMMED, far).where(y < trials, 1).where(y >= 0, 0)

    return Distribution(mean, variance, cdf, 0)


def inflated_beta(shares: Value, a: Value, b: Value) -> Distribution:
    """The shares, along a first axis, are those of 0, of the values between, and of 1."""
    (zero, between, one), centre = map(shares.take, range(3)), a / (a + b)
    mean = between * centre + one
    inside = centre * (1 - centre) / (a + b + 1) + (centre - mean) * (centre - mean)
    variance = zero * mean * mean + between * inside + one * (1 - mean) * (1 - mean)

    def cdf(y: Value) -> Value:
        below = incomplete_beta(a, b, y.at_most(1), (1 - y).at_most(1)).where(y > 0, 0)
        return (zero + between * below).where(y < 1, 1).where(y >= 0, 0)

    return Distribution(mean, variance, cdf, 0, 1)
