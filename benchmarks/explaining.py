"""The time that `explain` and `contrast` take, and how near `explain` comes to its definition.

The reference takes many random orders of the columns, each with a training row of its own, and
calls `predict` along them. Its own error is printed beside the difference.
"""

import argparse
import time
import warnings

import joblib
import numpy as np
import pandas as pd
import torch

import pbnn

ROWS, COLUMNS, EXPLAINED = 500, 20, 100
FITS = {
    "default": lambda X, y: pbnn.fit(pbnn.BNN.for_data(X, y), X, y),
    "auto_fit": pbnn.auto_fit,
    "skewed": lambda X, y: pbnn.fit(pbnn.BNN.for_data(X, np.exp(y / 3)), X, np.exp(y / 3)),
    "laplace": lambda X, y: pbnn.fit(pbnn.BNN(), X, y, pbnn.Laplace()),
    "gp": lambda X, y: pbnn.fit(pbnn.BNN(), X, y, pbnn.GPLimit()),
}


def table(rows: int, seed: int = 0) -> tuple[pd.DataFrame, np.ndarray]:
    rng = np.random.default_rng(seed)
    x = (rng.normal(size=(rows, COLUMNS)) + 0.5 * rng.normal(size=(rows, 1))) / 1.12
    y = x[:, 0] * x[:, 1] + 2 * np.sin(x[:, 2] + x[:, 3] + x[:, 4]) + x[:, 5:10].sum(1) / 2
    return pd.DataFrame(x).add_prefix("x"), y + 0.3 * rng.normal(size=rows)


def reference(
    posterior: pbnn.Posterior | pbnn.Stack, X: pd.DataFrame, row: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The values, and a bound on their standard errors from two independent runs."""
    rng, runs = np.random.default_rng(0), []
    for _ in range(2):
        ranks = rng.random(X.shape).argsort(1)
        taken = np.stack([ranks, COLUMNS - 1 - ranks])[:, :, None] < np.arange(COLUMNS + 1)[:, None]
        hybrids = np.where(taken, row, X.to_numpy()[:, None])
        means = posterior.predict(hybrids.reshape(-1, COLUMNS)).mean.reshape(2, len(X), -1)
        gains = np.take_along_axis(np.diff(means), np.stack([ranks, COLUMNS - 1 - ranks]), -1)
        runs.append(gains.mean((0, 1)))
    return np.mean(runs, 0), np.abs(runs[0] - runs[1]) / 2


def measure(posterior: pbnn.Posterior | pbnn.Stack, checked: int, long: int) -> dict[str, float]:
    X, new, found = table(ROWS)[0], table(max(long, EXPLAINED), 1)[0], {}
    calls = {
        "explain 1": lambda: posterior.explain(new[:1]),
        f"explain {EXPLAINED} more": lambda: posterior.explain(new[:EXPLAINED]),
        f"contrast {ROWS}": lambda: posterior.contrast(X, "x2", [0, 1]),
        f"contrast {len(new)}": lambda: posterior.contrast(new, "x2", [0, 1]),
    }
    for name, call in calls.items():
        began = time.process_time()
        call()
        found[f"{name}, s"] = time.process_time() - began
    if checked:
        explanation = posterior.explain(new[:checked])
        values, errors = np.stack([reference(posterior, X, row) for row in new[:checked].values], 1)
        sizes = {"values": values, "std": explanation.std, "reference's error": errors}
        sizes["difference"] = explanation.mean - values
        found |= {f"rms {k}": np.sqrt(np.square(np.asarray(v)).mean()) for k, v in sizes.items()}
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", nargs="+", choices=FITS, default=list(FITS))
    parser.add_argument("--checked", type=int, default=2, help="rows to compare with the reference")
    parser.add_argument("--long", type=int, default=200_000, help="rows of the long contrast")
    given = parser.parse_args()
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    with joblib.parallel_config(n_jobs=1):
        found = {k: measure(FITS[k](*table(ROWS)), given.checked, given.long) for k in given.fits}
    print(pd.DataFrame(found).round(4).to_string())


if __name__ == "__main__":
    main()
