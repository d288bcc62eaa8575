"""Kernels of the likelihoods for real targets. `likelihoods.py` has their conventions."""

import math

import numpy as np

from pbnn._numba.functions import log, precise_softplus
from pbnn._numba.jit import compiled
from pbnn._numba.simd import (
    BLOCK,
    LANES,
    filled_like,
    fma,
    load,
    store,
    total,
)


@compiled
def gaussian(
    f: np.ndarray, y: np.ndarray, beta: np.ndarray, errors: np.ndarray, targets: int, rows: int
) -> float:
    cost, plane = filled_like(load(f, 0), 0.0), targets * BLOCK
    for o in range(targets):
        precision = beta[min(o, len(beta) - 1)]
        for at in range(o * BLOCK, o * BLOCK + rows, LANES):
            residual = load(f, at) - load(y, at)
            error = load(y, at + plane) * (residual * precision)
            cost = fma(error, residual, cost)
            store(errors, at, error)
    return 0.5 * np.float64(total(cost))


@compiled
def student_t(
    f: np.ndarray,
    y: np.ndarray,
    beta: np.ndarray,
    df: float,
    errors: np.ndarray,
    targets: int,
    rows: int,
) -> float:
    cost, plane = filled_like(load(f, 0), 0.0), targets * BLOCK
    for o in range(targets):
        for at in range(o * BLOCK, o * BLOCK + rows, LANES):
            weight, residual = load(y, at + plane), load(f, at) - load(y, at)
            scaled = residual * (beta[o] / df)
            inflation = fma(scaled, residual, 1.0)
            cost = fma(weight * (0.5 * (df + 1)), log(inflation), cost)
            store(errors, at, weight * (scaled * (df + 1) / inflation))
    return np.float64(total(cost))


@compiled
def normaliser(weights: np.ndarray, beta: np.ndarray, targets: int, rows: int) -> float:
    cost = 0.0
    for o in range(targets):
        count = filled_like(load(weights, 0), 0.0)
        for at in range(o * BLOCK, o * BLOCK + rows, LANES):
            count = count + load(weights, at)
        cost -= 0.5 * total(count) * math.log(beta[min(o, len(beta) - 1)])
    return cost


@compiled
def heteroscedastic(
    f: np.ndarray, y: np.ndarray, floors: np.ndarray, errors: np.ndarray, targets: int, rows: int
) -> float:
    cost, plane = filled_like(load(f, 0), 0.0), targets * BLOCK
    for o in range(targets):
        for at in range(o * BLOCK, o * BLOCK + rows, LANES):
            weight, raw = load(y, at + plane), load(f, at + plane)
            scale, slope = precise_softplus(raw, floors[o])
            inverse = 1.0 / scale
            z = (load(f, at) - load(y, at)) * inverse
            cost = fma(weight, fma(z * 0.5, z, log(scale)), cost)
            store(errors, at, weight * z * inverse)
            store(errors, at + plane, weight * (1.0 - z * z) * inverse * slope)
    return np.float64(total(cost))


@compiled
def inexact(
    f: np.ndarray,
    y: np.ndarray,
    beta: np.ndarray,
    floors: np.ndarray,
    df: float,
    errors: np.ndarray,
    targets: int,
    rows: int,
) -> float:
    """Any of the three with known errors or censoring, cell by cell in float64.

    df is infinite for Gaussian noise, and beta is empty if the network gives the noise.
    """
    cost, plane = 0.0, targets * BLOCK
    for o in range(targets):
        noise = beta[min(o, len(beta) - 1)] ** -0.5 if len(beta) else 0.0
        for at in range(o * BLOCK, o * BLOCK + rows):
            weight, side, noise_slope = y[at + plane], y[at + 3 * plane], 0.0
            if not len(beta):
                raw = np.float64(f[at + plane])
                softplus = max(raw, 0.0) + math.log1p(math.exp(-abs(raw)))
                noise, noise_slope = softplus + floors[o], math.exp(raw - softplus)
            scale = math.sqrt(noise * noise + y[at + 2 * plane])
            z = (np.float64(f[at]) - y[at]) / scale
            if side:
                log_tail = _log_cdf(side * z, df)
                cost -= weight * log_tail
                by_z = -side * math.exp(_log_peak(df) - _fall(z, df) - log_tail)
            else:
                cost += weight * (_fall(z, df) + math.log(scale))
                by_z = z * (1 + 1 / df) / (1 + z * z / df)
            errors[at] = weight * by_z / scale
            if not len(beta):
                by_scale = ((side == 0) - z * by_z) / scale
                errors[at + plane] = weight * by_scale * noise / scale * noise_slope
    return cost


@compiled
def _fall(z: float, df: float) -> float:
    """Of the log density from its peak."""
    return 0.5 * z * z if df == math.inf else 0.5 * (df + 1) * math.log1p(z * z / df)


@compiled
def _log_peak(df: float) -> float:
    if df == math.inf:
        return -0.5 * math.log(2 * math.pi)
    return math.lgamma((df + 1) / 2) - math.lgamma(df / 2) - 0.5 * math.log(df * math.pi)


@compiled
def _log_cdf(z: float, df: float) -> float:
    if df == math.inf:
        if z > -30:
            return math.log(0.5 * math.erfc(-z / math.sqrt(2)))
        return _log_peak(df) - 0.5 * z * z - math.log(-z) + math.log1p(3 / z**4 - 1 / z**2)
    # The incomplete beta function's series, for the tail or else for the middle.
    is_far = z * z > min(df, 9.0)
    ratio, bottom = (df, df / 2 + 1) if is_far else (z * z, 1.5)
    term = series = 1.0
    for n in range(100_000):
        term *= ((df + 1) / 2 + n) / (bottom + n) * ratio / (df + z * z)
        series += term
        if not term > 1e-12 * series:
            break
    log_density = _log_peak(df) - _fall(z, df)
    if not is_far:
        return math.log(0.5 + z * series * math.exp(log_density))
    log_tail = log_density + math.log(abs(z) * series / df)
    return log_tail if z < 0 else math.log1p(-math.exp(log_tail))
