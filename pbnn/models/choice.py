"""The rules by which `BNN.for_data` chooses a model. docs/choosing.md lists them."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, special

from pbnn._data import InputEncoder, roles, summaries
from pbnn._data.frames import as_frame, as_numbers, as_text, dimensions, is_plain_number
from pbnn._data.qualifiers import Qualifiers
from pbnn._data.repeats import find_copies
from pbnn._data.target_values import has_order, typed_targets
from pbnn._data.transforms import Power, log_likelihoods
from pbnn._errors import InputError, InputWarning, counted
from pbnn.models.likelihoods import (
    Bernoulli,
    Binomial,
    Categorical,
    Gaussian,
    Hurdle,
    Likelihood,
    Mixture,
    NegativeBinomial,
    Ordinal,
    Proportion,
    StudentT,
)
from pbnn.models.mlp import MLP

FOR_NUMBERS, FOR_CLASSES = MLP([16, 16], skip=True), MLP([16, 16])
MIN_SKEWNESS = 0.5
MIN_ROWS = 100  # from which to learn the shape of the noise
MAX_TIED = 0.1  # the share of a target that one value may hold
MAX_WILD_GAIN = 5  # the factor by which wild values may raise the spread, and leave a signal
MIN_LOG_RATIO = 3.0  # of two likelihoods, for the data to prefer the less plain model


class Choice(NamedTuple):
    """The model that suits a table, and why."""

    settings: dict[str, Any]  # the arguments of `BNN`
    reasons: list[str]


def choose(
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    censored: Any = None,
    exposure: str | None = None,
    trials: str | None = None,
    simple_noise: bool = False,
    additive_noise: bool = False,
    transformed: bool = False,
) -> Choice:
    """With `simple_noise`, real targets get `Gaussian()`.

    With `additive_noise`, all numbers are measurements, as known errors need. With
    `transformed`, they are measurements or a hurdle's amounts, as a transform needs.
    """
    if dimensions(X, "X") > 2:
        raise InputError("for_data is for tables. For images and the like, use a torch module.")
    targets = as_frame(y, "y")
    if (rows := len(as_frame(X, "X"))) != len(targets):
        raise InputError(f"X has {counted(rows, 'row')}, but y has {len(targets):,}.")
    typed = [_typed(column).set_axis(targets.index) for _, column in targets.items()]
    targets = pd.concat(typed, axis=1, keys=targets.columns)
    given = Qualifiers.read(targets, sample_weight=sample_weight, censored=censored)
    weights = np.ones(targets.shape) if given.sample_weight is None else given.sample_weight
    if exposure is not None or trials is not None:
        network, choice = FOR_NUMBERS, _for_sized_counts(X, targets, exposure, trials)
    elif targets.shape[1] == 1 and not is_plain_number(targets.iloc[:, 0]):
        network, choice = FOR_CLASSES, _for_classes(targets.iloc[weights[:, 0] > 0, 0])
    elif _are_yes_or_no([one.dropna() for _, one in targets.items()]):
        network, choice = FOR_CLASSES, Choice({"likelihood": Bernoulli()}, ["is yes or no in each"])
    else:
        cells = np.where(weights > 0, typed_targets(targets, "real"), np.nan)
        network = FOR_NUMBERS
        needs = simple_noise, additive_noise, transformed
        choice = _for_numbers(as_frame(X, "X"), cells, given, *needs)
    return Choice(choice.settings | {"network": network, "standardize": "robust"}, choice.reasons)


def _typed(column: pd.Series) -> pd.Series:
    if column.isna().all():
        raise InputError(f"No row has a value for the target {column.name!r}.")
    if column.dtype.kind == "M":
        raise InputError(
            f"The target {column.name!r} holds dates. Predict a number of days instead."
        )
    if column.dtype.kind == "m":
        return pd.Series(as_numbers(column), column.index, name=column.name)
    is_declared = isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind == "b"
    return column if is_declared or is_plain_number(column) else as_text(column).interpret()


def _are_yes_or_no(columns: list[pd.Series]) -> bool:
    """Zeros and ones count only beside labels, since numbers alone never become classes."""
    labelled = [one.nunique() == 2 for one in columns if not is_plain_number(one)]
    numbers = [one.isin([0, 1]).all() for one in columns if is_plain_number(one)]
    return bool(labelled) and all(labelled + numbers)


def _for_classes(column: pd.Series) -> Choice:
    count = column.nunique()
    if count > 2 and has_order(column):
        return Choice({"likelihood": Ordinal()}, [f"has {count} ordered levels"])
    likelihood = Bernoulli() if count == 2 else Categorical()
    return Choice({"likelihood": likelihood}, [f"has {count} classes"])


def _for_sized_counts(X: Any, y: pd.DataFrame, exposure: str | None, trials: str | None) -> Choice:
    if exposure is not None and trials is not None:
        raise InputError("Give exposure, for counts with no upper limit, or trials, but not both.")
    likelihood = NegativeBinomial(exposure=exposure) if trials is None else Binomial(trials)
    roles.columns_with(likelihood._roles, as_frame(X, "X"))
    typed_targets(y, "count")
    reason = "holds counts over an exposure" if trials is None else "holds successes out of trials"
    return Choice({"likelihood": likelihood}, [reason])


def _for_numbers(
    X: pd.DataFrame,
    y: np.ndarray,
    given: Qualifiers,
    simple_noise: bool,
    additive_noise: bool,
    transformed: bool,
) -> Choice:
    """y is (rows, targets), with NaN where a cell does not count."""
    kept = np.flatnonzero(~np.isnan(y).all(1))
    kept = kept[~find_copies(X.iloc[kept], y[kept], given[kept])]
    X, y, given = X.iloc[kept], y[kept], given[kept]
    columns = [values[~np.isnan(values)] for values in y.T]
    is_plain = not additive_noise and given.censored is None
    if is_plain and not transformed and all(map(_are_counts, columns)):
        if not simple_noise and any(map(_has_excess_zeros, columns)):
            reason = "holds counts, with more zeros than the others would lead one to expect"
            return Choice({"likelihood": Hurdle(NegativeBinomial())}, [reason])
        reason = "holds counts: whole numbers from zero, with a long tail"
        return Choice({"likelihood": NegativeBinomial()}, [reason])
    is_plain &= not simple_noise
    if is_plain and not transformed and all(map(_are_shares, columns)):
        return Choice({"likelihood": Proportion()}, ["holds shares from 0 to 1"])

    is_positive, reasons = all(values.min() >= 0 for values in columns), []
    are_amounts = is_plain and is_positive and all(values.any() for values in columns)
    has_hurdle = are_amounts and any(map(_has_atom_at_zero, columns))
    if has_hurdle:
        y, reasons = np.where(y > 0, y, np.nan), ["is often zero and otherwise positive"]
    elif given.censored is None:
        reasons = ["is never negative and has a long tail"] * any(map(_is_skewed, columns))
    elif not (given.censored < 0).any() or _needs_power_below_limit(X, y, given.censored):
        reasons = ["is censored and never negative"]
    transform = "power" if is_positive and reasons else None

    exact = []
    for values, sides in zip(
        y.T, 0 * y.T if given.censored is None else given.censored.T, strict=True
    ):
        values, sides = values[~np.isnan(values)], sides[~np.isnan(values)]
        if transform and len(values):
            values = Power.learn(values, None, sides).forward(values)
        exact.append(values[sides == 0])
    weights = given.sample_weight
    # Unequal weights that are scaled to average one are over one too.
    has_repeats = weights is not None and bool(weights.max() > 1 or np.ptp(weights[weights > 0]))
    noise, reason = (
        (Gaussian(), "holds measurements") if simple_noise else _noise(exact, has_repeats)
    )
    settings = {"likelihood": Hurdle(noise) if has_hurdle else noise, "transform": transform}
    return Choice(settings, [*(reasons if transform else []), reason])


def _noise(columns: list[np.ndarray], has_repeats: bool) -> tuple[Likelihood, str]:
    """A heavy-tailed noise collapses onto ties, and a varying one onto ties or repeated rows."""
    if any(map(_has_ties, columns)):
        return Gaussian(), "often has the same value"
    if any(map(_is_swamped, columns)):
        return StudentT(), "has values so far from the rest that they look like mistakes"
    if has_repeats:
        return Gaussian(), "has weights over one, which hide the shape of its noise"
    if min(map(len, columns)) < MIN_ROWS:
        return Gaussian(), "has too few rows to show the shape of its noise"
    return Mixture(), "has enough rows to show the shape of its noise"


def _are_counts(values: np.ndarray) -> bool:
    """Ratings and codes are whole numbers too, but they scatter less than counts of their size."""
    is_scattered = values.min() == 0 and values.var() > values.mean() and _is_skewed(values)
    return is_scattered and summaries.are_counts(values)


def _has_excess_zeros(counts: np.ndarray) -> bool:
    """Whether a negative binomial fits clearly better with a probability of zero of its own."""
    values, times = np.unique(counts, return_counts=True)

    def cost(logs: np.ndarray, has_hurdle: bool) -> float:
        mean, shape = np.exp(logs)
        ways = -special.betaln(values + 1, shape) - np.log(values + shape)
        found = ways - values * np.log1p(shape / mean) - shape * np.log1p(mean / shape)
        if has_hurdle:
            zero = times[0] / len(counts)
            found = np.append(np.log(zero), found[1:] + np.log((zero - 1) / np.expm1(found[0])))
        return -float(times @ found)

    start, bounds = np.log([counts.mean(), 1.0]), [(-10, 30), (-10, 10)]
    plain, free = (optimize.minimize(cost, start, (one,), bounds=bounds) for one in (False, True))
    mean, shape = np.exp(plain.x)
    is_excess = times[0] / len(counts) > (shape / (shape + mean)) ** shape
    return bool(is_excess and plain.fun - free.fun > MIN_LOG_RATIO)


def _are_shares(values: np.ndarray) -> bool:
    """Where the bound at one is out of reach, they are as any positive amount is."""
    is_within = values.min() >= 0 and values.max() <= 1 and (values % 1).any()
    return bool(is_within and np.quantile(values, 0.95) + values.std() > 1)


def _has_atom_at_zero(values: np.ndarray) -> bool:
    """Rounding may give zeros too, but then the next value is about as common."""
    found, times = np.unique(values, return_counts=True)
    return len(found) > 3 and found[0] == 0 and times[0] > 2 * times[1]


def _is_skewed(values: np.ndarray) -> bool:
    """Judged without its wild values, or one of those would pass for a long tail."""
    tame = values[~summaries.is_wild(values)]
    return len(np.unique(tame)) > 2 and summaries.skewness(tame) > MIN_SKEWNESS


def _needs_power_below_limit(X: pd.DataFrame, y: np.ndarray, sides: np.ndarray) -> bool:
    """Below a limit of detection the truth may be negative, unless what is seen says otherwise."""
    if not np.nanmin(y) > 0:
        return False
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # as the fit will warn
        x = InputEncoder.learn(X, False, True, None, {}).encode(X)
    for values, own in zip(y.T, sides.T, strict=True):
        rows = ~np.isnan(values)
        used = x[rows] if x.shape[1] < (own[rows] == 0).sum() / 4 else x[rows, :0]
        found = log_likelihoods(values[rows] / np.median(values[rows]), None, own[rows], used)
        if found.max() - found[-1] > MIN_LOG_RATIO:
            return True
    return False


def _has_ties(values: np.ndarray) -> bool:
    times = np.unique(values, return_counts=True)[1]
    return times.max(initial=0) > max(2, MAX_TIED * len(values))


def _is_swamped(values: np.ndarray) -> bool:
    is_wild = summaries.is_wild(values)
    return bool(is_wild.any() and values.std() > MAX_WILD_GAIN * values[~is_wild].std())
