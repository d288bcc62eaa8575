"""From raw columns to a table of values, and from that to features and to `outside`.

The table has a column for each of `InputEncoder.needed`, with the values that `Column.read` gives.
"""

import math
from collections.abc import Sequence
from functools import reduce
from operator import or_

import numpy as np

from pbnn._data.columns import Column, level_positions
from pbnn._data.groups import GroupColumn
from pbnn._data.inputs import InputEncoder
from pbnn._data.outline import Outline
from pbnn._data.reading.spellings import GAPS
from pbnn._results.onnx_export import special
from pbnn._results.onnx_export.graph import Graph, Value, concatenate, stack

_LARGEST = 1e30  # that the network's float32 has room for
# ONNX cannot raise an error, but a look-up can fail. The runtime then prints this, and the index.
_REFUSAL = (
    "pbnn: the row numbered idx, from 1, has an infinite or vast number, "
    "or an exposure or trials that no row can have"
)


def read(graph: Graph, encoders: Sequence[InputEncoder]) -> Value:
    """Declare the inputs, which these encoders share, and give their table."""
    cells = []
    for column in encoders[0].needed:
        is_text = column.kind == "category"
        given = graph.input(column.name, object if is_text else float)
        cells.append(_positions(given, column) if is_text else given)
    table = stack(cells, 1)
    faults = [(abs(table) > _LARGEST).any(1)]
    for at, column in (pair for one in encoders for pair in enumerate(one.needed)):
        if column.role:
            faults.append(~(cells[at] >= 0))
        if column.role == "trials":
            faults.append(cells[at].floor() < cells[at])
    is_wrong = reduce(or_, faults).astype(float)
    index = (is_wrong * (0 * is_wrong + 1).cumsum(0)).astype(np.int64)
    return table + graph.node("Gather", graph.constant([[0]]), index, name=_REFUSAL)  # adds zeros


def _positions(labels: Value, column: Column) -> Value:
    """NaN for a gap, and −1 for a new level. A new group comes after the known ones."""
    if isinstance(column, GroupColumn):
        keys, default = list(column.levels), float(len(column.levels))
        codes = np.arange(len(keys), dtype=float)
    else:
        cases = str, str.lower, str.upper, str.title
        keys = sorted({case(one) for one in [*column.levels, *GAPS, "NaN"] for case in cases})
        codes, default = level_positions(keys, column.levels)[:-1], -1.0
        codes[column.is_unseen(codes)] = default
    settings = {"keys_strings": keys, "values_floats": codes.tolist(), "default_float": default}
    found = labels.graph.node(
        "LabelEncoder", labels, dtype=np.float32, domain="ai.onnx.ml", **settings
    )
    return found.astype(float)


def cells_of(table: Value, inputs: InputEncoder, columns: Sequence[Column]) -> Value:
    return table.take([inputs.names.index(one.name) for one in columns], -1)


def _scaled(values: Value, columns: Sequence[Column]) -> Value:
    """Each number's or date's own feature."""
    means, squash = np.array([(one.means[0], one.squash) for one in columns]).T
    values = values.where(~values.is_nan(), means) - means * [one.centred for one in columns]
    found = values * [one.gain for one in columns]
    return (special.arcsinh(found) * squash).where(squash > 0, found) if squash.any() else found


def unscaled(features: Value, columns: Sequence[Column]) -> Value:
    squash = np.array([one.squash for one in columns])
    found = special.sinh(features / np.where(squash > 0, squash, 1)).where(squash > 0, features)
    centres = [one.means[0] * one.centred for one in columns]
    return found / [one.gain or 1.0 for one in columns] + centres


def features(table: Value, inputs: InputEncoder) -> Value:
    """As `InputEncoder.encode`, less the groups. Features of one kind are worked out together."""
    numbers, levels, waves, flags = [], [], [], []
    for column, span in zip(inputs.used, inputs.spans, strict=True):
        if column.kind != "category":
            numbers.append((span.start, column))
        levels += [(span.start + at, column, at, mean) for at, mean in _shares(column)]
        for season, own in column.season_spans(span).items():
            sizes = season.waves(np.zeros(1))[0, ::2]
            for at in range(season.width):
                wave = season.period / (at // 2 + 1), (1 - at % 2) / 4, sizes[at // 2]
                waves.append((own.start + at, column, *wave))
        flags += [(span.stop - 1, column)] * column.flagged
    blocks = []
    for entries, encode in (numbers, _scaled), (levels, _levels), (waves, _waves), (flags, _flags):
        if entries:
            _, columns, *settings = zip(*entries, strict=True)
            blocks.append(encode(cells_of(table, inputs, columns), columns, *settings))
    order = np.argsort([entry[0] for entry in numbers + levels + waves + flags])
    return concatenate(blocks, -1).take(order, -1)


def _shares(column: Column) -> list[tuple[int, float]]:
    return list(enumerate(column.means)) if column.kind == "category" else []


def _levels(values: Value, columns: Sequence[Column], *settings: Sequence[float]) -> Value:
    positions, shares = settings
    indicators = (abs(values - positions) < 0.5).astype(float).where(values >= 0, shares)
    return indicators - np.multiply(shares, [one.centred for one in columns])


def _waves(days: Value, columns: Sequence[Column], *settings: Sequence[float]) -> Value:
    periods, leads, sizes = settings
    return ((2 * math.pi * (days / periods + leads)).sin() * sizes).where(~days.is_nan(), 0)


def _flags(values: Value, columns: Sequence[Column]) -> Value:
    return (values.is_nan() | is_unseen(values, columns)).astype(float)


def is_unseen(values: Value, columns: Sequence[Column]) -> Value:
    return values < [0 if one.kind == "category" else -math.inf for one in columns]


def outside(table: Value, outline: Outline) -> Value:
    """As `NewRows.outside`."""
    inputs, coverage = outline.inputs, outline.coverage
    found = is_unseen(cells_of(table, inputs, inputs.used), inputs.used).any(1)
    if not (columns := [one for one in inputs.used if one.kind != "category"]):
        return found
    values = cells_of(table, inputs, columns)
    last = coverage.high + [one.horizon * bool(one.seasons) for one in columns]
    found |= ((values < coverage.low) | (values > last)).any(1)
    for at, column in enumerate(columns):
        for season in column.seasons:
            for start, length in season.holes:
                turns = values.take(at, 1) / season.period - start
                found |= turns - turns.floor() < length
    if len(coverage.whitening):  # a forecast is judged as if at the last date
        offsets = _scaled(values.at_most(coverage.high), columns) - coverage.centre
        is_far = (offsets * (offsets @ coverage.whitening)).sum(1) > coverage.radius**2
        found |= is_far & ~values.is_nan().any(1)
    return found
