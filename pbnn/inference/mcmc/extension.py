"""The chains of a finished fit go on: for more draws, or on a table that has grown."""

import zlib
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from pbnn._progress import Monitor
from pbnn._results.draws import Draws
from pbnn._results.result import Result, keeping
from pbnn.inference.jobs import spawn_seeds
from pbnn.inference.mcmc import forecast, tuning
from pbnn.inference.mcmc.chain import POSITION, ChainState, check_storable
from pbnn.inference.mcmc.engine import Engine
from pbnn.inference.mcmc.run import STORED, Run
from pbnn.inference.mcmc.schedule import Request


def _states(result: Result, engine: Engine, length: int) -> list[ChainState]:
    """Where each chain ended. If another engine ran it, only its last draw is known."""
    ends = zip(
        *(getattr(result.approximation, n)[:, -1].cpu().numpy() for n in POSITION), strict=True
    )
    states = []
    for chain, (weights, alpha, beta) in enumerate(ends):
        state = ChainState(weights, alpha, beta, zlib.crc32(weights.tobytes()), length)
        if set(engine.adapts) <= set(result.state):
            stored = {name: result.state[name][chain].item() for name in STORED}
            adapted = {name: result.state[name][chain] for name in engine.adapts}
            state = replace(state, adapted=adapted, **stored)
        states.append(state)
    return states


def _joined(old: Result, new: Result) -> Result:
    parts = ([getattr(one.approximation, name) for one in (old, new)] for name in POSITION)
    weights, alpha, beta = (torch.cat([a.to(b.device), b], dim=1) for a, b in parts)
    stats = {name: np.concatenate([old.stats[name], new.stats[name]], 1) for name in old.stats}
    approximation = Draws(new.approximation.model, weights, alpha, beta)
    return Result(approximation, stats=stats, state=old.state | new.state)


def _go_on(run: Run, earlier: Result, retuning: int, draws: int, label: str) -> Result:
    engine, iterations = run.engine, len(run.states) * (retuning + draws)
    engine.prepare(run.monitor)
    work = iterations * engine.cost(earlier.stats["n_steps"].mean())
    forecast.announce(run, work, is_open_ended=False)
    run.monitor.begin(label, iterations)
    if retuning:
        run.tune(retuning, run.states[0].length)
    with run.interruptible():
        run.sample_to(draws)
    return run.result()


def extend(
    result: Result, engine: Engine, length: int, draws: int, label: str, monitor: Monitor
) -> Result:
    chains, had = result.stats["lp"].shape
    check_storable(engine.model, chains, had + draws)
    run = Run(engine, _states(result, engine, length), monitor)
    retuning = 0 if run.states[0].adapted else tuning.RETUNING
    with keeping(partial(_joined, result)):
        return _joined(result, _go_on(run, result, retuning, draws, label))


def rerun(
    earlier: Result, engine: Engine, request: Request, label: str, monitor: Monitor
) -> Result:
    """The chains follow a new request, whose counts are all numbers, from where they ended."""
    length = request.first_length
    states = [replace(state, length=length) for state in _states(earlier, engine, length)]
    run = Run(engine, states, monitor)
    return _go_on(run, earlier, int(request.warmup), int(request.draws), label)


def resume(
    earlier: Result, engine: Engine, request: Request, seed: int, label: str, monitor: Monitor
) -> Result:
    """The chains take the last part of their run again, from where they ended."""
    states, had = _states(earlier, engine, request.first_length), earlier.stats["lp"].shape[1]
    total = states[0].iteration or had + tuning.WARMUP
    repeated = int(tuning.UPDATE_SHARE * total)
    retuning = max(tuning.MIN_RETUNING, repeated // tuning.ITERATIONS_PER_RETUNING)
    retuning = retuning if states[0].adapted else tuning.RETUNING
    draws = max(tuning.MIN_DRAWS, repeated - retuning) if request.draws == "auto" else had
    draws = min(draws, had) if request.max_draws != "auto" else draws
    check_storable(engine.model, len(states), draws)
    begun = max(1, total - retuning - draws)
    states = [
        replace(state, iteration=begun, seed=spawn_seeds(state.seed ^ seed, 1)[0])
        for state in states
    ]
    return _go_on(Run(engine, states, monitor), earlier, retuning, draws, label)
