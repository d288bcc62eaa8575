"""The completions of one row with unknown inputs, as `NewRows` and `Imputer` make them."""

import numpy as np

from pbnn._data.imputation import DECIMALS, Imputer
from pbnn._data.inputs import InputEncoder
from pbnn._data.new_rows import COMPLETIONS
from pbnn._data.outline import Outline
from pbnn._results.onnx_export import inputs, special
from pbnn._results.onnx_export.graph import Value


def completions(row: Value, outline: Outline, donors: np.ndarray) -> Value:
    """(completions, columns), of which there is just one if nothing is unknown.

    `donors` has the features of made-up rows, which the file will hold.
    """
    needed = outline.inputs.needed
    averaged = dict(zip(outline.inputs.used, outline.averages_gaps, strict=True))
    is_unseen = inputs.is_unseen(row, needed)
    is_unknown = is_unseen | (row.is_nan() & [averaged.get(one, False) for one in needed])

    def complete() -> Value:
        # An unseen level is as likely to be like any of the others as a rare one is.
        rng = np.random.default_rng(0)
        seen = (np.flatnonzero(one.means) if any(one.means) else [0] for one in needed)
        levels = np.transpose([rng.permutation(np.resize(one, COMPLETIONS)) for one in seen])
        matched = _matched(row, is_unknown, outline.inputs, Imputer(outline.inputs, donors)).where(
            ~is_unseen, levels
        )
        return matched.where(is_unknown, row)

    return row.graph.either(is_unknown.any(0), complete, row.unsqueeze(0))


def _matched(row: Value, is_unknown: Value, encoder: InputEncoder, imputer: Imputer) -> Value:
    """Values for every column, which hold in the unknown ones."""
    spans = {
        c: span
        for c, span in zip(encoder.used, encoder.spans, strict=True)
        if c not in encoder.groups
    }
    owners = [encoder.names.index(one.name) for one in spans for _ in range(one.width)]
    # The donors' values are far fewer than their features, where some columns have many levels.
    cells = {one: one.values(imputer.donors[:, span]) for one, span in spans.items()}
    unused = np.zeros(len(imputer.donors))
    donors = row.like(np.transpose([cells.get(one, unused) for one in encoder.needed]))
    z, own = (
        (inputs.features(one, encoder) - imputer.centre) / imputer.spread for one in (donors, row)
    )
    gaps = _gaps(z, own, unknown := is_unknown.take(owners), imputer)
    nearest = ((gaps * gaps).sum(1) * 10.0**DECIMALS + 0.5).floor().smallest(COMPLETIONS)

    # A number is moved by its gap, and anything else is taken as the donor has it.
    moved = [one for one in spans if one.kind != "category" and not one.seasons]
    if not moved:
        return donors.take(nearest)
    at = [spans[one].start for one in moved]
    spreading = row.like(np.eye(len(owners))[:, at]).compress(unknown, 0)
    found = z.take(nearest).take(at, 1) + gaps.take(nearest) @ spreading
    found = found * imputer.spread[at] + imputer.centre[at]
    found = found.at_least(imputer.donors.min(0)[at]).at_most(imputer.donors.max(0)[at])
    places = [moved.index(one) if one in moved else 0 for one in encoder.needed]
    is_moved = [one in moved for one in encoder.needed]
    return inputs.unscaled(found, moved).take(places, 1).where(is_moved, donors.take(nearest))


def _gaps(donors: Value, row: Value, unknown: Value, imputer: Imputer) -> Value:
    """What the known features predict for the unknown ones at the row, less that at each donor."""
    precision = row.like(imputer.precision).compress(unknown, 1)
    inverse = special.inverse(precision.compress(unknown, 0))
    residuals = (pulls := donors @ precision) @ inverse
    residuals /= (1 - imputer.leverages + (residuals * pulls).sum(1)).unsqueeze(1)
    expected = row.compress(unknown, 0) - row @ precision @ inverse
    return expected - (donors.compress(unknown, 1) - residuals)
