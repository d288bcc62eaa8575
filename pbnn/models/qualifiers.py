"""Which likelihoods can take weights by cell, known errors and censoring."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch

from pbnn._errors import InputError, warn
from pbnn.models.likelihoods import Likelihood
from pbnn.models.observations import Observations

# A noise that varies can shrink onto one row. The prior holds it back only if that row counts as
# well under two.
_MAX_WEIGHT = 1.5


def largest_weight(likelihood: Likelihood) -> float:
    """That relative weights may be scaled to."""
    return _MAX_WEIGHT if likelihood.predicts_noise else math.inf


def warn_of_repeats(likelihood: Likelihood, data: Observations) -> None:
    if data.cell_weights.max() > largest_weight(likelihood) * (1 + 1e-9):
        warn(
            f"A count over one is a row repeated exactly, and the noise of {likelihood!r} can "
            'collapse onto it. Use Gaussian(), or weight_kind="relative".'
        )


def require_exact_targets(names: Sequence[str], data: Observations) -> None:
    """Bounds on both sides will also do. Those on one side are met by any prediction past them."""
    if data.censored is None:
        return
    for name, sides, weights in zip(names, data.censored.T, data.cell_weights.T, strict=True):
        if (found := sides[weights > 0].unique().tolist()) in ([-1], [1]):
            side = "at least" if found == [1] else "at most"
            raise InputError(
                f"Every value of the target {name!r} is censored, as {side} y, so nothing says "
                "how far past its bound the truth lies. Some rows must be exact (censored 0)."
            )


def check_qualifiers(likelihood: Likelihood, data: Observations) -> None:
    weights = data.cell_weights
    if not likelihood.is_cellwise and (weights != weights[:, :1]).any():
        raise InputError(
            f"{likelihood!r} gives a row's targets one joint density, so sample_weight must be "
            "one value a row."
        )
    if data.known_variance is not None and not likelihood.takes_errors:
        raise InputError(
            f"y_std adds to a noise in the units of y, and {likelihood!r} has none that pbnn "
            "knows of. Use Gaussian(), StudentT() or Heteroscedastic()."
        )
    if data.censored is None:
        return
    if likelihood.target_kind != "real":
        raise InputError(
            f"censored is for real targets, not for {likelihood!r}. Use Gaussian(), with "
            'transform="power" for counts.'
        )
    few = replace(data[:2], censored=torch.ones_like(data.censored[:2]))
    try:
        few.curvature_root(likelihood, data.y.new_full((len(few), likelihood.outputs), 0.3))
    except RuntimeError as error:  # of which NotImplementedError is one
        raise InputError(
            f"censored needs one target, and a cdf that torch can differentiate twice. "
            f"{likelihood!r} does not give that ({error!r})."
        ) from None
