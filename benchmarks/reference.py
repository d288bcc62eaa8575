"""The samplers beside three published posteriors."""

import argparse
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from timing import print_table

import pbnn

DATA_HELP = "a folder with rdata, odata, german.data-numeric and german-posterior.csv"
SEEDS = range(4)
LONG = pbnn.HMC(warmup=1_500, chains=8, steps=2_000, tolerance=0.001, max_draws=1_000)

# Neal's model, and from his 50,000 iterations the means at these inputs and the log-likelihoods.
VAGUE = pbnn.Learned(0.05, shape=0.25)
PRIOR = pbnn.Prior(weight=VAGUE, bias=VAGUE, groups="layer", scales={"bias_2": 100.0})
INPUTS, MEANS = np.array([[-3.0], [0.0], [3.0]]), np.array([-2.10, 1.38, 2.96])
NEALS = {"rdata": (pbnn.Gaussian(VAGUE), 0.830), "odata": (pbnn.StudentT(4, VAGUE), 0.504)}


def neal(folder: Path, name: str, method: pbnn.Method) -> list[str]:
    """The worst of the seeds."""
    table, (likelihood, published) = np.loadtxt(folder / name), NEALS[name]
    model = pbnn.BNN(pbnn.MLP([8]), likelihood, PRIOR, standardize=False)
    scores, gaps, covered, seconds = [], [], 0, []
    for seed in SEEDS:
        began = time.process_time()
        posterior = pbnn.fit(model, table[:100, :1], table[:100, 1], method, seed=seed)
        seconds.append(time.process_time() - began)
        scores.append(posterior.predict(table[100:, :1]).log_prob(table[100:, 1]).mean())
        lower, upper = (predictive := posterior.predict(INPUTS)).interval(0.8)
        gaps.append(np.abs(predictive.mean - MEANS).max())
        covered += bool((lower < MEANS).all() and (upper > MEANS).all())
    found = f"test log-likelihood {min(scores):.3f} to {max(scores):.3f}"
    found += f", against Neal's {published:.3f}"
    if name == "rdata":
        found += f"; means within {max(gaps):.2f}; 80% intervals hold them in {covered} seeds"
    return [name, f"`{method!r}`", f"{max(seconds):.0f}", found]


def german(folder: Path) -> list[str]:
    table, truth = (
        np.loadtxt(folder / "german.data-numeric"),
        pd.read_csv(folder / "german-posterior.csv"),
    )
    X, y = table[:, :-1], table[:, -1] - 1
    prior = pbnn.Prior(weight=1.0, bias=1.0, groups="layer", fan_in=False)
    model = pbnn.BNN(pbnn.MLP(()), pbnn.Bernoulli(), prior, standardize=False)
    gaps, ratios, seconds = [], [], []
    for seed in SEEDS:
        began = time.process_time()
        posterior = pbnn.fit(model, (X - X.mean(0)) / X.std(0), y, seed=seed)
        seconds.append(time.process_time() - began)
        draws = posterior.to_arviz(weights=True).posterior
        weights = np.concatenate([draws["weight_1"][:, :, 0], draws["bias_1"]], axis=-1)
        gaps.append((abs(weights.mean((0, 1)) - truth["mean"]) / truth["sd"]).max())
        ratios.append(abs(weights.std((0, 1)) / truth["sd"] - 1).max())
    found = f"means within {max(gaps):.2f} sd, and each sd within {max(ratios):.0%}"
    return ["German credit", "`NUTS()`", f"{max(seconds):.0f}", found]


def rows(folder: Path) -> Iterator[list[str]]:
    yield neal(folder, "rdata", pbnn.NUTS())
    yield neal(folder, "rdata", LONG)
    yield neal(folder, "odata", pbnn.NUTS())
    yield german(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help=DATA_HELP)
    with warnings.catch_warnings(action="ignore"):
        print_table(
            ["Data", "Method", "Seconds", "Worst of four seeds"], rows(parser.parse_args().data)
        )


if __name__ == "__main__":
    main()
