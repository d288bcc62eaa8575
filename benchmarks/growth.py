"""How the cost of one step grows with the rows."""

import torch
from leapfrog import compiled_step
from scale import table
from timing import microseconds, peak_gigabytes

import pbnn
from pbnn._progress import Monitor
from pbnn.inference.laplace.search import ModeSearch

START = torch.Generator().manual_seed(0)


def sampler_step(rows: int) -> float:
    return compiled_step(*table(rows), pbnn.BNN())


def laplace_round(rows: int) -> float:
    program = pbnn.BNN().to_pyro(*table(rows))
    model, data = program.model, program.rows
    search, start = ModeSearch(model, data, "full", "auto", Monitor()), model.network.initial(START)
    alpha, beta = model.starting_prior(1.0, 1.0), model.likelihood.start(data, 0.5)
    return microseconds(
        lambda: search.improve(start, alpha, beta, search.curvature(start, beta)) and 1
    )


def prediction(rows: int) -> float:
    posterior = pbnn.fit(pbnn.BNN(), *table(200), pbnn.HMC(draws=50, warmup=20, steps=20))
    X, _ = table(rows)
    return microseconds(lambda: posterior.predict(X).std.ndim)


WORK = {
    "A sampler's step": sampler_step,
    "A round of Laplace's search": laplace_round,
    "Mean and sd from 200 draws": prediction,
}


def measure(name: str, rows: int) -> tuple[float, float]:
    """Milliseconds, and the process's peak gigabytes."""
    return WORK[name](rows) / 1e3, peak_gigabytes()
