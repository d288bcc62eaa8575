"""Averages over a Gaussian that have no closed form."""

import math
from collections.abc import Callable
from functools import cache

import numpy as np
import torch
from torch import Tensor

from pbnn import _limits

POINTS = 512  # that stand in for one Gaussian

# `nested_root`'s white noise, in the model's units: ten times the rounding of a GP without noise.
_JITTER = 1e-8
_MAX_JITTER_RAISES = 12  # each is tenfold

# The adaptive rule of `log_expectation`.
_ADAPTED_POINTS = 4 * POINTS
_MAX_ROUNDS = 20  # each can move the points several of their own standard deviations
_MIN_ESS = 0.1  # as a share of the points; below it, the integrand is a spike between them
_EDGE, _MAX_AT_EDGE = 0.01, 0.02  # the outermost points, and the weight that they may carry
_KEPT_PER_DIMENSION = 8  # the heaviest points count equally, so that they give a covariance


@cache
def normal_points(width: int, count: int = POINTS) -> Tensor:
    """One fixed, evenly spread set of standard normal points, so that results repeat."""
    cells = torch.quasirandom.SobolEngine(width).draw(count, dtype=torch.float64)
    points = torch.special.ndtri(cells + 0.5 / count)
    return points / points.square().mean(0).sqrt()


def matched_points(width: int, count: int) -> Tensor:
    """`count` standard normal points, in opposite pairs. No column depends on the width.

    The covariance is exactly the identity within each block of `count` / 2 columns.
    """
    generator, half = torch.Generator().manual_seed(0), max(count // 2, 1)
    draws = [torch.randn(half, generator=generator, dtype=torch.float64) for _ in range(width)]
    blocks = map(torch.linalg.qr, torch.stack(draws, 1).split(half, 1))
    axes = torch.cat([axes * triangle.diagonal().sign() for axes, triangle in blocks], 1)
    return torch.cat([axes, -axes]) * math.sqrt(half)


@cache
def normal_nodes() -> list[tuple[float, float]]:
    """Gauss-Hermite nodes and weights, good to ten digits for exp(s z) up to s = 3."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(20)
    return list(zip(nodes.tolist(), (weights / weights.sum()).tolist(), strict=True))


def widening(width: int) -> float:
    """How far points can spread before their importance weights grow too uneven."""
    return 1 + width**-0.5


def matrix_root(covariance: Tensor) -> Tensor:
    """The symmetric square root, which exists even where the matrix is singular."""
    values, vectors = torch.linalg.eigh(covariance)
    return (vectors * values.clamp(min=0).sqrt()[..., None, :]) @ vectors.mT


def cholesky_root(covariance: Tensor) -> Tensor:
    """A lower triangle. A matrix that is singular to rounding gets a trace of white noise."""
    diagonal = torch.diag_embed(covariance.detach().diagonal(dim1=-2, dim2=-1).abs() + 1e-30)
    for jitter in (1e-13, 1e-11, 1e-9, 1e-7, 1e-5):
        factor, failed = torch.linalg.cholesky_ex(covariance + jitter * diagonal)
        if not failed.any():
            return factor
    return matrix_root(covariance)


def nested_root(covariance: Tensor) -> Tensor:
    """A lower triangle whose rows stay the same when more are appended, or the batch changes.

    A share of each variance becomes white noise, since a pivot that is mostly rounding would turn
    the columns after it. Where that is not enough, only the rows from there on get more.
    """
    variances = covariance.diagonal(dim1=-2, dim2=-1).clamp(min=1e-30)
    jitter = _JITTER * (1 + variances)
    position = torch.arange(variances.shape[-1], device=variances.device)
    for _ in range(_MAX_JITTER_RAISES):
        factor, failed_at = torch.linalg.cholesky_ex(covariance + torch.diag_embed(jitter))
        if not failed_at.any():
            return factor * (variances / (variances + jitter)).sqrt()[..., None]
        is_later = (failed_at[..., None] > 0) & (position >= failed_at[..., None] - 1)
        jitter = jitter.where(~is_later, 10 * jitter)
    return matrix_root(covariance)


def log_mean_exp(values: Tensor) -> Tensor:
    return values.logsumexp(0) - math.log(len(values))


def log_expectation(log_value: Callable[[Tensor, Tensor], Tensor], rows: int, width: int) -> Tensor:
    """ln E[exp log_value(z)] for each row, with z standard normal.

    `log_value(z, index)` maps (points, len(index), width) to (points, len(index)). The fixed
    points end near three standard deviations, so a row whose integrand lies further out, or
    between them, gets points of its own by adaptive importance sampling.
    """
    points, index = normal_points(width), torch.arange(rows)
    log_weights = _nan_as_impossible(log_value(points[:, None].expand(-1, rows, -1), index))
    result = log_mean_exp(log_weights)
    unresolved = index[_is_unresolved(log_weights, points)]
    for part in _limits.chunks(len(unresolved), _ADAPTED_POINTS * width):
        some = unresolved[part]
        result[some] = _adapted(log_value, some, log_weights[:, some], width)
    return result


def _nan_as_impossible(log_values: Tensor) -> Tensor:
    """A point so far out that the likelihood overflows adds nothing."""
    return torch.where(log_values.isnan(), -math.inf, log_values)


def _is_unresolved(log_weights: Tensor, points: Tensor) -> Tensor:
    weights = log_weights.softmax(0)
    edge = points.square().sum(-1).topk(round(_EDGE * len(points))).indices
    is_spike = weights.square().sum(0) * len(points) > 1 / _MIN_ESS
    return is_spike | (weights[edge].sum(0) > _MAX_AT_EDGE)


def _adapted(
    log_value: Callable[[Tensor, Tensor], Tensor], index: Tensor, log_weights: Tensor, width: int
) -> Tensor:
    """Move a Gaussian proposal onto the weighted points until it covers the integrand."""
    points = normal_points(width, _ADAPTED_POINTS)
    z = normal_points(width)[:, None].expand(-1, len(index), -1)
    centre, active = z.new_zeros(len(index), width), torch.arange(len(index))
    result = z.new_empty(len(index))
    for _ in range(_MAX_ROUNDS):
        ceiling = log_weights.topk(min(_KEPT_PER_DIMENSION * width, POINTS // 2), 0).values[-1]
        weights = log_weights.clamp(max=ceiling.clamp(min=-1e300)).softmax(0)
        # About the old centre, so that the proposal grows while it is still travelling.
        moves = z - centre
        spread = torch.einsum("pn,pnv,pnw->nvw", weights, moves, moves)
        centre = centre + torch.einsum("pn,pnv->nv", weights, moves)
        root = widening(width) * matrix_root(spread.nan_to_num())
        z = centre + torch.einsum("nvw,pw->pnv", root, points)
        log_ratio = 0.5 * (points.square().sum(-1)[:, None] - z.square().sum(-1))
        log_weights = log_value(z, index[active]) + log_ratio + root.slogdet().logabsdet
        log_weights = _nan_as_impossible(log_weights)
        result[active] = log_mean_exp(log_weights)
        again = _is_unresolved(log_weights, points)
        if not again.any():
            break
        z, log_weights = z[:, again], log_weights[:, again]
        centre, active = centre[again], active[again]
    return result
