"""The CRPS of any distribution function, by adaptive quadrature."""

from collections.abc import Callable

import numpy as np

# Each round halves this many of a cell's intervals. The CRPS is then good to three or four digits.
_ROUNDS, _HALVED = 5, 5


def integrated_crps(
    cdfs: Callable[[np.ndarray], np.ndarray], edges: np.ndarray, y: np.ndarray
) -> np.ndarray:
    """∫ F² below y and ∫ (1 − F)² above it, by Simpson's rule.

    `cdfs` takes several values a cell, along a first axis. So does `edges` hold them, in order,
    from where F is all but zero to where it is all but one.
    """
    inside = y.clip(edges[0], edges[-1])
    edges = np.sort(np.concatenate([edges, inside[None]]), axis=0)
    at_edges, middle = cdfs(edges), (edges[:-1] + edges[1:]) / 2
    # Each interval's start, middle and end, and then F at each: (6, intervals, ...).
    table = np.stack([edges[:-1], middle, edges[1:], at_edges[:-1], cdfs(middle), at_edges[1:]])

    def simpson_and_error() -> tuple[np.ndarray, np.ndarray]:
        first, centre, last = (table[3:] - (table[0] >= inside)) ** 2
        lengths = table[2] - table[0]
        return lengths * (first + 4 * centre + last) / 6, lengths * np.abs(
            first - 2 * centre + last
        )

    for _ in range(_ROUNDS):
        worst = np.argpartition(-simpson_and_error()[1], _HALVED, axis=0)[None, :_HALVED]
        start, middle, end, *shares = np.take_along_axis(table, worst, 1)
        quarters = np.concatenate([start + middle, middle + end]) / 2
        (early, late), (at_early, at_late) = np.split(quarters, 2), np.split(cdfs(quarters), 2)
        first_halves = np.stack([start, early, middle, shares[0], at_early, shares[1]])
        second_halves = np.stack([middle, late, end, shares[1], at_late, shares[2]])
        np.put_along_axis(table, worst, first_halves, 1)
        table = np.concatenate([table, second_halves], 1)
    return simpson_and_error()[0].sum(0) + np.abs(y - inside)  # out there the integrand is one
