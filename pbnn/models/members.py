"""The models that `auto_fit` pools. They differ on purpose, since no one of them suits every table.

Bins catch thresholds, and depth catches interactions. A noise that takes the rows' shape gives the
best densities, and a constant one, which cannot explain a hard row away, the best means.
"""

from dataclasses import replace
from typing import NamedTuple

from pbnn.models.bnn import BNN
from pbnn.models.choice import BINS, FIRST_LAYER, LONG_TABLE
from pbnn.models.likelihoods.built_in import BuiltInLikelihood
from pbnn.models.mlp import MLP


class _Variant(NamedTuple):
    """How a member differs from the model of `for_data`."""

    hidden: tuple[int, ...]
    has_bins: bool
    has_constant_noise: bool


# The most useful come first, since a small budget goes to them alone.
_FOR_SHORT_TABLES = {
    "bins": _Variant((16, 16), True, False),
    "wide": _Variant((32, 16, 16), False, True),
    "wide bins": _Variant((32, 16, 16), True, True),
    "deep": _Variant((16, 16, 16), False, False),
}
_FOR_LONG_TABLES = {
    "bins": _Variant((48, 24), True, False),
    "wide bins": _Variant((64, 32), True, True),
    "deep": _Variant((48, 24, 24), False, False),
}


def variants(chosen: BNN, rows: int, effort: float) -> dict[str, BNN]:
    """Of the model that `for_data` chose. Little effort would not learn a wide network."""
    network, likelihood = chosen.network, chosen.likelihood
    assert isinstance(network, MLP) and isinstance(likelihood, BuiltInLikelihood)
    is_long = rows * min(1.0, effort) > LONG_TABLE
    return {
        name: replace(
            chosen,
            network=replace(network, hidden=one.hidden, bins=BINS * one.has_bins),
            likelihood=likelihood._with_constant_noise() if one.has_constant_noise else likelihood,
            prior=FIRST_LAYER,
        )
        for name, one in (_FOR_LONG_TABLES if is_long else _FOR_SHORT_TABLES).items()
    }
