"""How good predictions were, row by row and on average."""

import numpy as np

from pbnn._errors import warn
from pbnn._results.concordance import concordance

LEVEL = 0.9  # of the intervals whose coverage is scored
BINS = 10  # of confidence, for the calibration error

# One value a row for each score, and the rows' weights under "weight". The other parts serve scores
# that are no mean over rows: classes have "probs", and beside each its "truth" of 1 or 0; censored
# numbers have each cell's "median", "y" and "side". A "cell_weight" is zero at a gap.
RowScores = dict[str, np.ndarray]
_PARTS = ("weight", "cell_weight", "probs", "truth", "y", "side")


def of_classes(probs: np.ndarray, observed: np.ndarray) -> RowScores:
    truth = observed[:, None] == np.arange(probs.shape[1])
    scores = {"accuracy": (probs.argmax(1) == observed).astype(float)}
    # As scikit-learn has it: for two classes, the error of one probability and not of both.
    scores["brier"] = np.square(probs - truth).sum(1) / (2 if probs.shape[1] == 2 else 1)
    return scores | {"confidence": probs.max(1), "probs": probs, "truth": 1.0 * truth}


def of_binaries(probs: np.ndarray, observed: np.ndarray, cell_weight: np.ndarray) -> RowScores:
    """For several yes-or-no targets, whose scores have a value for each cell."""
    return {
        "accuracy": 1 - np.abs((probs > 0.5) - observed),
        "brier": np.square(probs - observed),
        "confidence": np.maximum(probs, 1 - probs),
        "probs": probs,
        "truth": observed,
        "cell_weight": cell_weight,
    }


def of_numbers(errors: np.ndarray, pit_and_crps: np.ndarray, cell_weight: np.ndarray) -> RowScores:
    below, upto, crps = pit_and_crps
    cells = {"squared_error": np.square(errors), "crps": crps, "coverage": _is_covered(below, upto)}
    return {name: np.average(values, 1, cell_weight) for name, values in cells.items()}


def of_censored(
    median: np.ndarray, y: np.ndarray, side: np.ndarray, pit: np.ndarray, cell_weight: np.ndarray
) -> RowScores:
    """There is no RMSE or CRPS: the exact cells are those that came out low, or high.

    A bound counts as covered by the share of its tail that the interval holds.
    """
    below, upto = pit
    start, end = np.where(side > 0, below, 0.0), np.where(side < 0, upto, 1.0)
    inside = np.minimum(end, (1 + LEVEL) / 2) - np.maximum(start, (1 - LEVEL) / 2)
    shares = inside.clip(min=0) / (end - start).clip(min=1e-300)
    covered = np.where(side == 0, _is_covered(below, upto), shares)
    parts = {"median": median, "y": y, "side": side, "cell_weight": cell_weight}
    return {"coverage": np.average(covered, 1, cell_weight)} | parts


def _is_covered(below: np.ndarray, upto: np.ndarray) -> np.ndarray:
    return (upto >= (1 - LEVEL) / 2) & (below < (1 + LEVEL) / 2)


def average(values: np.ndarray, weight: np.ndarray) -> float:
    """The weighted mean over the rows, or the cells, that have a value."""
    known = ~np.isnan(values)
    return float(np.average(values[known], weights=weight[known])) if known.any() else np.nan


def _calibration_error(confidence: np.ndarray, is_right: np.ndarray, weight: np.ndarray) -> float:
    known = ~np.isnan(is_right)
    confidence, is_right, weight = confidence[known], is_right[known], weight[known]
    bins = np.minimum((confidence * BINS).astype(int), BINS - 1)
    return float(np.abs(np.bincount(bins, weight * (confidence - is_right))).sum() / weight.sum())


def _concordance(scores: RowScores) -> float:
    """Averaged over the targets."""
    columns = zip(*(scores[part].T for part in ("median", "y", "side", "cell_weight")), strict=True)
    if found := [one for parts in columns if not np.isnan(one := concordance(*parts))]:
        return float(np.mean(found))
    warn("No two of the scored rows have a known order, so their concordance is NaN.")
    return np.nan


def area_under_curve(scores: RowScores) -> float:
    """The area under the ROC curve, averaged over the classes that occur or the binary targets."""
    from sklearn.metrics import roc_auc_score  # slow to import

    weights = scores.get("cell_weight", scores["weight"][:, None] * np.ones_like(scores["truth"]))
    columns = zip(scores["truth"].T, scores["probs"].T, weights.T, weights.T > 0, strict=True)
    areas = [
        roc_auc_score(truth[known], probs[known], sample_weight=weight[known])
        for truth, probs, weight, known in columns
        if 0 < truth[known].sum() < known.sum()
    ]
    return float(np.mean(areas)) if areas else np.nan


def summarise(scores: RowScores) -> dict[str, float]:
    summary = {}
    for name, values in scores.items():
        if name in _PARTS:
            continue
        weight = scores["weight" if values.ndim == 1 else "cell_weight"]
        if name == "squared_error":
            summary["rmse"] = average(values, weight) ** 0.5
        elif name == "confidence":
            summary["calibration_error"] = _calibration_error(values, scores["accuracy"], weight)
        elif name == "median":
            summary["concordance"] = _concordance(scores)
        else:
            summary[name] = average(values, weight)
    return summary
