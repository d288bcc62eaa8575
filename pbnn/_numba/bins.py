"""A layer that reads bins, as a look-up.

Through its ramps, a column adds a piecewise-linear function to each unit. A table holds those
functions' values at the knots, so a row takes two lines of it a column, however many bins there
are. As in `sparse`, a vector runs over units. The weights lie ramp by ramp, each with every unit.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from pbnn._numba.jit import compiled
from pbnn._numba.memory import aligned_zeros
from pbnn._numba.simd import (
    BLOCK,
    LANES,
    add_doubles,
    add_transposed,
    element,
    filled_like,
    fma,
    load_pair,
    store,
    store_transposed,
)

TILE = 2 * LANES  # units that share a table, so that a line of it is one line of the cache


class Ramps(NamedTuple):
    """One column's bins. The feature of each is gain × (ramp − centre)."""

    input: int  # the column's place among the network's inputs
    knots: np.ndarray
    centres: np.ndarray
    gain: float


class BinLayer(NamedTuple):
    """Where each row lies among the knots, and scratch space. Without bins, all is empty."""

    starts: np.ndarray  # each column's first ramp, and then the number of ramps
    scaling: np.ndarray  # (ramps, 2): centre and gain
    places: np.ndarray  # (blocks, BLOCK × columns): where the line of the knot below begins
    shares: np.ndarray  # of the way from that knot to the next
    tables: np.ndarray  # (2, tiles, knots × TILE): the values, and the sums of their gradient
    lines: np.ndarray  # (BLOCK × TILE)


def locate(knots: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The bin of each value, and how far through it the value is."""
    heights = np.interp(values, knots, np.arange(len(knots)))
    bins = np.minimum(heights.astype(int), len(knots) - 2)
    return bins, heights - bins


def build_layer(columns: Sequence[Ramps], x: np.ndarray, units: int) -> BinLayer:
    starts, blocks = np.cumsum([0, *(len(one.centres) for one in columns)]), -(-len(x) // BLOCK)
    scaling = np.zeros((starts[-1], 2), np.float32)
    places = np.zeros((blocks * BLOCK, len(columns)), np.int32)
    shares = np.zeros(places.shape, np.float32)
    for at, (one, (start, stop)) in enumerate(zip(columns, pairwise(starts), strict=True)):
        scaling[start:stop, 0], scaling[start:stop, 1] = one.centres, one.gain
        bins, shares[: len(x), at] = locate(one.knots, x[:, one.input])
        places[: len(x), at] = (start + at + bins) * TILE
    by_block = blocks, BLOCK * len(columns)
    tables = aligned_zeros(2, -(-units // TILE), (starts[-1] + len(columns)) * TILE)
    lines = aligned_zeros(BLOCK * TILE)
    return BinLayer(
        starts, scaling, places.reshape(by_block), shares.reshape(by_block), tables, lines
    )


@compiled
def take_weights(layer: BinLayer, weights: np.ndarray, units: int) -> None:
    """Fill the table. Lanes beyond the last unit get other weights, and are never used."""
    for tile in range(layer.tables.shape[1]):
        table = layer.tables[0, tile]
        for column in range(len(layer.starts) - 1):
            start, stop = layer.starts[column], layer.starts[column + 1]
            value = filled_like(load_pair(table, 0), 0.0)
            for ramp in range(start, stop):
                rise = load_pair(weights, ramp * units + tile * TILE)
                value = value - rise * (layer.scaling[ramp, 0] * layer.scaling[ramp, 1])
            store(table, (start + column) * TILE, value)
            for ramp in range(start, stop):
                rise = load_pair(weights, ramp * units + tile * TILE)
                value = fma(rise, layer.scaling[ramp, 1], value)
                store(table, (ramp + column + 1) * TILE, value)


@compiled
def add_products(layer: BinLayer, block: int, target: np.ndarray, units: int, rows: int) -> None:
    """Add the bins' part to the units' weighted sums."""
    places, shares, lines = layer.places[block], layer.shares[block], layer.lines
    columns = len(layer.starts) - 1
    for tile in range(layer.tables.shape[1]):
        table = layer.tables[0, tile]
        for row in range(0, rows, 2):  # two at once, so that no sum waits for the last one
            first = first_rise = second = second_rise = filled_like(load_pair(table, 0), 0.0)
            for at in range(row * columns, (row + 1) * columns):
                place = element(places, at)
                below, above = load_pair(table, place), load_pair(table, place + TILE)
                first, first_rise = (
                    first + below,
                    fma(above - below, element(shares, at), first_rise),
                )
                place, share = element(places, at + columns), element(shares, at + columns)
                below, above = load_pair(table, place), load_pair(table, place + TILE)
                second, second_rise = second + below, fma(above - below, share, second_rise)
            store(lines, row * TILE, first + first_rise)
            store(lines, (row + 1) * TILE, second + second_rise)
        for unit in range(tile * TILE, min(units, (tile + 1) * TILE), LANES):
            for row in range(0, rows, LANES):
                at = row * TILE + unit - tile * TILE
                add_transposed(lines, at, TILE, target, unit * BLOCK + row, BLOCK, units - unit)


@compiled
def accumulate_errors(
    layer: BinLayer, block: int, errors: np.ndarray, units: int, rows: int
) -> None:
    places, shares, lines = layer.places[block], layer.shares[block], layer.lines
    columns = len(layer.starts) - 1
    for tile in range(layer.tables.shape[1]):
        for unit in range(tile * TILE, min(units, (tile + 1) * TILE), LANES):
            for row in range(0, rows, LANES):
                to = row * TILE + unit - tile * TILE
                store_transposed(errors, unit * BLOCK + row, BLOCK, lines, to, TILE, LANES)
        sums = layer.tables[1, tile]
        for row in range(rows):
            error = load_pair(lines, row * TILE)
            for at in range(row * columns, (row + 1) * columns):
                place, part = element(places, at), error * element(shares, at)
                below, above = load_pair(sums, place), load_pair(sums, place + TILE)
                store(sums, place, below + (error - part))
                store(sums, place + TILE, above + part)


@compiled
def flush_sums(layer: BinLayer, gradient: np.ndarray, units: int) -> None:
    """A ramp lifts every knot above it, and its centring lowers them all."""
    zero, line = filled_like(load_pair(layer.lines, 0), 0.0), layer.lines
    for tile in range(layer.tables.shape[1]):
        sums, count = layer.tables[1, tile], min(TILE, units - tile * TILE)
        for column in range(len(layer.starts) - 1):
            start, stop = layer.starts[column], layer.starts[column + 1]
            total = above = zero
            for knot in range(start + column, stop + column + 1):
                total = total + load_pair(sums, knot * TILE)
            for ramp in range(stop - 1, start - 1, -1):
                above = above + load_pair(sums, (ramp + column + 1) * TILE)
                slope = (above - total * layer.scaling[ramp, 0]) * layer.scaling[ramp, 1]
                at = ramp * units + tile * TILE
                if count == TILE:
                    add_doubles(gradient, at, slope)
                else:
                    store(line, 0, slope)
                    for unit in range(count):
                        gradient[at + unit] += line[unit]
        for at in range(0, len(sums), TILE):
            store(sums, at, zero)
