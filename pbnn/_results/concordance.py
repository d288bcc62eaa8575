"""Harrell's concordance, for targets that may be censored on either side."""

import numpy as np

_TIED = 1e-12  # the relative gap between two predictions that rounding alone can make


def concordance(
    predicted: np.ndarray, y: np.ndarray, side: np.ndarray, weight: np.ndarray
) -> float:
    """Of the pairs of rows whose order is known, the share that the predictions put in it.

    A pair counts as the product of its weights, and equal predictions as half right. It is NaN if
    no pair's order is known.
    """
    # A bound lies just beyond an equal value: who leaves a study on the day of a death outlives it.
    place = 3 * np.unique(y, return_inverse=True)[1] + side.astype(int) + 1
    as_lower, as_upper = weight * (side <= 0), weight * (side >= 0)
    lower, upper = (np.bincount(place, one) for one in (as_lower, as_upper))
    if not (pairs := lower.cumsum()[:-1] @ upper[1:]):
        return np.nan
    ranks = _ranks(predicted)
    right, wrong = (_rising(place, one, as_lower, as_upper) for one in (ranks, ranks.max() - ranks))
    return float(0.5 + (right - wrong) / (2 * pairs))


def _ranks(values: np.ndarray) -> np.ndarray:
    distinct, at = np.unique(values, return_inverse=True)
    return np.append(0, np.diff(distinct) > _TIED * np.abs(distinct[1:])).cumsum()[at]


def _rising(place: np.ndarray, ranks: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """Σ first[i] second[j] over the pairs in which j has both the higher place and rank.

    Each pair is counted at the highest bit in which its ranks differ, with one pass for each bit.
    """
    order, total = np.lexsort([-ranks, place]), 0.0  # so that no pair in one place rises
    for bit in reversed(range(int(ranks.max()).bit_length())):
        # Rows that share the higher bits stand together, in the order of their places.
        own = ranks[order] >> bit
        is_high, is_start = own & 1 == 1, np.diff(own >> 1, prepend=-1) != 0
        before = np.append(0, (first[order] * ~is_high).cumsum()[:-1])
        total += (before - np.maximum.accumulate(before * is_start)) @ (second[order] * is_high)
        order = np.append(order[~is_high], order[is_high])
    return total
