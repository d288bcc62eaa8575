"""The completions of one row with unknown inputs, as `NewRows` and `Imputer` make them."""

import numpy as np

from pbnn._data.new_rows import COMPLETIONS
from pbnn._data.outline import Outline
from pbnn._results.onnx_export import inputs, special
from pbnn._results.onnx_export.graph import Value


def completions(row: Value, outline: Outline) -> Value:
    """(completions, columns), of which there is just one if nothing is unknown."""
    needed = outline.inputs.needed
    averaged = dict(zip(outline.inputs.used, outline.averages_gaps, strict=True))
    is_unseen = inputs.is_unseen(row, needed)
    is_unknown = is_unseen | (row.is_nan() & [averaged.get(one, False) for one in needed])

    def complete() -> Value:
        # An unseen level is as likely to be like any of the others as a rare one is.
        rng = np.random.default_rng(0)
        seen = (np.flatnonzero(one.means) if any(one.means) else [0] for one in needed)
        levels = np.transpose([rng.permutation(np.resize(one, COMPLETIONS)) for one in seen])
        matched = _matched(row, is_unknown, outline).where(~is_unseen, levels)
        return matched.where(is_unknown, row)

    return row.graph.either(is_unknown.any(0), complete, row.unsqueeze(0))


def _matched(row: Value, is_unknown: Value, outline: Outline) -> Value:
    """Values for every column, which hold in the unknown ones."""
    encoder, imputer, graph = outline.inputs, outline.imputer, row.graph
    columns = [one for one in encoder.used if one not in encoder.groups]
    owners = np.repeat([encoder.names.index(c.name) for c in columns], [c.width for c in columns])
    unknown = is_unknown.take(owners)
    # The donors' values are far fewer than their features, where some columns have many levels.
    padded = np.pad(imputer.donors, [(0, 0), (0, len(encoder.groups))])
    cells = dict(zip(encoder.used, encoder.values(padded).T, strict=True))
    donors = graph.constant(np.transpose([cells.get(c, 0 * padded[:, 0]) for c in encoder.needed]))
    z, own = (
        (inputs.features(one, encoder) - imputer.centre) / imputer.spread for one in (donors, row)
    )

    precision = graph.constant(imputer.precision).compress(unknown, 1)
    inverse = special.inverse(precision.compress(unknown, 0))
    pulls = z @ precision
    residuals = pulls @ inverse
    residuals /= (1 - imputer.leverages + (residuals * pulls).sum(1)).unsqueeze(1)
    expected = own.compress(unknown, 0) - own @ precision @ inverse
    gaps = expected - (z.compress(unknown, 1) - residuals)
    nearest = (gaps * gaps).sum(1).smallest(COMPLETIONS)

    # A number is moved by its gap, and anything else is taken as the donor has it.
    is_moved = [
        one in columns and one.kind != "category" and not one.seasons for one in encoder.needed
    ]
    if not (moved := [one for one, its in zip(encoder.needed, is_moved, strict=True) if its]):
        return donors.take(nearest)
    starts = [encoder.spans[encoder.used.index(one)].start for one in moved]
    places = graph.constant(np.arange(len(owners))).compress(unknown, 0).unsqueeze(1)
    shifts = gaps.take(nearest) @ (abs(places - starts) < 0.5).astype(float)
    found = (z.take(nearest).take(starts, 1) + shifts) * imputer.spread[starts] + imputer.centre[
        starts
    ]
    found = found.at_least(imputer.donors.min(0)[starts]).at_most(imputer.donors.max(0)[starts])
    values = inputs.unscaled(found, moved).take((np.cumsum(is_moved) - 1).clip(min=0), 1)
    return values.where(is_moved, donors.take(nearest))
