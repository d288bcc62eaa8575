"""The outputs of many networks at many rows."""

import copy

import numpy as np
import torch
from torch import Tensor

from pbnn._compiled._density import Density, build_density, forward, weight_order
from pbnn._compiled._jit import entry_point
from pbnn._compiled._layers import BLOCK
from pbnn.models._program import Program


@entry_point
def _fill(density: Density, weights: np.ndarray, f: np.ndarray) -> None:
    for draw in range(len(weights)):
        for index in range(weights.shape[1]):
            density.weights[index] = weights[draw, index]
        for block in range(len(density.x)):
            forward(density, block)
            for o in range(f.shape[2]):
                for row in range(min(BLOCK, density.rows - block * BLOCK)):
                    f[draw, block * BLOCK + row, o] = density.f[block, o * BLOCK + row]


def outputs(program: Program, weights: Tensor, x: Tensor) -> Tensor:
    """(draws, rows, width), as `program.network(weights, x)` gives."""
    rows = copy.copy(program)
    rows.x, rows.y = x, program.y.new_zeros(len(x), *program.y.shape[1:])
    f = np.empty((len(weights), len(x), program.network.width))
    _fill(build_density(rows), weights.numpy().take(weight_order(program), axis=1), f)
    return torch.from_numpy(f)
