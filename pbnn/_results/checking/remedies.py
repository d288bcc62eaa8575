"""What to change when checks fail: the first remedy that suits the faults and is not yet in use."""

from collections.abc import Iterator

import numpy as np

from pbnn._data.training import TrainingData
from pbnn._results.approximation import Approximation
from pbnn._results.checking import statistics as checks
from pbnn._results.checking.replicates import Replicates
from pbnn.models.bnn import BNN

_MAX_LEVELS = 10  # of a whole-number target that may be a rating
_BOUNDS = {checks.ZEROS, checks.AT_BOUNDS, checks.OUT_OF_BOUNDS}
_SHAPE = {checks.CALIBRATION, checks.FAR_TAILS, checks.TOTAL}
_BASELINES = {checks.CONSTANT, checks.LINEAR}

_SAMPLE = "The approximation may be at fault: sample with NUTS()."
_PERCENTAGES = "For percentages, divide by 100 and use Proportion()."
_LAST_RESORT = (
    "Try another network or a vaguer prior, and look for wrong values or a missing input. "
    "Until then, judge the predictions on held-out rows."
)


def remedy(
    failed: set[str],
    target: Replicates,
    model: BNN,
    approximation: Approximation,
    training: TrainingData,
) -> str:
    in_use = type(model.likelihood).__name__
    options = () if target.labels else _options(failed, target, model, approximation, training)
    change = next((text for likelihood, text in options if likelihood != in_use), None)
    if approximation.has_chains or failed & _BOUNDS:
        return change or _LAST_RESORT
    if change is None or failed & _BASELINES:
        then = change or _LAST_RESORT
        return f"{_SAMPLE} If that does not mend it, {then[0].lower()}{then[1:]}"
    return f"{change} If that does not mend it, sample with NUTS()."


def _options(
    failed: set[str],
    target: Replicates,
    model: BNN,
    approximation: Approximation,
    training: TrainingData,
) -> Iterator[tuple[str, str]]:
    """Each with the name of the likelihood that it brings, if any. The most specific come first."""
    y, likelihood = target.observed, approximation.model.likelihood
    if training.targets.kind == "count":
        if "trials" not in training.known:
            yield "NegativeBinomial", "Use NegativeBinomial(), which lets counts scatter more."
            if checks.ZEROS in failed:
                yield "Hurdle", "Use Hurdle(NegativeBinomial()), which gives zero its own chance."
        return
    if failed & _BOUNDS:
        yield from _for_bounds(failed, target, model)
    if failed & _SHAPE:
        if likelihood.fixed_noises():
            yield "", "Leave the noise to be learnt."
        yield "Mixture", "Use Mixture(), whose noise can take any shape and vary by row."
        if y.min() > 0 and model.transform is None:
            yield "", 'Use transform="power", which takes the skew out of a positive target.'
    if failed & _BASELINES:
        yield "Gaussian", "Use Gaussian(), whose one noise cannot explain the signal away."


def _for_bounds(failed: set[str], target: Replicates, model: BNN) -> Iterator[tuple[str, str]]:
    y = target.observed
    levels, (low, high) = len(np.unique(y)), (y.min(), y.max())
    if levels == 2:
        yield "", "The target has two values: make it text or a categorical, and use Bernoulli()."
    if levels <= _MAX_LEVELS and not (y % 1).any():
        counts = " If it counts something, use NegativeBinomial()." * bool(low == 0)
        yield "", f"The target has {levels} values: for a rating, use Ordinal().{counts}"
    if low >= 0 and high <= 1:
        yield "Proportion", "Use Proportion(), for shares from 0 to 1."
    if low >= 0 and high == 100:
        yield "", _PERCENTAGES
    if checks.ZEROS in failed:
        counts = " For counts, use NegativeBinomial()." * (not (y % 1).any())
        yield "Hurdle", f"Use Hurdle(), which gives zero a chance of its own.{counts}"
    if checks.AT_BOUNDS in failed:
        yield "", "If that value is a cap or a limit of detection, mark those rows as `censored`."
    if checks.OUT_OF_BOUNDS in failed:
        if (target.simulated < 0).mean() < (target.simulated > 100).mean() and high <= 100:
            yield "", _PERCENTAGES
        elif model.transform is None:
            yield "", 'Use transform="power", which keeps the predictions from going negative.'
