"""The hybrid rows at which a mean is needed, and the sums that make them Shapley values."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse, special

_MAX_ENUMERATED = 6  # inputs, whose coalitions are always all taken


def hybrids_per_row(inputs: int) -> int:
    """Of a background."""
    return int(2**inputs) if inputs <= _MAX_ENUMERATED else 2 * (inputs + 1)


@dataclass(frozen=True, eq=False)
class Coalitions:
    """Each hybrid takes some inputs from the row to explain, and the rest from a background row.

    It has one of the `orders`, each a rank for every input, and takes those ranked below its size.
    """

    background: np.ndarray  # (hybrids,), as are the next two
    order: np.ndarray
    size: np.ndarray
    orders: np.ndarray
    # (hybrids, inputs + 1). The means at the hybrids times this are the values, and then the base.
    sums: sparse.csr_array

    @classmethod
    def of(cls, inputs: int, weights: np.ndarray, rows: int, rng: np.random.Generator) -> Self:
        """Against background rows with these weights, and at the cost of so many rows."""
        repeats = -(-rows // len(weights))
        if 2**inputs <= repeats * hybrids_per_row(inputs):
            return cls._enumerated(inputs, weights)
        return cls._sampled(inputs, weights, repeats, rng)

    @classmethod
    def _enumerated(cls, inputs: int, weights: np.ndarray) -> Self:
        is_in = (np.arange(2**inputs)[:, None] >> np.arange(inputs)) % 2
        sizes = is_in.sum(1, keepdims=True)
        shares = (2 * is_in - 1) / (inputs * special.comb(inputs - 1, sizes - is_in))
        sums = sparse.csr_array(np.kron(weights[:, None], np.hstack([shares, sizes == 0])))
        background, order = np.indices((len(weights), len(is_in))).reshape(2, -1)
        return cls(background, order, np.ones_like(order), 1 - is_in, sums)

    @classmethod
    def _sampled(
        cls, inputs: int, weights: np.ndarray, repeats: int, rng: np.random.Generator
    ) -> Self:
        """Each random order goes with its reverse, which is exact for interactions of two."""
        forward = rng.random((len(weights) * repeats, inputs)).argsort(1)
        orders = np.vstack([forward, inputs - 1 - forward])
        order, size = np.indices((len(orders), inputs + 1)).reshape(2, -1)
        # The hybrid just before each input joins, and for the base the first of all.
        before = np.column_stack([orders, 0 * orders[:, 0]]) + np.flatnonzero(size == 0)[:, None]
        shares = np.resize(weights, len(orders)).repeat(inputs + 1) / (2 * repeats)
        is_input = size < inputs
        entries = np.concatenate([np.where(is_input, -shares, shares), shares[is_input]])
        rows = np.concatenate([before.ravel(), before.ravel()[is_input] + 1])
        places = rows, np.concatenate([size, size[is_input]])
        sums = sparse.csr_array((entries, places), (len(order), inputs + 1))
        return cls(order % len(weights), order, size, orders, sums)

    def __len__(self) -> int:
        return len(self.order)

    def taken(self, some: slice) -> np.ndarray:
        """(hybrids, inputs): whether each comes from the row to explain."""
        return np.asarray(self.orders[self.order[some]] < self.size[some, None])
