"""pbnn on three benchmarks that were not chosen for it, beside published figures and CatBoost.

Each fit runs on one core. Its result is appended to a CSV file, and a run skips what that file
already holds. The tables are made from the file. CatBoost is listed in benchmarks/peers.txt.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import torch
from outside_tables import SUITES, Split, Task, load_split, published, scores, tasks
from scipy import stats
from threadpoolctl import threadpool_limits
from timing import print_table

import pbnn

RESULTS = Path(__file__).with_suffix(".csv")
KEYS = ["suite", "table", "split", "method", "seed"]
FIGURES = ["error", "coverage", "cpu_seconds", "verdict"]
# What each suite's errors are divided by.
REFERENCES = {"tabarena": "TabPFN-3", "density": "TabPFN-2.5", "medium": "catboost"}


def one_model(X: pd.DataFrame, y: pd.Series, seed: int) -> pbnn.Posterior:
    return pbnn.fit(pbnn.BNN.for_data(X, y), X, y, seed=seed)


def stacked(X: pd.DataFrame, y: pd.Series, seed: int, effort: float = 1.0) -> Any:
    return pbnn.auto_fit(X, y, effort=effort, seed=seed)


FITS: dict[str, Callable[..., Any]] = {
    "auto_fit": stacked,
    "for_data": one_model,
    "effort=0.1": partial(stacked, effort=0.1),
}
METHODS = {"tabarena": ["auto_fit", "for_data"], "density": ["auto_fit", "for_data"]}
METHODS["medium"] = [*FITS, "catboost"]


def catboost_scores(split: Split, seed: int) -> dict[str, Any]:
    """One model of a Gaussian, stopped early on a tenth of the rows."""
    import catboost

    (X, y, X_test, y_test), began = split, time.process_time()
    held = np.random.default_rng(seed).permutation(len(y)) < len(y) // 10
    model = catboost.CatBoostRegressor(
        loss_function="RMSEWithUncertainty",
        learning_rate=0.06,
        cat_features=list(X.select_dtypes(exclude="number")),
        random_seed=seed,
        thread_count=1,
        allow_writing_files=False,
    )
    model.fit(X[~held], y[~held], eval_set=(X[held], y[held]), early_stopping_rounds=50, verbose=0)
    seconds, (mean, variance) = time.process_time() - began, model.predict(X_test).T
    z = (y_test.to_numpy() - mean) / variance**0.5
    crps = variance**0.5 * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - np.pi**-0.5)
    coverage = np.mean(np.abs(z) < stats.norm.ppf(0.95))
    return {"error": crps.mean(), "coverage": coverage, "cpu_seconds": seconds}


def run(task: Task, split: Split, method: str, seed: int) -> dict[str, Any]:
    if method == "catboost":
        return catboost_scores(split, seed)
    began = time.process_time()
    fit = FITS[method](split.X, split.y, seed)
    found = {"cpu_seconds": time.process_time() - began, "verdict": fit.diagnostics().verdict}
    return scores(fit.predict(split.X_test), split, task.metric) | found


def report(folder: Path, suite: str, results: pd.DataFrame) -> None:
    """Errors are averaged over splits and seeds. A method with any of those missing is left out."""
    runs = results.groupby(["method", "seed"])["table"].transform("size")
    results = results[runs == len(tasks(folder, suite))]
    errors = results.pivot_table("error", "table", "method")
    if suite != "medium":
        errors = errors.join(published(folder, suite).select_dtypes("number"))
    if REFERENCES[suite] not in errors or results.empty:
        return
    ratios = errors.div(errors[REFERENCES[suite]], axis=0)
    means, own = np.exp(np.log(ratios).mean()).sort_values(), results.groupby("method")
    seconds = own["cpu_seconds"].sum() / own["seed"].nunique()
    coverage = results.pivot_table("coverage", "table", "method")
    summary = [
        [name, f"{mean:.3f}", f"{ratios[name].max():.2f}"]
        + (
            [f"{coverage[name].min():.2f} to {coverage[name].max():.2f}", f"{seconds[name]:.0f}"]
            if name in seconds
            else ["", ""]
        )
        for name, mean in means.items()
    ]
    print_table([suite, "Error", "Worst", "Coverage", "Seconds"], summary)
    by_table = [[name, *(f"{one:.2f}" for one in ratios[name])] for name in seconds.index]
    print_table(["", *ratios.index], by_table)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="as docs/benchmarks.md describes")
    parser.add_argument("--suites", nargs="+", choices=SUITES, default=SUITES)
    parser.add_argument(
        "--methods", nargs="+", choices=METHODS["medium"], default=METHODS["medium"]
    )
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--splits", nargs="+", type=int, default=range(5), help="of the densities")
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument(
        "--validation", action="store_true", help="split the training rows, to tune on"
    )
    arguments = parser.parse_args()
    path, folder = arguments.results, arguments.data
    if arguments.validation and path == RESULTS:
        parser.error("--validation needs --results of its own")

    done = set(pd.read_csv(path)[KEYS].itertuples(index=False, name=None)) if path.exists() else ()
    waiting = [
        (task, method, seed)
        for seed in arguments.seeds
        for suite in arguments.suites
        for task in tasks(folder, suite)
        for method in METHODS[suite]
        if task.split in arguments.splits and method in arguments.methods
        if (*task[:3], method, seed) not in done
    ]
    torch.set_num_threads(1)
    with (
        joblib.parallel_config(n_jobs=1),
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore"),
    ):
        if waiting:  # so that no timed fit has to compile
            pbnn.fit(pbnn.BNN(), *pbnn.datasets.toy(), pbnn.HMC(draws=50))
        for task, method, seed in waiting:
            found = dict(zip(KEYS, (*task[:3], method, seed), strict=True))
            found |= run(task, load_split(folder, task, arguments.validation), method, seed)
            pd.DataFrame([found], columns=KEYS + FIGURES).to_csv(
                path, mode="a", header=not path.exists(), index=False, float_format="%.5g"
            )
    if not arguments.validation:  # whose rows the published figures are not of
        for suite, results in pd.read_csv(path).groupby("suite", sort=False):
            report(folder, str(suite), results)


if __name__ == "__main__":
    main()
