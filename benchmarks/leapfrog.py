"""One NUTS leapfrog step, compiled against Pyro's with `jit_compile`, on one core.

Both run a network of 50 tanh units in float32 under fixed scales, and the time of whole
transitions is divided by the steps that they took. Compilation is left out of both.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from timing import isolated, microseconds, print_table
from uci_sets import DATA_HELP, SETS, load_split

import pbnn
from pbnn._progress import Monitor
from pbnn.inference.mcmc.chain import ChainState
from pbnn.inference.mcmc.compiled_engine import CompiledEngine
from pbnn.inference.mcmc.trajectory import Trajectory

UNITS, NOISE, DEPTH = 50, 0.3, 7
STEP = 1e-5  # so small that every tree reaches its full depth
MODEL = pbnn.BNN(pbnn.MLP([UNITS]), pbnn.Gaussian(NOISE), pbnn.Prior(weight=1.0, bias=1.0))


def compiled_step(X: np.ndarray, y: np.ndarray, model: pbnn.BNN = MODEL) -> float:
    program, rng = model.to_pyro(X, y), np.random.default_rng(0)
    bound, data = program.model, program.rows
    start = ChainState.first(bound, data, 0, 0, 2**DEPTH - 1)
    engine = CompiledEngine(bound, data, Trajectory.NO_U_TURN, 0.8)
    sampler = engine.stepper(start, len(data), Monitor())
    return microseconds(lambda: sampler.step(rng, STEP, draws_scales=True).n_steps)


def pyro_step(X: np.ndarray, y: np.ndarray) -> float:
    """The model as a Pyro user would write it, with nothing of pbnn's in the way."""
    data = MODEL.to_pyro(X, y).rows
    x, targets = data.x.float(), data.y[:, 0].float()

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
    splits = {name: load_split(arguments.data, name)[:2] for name in arguments.sets}
    times = (
        (name, isolated(compiled_step, *split), isolated(pyro_step, *split))
        for name, split in splits.items()
    )
    rows = ((name, f"{a:,.0f} µs", f"{b:,.0f} µs", f"{b / a:.0f}") for name, a, b in times)
    print_table(["Data", "pbnn", "Pyro, `jit_compile`", "Ratio"], rows)


if __name__ == "__main__":
    main()
