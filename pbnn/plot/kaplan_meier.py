"""The share of targets above each value, estimated from censored rows with no model."""

from typing import NamedTuple

import numpy as np

# Of Turnbull's iteration. What is left by then is too small to see.
_TOLERANCE, _MAX_ITERATIONS = 1e-9, 5_000


class Curve(NamedTuple):
    """A step function: P(Y > value), from each value up to the next."""

    values: np.ndarray
    above: np.ndarray
    std: np.ndarray | None  # Greenwood's, with the weights as counts
    name: str


def estimate(y: np.ndarray, side: np.ndarray, weight: np.ndarray) -> Curve:
    """Kaplan and Meier's, or for bounds on both sides Turnbull's extension of it."""
    values, at = np.unique(y, return_inverse=True)
    under, exact, over = (np.bincount(at, weight * (side == one)) for one in (-1, 0, 1))
    if not under.any():
        return Curve(values, *_product_limit(exact, over), "Kaplan-Meier")
    if over.any():
        return Curve(values, _turnbull(under, exact, over), None, "Turnbull")
    # From the top down it gives P(Y < value), which is P(Y ≤ the value before).
    below, std = (one[::-1][1:] for one in _product_limit(exact[::-1], under[::-1]))
    return Curve(values, np.append(1 - below, 0), np.append(std, 0), "Kaplan-Meier")


def _product_limit(exact: np.ndarray, bounds: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    at_risk = _from_here(exact + bounds)
    left = np.append(at_risk[1:], 0) + bounds
    share = (left / at_risk).cumprod()
    return share, share * np.sqrt((exact / at_risk / np.where(left > 0, left, np.inf)).cumsum())


def _turnbull(under: np.ndarray, exact: np.ndarray, over: np.ndarray) -> np.ndarray:
    """Each bound is shared out among the places beyond it, until the shares settle."""
    # Three places for each value: just under it, at it and just over it.
    counts = np.column_stack([under, exact, over]).ravel()
    places = np.flatnonzero(counts)
    side, counts = places % 3 - 1, counts[places] / counts.sum()
    mass = counts
    for _ in range(_MAX_ITERATIONS):
        claims = _from_here(counts * (side < 0) / mass.cumsum())
        claims += (counts * (side > 0) / _from_here(mass)).cumsum()
        mass, earlier = counts * (side == 0) + mass * claims, mass
        if np.abs(mass - earlier).sum() < _TOLERANCE:
            break
    return _from_here(np.bincount(places, mass, 3 * len(exact)))[2::3]


def _from_here(values: np.ndarray) -> np.ndarray:
    return values[::-1].cumsum()[::-1]
