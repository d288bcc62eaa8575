"""What to change when checks fail: the first remedy that suits the faults and is not yet in use."""

from collections.abc import Iterator

import numpy as np

from pbnn._data.training import TrainingData
from pbnn._results.approximation import Approximation
from pbnn._results.checking import statistics as checks
from pbnn._results.checking.replicates import Replicates
from pbnn.models.bnn import BNN
from pbnn.models.choice import choose
from pbnn.models.likelihoods import Hurdle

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
    in_use = repr(model.likelihood)
    options = () if target.labels else _options(failed, target, model, approximation, training)
    change = next((text for name, text in options if not name or name not in in_use), None)
    advice = change or _LAST_RESORT
    if not approximation.has_chains and not failed & _BOUNDS:
        if change is None or failed & _BASELINES:
            advice = f"{_SAMPLE} If that does not mend it, {advice[0].lower()}{advice[1:]}"
        else:
            advice += " If that does not mend it, sample with NUTS()."
    return advice if target.labels else f"{advice} {_other_choice(model, training)}".rstrip()


def _other_choice(model: BNN, training: TrainingData) -> str:
    """A sentence on what `for_data` makes of a table's rows, if that is not this model."""
    given = training.qualifiers
    if not training.inputs.columns or training.known:
        return ""
    chosen = choose(
        *training.decoded(),
        sample_weight=given.sample_weight,
        censored=given.censored,
        random_effects=model.random_effects,
        additive_noise=given.y_std is not None,
    ).settings
    likelihood, transform = chosen["likelihood"], chosen.get("transform")
    if (type(likelihood), transform) == (type(model.likelihood), model.transform):
        return ""
    also = f' with transform="{transform}"' if transform else ""
    return f"For these rows, BNN.for_data chooses {likelihood!r}{also}."


def _options(
    failed: set[str],
    target: Replicates,
    model: BNN,
    approximation: Approximation,
    training: TrainingData,
) -> Iterator[tuple[str, str]]:
    """Each with the name of the likelihood that it brings, if any. The most specific come first."""
    y, likelihood = target.observed, approximation.model.likelihood
    wrap = ("Hurdle({})" if isinstance(model.likelihood, Hurdle) else "{}").format
    if training.targets.kind == "count":
        if "trials" not in training.known:
            yield (
                "NegativeBinomial",
                f"Use {wrap('NegativeBinomial()')}, which lets counts scatter more.",
            )
            if checks.ZEROS in failed:
                yield "Hurdle", "Use Hurdle(NegativeBinomial()), which gives zero its own chance."
        return
    if failed & _BOUNDS:
        if training.qualifiers.y_std is None and training.qualifiers.censored is None:
            yield from _for_their_kind(failed, y)
        elif training.qualifiers.y_std is not None and checks.ZEROS in failed:
            yield "", "Leave out y_std, and use Hurdle(), which gives zero a chance of its own."
        yield from _for_bounds(failed, target, model)
    if failed & _SHAPE:
        if likelihood.fixed_noises():
            yield "", "Leave the noise to be learnt."
        yield "Mixture", f"Use {wrap('Mixture()')}, whose noise can take any shape and vary by row."
        if y.min() > 0 and model.transform is None:
            yield "", 'Use transform="power", which takes the skew out of a positive target.'
    if failed & _BASELINES:
        yield (
            "Gaussian",
            f"Use {wrap('Gaussian()')}, whose one noise cannot explain the signal away.",
        )


def _for_their_kind(failed: set[str], y: np.ndarray) -> Iterator[tuple[str, str]]:
    """Likelihoods of targets that are no plain measurements."""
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


def _for_bounds(failed: set[str], target: Replicates, model: BNN) -> Iterator[tuple[str, str]]:
    if checks.AT_BOUNDS in failed:
        yield "", "If that value is a cap or a limit of detection, mark those rows as `censored`."
    if checks.OUT_OF_BOUNDS in failed:
        if (target.simulated < 0).mean() < (
            target.simulated > 100
        ).mean() and target.observed.max() <= 100:
            yield "", _PERCENTAGES
        elif model.transform is None:
            yield "", 'Use transform="power", which keeps the predictions from going negative.'
