"""The outputs of many networks at many rows."""

import numpy as np

from pbnn._numba.density import Density, forward, take_weights
from pbnn._numba.jit import entry_point
from pbnn._numba.simd import BLOCK


@entry_point
def fill_outputs(density: Density, weights: np.ndarray, f: np.ndarray) -> None:
    """f is (draws, rows, outputs), for weights (draws, size)."""
    for draw in range(len(weights)):
        for index in range(weights.shape[1]):
            density.weights[index] = weights[draw, index]
        take_weights(density)
        for block in range(len(density.x)):
            forward(density, block)
            for o in range(f.shape[2]):
                for row in range(min(BLOCK, density.rows - block * BLOCK)):
                    f[draw, block * BLOCK + row, o] = density.f[block, o * BLOCK + row]
