"""The standard UCI regression benchmark, with default settings and through the public API.

Each fit runs on one core. Its result is appended to a CSV file, and a run skips what that file
already holds, so runs of different methods can share it. The tables are made from the file.
"""

import argparse
import time
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import joblib
import pandas as pd
import torch
from rich.console import Console
from rich.progress import track
from uci_sets import DATA_HELP, SETS, load_split

import pbnn

ROOT = Path(__file__).parent.parent
RESULTS = ROOT / "benchmarks" / "uci.csv"

# Each method, with the activation that its published figures used.
METHODS = {
    "nuts": (pbnn.NUTS(), "tanh"),
    "hmc": (pbnn.HMC(), "tanh"),
    "sghmc": (pbnn.SGHMC(), "tanh"),
    "laplace": (pbnn.Laplace(), "tanh"),
    "gp": (pbnn.GPLimit(), "erf"),
    "dropout": (pbnn.Dropout(), "relu"),
    "svi": (pbnn.SVI(), "tanh"),
}
ROWS = [*METHODS, "recipe", "auto_fit"]
MAX_SPLITS = {"hmc": 5, "svi": 1, "auto_fit": 5}
LARGE = ("kin8nm", "naval", "power", "protein")  # past the GP's limit on rows, and long for SGHMC
TABLES = {"log_likelihood": ".2f", "rmse": ".3g", "coverage": ".2f", "cpu_seconds": ".1f"}


def settings(row: str, name: str) -> tuple[pbnn.BNN, Any]:
    if row == "recipe":
        model = pbnn.read_model(ROOT / "models" / "recipe.toml")
        return model, pbnn.read_method(ROOT / "inference" / "recipe.toml")
    method, activation = METHODS[row]
    network = pbnn.MLP([100 if name == "protein" else 50], activation=activation)
    return replace(pbnn.read_model(ROOT / "models" / "uci.toml"), network=network), method


def fitted(row: str, name: str, X: Any, y: Any, seed: int) -> pbnn.Posterior | pbnn.Stack:
    if row == "auto_fit":
        return pbnn.auto_fit(X, y, seed=seed, progress=False)
    model, method = settings(row, name)
    return pbnn.fit(model, X, y, method, seed=seed, progress=False)


def run_split(data: Path, row: str, name: str, number: int) -> dict[str, object]:
    X, y, X_test, y_test = load_split(data, name, number)
    began = time.process_time()
    with warnings.catch_warnings(action="ignore"):
        posterior = fitted(row, name, X, y, number)
        seconds, verdict = time.process_time() - began, posterior.diagnostics().verdict
        scores = posterior.predict(X_test).score(y_test) | {"cpu_seconds": seconds}
    return {
        "method": row,
        "set": name,
        "split": number,
        **{key: float(f"{value:.5g}") for key, value in scores.items()},
        "verdict": verdict,
    }


def cell(values: pd.Series, column: str) -> str:
    """The mean over the splits, with a standard error for the two scores that are compared."""
    if column == "verdict":
        return f"{(values == 'failed').sum()} of {len(values)}"
    text = format(values.mean(), TABLES[column])
    if len(values) > 1 and column in ("log_likelihood", "rmse"):
        text += f" ± {values.sem():{'.1g' if column == 'rmse' else '.2f'}}"
    return text.replace("-", "−").replace("e−", "e-")


def markdown(results: pd.DataFrame, column: str) -> str:
    groups = {key: group[column] for key, group in results.groupby(["method", "set"])}
    lines = [f"| | {' | '.join(SETS)} |", "|---" * (len(SETS) + 1) + "|"]
    for row in (row for row in ROWS if row in set(results["method"])):
        cells = [cell(groups[row, name], column) if (row, name) in groups else "" for name in SETS]
        lines.append(f"| {row} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help=DATA_HELP)
    parser.add_argument("--methods", nargs="+", choices=ROWS, default=ROWS)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--splits", type=int, default=20, help="at most this many of each set")
    parser.add_argument("--results", type=Path, default=RESULTS)
    arguments = parser.parse_args()

    path, keys = arguments.results, ["method", "set", "split"]
    done = set(pd.read_csv(path)[keys].itertuples(index=False, name=None)) if path.exists() else ()
    # Split by split, so that an unfinished run already covers every set.
    waiting = [
        (row, name, number)
        for number in range(arguments.splits)
        for name in arguments.sets
        for row in arguments.methods
        if number < min(SETS[name][1], MAX_SPLITS.get(row, 20))
        if (row, name, number) not in done and not (row == "gp" and name in LARGE)
        if row != "sghmc" or name in LARGE
    ]
    torch.set_num_threads(1)
    with joblib.parallel_config(n_jobs=1):
        for row in {row for row, _, _ in waiting}:
            run_split(arguments.data, row, "yacht", 0)  # so that no timed fit has to compile
        for job in track(waiting, "UCI", console=Console(stderr=True)):
            found = pd.DataFrame([run_split(arguments.data, *job)])
            found.to_csv(path, mode="a", header=not path.exists(), index=False)
    for column in [*TABLES, "verdict"] if path.exists() else []:
        print(f"{column}\n\n{markdown(pd.read_csv(path), column)}\n")


if __name__ == "__main__":
    main()
