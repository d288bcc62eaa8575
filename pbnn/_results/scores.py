"""How good predictions were, row by row and on average."""

from typing import Any

import numpy as np

from pbnn._data.qualifiers import NONE, Qualifiers
from pbnn._errors import InputError, counted, warn
from pbnn._results.rowwise import Rowwise

LEVEL = 0.9  # of the intervals whose coverage is scored
BINS = 10  # of confidence, for the calibration error

# One value a row for each score, NaN where it has none, and the rows' weights under "weight".
# Classes also have "probs", and beside each its "truth" of 1 or 0.
RowScores = dict[str, np.ndarray]


def per_row(predictions: Rowwise, y: Any) -> RowScores:
    """The scores of the rows that have a target."""
    observed = predictions.rows.observed(y)
    gaps = np.isnan(observed).reshape(len(observed), -1)
    known = predictions.likelihood.has_density(gaps)
    if known.all():
        return of_observed(predictions, observed)
    if not known.any():
        raise InputError("No row of y has a value to score.")
    warn(f"{counted((~known).sum(), 'row')} with no target, left out of the scores.")
    return of_observed(predictions[known], observed[known])


def warn_of_impossible(predictions: Rowwise, log_probs: np.ndarray, outcome: str) -> None:
    if len(rows := np.flatnonzero(np.isneginf(log_probs))):
        warn(
            f"y is outside what the fit can predict in {counted(len(rows), 'row')}, first in row "
            f"{predictions.index[rows[0]]}. {outcome}"
        )


def of_observed(predictions: Rowwise, observed: np.ndarray, given: Qualifiers = NONE) -> RowScores:
    weight = given.row_weights(observed)
    weight = np.ones(len(observed)) if weight is None else weight
    log_probs = predictions.log_prob(observed, given) / weight
    warn_of_impossible(predictions, log_probs, "The log-likelihood leaves those rows out.")
    scores = {
        "weight": weight,
        "log_likelihood": np.where(np.isneginf(log_probs), np.nan, log_probs),
    }
    if not predictions.targets.has_labels:
        return scores | _of_numbers(predictions, observed, given)
    probs = predictions.probs
    if predictions.targets.binary_labels:
        return scores | _of_binaries(probs, observed)
    truth = observed[:, None] == np.arange(probs.shape[1])
    scores["accuracy"] = (probs.argmax(1) == observed).astype(float)
    # As scikit-learn has it: for two classes, the error of one probability and not of both.
    scores["brier"] = np.square(probs - truth).sum(1) / (2 if probs.shape[1] == 2 else 1)
    return scores | {"confidence": probs.max(1), "probs": probs, "truth": 1.0 * truth}


def _of_binaries(probs: np.ndarray, observed: np.ndarray) -> RowScores:
    """These have a value for each cell."""
    return {
        "accuracy": 1 - np.abs((probs > 0.5) - observed),
        "brier": np.square(probs - observed),
        "confidence": np.maximum(probs, 1 - probs),
        "probs": probs,
        "truth": observed,
    }


def _of_numbers(predictions: Rowwise, observed: np.ndarray, given: Qualifiers) -> RowScores:
    """Over the cells that hold a value: a bound has no error to measure."""
    is_exact, mean = given.is_exact(observed), predictions.mean
    observed = np.where(is_exact, observed, mean)
    below, upto, crps = predictions.pit_and_crps(observed, given)
    cells = {
        "squared_error": np.square(mean - observed),
        "crps": crps,
        "coverage": (upto >= (1 - LEVEL) / 2) & (below < (1 + LEVEL) / 2),
    }
    shares = is_exact / np.where(is_exact.any(1), is_exact.sum(1), np.nan)[:, None]
    return {name: (shares * values).sum(1) for name, values in cells.items()}


def average(values: np.ndarray, weight: np.ndarray) -> float:
    """Over the rows, or the cells, that have a value."""
    known = ~np.isnan(values)
    return float(np.average(values[known], weights=_at(known, weight))) if known.any() else np.nan


def _at(chosen: np.ndarray, weight: np.ndarray) -> np.ndarray:
    return weight[chosen.nonzero()[0]]


def _calibration_error(confidence: np.ndarray, is_right: np.ndarray, weight: np.ndarray) -> float:
    known = ~np.isnan(is_right)
    confidence, is_right, weight = confidence[known], is_right[known], _at(known, weight)
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, weight * (confidence - is_right))).sum() / weight.sum())


def area_under_curve(scores: RowScores) -> float:
    """The ROC curve's: the mean over the classes that occur, or over binary targets."""
    from sklearn.metrics import roc_auc_score  # slow to import

    columns = zip(scores["truth"].T, scores["probs"].T, ~np.isnan(scores["truth"].T), strict=True)
    areas = [
        roc_auc_score(truth[known], probs[known], sample_weight=scores["weight"][known])
        for truth, probs, known in columns
        if 0 < truth[known].sum() < known.sum()
    ]
    return float(np.mean(areas)) if areas else np.nan


def summarise(scores: RowScores) -> dict[str, float]:
    summary, weight = {}, scores["weight"]
    for name, values in scores.items():
        if name == "squared_error":
            summary["rmse"] = average(values, weight) ** 0.5
        elif name == "confidence":
            summary["calibration_error"] = _calibration_error(values, scores["accuracy"], weight)
        elif name not in ("weight", "probs", "truth"):
            summary[name] = average(values, weight)
    return summary
