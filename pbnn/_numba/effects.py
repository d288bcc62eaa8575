"""Random effects, as a look-up. A term adds one weight of each row's own to one output."""

from typing import NamedTuple

import numpy as np

from pbnn._numba.jit import compiled
from pbnn._numba.simd import BLOCK


class Effects(NamedTuple):
    """Their weights come after the layers'. Without random effects, all is empty."""

    size: int
    outputs: np.ndarray  # (terms,)
    places: np.ndarray  # (blocks, terms, BLOCK): among all the weights, or −1 for none


def build_effects(size: int, outputs: np.ndarray, places: np.ndarray) -> Effects:
    """`places` is (rows, terms)."""
    blocks = -(-len(places) // BLOCK)
    padded = np.full((blocks * BLOCK, len(outputs)), -1, np.int32)
    padded[: len(places)] = places
    by_block = padded.reshape(blocks, BLOCK, len(outputs)).swapaxes(1, 2).copy()
    return Effects(size, outputs.astype(np.int64), by_block)


@compiled
def add_effects(effects: Effects, block: int, weights: np.ndarray, f: np.ndarray) -> None:
    for term in range(len(effects.outputs)):
        places, own = effects.places[block, term], f[effects.outputs[term] * BLOCK :]
        for row in range(BLOCK):
            if places[row] >= 0:
                own[row] += weights[np.uint64(places[row])]


@compiled
def add_gradient(effects: Effects, block: int, errors: np.ndarray, gradient: np.ndarray) -> None:
    for term in range(len(effects.outputs)):
        places, own = effects.places[block, term], errors[effects.outputs[term] * BLOCK :]
        for row in range(BLOCK):
            if places[row] >= 0:
                gradient[np.uint64(places[row])] += own[row]
