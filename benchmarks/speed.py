"""pbnn beside NumPyro, Pyro, bde and laplace-torch. `make bench` installs them and runs this.

Every measurement has a fresh process, on one core unless it says otherwise. Times of whole fits
are processor seconds without imports; pbnn's include loading its compiled code from disk.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import digits
import growth
import kernel
import leapfrog
import numpy as np
import peers
from peers import Fit
from timing import isolated, microseconds, print_table
from uci_sets import DATA_HELP, Split, load_split

import pbnn

Rows = Iterator[list[str]]


def pbnn_fit(split: Split, model: pbnn.BNN, method: Any) -> Fit:
    import arviz  # noqa: F401 - imports are not timed, on either side
    import numba  # noqa: F401

    began = time.process_time()
    posterior = pbnn.fit(model, split.X, split.y, method)
    seconds = time.process_time() - began
    return Fit(float(posterior.predict(split.X_test).log_prob(split.y_test).mean()), seconds)


def mean_fit(fit: Callable[..., Fit], data: Path, name: str, splits: int, *settings: Any) -> Fit:
    fits = [isolated(fit, load_split(data, name, number), *settings) for number in range(splits)]
    return Fit(*np.mean(fits, axis=0))


def versus(ours: Fit, theirs: Fit) -> list[str]:
    """The ratio spares the peer its compilation."""
    running = theirs.seconds - theirs.compiling
    compiling = f", after {theirs.compiling:.0f} s compiling" if theirs.compiling else ""
    return [
        f"{ours.log_likelihood:.2f} in {ours.seconds:.1f} s",
        f"{theirs.log_likelihood:.2f} in {running:.1f} s{compiling}",
        f"{running / ours.seconds:.1f}",
    ]


def leapfrog_steps(data: Path) -> Rows:
    for name in ("yacht", "concrete", "kin8nm"):
        split = load_split(data, name)
        ours = isolated(leapfrog.compiled_step, split.X, split.y)
        theirs = [
            isolated(
                peers.numpyro_step, split, leapfrog.NOISE, leapfrog.STEP / 100, leapfrog.DEPTH
            ),
            isolated(leapfrog.pyro_step, split.X, split.y),
        ]
        yield [name, f"{ours:,.0f} µs", *(f"{one:,.0f} µs ({one / ours:.1f}×)" for one in theirs)]


def pbnn_nuts(split: Split, iterations: int) -> Fit:
    return pbnn_fit(split, pbnn.BNN(), pbnn.NUTS(draws=iterations // 2, warmup=iterations // 2))


def shortest_run(fit: Callable[..., Fit], data: Path, name: str, goal: float) -> tuple[int, Fit]:
    """Halve 160 iterations a chain while the goal is still reached, or double them until it is."""
    iterations, found = 160, mean_fit(fit, data, name, 2, 160)
    while found.log_likelihood >= goal and iterations > 20:
        shorter = mean_fit(fit, data, name, 2, iterations // 2)
        if shorter.log_likelihood < goal:
            break
        iterations, found = iterations // 2, shorter
    while found.log_likelihood < goal and iterations < 320:
        iterations *= 2
        found = mean_fit(fit, data, name, 2, iterations)
    return iterations, found


def time_to_quality(data: Path) -> Rows:
    for name, goal in (("yacht", -0.3), ("concrete", -2.85)):
        (few, ours), (many, theirs) = (
            shortest_run(fit, data, name, goal) for fit in (pbnn_nuts, peers.numpyro_fit)
        )
        yield [name, f"{goal}", f"{few} and {many}", *versus(ours, theirs)]


def heteroscedastic(data: Path) -> Rows:
    noise, unit = pbnn.Heteroscedastic(), pbnn.Prior(weight=1.0, bias=1.0, fan_in=False)
    models = {
        "bde's: ReLU, N(0, 1)": pbnn.BNN(pbnn.MLP([16, 16], activation="relu"), noise, unit),
        "pbnn's default: tanh, ARD": pbnn.BNN(pbnn.MLP([16, 16]), noise),
    }
    for name in ("yacht", "concrete"):
        theirs = mean_fit(peers.bde_fit, data, name, 4)
        for label, model in models.items():
            ours = mean_fit(pbnn_fit, data, name, 4, model, pbnn.HMC(draws=100))
            yield [name, label, *versus(ours, theirs)]


def laplace(data: Path) -> Rows:
    """With a scale for each layer, as laplace-torch learns them."""
    model = pbnn.BNN(prior=pbnn.Prior(groups="layer"))
    for name in ("yacht", "concrete", "wine"):
        ours = mean_fit(pbnn_fit, data, name, 4, model, pbnn.Laplace())
        yield [name, *versus(ours, mean_fit(peers.laplace_torch_fit, data, name, 4))]


def dropout_step(split: Split, engine: str, steps: int) -> float:
    model = pbnn.BNN(pbnn.MLP([50], activation="relu"), prior=pbnn.Prior(weight=1.0, bias=1.0))
    method = pbnn.Dropout(rate=0.05, steps=steps, draws=10, engine=engine)
    return microseconds(lambda: pbnn.fit(model, split.X, split.y, method) and steps)


def dropout_steps(data: Path) -> Rows:
    steps = {"pyro": 200, "torch": 1_000, "compiled": 20_000}
    split = load_split(data, "concrete")
    times = {engine: isolated(dropout_step, split, engine, steps[engine]) for engine in steps}
    for engine, step in times.items():
        yield [f'`"{engine}"`', f"{step:,.0f} µs", f"{times['pyro'] / step:.1f}"]


def four_chains(split: Split) -> float:
    pbnn.fit(pbnn.BNN(), split.X, split.y, pbnn.NUTS(draws=10, warmup=0))
    began = time.perf_counter()
    pbnn.fit(pbnn.BNN(), split.X, split.y, pbnn.NUTS())
    return time.perf_counter() - began


def two_cores(data: Path) -> Rows:
    one, two = (isolated(four_chains, load_split(data, "concrete"), cores=n) for n in (1, 2))
    yield [f"{one:.1f} s", f"{two:.1f} s", f"{one / two:.2f}"]


def start_up(data: Path) -> Rows:
    began = time.perf_counter()
    command = [sys.executable, "-X", "importtime", "-m", "pbnn", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr.split()
    torch = "torch" if "torch" in imports else "no torch"
    yield [f"`pbnn --help`, which imports {torch}", f"{time.perf_counter() - began:.1f} s"]
    methods = {
        "the samplers": pbnn.HMC(draws=1, warmup=0, steps=1),
        "dropout": pbnn.Dropout(rate=0.1, steps=1),
        "Laplace": pbnn.Laplace(),
    }
    for name, method in methods.items():
        with tempfile.TemporaryDirectory() as cache:
            os.environ["NUMBA_CACHE_DIR"] = cache
            cold, warm = (
                isolated(pbnn_fit, load_split(data, "yacht"), pbnn.BNN(), method, imports_anew=True)
                for _ in range(2)
            )
            del os.environ["NUMBA_CACHE_DIR"]
        yield [f"First compilation for {name}", f"{cold.seconds - warm.seconds:.0f} s"]


def growth_in_rows(_: Path) -> Rows:
    for name in growth.WORK:
        sizes = [isolated(growth.measure, name, rows) for rows in (10_000, 100_000)]
        cells = [f"{ms:,.{0 if ms > 20 else 1}f} ms, {peak:.2f} GB" for ms, peak in sizes]
        yield [name, *cells, f"{sizes[1][0] / sizes[0][0]:.1f}"]


CASES: dict[str, tuple[list[str], Callable[[Path], Any]]] = {
    "leapfrog": (["Data", "pbnn", "NumPyro", "Pyro, `jit_compile`"], leapfrog_steps),
    "kernel": (
        ["Network", "A row", "GFLOP/s", "Peak", "Share"],
        lambda _: isolated(kernel.gradient_rates),
    ),
    "numpyro": (["Data", "Goal", "Iterations", "pbnn", "NumPyro", "Ratio"], time_to_quality),
    "bde": (["Data", "Units and prior", "pbnn", "bde", "Ratio"], heteroscedastic),
    "laplace": (["Data", "pbnn", "laplace-torch", "Ratio"], laplace),
    "digits": (
        ["Weights", "Library", "Log-likelihood", "Calibration error", "Time"],
        lambda _: digits.rows(),
    ),
    "dropout": (["Engine", "A step", "Ratio"], dropout_steps),
    "cores": (["One core", "Two cores", "Ratio"], two_cores),
    "start": (["Work", "Time"], start_up),
    "growth": (["Work", "10,000 rows", "100,000 rows", "Ratio"], growth_in_rows),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help=DATA_HELP)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    arguments = parser.parse_args()
    os.environ["TQDM_DISABLE"] = "1"  # bde would spend some of its time on redrawing a bar
    for method in (pbnn.HMC(draws=1, warmup=0), pbnn.Laplace()):  # fills the disk cache
        mean_fit(pbnn_fit, arguments.data, "yacht", 1, pbnn.BNN(), method)
    for name in arguments.cases:
        header, rows = CASES[name]
        print(f"{name}\n")
        print_table(header, rows(arguments.data))


if __name__ == "__main__":
    main()
