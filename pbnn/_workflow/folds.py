"""K-fold cross-validation."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from pbnn import _checks
from pbnn._data.training import TrainingData
from pbnn._errors import ConvergenceWarning, InputError, warn
from pbnn._isolation import torch_defaults
from pbnn._progress import Monitor, monitored
from pbnn._results import scores
from pbnn._results.rowwise import Rowwise
from pbnn._results.scores import RowScores
from pbnn._workflow.fitting import DEFAULT_METHOD, check_device, fit_encoded
from pbnn.inference import holdout
from pbnn.inference.jobs import run_jobs, spawn_seeds
from pbnn.inference.method import Method, check_method
from pbnn.models.bnn import BNN, check_model


def cross_validate(
    model: BNN,
    X: Any,
    y: Any,
    method: Method = DEFAULT_METHOD,
    *,
    folds: int = 5,
    sample_weight: Any = None,
    y_std: Any = None,
    censored: Any = None,
    seed: int = 0,
    progress: bool | Literal["auto"] = "auto",
    device: str | torch.device = "cpu",
) -> pd.DataFrame:
    """The scores of `Predictive.score` on each fold, from a fit to the other folds.

    Folds are shuffled, and keep the shares of the classes. They depend on the targets and the
    seed alone, so the tables of two methods pair fold by fold. `sample_weight`, `y_std` and
    `censored` are as for `fit`, and apply to the scores too.
    """
    method, target = check_method(method), check_device(device)
    given = {"sample_weight": sample_weight, "y_std": y_std, "censored": censored}
    data = check_model(model)._encode(X, y, **given)
    results = fit_folds(model, data, method, folds, _checks.seed(seed), progress, target)
    table = [
        {**scores.summarise(fold.scores), "rows": len(fold.rows), "verdict": fold.verdict}
        for fold in results
    ]
    return pd.DataFrame(table, index=pd.RangeIndex(len(table), name="fold"))


@dataclass(frozen=True, eq=False)
class Fold:
    rows: np.ndarray
    scores: RowScores
    moments: tuple[np.ndarray, np.ndarray]
    verdict: str
    has_chains: bool


def held_out_rows(data: TrainingData, folds: int, seed: int) -> list[np.ndarray]:
    """A mask for each fold."""
    rows = len(data.rows)
    if _checks.whole("folds", folds, 2) > rows:
        raise InputError(f"folds is {folds}, but only {rows} rows have a target.")
    classes = data.observed if data.targets.kind == "class" else np.zeros(rows)
    order = holdout.stratified(classes, folds, np.random.default_rng(seed))
    return [np.isin(np.arange(rows), split.held_out) for split in holdout.splits(order, folds)]


@torch_defaults()
def fit_folds(
    model: BNN,
    data: TrainingData,
    method: Method,
    folds: int,
    seed: int,
    progress: bool | str,
    device: torch.device,
) -> list[Fold]:
    masks = held_out_rows(data, folds, seed)
    with monitored(progress) as monitor:
        jobs = [
            partial(_fit_fold, model, data, method, mask, fold_seed, device, monitor)
            for mask, fold_seed in zip(masks, spawn_seeds(seed, folds), strict=True)
        ]
        results = run_jobs(jobs, monitor, threads=False)
    if failed := [str(index) for index, fold in enumerate(results) if fold.verdict == "failed"]:
        warn(
            f"{method!r} failed its diagnostics on fold {', '.join(failed)}. Fit all the rows "
            "and read diagnostics() for the remedy.",
            ConvergenceWarning,
        )
    return results


def _fit_fold(
    model: BNN,
    data: TrainingData,
    method: Method,
    is_held_out: np.ndarray,
    seed: int,
    device: torch.device,
    monitor: Monitor,
) -> Fold:
    training, features = data.without(is_held_out, model._scaling, model._target_settings)
    posterior = fit_encoded(model, training, method, seed, device, monitor)
    predictions = Rowwise(posterior._predictor, features, pd.Index(data.rows[is_held_out]))
    return Fold(
        np.flatnonzero(is_held_out),
        scores.of_observed(predictions, data.observed[is_held_out], data.qualifiers[is_held_out]),
        predictions.mean_and_std(),
        posterior._diagnostics.verdict,
        posterior._belief.has_chains,
    )
