"""K-fold cross-validation."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from pbnn import _checks
from pbnn._errors import ConvergenceWarning, InputError, warn
from pbnn._posterior import Posterior, Predictive, _scores
from pbnn._progress import Monitor, monitored
from pbnn._tables._training import TrainingData
from pbnn._workflow._fit import DEFAULT_METHOD, check_device, check_method
from pbnn.inference._jobs import run_jobs, spawn_seeds
from pbnn.inference._method import Method
from pbnn.models._bnn import BNN, check_model
from pbnn.models._program import Program


def cross_validate(
    model: BNN,
    X: Any,
    y: Any,
    method: Method = DEFAULT_METHOD,
    *,
    folds: int = 5,
    seed: int = 0,
    progress: bool | Literal["auto"] = "auto",
    device: str | torch.device = "cpu",
) -> pd.DataFrame:
    """The scores of `Predictive.score` on each fold, from a fit to the other folds.

    Folds are shuffled, and keep the shares of the classes. They depend on the targets and the
    seed alone, so the tables of two methods pair fold by fold.
    """
    method, target = check_method(method), check_device(device)
    data = check_model(model)._encode(X, y)
    results = fit_folds(model, data, method, folds, _checks.seed(seed), progress, target)
    table = [
        {**_scores.summarise(fold.scores), "rows": len(fold.rows), "verdict": fold.verdict}
        for fold in results
    ]
    return pd.DataFrame(table, index=pd.RangeIndex(len(table), name="fold"))


@dataclass(frozen=True, eq=False)
class Fold:
    rows: np.ndarray
    scores: _scores.RowScores
    moments: tuple[np.ndarray, np.ndarray]
    verdict: str


def assign_folds(data: TrainingData, folds: int, seed: int) -> np.ndarray:
    rows = len(data.rows)
    if _checks.whole("folds", folds, 2) > rows:
        raise InputError(f"folds is {folds}, but only {rows} rows have a target.")
    order = np.random.default_rng(seed).permutation(rows)
    if data.targets.kind == "class":
        order = order[np.argsort(data.observed[order], kind="stable")]
    return np.argsort(order) % folds


def fit_folds(
    model: BNN,
    data: TrainingData,
    method: Method,
    folds: int,
    seed: int,
    progress: bool | str,
    device: torch.device,
) -> list[Fold]:
    assignment = assign_folds(data, folds, seed)
    with monitored(progress) as monitor:
        jobs = [
            partial(_fit_fold, model, data, method, assignment == fold, fold_seed, device, monitor)
            for fold, fold_seed in enumerate(spawn_seeds(seed, folds))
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
    training, features = data.without(is_held_out, model._standardizes)
    posterior = Posterior(
        method._run(Program(model, training, device), seed, monitor), method._to_dict()
    )
    predictive = Predictive(posterior._predictor, features)
    scores = _scores.of_values(predictive, data.observed[is_held_out])
    return Fold(
        np.flatnonzero(is_held_out),
        scores,
        _scores.moments(predictive),
        posterior._diagnostics.verdict,
    )
