"""From raw columns to a table of values, and from that to features and to `outside`.

The table has a column for each of `InputEncoder.needed`, with the values that `Column.read` gives.
"""

import json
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
        given = graph.input(column.name, object if is_text else float, _described(column))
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


def _described(column: Column) -> str:
    if column.kind == "date":
        return (
            f"Days since 1970-01-01, on the clock of {column.zone or 'the dates that were fitted'}"
        )
    if column.kind == "number":
        return f"A number, in {column.unit}" if column.unit else "A number"
    if isinstance(column, GroupColumn):
        return "A group's label"
    return f"One of {json.dumps(column.levels, ensure_ascii=False)}"


def _positions(labels: Value, column: Column) -> Value:
    """NaN for a gap, and −1 for a new level. A new group comes after the known ones."""
    known = {label: float(at) for at, label in enumerate(column.levels)}
    # Gaps make whole numbers into floats.
    known = {f"{label}.0": at for label, at in known.items() if label.isdigit()} | known
    keys, codes, default = list(known), np.array(list(known.values())), float(len(column.levels))
    if not isinstance(column, GroupColumn):
        cases = str, str.lower, str.upper, str.title
        keys = sorted({case(one) for one in [*keys, *GAPS, "NaN"] for case in cases})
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
    means, squash = np.reshape([(one.means[0], one.squash) for one in columns], (-1, 2)).T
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
    places, blocks = list[int](), []
    for kind in (_numbers, _levels, _waves, _flags):
        own, block = kind(table, inputs, list(zip(inputs.used, inputs.spans, strict=True)))
        places += own
        blocks += [block] if own else []
    return concatenate(blocks, -1).take(np.argsort(places), -1)


# Each of the next four gives its features' places, and their values.
_Spans = list[tuple[Column, slice]]
_Block = tuple[list[int], Value]


def _numbers(table: Value, inputs: InputEncoder, spans: _Spans) -> _Block:
    places = {one: span.start for one, span in spans if one.kind != "category"}
    return list(places.values()), _scaled(cells_of(table, inputs, list(places)), list(places))


def _levels(table: Value, inputs: InputEncoder, spans: _Spans) -> _Block:
    spans = [(one, span) for one, span in spans if one.kind == "category"]
    each = [(one, span, at) for one, span in spans for at in range(len(one.means))]
    values = cells_of(table, inputs, [one for one, _, _ in each])
    shares = np.array([one.means[at] for one, _, at in each])
    indicators = (abs(values - [at for _, _, at in each]) < 0.5).astype(float)
    found = indicators.where(values >= 0, shares) - shares * [one.centred for one, _, _ in each]
    return [span.start + at for _, span, at in each], found


def _waves(table: Value, inputs: InputEncoder, spans: _Spans) -> _Block:
    places, columns, periods, sizes = list[int](), list[Column](), [], []
    for column, span in spans:
        for season, own in column.season_spans(span).items():
            places += range(own.start, own.stop)
            columns += [column] * season.width
            periods += [season.period / (1 + at // 2) for at in range(season.width)]
            sizes += list(season.waves(np.zeros(1))[0, ::2].repeat(2))
    days, leads = cells_of(table, inputs, columns), np.resize([0.25, 0], len(places))  # cos, sin
    return places, ((2 * math.pi * (days / periods + leads)).sin() * sizes).where(~days.is_nan(), 0)


def _flags(table: Value, inputs: InputEncoder, spans: _Spans) -> _Block:
    places = {one: span.stop - 1 for one, span in spans if one.flagged}
    values = cells_of(table, inputs, columns := list(places))
    return list(places.values()), (values.is_nan() | is_unseen(values, columns)).astype(float)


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
