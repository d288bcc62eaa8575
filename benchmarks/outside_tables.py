"""The tables, splits and metrics of three benchmarks that were not chosen for pbnn."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn import metrics

import pbnn

SUITES = ("tabarena", "density", "medium")
_GRID_POINTS, _GRID_MARGIN = 200, 0.05  # of the density benchmark's CRPS
_VALIDATION_SHARE = 0.3


class Task(NamedTuple):
    """One split of one table."""

    suite: str
    table: str
    split: int
    metric: str


class Split(NamedTuple):
    """The rows to fit, and the rows to score."""

    X: pd.DataFrame
    y: pd.Series
    X_test: pd.DataFrame
    y_test: pd.Series


def published(folder: Path, suite: str) -> pd.DataFrame:
    return pd.read_csv(folder / f"{suite}.csv", index_col="table")


def tasks(folder: Path, suite: str) -> list[Task]:
    if suite == "tabarena":
        return [Task(suite, name, 0, m) for name, m in published(folder, suite)["metric"].items()]
    if suite == "density":
        names = published(folder, suite).index
        return [Task(suite, name, split, "cut crps") for split in range(5) for name in names]
    names = sorted(path.name.removesuffix(".csv.gz") for path in (folder / suite).glob("*.csv.gz"))
    return [Task(suite, name, 0, "crps") for name in names]


def load_split(folder: Path, task: Task, validation: bool = False) -> Split:
    """For `validation`, the test rows are thrown away and the rest are split again."""
    table = pd.read_csv(folder / task.suite / f"{task.table}.csv.gz")
    is_test = table.get("test", table.get(f"test{task.split}")) == 1
    table = table.drop(columns=table.filter(regex=r"^test\d?$").columns)
    if validation:
        table = table[~is_test]
        is_test = np.random.default_rng(0).permutation(len(table)) < _VALIDATION_SHARE * len(table)
    y = table.pop("target")
    y = y.astype(str) if task.metric in ("1-auc", "log_loss") else y
    return Split(table[~is_test], y[~is_test], table[is_test], y[is_test])


def cut_crps(predictive: pbnn.Predictive, split: Split) -> float:
    """Of the distribution cut to a little more than the training targets' range."""
    margin = _GRID_MARGIN * np.ptp(split.y)
    grid = np.linspace(split.y.min() - margin, split.y.max() + margin, _GRID_POINTS)[:, None]
    cdf = predictive.cdf(grid)
    cdf = (cdf - cdf[0]) / (cdf[-1] - cdf[0])
    return float(np.trapezoid((cdf - (grid >= split.y_test.to_numpy())) ** 2, grid, axis=0).mean())


def scores(predictive: pbnn.Predictive, split: Split, metric: str) -> dict[str, float]:
    """The benchmark's own error, and for numbers the coverage of 90% intervals."""
    found = predictive.score(split.y_test)
    if metric == "1-auc":
        is_second = split.y_test == predictive.classes[1]
        return {"error": 1 - metrics.roc_auc_score(is_second, predictive.probs[:, 1])}
    if metric == "log_loss":
        return {"error": -found["log_likelihood"]}
    error = cut_crps(predictive, split) if metric == "cut crps" else found[metric]
    return {"error": error, "coverage": found["coverage"]}
