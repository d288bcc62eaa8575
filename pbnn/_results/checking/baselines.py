"""The errors of a constant and of ridge regression at rows left out, which have closed forms."""

import numpy as np

from pbnn._results.checking.replicates import Replicates

_PENALTIES = (1e-3, 1e-2, 1e-1, 1.0)  # as shares of an input's variance
_MAX_LEVERAGE = 1 - 1e-9


def constant_errors(target: Replicates) -> np.ndarray:
    weight = target.weight
    return _left_out_errors(target, weight @ target.values, weight)


def linear_errors(target: Replicates) -> np.ndarray:
    """Under the penalty that has the least."""
    weight, mean = target.weight, target.weight @ target.values
    x = target.x - weight @ target.x
    x = x / np.sqrt(weight @ x**2).clip(min=1e-12)
    variances, axes = np.linalg.eigh((x.T * weight) @ x)
    x = x @ axes
    slopes, each = (x.T * weight) @ (target.values - mean), []
    for penalty in _PENALTIES:
        gain = 1 / (variances.clip(min=0) + penalty)
        each.append(_left_out_errors(target, mean + x * gain @ slopes, weight * (1 + x**2 @ gain)))
    return min(each, key=lambda errors: weight @ errors)


def squared_errors(target: Replicates, predicted: np.ndarray) -> np.ndarray:
    """Of each row. No prediction counts as further out than the targets themselves."""
    values = target.values
    return np.square(values - predicted.clip(values.min(0), values.max(0))).sum(1)


def _left_out_errors(target: Replicates, fitted: np.ndarray, leverage: np.ndarray) -> np.ndarray:
    kept = 1 - (leverage * target.own_share).clip(max=_MAX_LEVERAGE)
    return squared_errors(target, target.values - (target.values - fitted) / kept[:, None])
