"""Elementary functions on vectors, good to a few units of float32 rounding.

tanh and erf are minimax rational fits; exp and log reduce their range and sum a series.
"""

from typing import Any

from pbnn._numba.jit import inlined
from pbnn._numba.simd import (
    absolute,
    at_least,
    at_most,
    exponent,
    fma,
    power_of_two,
    rounded,
    where_positive,
)


@inlined
def tanh(x: Any) -> Any:
    x = at_least(-8.5, at_most(8.5, x))
    t = x * x
    top = fma(fma(1.426905509e-08, t, 2.1250922e-05), t, 0.003534019482)
    top = fma(fma(top, t, 0.1341324072), t, 1.0)
    bottom = fma(fma(8.145053493e-07, t, 0.0003348852709), t, 0.02602272331)
    bottom = fma(fma(bottom, t, 0.4674656346), t, 1.0)
    return x * top / bottom


@inlined
def erf(x: Any) -> Any:
    x = at_least(-3.9, at_most(3.9, x))
    t = x * x
    top = fma(fma(2.066449035e-06, t, 0.0002850631234), t, 0.003738420145)
    top = fma(fma(fma(top, t, 0.05266830686), t, 0.1896686474), t, 1.128379148)
    bottom = fma(fma(3.82698195e-05, t, 0.001157392798), t, 0.01491442526)
    bottom = fma(fma(fma(bottom, t, 0.1138196964), t, 0.5014222437), t, 1.0)
    return x * top / bottom


@inlined
def exp(x: Any) -> Any:
    """Stops at e^−40 on the left: smaller values would breed slow subnormal products."""
    x = at_least(-40.0, at_most(80.0, x))
    n = rounded(x * 1.4426950408889634)
    r = fma(n, 2.12194440e-4, fma(n, -0.693359375, x))  # ln 2 in two parts, the first exact
    series = fma(fma(fma(fma(1 / 5040, r, 1 / 720), r, 1 / 120), r, 1 / 24), r, 1 / 6)
    return fma(fma(fma(series, r, 0.5), r, 1.0), r, 1.0) * power_of_two(n)


@inlined
def log(x: Any) -> Any:
    """For positive x. Infinity and NaN give NaN."""
    n = at_most(126.0, exponent(x * 1.4142135623730951))
    m = x * power_of_two(0.0 - n)
    z = (m - 1.0) / (m + 1.0)
    t = z * z
    series = fma(fma(fma(fma(2 / 9, t, 2 / 7), t, 2 / 5), t, 2 / 3), t, 2.0)
    return fma(n, 0.6931471805599453, z * series)


@inlined
def softplus_and_sigmoid(x: Any) -> Any:
    small = exp(0.0 - absolute(x))
    return at_least(0.0, x) + log(1.0 + small), where_positive(x, 1.0, small) / (1.0 + small)


@inlined
def precise_softplus(x: Any, floor: float) -> Any:
    """Plus a floor, and its slope. Unlike `softplus_and_sigmoid`, it suits a tiny scale."""
    small = exp(0.0 - absolute(x))
    more = 1.0 + small
    # The last term restores what rounding 1 + small has lost.
    value = at_least(0.0, x) + log(more) + floor + (small - (more - 1.0))
    return value, where_positive(x, 1.0, small) / more


@inlined
def log_normal_cdf(z: Any) -> Any:
    """ln Φ(z) and its slope. Mills's ratio is a polynomial fit in t = 3/(3 + |z|)."""
    t = 3.0 / (absolute(z) + 3.0)
    u = fma(t, 2.0, -1.0)
    fit = fma(fma(fma(-4.1058469e-05, u, -4.25625993e-05), u, 0.000342581959), u, 0.000311252563)
    fit = fma(fma(fma(fit, u, -0.0023240855), u, -0.00347771325), u, 0.0157549004)
    ratio = t * fma(fma(fma(fit, u, 0.07667146), u, 0.169777261), u, 0.243027916)
    fall = z * z * -0.5
    bell = where_positive(z, exp(fall), 1.0)  # on the left it cancels, and could underflow
    share = where_positive(z, 1.0 - bell * ratio, ratio)
    return log(share) + where_positive(z, 0.0, fall), bell * 0.3989422804014327 / share
