"""Small data sets, quick methods and cached fits that many tests share."""

import os
import subprocess
import sys
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import pbnn
from pbnn._progress import Monitor
from pbnn.inference.mcmc.chain import ChainState
from pbnn.models.program import Program
from tests.shared_fits import shared

ROOT = Path(__file__).parent.parent
# For a new process, whose imports make millions of lasting objects. By default, Python searches
# them for garbage again and again, which takes over a second.
SELDOM_COLLECT = (
    "exec('import atexit, gc; gc.set_threshold(50_000, 100); atexit.register(gc.freeze)', {})"
)

METHODS = {
    "laplace": pbnn.Laplace(),
    "nuts": pbnn.NUTS(draws=150, warmup=100, chains=2, max_depth=6),
    "hmc": pbnn.HMC(draws=150, warmup=100, chains=2, steps=30),
    "sghmc": pbnn.SGHMC(draws=150, warmup=100, chains=2),
    "dropout": pbnn.Dropout(rate=0.02, steps=300, draws=200, lr=0.03),
    "svi": pbnn.SVI(steps=150, draws=120, lr=0.04),
    "gp": pbnn.GPLimit(),
}
# For tests of exact equalities, which hold however short the run.
BRIEF = METHODS | {
    "nuts": pbnn.NUTS(draws=20, warmup=20, chains=2, max_depth=4),
    "hmc": pbnn.HMC(draws=20, warmup=20, chains=2, steps=10),
    "sghmc": pbnn.SGHMC(draws=8, warmup=4, chains=2, batch_size=20),
    "svi": pbnn.SVI(steps=12, draws=10),
}
LIKELIHOODS = {
    "gaussian": pbnn.Gaussian(),
    "two-targets": pbnn.Gaussian(),
    "student-t": pbnn.StudentT(),
    "heteroscedastic": pbnn.Heteroscedastic(),
    "poisson": pbnn.Poisson(),
    "bernoulli": pbnn.Bernoulli(),
    "categorical": pbnn.Categorical(),
    "negative-binomial": pbnn.NegativeBinomial(),
    "ordinal": pbnn.Ordinal(["low", "mid", "high"]),
    "proportion": pbnn.Proportion(),
    "mixture": pbnn.Mixture(),
    "hurdle": pbnn.Hurdle(pbnn.Gaussian()),
}
# These read a column of X, so they have `sized_data`, and tests of their own.
SIZED = {
    "poisson with exposure": pbnn.Poisson(exposure="size"),
    "negative-binomial with exposure": pbnn.NegativeBinomial(exposure="size"),
    "binomial": pbnn.Binomial(trials="size"),
}
_MANY_MODES = ("student-t", "heteroscedastic", "proportion", "mixture", "hurdle")
_QUICK = ("gaussian", "categorical")
PAIRS = [
    pytest.param(method, likelihood, marks=() if likelihood in _QUICK else pytest.mark.slow)
    for method in METHODS
    for likelihood in LIKELIHOODS
    if not (method == "gp" and likelihood in _MANY_MODES)
    if method != "sghmc" or likelihood in _QUICK  # on so few rows it runs HMC's own code
]

expects_outside = pytest.mark.filterwarnings("ignore:.* outside what the fit saw")
expects_misfit = pytest.mark.filterwarnings("ignore:The model does not reproduce its data")
every_method = pytest.mark.parametrize("method", METHODS)
every_pair = pytest.mark.parametrize(("method", "likelihood"), PAIRS)


def data(likelihood="gaussian", rows=48, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 2))
    signal = np.sin(1.5 * X[:, 0]) + 0.5 * X[:, 1]
    noisy = signal + 0.2 * rng.normal(size=rows)
    targets = {
        "two-targets": np.column_stack([10 + 3 * noisy, X[:, 1] + 0.3 * rng.normal(size=rows)]),
        "poisson": rng.poisson(np.exp(1.5 + signal)),
        "bernoulli": np.where(noisy > 0, "yes", "no"),
        "categorical": np.array(["low", "mid", "high"])[np.digitize(noisy, [-0.5, 0.5])],
    }
    targets["negative-binomial"] = rng.poisson(np.exp(1.5 + signal) * rng.gamma(10, 0.1, rows))
    targets["ordinal"] = targets["categorical"]
    shares = rng.beta(40 / (1 + np.exp(-1.5 * signal)), 40 / (1 + np.exp(1.5 * signal)))
    targets["proportion"] = np.where(rng.random(rows) < 0.1 * np.abs(signal), signal > 0, shares)
    targets["mixture"] = 10 + 3 * signal + rng.exponential(0.7, rows)
    targets["hurdle"] = np.exp(2 + noisy) * (rng.logistic(size=rows) < 1 + 2 * signal)
    return X, targets.get(likelihood, 10 + 3 * noisy)


def sized_data(likelihood, rows=48, seed=0):
    """Counts whose exposure or trials stand between the two inputs. The second row has none."""
    rng = np.random.default_rng(seed)
    a, b = rng.normal(size=(2, rows))
    signal, size = np.sin(1.5 * a) + 0.5 * b, np.ceil(rng.lognormal(2, 1, rows))
    size[1:2] = 0
    if likelihood == "binomial":
        y = rng.binomial(size.astype(int), rng.beta(*30 / (1 + np.exp([-signal, signal]))))
    else:
        scatter = 1 if likelihood.startswith("poisson") else rng.gamma(10, 0.1, rows)
        y = rng.poisson(size * np.exp(signal - 1) * scatter)
    return pd.DataFrame({"a": a, "size": size, "b": b}), pd.Series(y, name="count")


def qualified(likelihood, rows=48):
    """Data with every qualifier that the likelihood takes, and a gap if it has two targets."""
    (X, y), rng = data(likelihood, rows), np.random.default_rng(1)
    given = {"sample_weight": rng.uniform(0.2, 3, y.shape)}
    if likelihood in ("gaussian", "two-targets", "student-t", "heteroscedastic", "mixture"):
        given |= {"y_std": rng.uniform(0, 0.5, y.shape), "censored": rng.integers(-1, 2, y.shape)}
    if y.ndim == 2:
        y = pd.DataFrame(y).mask(np.arange(y.size).reshape(y.shape) % 5 == 0)
    return X, y, given


def program_for(bnn, X, y, **given):
    with warnings.catch_warnings(action="ignore", category=pbnn.InputWarning):
        return Program(*bnn._bind(bnn._encode(X, y, **given)))


def compiled_sampler(program, length, trajectory="fixed length", **position):
    """The compiled engine's chain, with the rows in their own order."""
    from pbnn.inference.mcmc.compiled_engine import CompiledEngine
    from pbnn.inference.mcmc.trajectory import Trajectory

    net, rows = program.model, program.rows
    engine = CompiledEngine(net, rows, Trajectory(trajectory), 0.8)
    vars(engine)["order"] = torch.arange(len(rows))
    state = replace(ChainState.first(net, rows, 0, 0, length), **position)
    return engine.stepper(state, len(rows), Monitor())


def model(likelihood="gaussian"):
    return pbnn.BNN(pbnn.MLP([6]), LIKELIHOODS[likelihood])


def bound(bnn, X, y):
    """The bound model and its observations."""
    program = bnn.to_pyro(X, y)
    return program.model, program.rows


def quiet_fit(*args, **kwargs):
    """For runs too short to pass their diagnostics."""
    with warnings.catch_warnings(action="ignore", category=pbnn.ConvergenceWarning):
        return pbnn.fit(*args, **kwargs)


@shared
def _fitted(method, likelihood, length):
    methods = BRIEF if length == "brief" else METHODS
    return quiet_fit(model(likelihood), *data(likelihood), methods[method])


def fitted(method, likelihood="gaussian"):
    return _fitted(method, likelihood, "full")


def briefly_fitted(method, likelihood="gaussian"):
    return _fitted(method, likelihood, "full" if BRIEF[method] is METHODS[method] else "brief")


def run_python(code, *arguments, cwd=None, env=None, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT), "MPLBACKEND": "Agg"} | (env or {})
    command = [sys.executable, "-c", f"{SELDOM_COLLECT}\n{code}", *map(str, arguments)]
    done = subprocess.run(
        command, capture_output=True, text=True, cwd=cwd, env=environment, **options
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def shared_file(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"{name} is public data that is not part of the repository")
    return path
