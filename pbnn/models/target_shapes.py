"""What a target's values look like, as far as that decides its likelihood and its transform."""

import warnings

import numpy as np
import pandas as pd
from scipy import optimize, special

from pbnn._data import InputEncoder, summaries
from pbnn._data.transforms import log_likelihoods
from pbnn._errors import InputWarning

MIN_SKEWNESS = 0.5
MAX_TIED = 0.1  # the share of a target that one value may hold
MAX_WILD_GAIN = 5  # the factor by which wild values may raise the spread, and leave a signal
MIN_LOG_RATIO = 3.0  # of two likelihoods, for the data to prefer the less plain model


def are_counts(values: np.ndarray) -> bool:
    """Ratings and codes are whole numbers too, but they scatter less than counts of their size."""
    is_scattered = values.min() == 0 and values.var() > values.mean() and is_skewed(values)
    return is_scattered and summaries.are_counts(values)


def has_excess_zeros(counts: np.ndarray) -> bool:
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


def are_shares(values: np.ndarray) -> bool:
    """Where the bound at one is out of reach, they are as any positive amount is."""
    is_within = values.min() >= 0 and values.max() <= 1 and (values % 1).any()
    return bool(is_within and np.quantile(values, 0.95) + values.std() > 1)


def has_atom_at_zero(values: np.ndarray) -> bool:
    """Rounding may give zeros too, but then the next value is about as common."""
    found, times = np.unique(values, return_counts=True)
    return len(found) > 3 and found[0] == 0 and times[0] > 2 * times[1]


def is_skewed(values: np.ndarray) -> bool:
    """Judged without its wild values, or one of those would pass for a long tail."""
    tame = values[~summaries.is_wild(values)]
    return len(np.unique(tame)) > 2 and summaries.skewness(tame) > MIN_SKEWNESS


def has_ties(values: np.ndarray) -> bool:
    times = np.unique(values, return_counts=True)[1]
    return times.max(initial=0) > max(2, MAX_TIED * len(values))


def is_swamped(values: np.ndarray) -> bool:
    is_wild = summaries.is_wild(values)
    return bool(is_wild.any() and values.std() > MAX_WILD_GAIN * values[~is_wild].std())


def needs_power_below_limit(X: pd.DataFrame, y: np.ndarray, sides: np.ndarray) -> bool:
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
