"""The kernel of the mixture of Gaussians. `likelihoods.py` has its conventions."""

import math
from typing import Any

import numpy as np

from pbnn._numba.functions import exp, log, log_normal_cdf, precise_softplus
from pbnn._numba.jit import compiled, inlined
from pbnn._numba.simd import (
    BLOCK,
    WIDE,
    absolute,
    at_least,
    filled_like,
    fma,
    load_wide,
    square_root,
    store,
    total,
    where_positive,
)

_LOG_PEAK = -0.5 * math.log(2 * math.pi)


@inlined
def _component(centre: Any, noise: Any, offset: Any, y: np.ndarray, at: int, plane: int) -> Any:
    """Its log density, and minus the slopes of that in the centre and in the noise.

    `plane` is zero if every target is exact.
    """
    scale = square_root(fma(noise, noise, load_wide(y, at + 2 * plane))) if plane else noise
    inverse = 1.0 / scale
    z = (fma(noise, offset, centre) - load_wide(y, at)) * inverse
    log_density, by_z, by_log_scale = fma(z * -0.5, z, _LOG_PEAK) - log(scale), z, 1.0 - z * z
    if plane:
        side = load_wide(y, at + 3 * plane)
        log_tail, hazard = log_normal_cdf(side * z)
        log_density = where_positive(absolute(side), log_tail, log_density)
        by_z = where_positive(absolute(side), 0.0 - side * hazard, z)
        by_log_scale = (1.0 - absolute(side)) - z * by_z
    by_centre = by_z * inverse
    return log_density, by_centre, fma(by_centre, offset, by_log_scale * inverse * noise * inverse)


@compiled
def mixture(
    f: np.ndarray,
    y: np.ndarray,
    constants: np.ndarray,
    is_exact: bool,
    errors: np.ndarray,
    targets: int,
    rows: int,
) -> float:
    """Until they are known, `errors` holds each component's partial results in their places.

    The constants are the share of the widths that is added to each, every target's floor, and for
    each component what is added to its width's output and to its logit.
    """
    plane, pooled, shifts = targets * BLOCK, constants[0], constants[1 + targets :]
    count, extras = len(shifts) // 2, 0 if is_exact else plane
    stride = (count - 1) * plane  # from a component's width to its offset, and on to its logit
    last = (3 * count - 1) * plane
    cost = zero = filled_like(load_wide(f, 0), 0.0)
    for o in range(targets):
        for at in range(o * BLOCK, o * BLOCK + rows, WIDE):
            weight, centre, level = (
                load_wide(y, at + plane),
                load_wide(f, at),
                load_wide(f, at + last),
            )
            floor, top_logit = zero + constants[1 + o], zero
            for k in range(count):
                own = at + (k + 1) * plane
                width = precise_softplus(level + load_wide(f, own) + shifts[2 * k], 0.0)[0]
                store(errors, own, width)
                floor = fma(width, pooled, floor)
                if k:
                    top_logit = at_least(
                        top_logit, load_wide(f, own + 2 * stride) + shifts[2 * k + 1]
                    )

            # Sums over the components, as multiples of the largest term so far.
            noise = load_wide(errors, at + plane) + floor
            first, by_centre, first_by_noise = _component(centre, noise, zero, y, at, extras)
            largest, density, odds = first, zero + 1.0, exp(0.0 - top_logit)
            for k in range(1, count):
                own = at + (k + 1) * plane
                noise, offset = load_wide(errors, own) + floor, load_wide(f, own + stride)
                term, own_by_centre, by_noise = _component(centre, noise, offset, y, at, extras)
                logit = load_wide(f, own + 2 * stride) + shifts[2 * k + 1]
                term, odds = term + logit, odds + exp(logit - top_logit)
                store(errors, own, by_noise)
                store(errors, own + stride, own_by_centre * noise)
                store(errors, own + 2 * stride, term)
                ratio = exp(0.0 - absolute(term - largest))
                old = where_positive(term - largest, ratio, 1.0)
                new = where_positive(term - largest, 1.0, ratio)
                largest, density = at_least(largest, term), fma(density, old, new)
                by_centre = fma(by_centre, old, own_by_centre * new)
            cost = fma(weight, log(odds / density) + (top_logit - largest), cost)

            # Each component's slopes count by its share in the density.
            per_density, per_odds = weight / density, weight / odds
            by_floor = first_by_noise * exp(first - largest) * per_density
            store(errors, at, by_centre * per_density)
            store(errors, at + plane, by_floor)
            for k in range(1, count):
                own = at + (k + 1) * plane
                logit = load_wide(f, own + 2 * stride) + shifts[2 * k + 1]
                share = exp(load_wide(errors, own + 2 * stride) - largest) * per_density
                store(errors, own, load_wide(errors, own) * share)
                store(errors, own + stride, load_wide(errors, own + stride) * share)
                store(errors, own + 2 * stride, exp(logit - top_logit) * per_odds - share)
                by_floor = by_floor + load_wide(errors, own)
            by_level = zero
            for k in range(count):
                own = at + (k + 1) * plane
                slope = 1.0 / (1.0 + exp(0.0 - (level + load_wide(f, own) + shifts[2 * k])))
                store(errors, own, fma(by_floor, pooled, load_wide(errors, own)) * slope)
                by_level = by_level + load_wide(errors, own)
            store(errors, at + last, by_level)
    return np.float64(total(cost))
