"""The network's layers as a table of integers, with a row for each layer.

Numba compiles once for each type of argument, so one table serves networks of every shape. The
weights lie layer by layer as [weight | bias], a bias being the weight of an input that is one.
A layer comes after all those that add to the level that it reads. A dense one starts each level.
"""

from collections.abc import Sequence
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from pbnn._numba.products import SPARE_UNITS, padded_inputs
from pbnn._numba.simd import BLOCK, LANES

LAYER_KINDS = ("dense", "linear path", "bins")
DENSE, LINEAR_PATH, BINS = range(len(LAYER_KINDS))

# A reader is a layer that multiplies the network's inputs. Tuples with an entry for each reader
# always have this length, since their length is part of their type.
MAX_READERS = 2

(
    KIND,
    INPUTS,  # counting any constant one, and the sparse ones
    OUTPUTS,
    READER,  # its number among the readers, or −1 if it reads hidden units or bins
    IS_OUTPUT,  # whether it adds to the network's outputs
    ACTIVATES,  # whether it is the last to add to a level of hidden units
    BIASES,  # 1 if its last input is the constant one
    WEIGHTS_AT,
    SOURCE_AT,  # where the hidden units that it reads begin
    UNITS_AT,  # where the units that it adds to begin
    SUMS_AT,  # where its gradient's sums begin
    STRIDE,  # the length of a row of those sums
    SPARSE,  # how many of its first inputs are sparse
) = range(13)


class LayerSpec(NamedTuple):
    """A layer that reads the level `source` and adds to the level `target`.

    Level 0 is the network's inputs, and the highest is its outputs.
    """

    kind: str
    inputs: int  # counting the constant one, if it has a bias
    outputs: int
    source: int
    target: int


class LayerTable(NamedTuple):
    """The table, and the lengths of the arrays that it points into."""

    layers: np.ndarray
    weights: int
    units: int
    sums: int
    outputs: int


def tabulate(specs: Sequence[LayerSpec], sparse_columns: int) -> LayerTable:
    widths = {spec.target: spec.outputs for spec in reversed(specs)}  # a linear path may have fewer
    level_at, units = {0: 0}, 0
    for level in sorted(widths):
        level_at[level] = units
        units += (widths[level] + 1) * BLOCK  # and a unit that is always one
    rows, weights, sums, readers = [], 0, 0, 0
    for (kind, inputs, outputs, source, target), above in zip_longest(specs, specs[1:]):
        if kind not in LAYER_KINDS:
            raise NotImplementedError(f"No compiled kernel for a layer of the kind {kind!r}.")
        code = LAYER_KINDS.index(kind)
        reader, sparse = (readers, sparse_columns) if source == 0 and code != BINS else (-1, 0)
        stride = 0 if code == BINS else padded_inputs(inputs - sparse, outputs)
        activates = above is not None and above.target > target
        role = code, inputs, outputs, reader, target == max(widths), activates, code == DENSE
        rows.append((*role, weights, level_at[source], level_at[target], sums, stride, sparse))
        readers += reader >= 0
        weights += outputs * inputs
        sums += (outputs + SPARE_UNITS) * stride * LANES
    if readers > MAX_READERS:
        raise NotImplementedError(f"At most {MAX_READERS} compiled layers can read the inputs.")
    return LayerTable(
        np.array(rows, dtype=np.int64),
        weights,
        units + LANES * BLOCK,  # which tiles and transposes may read, and discard
        sums,
        widths[max(widths)],
    )


def readers_of(layers: np.ndarray) -> list[list[int]]:
    """The rows of the readers."""
    return layers[layers[:, READER] >= 0].tolist()
