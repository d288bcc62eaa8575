"""What predictions cost beyond their mean, and what `pbnn predict` costs beyond its imports."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from scale import table
from timing import isolated, print_table

import pbnn

ROWS, METHOD = 5_000, pbnn.HMC(draws=500, warmup=100, steps=30)
MODELS = {
    "Gaussian": pbnn.BNN(),
    "Heteroscedastic, transformed": pbnn.BNN(likelihood=pbnn.Heteroscedastic(), transform="power"),
    "Student's t": pbnn.BNN(likelihood=pbnn.StudentT()),
    "Negative binomial": pbnn.BNN(likelihood=pbnn.NegativeBinomial()),
}


def fastest(work: Callable[[], object], repeats: int) -> float:
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return min(times)


def members(name: str) -> list[str]:
    (X, y), model = table(ROWS + 500), MODELS[name]
    if model.likelihood.target_kind == "count":
        y = np.random.default_rng(0).poisson(np.exp(1 + y.clip(max=4) / 2))
    y = np.exp(y / 2) if model.transform else y
    posterior, X, y = pbnn.fit(model, X[:500], y[:500], METHOD), X[500:], y[500:]
    mean = fastest(lambda: posterior.predict(X).mean, 3)
    others = (lambda: posterior.predict(X).score(y), lambda: posterior.predict(X).interval())
    times = [fastest(work, 2) for work in others]
    return [name, f"{mean:.2f} s", *(f"{one:.1f} s ({one / mean:.1f}×)" for one in times)]


def start_up() -> Iterator[list[str]]:
    X, y = table(500)
    with tempfile.TemporaryDirectory() as name:
        frame, folder = pd.DataFrame(X).add_prefix("x"), Path(name)
        pbnn.fit(pbnn.BNN(), frame, y, METHOD).save(folder / "fit.pbnn")
        frame[:10].to_csv(folder / "rows.csv", index=False)
        commands = {
            '`python -c "import torch, pandas"`': ["-c", "import torch, pandas"],
            "`pbnn predict` on ten rows": ["-m", "pbnn", "predict", "fit.pbnn", "rows.csv"],
        }
        for title, arguments in commands.items():
            command = [sys.executable, *arguments]
            run = partial(subprocess.run, command, cwd=folder, check=True, capture_output=True)
            yield [title, f"{fastest(run, 5):.1f} s"]


def main() -> None:
    rows = (isolated(members, name) for name in MODELS)
    print_table(["Likelihood", "`mean`", "`score`", "`interval`"], rows)
    print_table(["Whole process", "Time"], start_up())


if __name__ == "__main__":
    main()
