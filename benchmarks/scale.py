"""Time and peak memory on large generated data. Each case runs in a process of its own."""

import argparse
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from timing import isolated, peak_gigabytes, print_table

import pbnn


def table(rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Twenty columns, of which four matter, and noise of 0.3."""
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((rows, 20))
    return X, np.sin(2 * X[:, 0]) + X[:, 1] * X[:, 2] + abs(X[:, 3]) + 0.3 * rng.normal(size=rows)


def long_table(method: Any, rows: int = 200_000, model: pbnn.BNN | None = None) -> str:
    return outcome(pbnn.fit(model or pbnn.BNN(), *table(rows), method))


def stacked(rows: int) -> str:
    return outcome(pbnn.auto_fit(*table(rows), effort=0.1))


def outcome(posterior: pbnn.Posterior | pbnn.Stack) -> str:
    X, y = table(2_000, seed=1)
    error = posterior.predict(X).score(y)["rmse"]
    return f"{posterior.diagnostics().verdict}, test RMSE {error:.3f} (the noise is 0.3)"


def by_default(rows: int) -> str:
    return long_table("auto", rows, pbnn.BNN.for_data(*table(rows)))


def module() -> str:
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Linear(20, 23), torch.nn.Tanh(), torch.nn.Linear(23, 1))
    return long_table(pbnn.SGHMC(), 1_000, pbnn.BNN(network))


def wide_classifier() -> str:
    """Ten overlapping clusters in 30 dimensions, seen through 784 noisy features."""
    rng = np.random.default_rng(0)
    y = rng.integers(10, size=12_000)
    hidden = 0.7 * rng.standard_normal((10, 30))[y] + rng.standard_normal((len(y), 30))
    X = np.tanh(hidden @ rng.standard_normal((30, 784)) / 5) + 0.3 * rng.normal(size=(len(y), 784))
    model = pbnn.BNN(pbnn.MLP([100]), pbnn.Categorical(), pbnn.Prior(groups="layer"))
    posterior = pbnn.fit(model, X[:10_000], y[:10_000], pbnn.Laplace())
    scores, found = posterior.predict(X[10_000:]).score(y[10_000:]), posterior.diagnostics()
    return f"{found.details['curvature']}, {found.verdict}, test accuracy {scores['accuracy']:.3f}"


def many_predictions() -> str:
    posterior = pbnn.fit(pbnn.BNN(), *table(200), pbnn.HMC(draws=250, steps=50))
    spread = posterior.predict(table(1_000_000)[0]).std
    return f"mean predictive sd {spread.mean():.2f}"


CASES: dict[str, tuple[str, Callable[[], str]]] = {
    "laplace": ("Laplace, 200,000 rows × 20 columns", lambda: long_table(pbnn.Laplace())),
    "dropout": ("Dropout, 200,000 rows × 20 columns", lambda: long_table(pbnn.Dropout())),
    "sghmc": ("SGHMC, 1,000,000 rows × 20 columns", lambda: long_table(pbnn.SGHMC(), 1_000_000)),
    "default": ("`for_data` and `fit`, 1,000,000 rows × 20 columns", lambda: by_default(1_000_000)),
    "stack": ("`auto_fit(effort=0.1)`, 30,000 rows", lambda: stacked(30_000)),
    "long-stack": ("`auto_fit(effort=0.1)`, 300,000 rows", lambda: stacked(300_000)),
    "module": ("SGHMC, a torch module of 507 weights, 1,000 rows", module),
    "classifier": ("Laplace, 784-100-10 classifier, 10,000 rows", wide_classifier),
    "predict": ("Mean and sd of 1,000,000 rows from 1,000 draws", many_predictions),
}


def measure(name: str) -> list[str]:
    title, run = CASES[name]
    began = time.perf_counter()
    found = run()
    return [title, f"{time.perf_counter() - began:.0f} s", f"{peak_gigabytes():.2f} GB", found]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    rows = (isolated(measure, name, cores=2) for name in parser.parse_args().cases)
    print_table(["Work", "Time", "Peak memory", "Outcome"], rows)


if __name__ == "__main__":
    main()
