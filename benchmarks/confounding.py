"""How often a contrast's 90% interval holds the true effect, on tables with confounding.

A treatment is likelier where a nonlinear function of two columns is high, and that function also
raises the target. The effect varies from row to row, and the truth is its mean over the table.
"""

import argparse
import time
import warnings

import joblib
import numpy as np
import pandas as pd
import torch
from scipy import special

import pbnn

FITS = {
    "default": lambda X, y, seed: pbnn.fit(pbnn.BNN.for_data(X, y), X, y, seed=seed),
    "auto_fit": lambda X, y, seed: pbnn.auto_fit(X, y, seed=seed),
}


def table(rows: int, seed: int) -> tuple[pd.DataFrame, np.ndarray, float]:
    rng = np.random.default_rng(seed)
    X = pd.DataFrame(rng.normal(size=(rows, 4)), columns=["a", "b", "c", "idle"])
    confounder = np.sin(2 * X["a"]) + np.abs(X["b"]) - 0.8
    X["treated"] = (rng.random(rows) < special.expit(1.5 * confounder)).astype(int)
    effects = rng.uniform(0, 1.5) * (1 + 0.5 * X["c"])
    y = 1.5 * confounder + 0.5 * X["c"] + effects * X["treated"] + rng.normal(size=rows)
    return X, y.to_numpy(), effects.mean()


def run(fit: str, rows: int, seed: int) -> dict[str, float]:
    """`linear` is the coefficient of least squares, which shows how much confounding there is."""
    (X, y, truth), began = table(rows, seed), time.process_time()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        mean, lower, upper = FITS[fit](X, y, seed).contrast(X, "treated", [0, 1]).loc[1]
    return {
        "truth": truth,
        "holds": lower <= truth <= upper,
        "error": mean - truth,
        "width": upper - lower,
        "linear": np.linalg.lstsq(X.assign(one=1), y, rcond=None)[0][-2] - truth,
        "poor overlap": any("poor overlap" in str(one.message) for one in caught),
        "seconds": time.process_time() - began,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fit", choices=FITS, default="default")
    parser.add_argument("--tables", type=int, default=50)
    parser.add_argument("--rows", type=int, default=200)
    parser.add_argument("--first", type=int, default=0, help="the first table's seed")
    given = parser.parse_args()
    torch.set_num_threads(1)
    with joblib.parallel_config(n_jobs=1):
        seeds = range(given.first, given.first + given.tables)
        results = pd.DataFrame([run(given.fit, given.rows, seed) for seed in seeds])
    print(f"The interval held the truth in {results['holds'].sum()} of {len(results)} tables.")
    print(results.astype(float).agg(["mean", "std", "sem"]).round(3).to_string())
    slope, intercept = np.polyfit(results["truth"], results["truth"] + results["error"], 1)
    print(f"estimate = {intercept:.3f} + {slope:.3f} × truth")


if __name__ == "__main__":
    main()
