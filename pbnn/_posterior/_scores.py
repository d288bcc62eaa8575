"""How good predictions were, row by row and on average."""

from typing import TYPE_CHECKING, Any

import numpy as np

from pbnn._errors import InputError, counted, warn
from pbnn.models._families import Outputs

if TYPE_CHECKING:
    from pbnn._posterior._predictive import Predictive

LEVEL = 0.9  # of the intervals whose coverage is scored
BINS = 10  # of confidence, for the calibration error

RowScores = dict[str, np.ndarray]


def observed(predictive: "Predictive", y: Any) -> tuple[np.ndarray, np.ndarray]:
    values, known = predictive._observed(y)
    if not known.any():
        raise InputError("No row of y has a value to score.")
    if not known.all():
        warn(f"{counted((~known).sum(), 'row')} with no target, left out of the scores.")
    return values, known


def probability_span(predictive: "Predictive", values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The predictive probability below each target, and up to it. They differ for counts."""
    y, quantities = predictive._targets.standardise(values), predictive._family.quantities
    upto = predictive._rowwise(lambda outputs, rows: quantities(outputs).cdf(y[rows]))
    if predictive._targets.kind != "count":
        return upto, upto
    return predictive._rowwise(lambda outputs, rows: quantities(outputs).cdf(y[rows] - 1)), upto


def per_row(predictive: "Predictive", y: Any) -> RowScores:
    values, known = observed(predictive, y)
    return {name: score[known] for name, score in of_values(predictive, values).items()}


def of_values(predictive: "Predictive", values: np.ndarray) -> RowScores:
    targets = predictive._targets
    scores = {"log_likelihood": predictive._log_prob(values)}
    if targets.kind == "class":
        probs = predictive.probs
        errors = probs - (values[:, None] == np.arange(probs.shape[1]))
        scores["accuracy"] = (probs.argmax(1) == values).astype(float)
        # As scikit-learn has it: for two classes, the error of one probability and not of both.
        scores["brier"] = np.square(errors).sum(1) / (2 if probs.shape[1] == 2 else 1)
        scores["confidence"] = probs.max(1)
    else:
        standardised = targets.standardise(values)

        def crps(outputs: Outputs, rows: slice) -> np.ndarray:
            return predictive._family.quantities(outputs).crps(standardised[rows])

        below, upto = probability_span(predictive, values)
        scores["squared_error"] = np.square(predictive.mean.reshape(values.shape) - values).mean(1)
        scores["crps"] = (predictive._rowwise(crps) * targets.scale).mean(1)
        scores["coverage"] = ((upto >= (1 - LEVEL) / 2) & (below < (1 + LEVEL) / 2)).mean(1)
    return scores


def moments(predictive: "Predictive") -> tuple[np.ndarray, np.ndarray]:
    """The mean and standard deviation of each target, or of each class's indicator."""
    if predictive._targets.kind == "class":
        probs = predictive.probs
        return probs, np.sqrt(probs * (1 - probs).clip(0))
    return predictive.mean.reshape(len(predictive), -1), predictive.std.reshape(len(predictive), -1)


def confidence_bins(scores: RowScores) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows, mean confidence and accuracy of each bin that has rows."""
    bins = np.minimum((scores["confidence"] * BINS).astype(int), BINS - 1)
    rows = np.bincount(bins)
    used = rows > 0
    confidence, accuracy = (
        np.bincount(bins, scores[name])[used] / rows[used] for name in ("confidence", "accuracy")
    )
    return rows[used], confidence, accuracy


def summarise(scores: RowScores) -> dict[str, float]:
    summary = {}
    for name, values in scores.items():
        if name == "squared_error":
            summary["rmse"] = float(np.sqrt(values.mean()))
        elif name == "confidence":
            rows, confidence, accuracy = confidence_bins(scores)
            summary["calibration_error"] = float(
                np.average(abs(confidence - accuracy), weights=rows)
            )
        else:
            summary[name] = float(values.mean())
    return summary
