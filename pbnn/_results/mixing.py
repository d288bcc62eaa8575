"""R-hat and effective sample sizes (Vehtari et al. 2021), for many quantities at once.

These are ArviZ's figures, and are tested against it. ArviZ itself loops over quantities and lags
in Python, which can take as long as the sampling.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy import fft, special

from pbnn import _limits

_TAILS = (0.05, 0.95)
_WORKING_COPIES = 8  # of a quantity's draws, to size chunks by


class Mixing(NamedTuple):
    """The rank-normalised R-hat and the effective sample sizes of each quantity."""

    rhat: np.ndarray
    bulk_ess: np.ndarray
    tail_ess: np.ndarray


def mixing(draws: np.ndarray) -> Mixing:
    """Of (chains, draws, quantities). One chain is compared half with half.

    A quantity has NaN throughout if a draw is NaN, or if there are too few draws.
    """
    if len(draws) == 1:
        draws = draws[0, : draws.shape[1] // 2 * 2].reshape(2, -1, draws.shape[2])
    chains, length, count = draws.shape
    found = np.full((len(Mixing._fields), count), np.nan)
    if length >= 4:  # two in each half
        for part in _limits.chunks(count, _WORKING_COPIES * chains * length):
            with np.errstate(all="ignore"):  # a stuck chain divides by zero
                found[:, part] = _figures(np.moveaxis(draws[..., part], -1, 0))
    return Mixing(*np.where(np.isnan(draws).any((0, 1)), np.nan, found))


def _figures(draws: np.ndarray) -> Mixing:
    """From here on, arrays are (quantities, chains, draws)."""
    half = draws.shape[-1] // 2
    halves = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    scores = _normal_scores(halves)
    folded = _normal_scores(np.abs(halves - np.median(halves, (1, 2), keepdims=True)))
    low, high = np.quantile(draws, _TAILS, (1, 2), keepdims=True)
    return Mixing(
        np.fmax(_rhat(scores), _rhat(folded)),
        _ess(scores),
        np.minimum(_ess(1.0 * (halves <= low)), _ess(1.0 * (halves <= high))),
    )


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    """The normal quantile of each draw's rank. Tied draws share their mean rank."""
    flat = draws.reshape(len(draws), -1)
    size, order = flat.shape[1], flat.argsort()
    is_edge = np.diff(np.take_along_axis(flat, order, 1), prepend=np.nan, append=np.nan) != 0
    places = np.arange(size)
    first = np.maximum.accumulate(np.where(is_edge[:, :-1], places, 0), 1)
    last = np.minimum.accumulate(np.where(is_edge[:, 1:], places, size - 1)[:, ::-1], 1)[:, ::-1]
    by_half_rank = special.ndtri((np.arange(2 * size - 1) / 2 + 5 / 8) / (size + 1 / 4))
    scores = np.empty(flat.shape)
    np.put_along_axis(scores, order, by_half_rank[first + last], 1)
    return scores.reshape(draws.shape)


def _rhat(draws: np.ndarray) -> np.ndarray:
    between, within = draws.mean(-1).var(-1, ddof=1), draws.var(-1, ddof=1).mean(-1)
    return np.sqrt(between / within + 1 - 1 / draws.shape[-1])


def _ess(draws: np.ndarray) -> np.ndarray:
    """By Geyer's initial monotone sequence: lags count in pairs, while their sum is positive."""
    count, chains, length = draws.shape
    means, padded = draws.mean(-1), fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(draws - means[..., None], padded)
    power = (spectrum.real**2 + spectrum.imag**2).mean(1)
    covariance = fft.irfft(power, padded)[:, :length] / length
    within = covariance[:, :1] * length / (length - 1)
    total = covariance[:, :1] + means.var(-1, ddof=1, keepdims=True)
    correlation = 1 - (within - covariance) / total
    correlation[:, 0] = 1

    pairs = correlation[:, : 2 * max(1, (length - 1) // 2)].reshape(count, -1, 2)
    sums = pairs.sum(-1)
    kept = np.logical_and.accumulate(sums[:, :-1] > 0, axis=1)
    time = 2 * (np.minimum.accumulate(sums[:, :-1], axis=1) * kept).sum(1) - 1
    # The even lag of the next pair counts once, which steadies the estimate for antithetic chains.
    even, odd = pairs[np.arange(count), kept.sum(1)].T
    time += np.where((even > 0) | (even + odd >= 0), even, 0.0)
    size = chains * length
    is_constant = np.ptp(draws, axis=(1, 2)) == 0
    return size / np.where(is_constant, 1.0, np.maximum(time, 1 / math.log10(size)))
