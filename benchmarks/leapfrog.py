"""One NUTS leapfrog step, compiled against Pyro's with `jit_compile`, on one core.

Both run a network of 50 tanh units in float32 under fixed scales, and the time of whole
transitions is divided by the steps that they took. Compilation is left out of both.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from uci_sets import DATA_HELP, SETS, load_split

import pbnn
from pbnn.inference._mcmc._compiled._chain import Sampler
from pbnn.inference._mcmc._plan import Plan

UNITS, NOISE, DEPTH = 50, 0.3, 7
STEP = 1e-5  # so small that every tree reaches its full depth
MODEL = pbnn.BNN(pbnn.MLP([UNITS]), pbnn.Gaussian(NOISE), pbnn.Prior(weight=1.0, bias=1.0))


def microseconds(transition: Callable[[], int], seconds: float = 3.0) -> float:
    """The median time a step, over transitions that each return their number of steps."""
    for _ in range(3):
        transition()
    times, began = [], time.perf_counter()
    while len(times) < 5 or time.perf_counter() - began < seconds:
        start = time.perf_counter()
        steps = transition()
        times.append((time.perf_counter() - start) / steps)
    return 1e6 * float(np.median(times))


def compiled_step(X: np.ndarray, y: np.ndarray, model: pbnn.BNN = MODEL) -> float:
    program, rng = model._bind(X, y), np.random.default_rng(0)
    start = program.network.initial(torch.Generator().manual_seed(0))
    sampler = Sampler(program, Plan(1, 0, 0.8, max_depth=DEPTH), start, np.zeros(1, np.uint8))
    return microseconds(lambda: sampler.step(rng, STEP, draw_scales=True)[0].steps)


def pyro_step(X: np.ndarray, y: np.ndarray) -> float:
    """The model as a Pyro user would write it, with nothing of pbnn's in the way."""
    program = MODEL._bind(X, y)
    x, targets = program.x.float(), program.y[:, 0].float()

    def normal(name: str, scale: float, *shape: int) -> torch.Tensor:
        return pyro.sample(name, dist.Normal(0.0, scale).expand(shape).to_event(len(shape)))

    def model() -> None:
        first = normal("w1", x.shape[1] ** -0.5, x.shape[1], UNITS)
        hidden = torch.tanh(torch.addmm(normal("b1", 1.0, UNITS), x, first))
        f = hidden @ normal("w2", UNITS**-0.5, UNITS) + normal("b2", 1.0, 1)
        pyro.sample("y", dist.Normal(f, NOISE).to_event(1), obs=targets)

    fixed = {"step_size": STEP / 100, "adapt_step_size": False, "adapt_mass_matrix": False}
    kernel = pyro.infer.NUTS(
        model, max_tree_depth=DEPTH, jit_compile=True, ignore_jit_warnings=True, **fixed
    )
    with warnings.catch_warnings(action="ignore"), pyro.validation_enabled(False):
        kernel.setup(0)
        potential, calls = kernel.potential_fn, []
        kernel.potential_fn = lambda position: calls.append(None) or potential(position)

        def transition() -> int:
            calls.clear()
            kernel.sample(kernel.initial_params)
            return len(calls)

        return microseconds(transition)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help=DATA_HELP)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=["yacht", "concrete", "kin8nm"])
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    print("| Data | pbnn | Pyro, jit_compile | Ratio |\n|---|---|---|---|")
    for name in arguments.sets:
        X, y, _, _ = load_split(arguments.data, name)
        ours, theirs = compiled_step(X, y), pyro_step(X, y)
        print(f"| {name} | {ours:,.0f} µs | {theirs:,.0f} µs | {theirs / ours:.0f} |", flush=True)


if __name__ == "__main__":
    main()
