"""The errors of a constant and of ridge regression at rows left out, which have closed forms."""

import numpy as np

from pbnn._data.clusters import sets_of
from pbnn._results.checking.replicates import Replicates

_PENALTIES = (1e-3, 1e-2, 1e-1, 1.0)  # as shares of an input's variance
_MAX_LEVERAGE = 1 - 1e-9


def constant_errors(target: Replicates) -> np.ndarray:
    weight = target.weight
    return _left_out_errors(target, weight @ target.values, np.ones((len(weight), 1)))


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
        root = np.column_stack([np.ones(len(x)), x * np.sqrt(gain)])
        each.append(_left_out_errors(target, mean + x * gain @ slopes, root))
    return min(each, key=lambda errors: weight @ errors)


def squared_errors(target: Replicates, predicted: np.ndarray) -> np.ndarray:
    """Of each row. No prediction counts as further out than the targets themselves."""
    values = target.values
    return np.square(values - predicted.clip(values.min(0), values.max(0))).sum(1)


def _left_out_errors(target: Replicates, fitted: np.ndarray, root: np.ndarray) -> np.ndarray:
    """The fit is root rootᵀ times the weighted targets."""
    residuals, weight = target.values - fitted, target.weight * target.own_share
    for sets in sets_of(np.arange(len(root)) if target.clusters is None else target.clusters):
        leverages = root[sets] @ root[sets].swapaxes(1, 2) * weight[sets][:, None]
        kept = np.eye(sets.shape[1]) - _MAX_LEVERAGE * leverages
        residuals[sets] = np.linalg.solve(kept, residuals[sets])
    return squared_errors(target, target.values - residuals)
