"""The standard UCI regression benchmark, with default settings and through the public API.

Each split's result is appended to a CSV file as it finishes, and a run skips what that file
already holds. The tables are made from the file.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import pandas as pd
from rich.console import Console
from rich.progress import track
from uci_sets import DATA_HELP, SETS, load_split

import pbnn

ROOT = Path(__file__).parent.parent

# Each method, with the activation that its published figures used.
METHODS = {
    "nuts": (pbnn.NUTS(), "tanh"),
    "hmc": (pbnn.HMC(), "tanh"),
    "laplace": (pbnn.Laplace(), "tanh"),
    "dropout": (pbnn.Dropout(), "relu"),
    "gp": (pbnn.GPLimit(), "erf"),
    "svi": (pbnn.SVI(), "tanh"),
}
LARGE = ("kin8nm", "naval", "power", "protein")  # past the GP's limit on rows
TABLES = {"log_likelihood": ".2f", "rmse": ".3g", "coverage": ".2f", "seconds": ".0f"}


def run_split(data: Path, method_name: str, name: str, number: int) -> dict[str, object]:
    method, activation = METHODS[method_name]
    network = pbnn.MLP([100 if name == "protein" else 50], activation=activation)
    model = replace(pbnn.read_model(ROOT / "models" / "uci.toml"), network=network)
    X, y, X_test, y_test = load_split(data, name, number)
    began = time.perf_counter()
    posterior = pbnn.fit(model, X, y, method, seed=number, progress=False)
    seconds = time.perf_counter() - began
    scores = posterior.predict(X_test).score(y_test) | {"seconds": seconds}
    return {
        "method": method_name,
        "set": name,
        "split": number,
        **{key: float(f"{value:.5g}") for key, value in scores.items()},
        "verdict": posterior.diagnostics().verdict,
    }


def markdown(results: pd.DataFrame, column: str) -> str:
    """Means over the splits, with standard errors for the two scores that are compared."""
    names = [name for name in SETS if name in set(results["set"])]
    lines = [f"| {column} | {' | '.join(names)} |", "|---" * (len(names) + 1) + "|"]
    for method in (method for method in METHODS if method in set(results["method"])):
        cells = []
        for name in names:
            values = results.loc[(results["method"] == method) & (results["set"] == name), column]
            cell = format(values.mean(), TABLES[column]) if len(values) else ""
            if len(values) > 1 and column in ("log_likelihood", "rmse"):
                cell += f" ± {values.sem():{'.2g' if column == 'rmse' else '.2f'}}"
            cells.append(cell)
        lines.append(f"| {method} | {' | '.join(cells)} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help=DATA_HELP)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    parser.add_argument("--splits", type=int, default=20, help="at most this many of each set")
    parser.add_argument("--results", type=Path, default=ROOT / "benchmarks" / "uci.csv")
    arguments = parser.parse_args()

    path, keys = arguments.results, ["method", "set", "split"]
    done = set(pd.read_csv(path)[keys].itertuples(index=False, name=None)) if path.exists() else ()
    # Split by split, so that an unfinished run already covers every set.
    waiting = [
        (method, name, number)
        for number in range(arguments.splits)
        for name in arguments.sets
        for method in arguments.methods
        if number < SETS[name][1] and not (method == "gp" and name in LARGE)
        if (method, name, number) not in done
    ]
    for job in track(waiting, "UCI", console=Console(stderr=True)):
        row = pd.DataFrame([run_split(arguments.data, *job)])
        row.to_csv(path, mode="a", header=not path.exists(), index=False)
    if path.exists():
        print("\n\n".join(markdown(pd.read_csv(path), column) for column in TABLES))


if __name__ == "__main__":
    main()
