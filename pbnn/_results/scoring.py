"""From predictions and the targets that a user gives, to each row's scores."""

from typing import Any

import numpy as np
import pandas as pd

from pbnn._data.qualifiers import Qualifiers
from pbnn._data.training import TrainingData
from pbnn._errors import InputError, counted, warn
from pbnn._results import scores
from pbnn._results.row_distributions import RowDistributions


def row_scores(predicted: RowDistributions, y: Any, **qualifiers: Any) -> scores.RowScores:
    """The scores of the rows that have a target with some weight."""
    observed, outline = predicted._rows.observed(y), predicted._rows.outline
    known = predicted._has_density(np.isnan(observed).reshape(len(observed), -1))
    if not known.any():
        raise InputError("No row of y has a value to score.")
    has_index = isinstance(y, pd.Series | pd.DataFrame) and len(y) == len(predicted)
    table = predicted._targets.as_table(observed, y.index if has_index else predicted._rows.index)
    given = Qualifiers.read(table, **qualifiers)
    had_bounds = isinstance(outline, TrainingData) and outline.qualifiers.censored is not None
    if had_bounds and qualifiers.get("censored") is None:
        warn(
            "The fit had censored rows, but these scores take every y as exact. Give "
            "censored, which is 0 if they are."
        )
    if not known.all():
        warn(f"{counted((~known).sum(), 'row')} with no target, left out of the scores.")
    if (weight := given.row_weights(observed)) is not None:
        known = known & (weight > 0)
        if not known.any():
            raise InputError("sample_weight is zero for every row that can be scored.")
    kept = predicted if known.all() else predicted._at(known)
    return scores_of(kept, observed[known], given[known])


def scores_of(
    predicted: RowDistributions, observed: np.ndarray, given: Qualifiers
) -> scores.RowScores:
    """Each row's scores, for targets that are already read."""
    is_measured = ~np.isnan(observed).reshape(len(observed), -1)
    cell_weight = is_measured * (1.0 if given.sample_weight is None else given.sample_weight)
    weight = cell_weight.max(1)
    log_probs = predicted._log_prob(observed, given) / weight
    warn_of_impossible(predicted, log_probs, "So its log-likelihood is minus infinity.")
    found = {"weight": weight, "log_likelihood": log_probs}
    if predicted._targets.binary_labels:
        return found | scores.of_binaries(predicted._probs, observed, cell_weight)
    if predicted._targets.has_labels:
        return found | scores.of_classes(predicted._probs, observed)
    centre = predicted._mean() if given.censored is None else predicted._quantiles([0.5])[0]
    y = np.where(is_measured, observed, centre)  # any valid value, for cells left unscored
    pit_and_crps = predicted._pit_and_crps(y, given)
    if given.censored is None:
        return found | scores.of_numbers(centre - y, pit_and_crps, cell_weight)
    return found | scores.of_censored(centre, y, given.censored, pit_and_crps[:2], cell_weight)


def warn_of_impossible(predicted: RowDistributions, log_probs: np.ndarray, outcome: str) -> None:
    if len(rows := np.flatnonzero(np.isneginf(log_probs))):
        warn(
            f"y is outside what the fit can predict in {counted(len(rows), 'row')}, first in "
            f"row {predicted._rows.index[rows[0]]}. {outcome}"
        )
