"""`auto_fit` and `BNN.for_data` on sixteen everyday tables, beside scikit-learn and CatBoost.

Each fit runs on one core. Its result is appended to a CSV file, and a run skips what that file
already holds. The tables are made from the file. The peers are listed in benchmarks/peers.txt.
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
from table_peers import LEVELS, PEERS, is_numbers, on_transformed_target
from threadpoolctl import threadpool_limits

import pbnn

RESULTS = Path(__file__).with_suffix(".csv")


def one_model(method: pbnn.Method, X: pd.DataFrame, y: pd.Series, seed: int) -> pbnn.Posterior:
    return pbnn.fit(pbnn.BNN.for_data(X, y), X, y, method, seed=seed)


METHODS: dict[str, Callable[..., Any]] = {
    "auto_fit": pbnn.auto_fit,
    "effort=0.3": partial(pbnn.auto_fit, effort=0.3),
    "nuts": partial(one_model, pbnn.NUTS()),
    "laplace": partial(one_model, pbnn.Laplace()),
}
TRANSFORMED = {f"{name}+power": on_transformed_target(peer) for name, peer in PEERS.items()}
ROWS = [*PEERS, *TRANSFORMED, *METHODS]


def scores(predicted: np.ndarray, y: pd.Series, classes: Any, mean: Any = None) -> dict[str, float]:
    """The loss is the CRPS from 50 quantiles, or the log loss with probabilities over 0.001."""
    truth = y.to_numpy()
    if not is_numbers(y):
        of_truth = (predicted * (truth[:, None] == np.asarray(classes))).sum(1)
        return {"loss": -np.log(of_truth.clip(min=1e-3)).mean()}
    pinball = (truth - predicted) * (LEVELS[:, None] - (truth < predicted))
    mean = predicted.mean(0) if mean is None else mean
    return {
        "loss": 2 * pinball.mean(),
        "rmse": np.sqrt(np.mean((mean - truth) ** 2)),
        "coverage": np.mean((predicted[2] <= truth) & (truth <= predicted[-3])),  # 5% to 95%
    }


def run_pbnn(fit: Callable[..., Any], split: tuple[Any, ...]) -> dict[str, Any]:
    (X, y, X_test, y_test), began = split, time.process_time()
    posterior = fit(X, y)
    found = {"cpu_seconds": time.process_time() - began, "verdict": posterior.diagnostics().verdict}
    predictive = posterior.predict(X_test)
    if is_numbers(y):
        return scores(predictive.quantile(LEVELS), y_test, None, predictive.mean) | found
    return scores(predictive.probs, y_test, predictive.classes) | found


def run(row: str, split: tuple[Any, ...], seed: int = 0) -> dict[str, Any]:
    """A peer is given the transformed target wherever pbnn has a transform or takes counts."""
    X, y, X_test, y_test = split
    if row in METHODS:
        return run_pbnn(partial(METHODS[row], seed=seed), split)
    model = pbnn.BNN.for_data(X, y)
    if row in TRANSFORMED and not (model.transform or model.likelihood.target_kind == "count"):
        return {}
    began = time.process_time()
    predicted = (PEERS | TRANSFORMED)[row](X, y, X_test)
    return scores(predicted, y_test, np.unique(y)) | {"cpu_seconds": time.process_time() - began}


def markdown(results: pd.DataFrame) -> list[str]:
    """The losses table by table, and then a summary of each method."""
    wide = {
        name: results.pivot(index="table", columns="method", values=name).loc[
            results["table"].unique()
        ]
        for name in ("loss", "rmse", "coverage", "cpu_seconds")
    }
    best, best_rmse = (wide[name][list(PEERS)].min(axis=1) for name in ("loss", "rmse"))
    loss = wide["loss"].reindex(columns=ROWS)
    ratios = loss.div(best, axis=0).dropna(axis=1, how="all")
    tables = [["Table", "Best peer's loss", *ratios]]
    for name, row in ratios.iterrows():
        cells = ["" if np.isnan(ratio) else f"{ratio:.2f}" for ratio in row]
        tables.append([name, f"{float(f'{best[name]:.4g}'):,g}", *cells])
    for name in PEERS:  # where there is no transform, a peer is the same either way
        for part in (loss, wide["rmse"], wide["coverage"], wide["cpu_seconds"]):
            part[f"{name}+power"] = part.get(f"{name}+power", part[name]).fillna(part[name])
    fairest = loss[[*PEERS, *TRANSFORMED]].min(axis=1)
    summary = [
        [
            "",
            "Loss",
            "Worst",
            "Wins",
            "Loss, all six",
            "Wins, all six",
            "Worst RMSE",
            "Coverage",
            "Seconds",
        ]
    ]
    for name in ratios:
        ratio, fair, coverage = loss[name] / best, loss[name] / fairest, wide["coverage"][name]
        summary.append([
            name,
            f"{np.exp(np.log(ratio).mean()):.3f}",
            f"{ratio.max():.2f}",
            (ratio <= 1).sum(),
            f"{np.exp(np.log(fair).mean()):.3f}",
            (fair <= 1).sum(),
            f"{(wide['rmse'][name] / best_rmse).max():.2f}",
            f"{coverage.min():.2f} to {coverage.max():.2f}",
            f"{wide['cpu_seconds'][name].sum():.0f}",
        ])  # fmt: skip
    return [_table(tables), _table(summary)]


def _table(rows: list[list[Any]]) -> str:
    header, *lines = (f"| {' | '.join(map(str, row))} |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *lines])


def main() -> None:
    from everyday_tables import TABLES, load_split

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    parser.add_argument("--seed", type=int, default=0, help="of pbnn's fits")
    parser.add_argument("--results", type=Path, default=RESULTS)
    parser.add_argument(
        "--validation", action="store_true", help="split the training rows, to tune on"
    )
    arguments = parser.parse_args()
    path, keys = arguments.results, ["method", "table"]
    if (arguments.validation or arguments.seed) and path == RESULTS:
        parser.error("--validation and --seed need --results of their own")

    done = set(pd.read_csv(path)[keys].itertuples(index=False, name=None)) if path.exists() else ()
    waiting = [(r, t) for t in arguments.tables for r in arguments.methods if (r, t) not in done]
    columns = [*keys, "loss", "rmse", "coverage", "cpu_seconds", "verdict"]
    torch.set_num_threads(1)
    with (
        joblib.parallel_config(n_jobs=1),
        threadpool_limits(1),
        warnings.catch_warnings(action="ignore"),
    ):
        for row in {row for row, _ in waiting} & set(METHODS):
            run(row, load_split("fgl", validation=True))  # so that no timed fit has to compile
        for row, name in waiting:
            found = {"method": row, "table": name} | run(
                row, load_split(name, arguments.validation), arguments.seed
            )
            pd.DataFrame([found], columns=columns).to_csv(
                path, mode="a", header=not path.exists(), index=False, float_format="%.5g"
            )
    if set(PEERS) <= set((results := pd.read_csv(path))["method"]):
        print(*markdown(results), sep="\n\n")


if __name__ == "__main__":
    main()
