"""K-fold cross-validation."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from pbnn import _checks
from pbnn._data.loaders import paired
from pbnn._data.new_rows import NewRows
from pbnn._data.training import TrainingData
from pbnn._errors import ConvergenceWarning, warn
from pbnn._isolation import torch_defaults
from pbnn._progress import Monitor, monitored
from pbnn._results import Predictive, scores
from pbnn._results.scores import RowScores
from pbnn._results.scoring import scores_of
from pbnn._workflow.fitting import MethodOrAuto, check_device, check_method_or_auto, fit_encoded
from pbnn._workflow.splits import Split, split_rows
from pbnn.inference.jobs import run_jobs, spawn_seeds
from pbnn.models.bnn import BNN, check_model

_VERDICTS = ("", "converged", "usable", "failed")  # from best to worst


def cross_validate(
    model: BNN,
    X: Any,
    y: Any = None,
    method: MethodOrAuto = "auto",
    *,
    folds: Any = 5,
    groups: Any = None,
    sample_weight: Any = None,
    y_std: Any = None,
    censored: Any = None,
    weight_kind: Literal["auto", "counts", "relative"] = "auto",
    seed: int = 0,
    progress: bool | Literal["auto"] = "auto",
    device: str | torch.device = "cpu",
) -> pd.DataFrame:
    """The scores of `Predictive.score` on each fold, from a fit to the other folds.

    Folds do not depend on the method, so the tables of two methods pair fold by fold.
    `sample_weight`, `y_std`, `censored` and `weight_kind` are as for `fit`, and apply to the scores
    too. Each fold is standardised by its own training rows, and skips the checks of
    `Posterior.check`. With random effects, it scores rows of known levels unless given `groups`.

    Args:
        folds: a number of shuffled folds, which keep the shares of the classes; or a
            scikit-learn splitter, such as `TimeSeriesSplit()`.
        groups: one label a row, such as its subject or batch. A number of folds then keeps each
            group whole; a splitter is given them.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy(60)
        >>> scores = pbnn.cross_validate(pbnn.BNN(), X, y, pbnn.GPLimit(), folds=3)
        >>> len(scores), scores["rmse"].mean().round(1).item()
        (3, 0.1)
    """
    method, target = check_method_or_auto(method), check_device(device)
    given = {"sample_weight": sample_weight, "y_std": y_std, "censored": censored}
    X, y = paired(X, y)
    data = check_model(model)._encode(X, y, weight_kind=weight_kind, **given)
    splits = split_rows(data, y, folds, groups, seed := _checks.seed(seed))
    results = fit_folds(model, data, method, splits, seed, progress, target)
    table = [
        {**scores.summarise(fold.scores), "rows": len(split.held_out), "verdict": fold.verdict}
        for fold, split in zip(results, splits, strict=True)
    ]
    return pd.DataFrame(table, index=pd.RangeIndex(len(table), name="fold"))


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How one fit did on some rows."""

    scores: RowScores
    moments: tuple[np.ndarray, np.ndarray]  # each row's predicted mean and standard deviation
    verdict: str = ""  # a baseline has none
    has_chains: bool = False

    @classmethod
    def joined(cls, folds: list["Evaluation"]) -> "Evaluation":
        """The rows of all the folds, with the worst of their verdicts."""
        found = {
            name: np.concatenate([fold.scores[name] for fold in folds]) for name in folds[0].scores
        }
        mean, std = (np.concatenate([fold.moments[part] for fold in folds]) for part in (0, 1))
        worst = max((fold.verdict for fold in folds), key=_VERDICTS.index)
        return cls(found, (mean, std), worst, folds[0].has_chains)


@torch_defaults()
def fit_folds(
    model: BNN,
    data: TrainingData,
    method: MethodOrAuto,
    splits: list[Split],
    seed: int,
    progress: bool | str,
    device: torch.device,
) -> list[Evaluation]:
    with monitored(progress) as monitor:
        jobs = [
            partial(_fit_fold, model, data, method, split, fold_seed, device, monitor)
            for split, fold_seed in zip(splits, spawn_seeds(seed, len(splits)), strict=True)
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
    method: MethodOrAuto,
    split: Split,
    seed: int,
    device: torch.device,
    monitor: Monitor,
) -> Evaluation:
    training, rows = held_out(model, data, split)
    posterior = fit_encoded(model, training, method, seed, device, monitor)
    found = scored(posterior._predictive(rows), data, split)
    return replace(found, verdict=posterior._computation.verdict, has_chains=posterior._has_chains)


def held_out(model: BNN, data: TrainingData, split: Split) -> tuple[TrainingData, NewRows]:
    """A fold's two parts, both standardised by its training rows alone."""
    training, features = data.only(split.training, model._scaling, model._target_settings)
    return training, NewRows.encoded(training, features, data.rows, data.known)[split.held_out]


def scored(predictive: Predictive, data: TrainingData, split: Split) -> Evaluation:
    observed, given = data.observed[split.held_out], data.qualifiers[split.held_out]
    if data.qualifiers.censored is not None:  # so that a fold with no bound has the same scores
        given = replace(given, censored=data.qualifiers.censored[split.held_out])
    return Evaluation(scores_of(predictive, observed, given), predictive._mean_and_std())
