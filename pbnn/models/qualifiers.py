"""Which likelihoods can take weights by cell, known errors and censoring."""

from dataclasses import replace

import torch

from pbnn._errors import InputError, warn
from pbnn.models.likelihoods import Likelihood
from pbnn.models.observations import Observations


def warn_of_repeats(likelihood: Likelihood, data: Observations) -> None:
    if likelihood.predicts_noise and (data.cell_weights > 1).any():
        warn(
            f"A weight over one is a row repeated exactly, and the noise of {likelihood!r} can "
            "collapse onto it. Use Gaussian(), or give sample_weight to BNN.for_data too."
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
