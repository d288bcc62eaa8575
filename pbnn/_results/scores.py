"""How good predictions were, row by row and on average."""

from typing import Any

import numpy as np

from pbnn._errors import InputError, counted, warn
from pbnn._results.rowwise import Rowwise

LEVEL = 0.9  # of the intervals whose coverage is scored
BINS = 10  # of confidence, for the calibration error

RowScores = dict[str, np.ndarray]


def rows_with_targets(observed: np.ndarray) -> np.ndarray:
    return ~np.isnan(observed).reshape(len(observed), -1).any(axis=1)


def per_row(predictions: Rowwise, y: Any) -> RowScores:
    """The scores of the rows that have a target."""
    observed = predictions.targets.read(y, len(predictions))
    known = rows_with_targets(observed)
    if known.all():
        return of_observed(predictions, observed)
    if not known.any():
        raise InputError("No row of y has a value to score.")
    warn(f"{counted((~known).sum(), 'row')} with no target, left out of the scores.")
    return of_observed(predictions[known], observed[known])


def of_observed(predictions: Rowwise, observed: np.ndarray) -> RowScores:
    scores = {"log_likelihood": predictions.log_prob(observed)}
    if predictions.targets.kind == "class":
        probs = predictions.probs
        errors = probs - (observed[:, None] == np.arange(probs.shape[1]))
        scores["accuracy"] = (probs.argmax(1) == observed).astype(float)
        # As scikit-learn has it: for two classes, the error of one probability and not of both.
        scores["brier"] = np.square(errors).sum(1) / (2 if probs.shape[1] == 2 else 1)
        scores["confidence"] = probs.max(1)
    else:
        below = upto = predictions.cdf(observed)
        if not predictions.likelihood.is_continuous:  # the target itself may have a probability
            below = predictions.cdf(np.nextafter(observed, -np.inf))
        scores["squared_error"] = np.square(predictions.mean - observed).mean(1)
        scores["crps"] = predictions.crps(observed).mean(1)
        scores["coverage"] = ((upto >= (1 - LEVEL) / 2) & (below < (1 + LEVEL) / 2)).mean(1)
    return scores


def _calibration_error(confidence: np.ndarray, is_right: np.ndarray) -> float:
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, confidence - is_right)).sum() / len(bins))


def summarise(scores: RowScores) -> dict[str, float]:
    summary = {}
    for name, values in scores.items():
        if name == "squared_error":
            summary["rmse"] = float(np.sqrt(values.mean()))
        elif name == "confidence":
            summary["calibration_error"] = _calibration_error(values, scores["accuracy"])
        else:
            summary[name] = float(values.mean())
    return summary
