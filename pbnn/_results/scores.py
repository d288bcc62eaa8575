"""How good predictions were, row by row and on average."""

import numpy as np

LEVEL = 0.9  # of the intervals whose coverage is scored
BINS = 10  # of confidence, for the calibration error

# One value a row for each score, NaN where it has none, and the rows' weights under "weight".
# Classes also have "probs", and beside each its "truth" of 1 or 0.
RowScores = dict[str, np.ndarray]


def of_classes(probs: np.ndarray, observed: np.ndarray) -> RowScores:
    truth = observed[:, None] == np.arange(probs.shape[1])
    scores = {"accuracy": (probs.argmax(1) == observed).astype(float)}
    # As scikit-learn has it: for two classes, the error of one probability and not of both.
    scores["brier"] = np.square(probs - truth).sum(1) / (2 if probs.shape[1] == 2 else 1)
    return scores | {"confidence": probs.max(1), "probs": probs, "truth": 1.0 * truth}


def of_binaries(probs: np.ndarray, observed: np.ndarray) -> RowScores:
    """For several yes-or-no targets, whose scores have a value for each cell."""
    return {
        "accuracy": 1 - np.abs((probs > 0.5) - observed),
        "brier": np.square(probs - observed),
        "confidence": np.maximum(probs, 1 - probs),
        "probs": probs,
        "truth": observed,
    }


def of_numbers(errors: np.ndarray, pit_and_crps: np.ndarray, is_exact: np.ndarray) -> RowScores:
    """Means over each row's exact cells: a gap or a censored value has no error to measure."""
    below, upto, crps = pit_and_crps
    cells = {
        "squared_error": np.square(errors),
        "crps": crps,
        "coverage": (upto >= (1 - LEVEL) / 2) & (below < (1 + LEVEL) / 2),
    }
    shares = is_exact / np.where(is_exact.any(1), is_exact.sum(1), np.nan)[:, None]
    return {name: (shares * values).sum(1) for name, values in cells.items()}


def average(values: np.ndarray, weight: np.ndarray) -> float:
    """The weighted mean over the rows, or the cells, that have a value."""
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
    """The area under the ROC curve, averaged over the classes that occur or the binary targets."""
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
