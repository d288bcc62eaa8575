"""More draws from the chains of a finished fit."""

import zlib
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from pbnn._progress import Monitor
from pbnn._results.draws import Draws
from pbnn._results.result import Result, keeping
from pbnn.inference.mcmc import forecast, tuning
from pbnn.inference.mcmc.chain import POSITION, ChainState, check_storable
from pbnn.inference.mcmc.engine import Engine
from pbnn.inference.mcmc.run import STORED, Run


def _states(result: Result, engine: Engine, length: int) -> list[ChainState]:
    """Without this engine's stored state, a chain has only its last draw."""
    ends = zip(*(getattr(result.belief, n)[:, -1].cpu().numpy() for n in POSITION), strict=True)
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
    parts = ([getattr(one.belief, name) for one in (old, new)] for name in POSITION)
    weights, alpha, beta = (torch.cat([a.to(b.device), b], dim=1) for a, b in parts)
    stats = {name: np.concatenate([old.stats[name], new.stats[name]], 1) for name in old.stats}
    return Result(Draws(new.belief.model, weights, alpha, beta), stats=stats, state=new.state)


def extend(
    result: Result, engine: Engine, length: int, draws: int, label: str, monitor: Monitor
) -> Result:
    chains, had = result.stats["lp"].shape
    check_storable(engine.model, chains, had + draws)
    run = Run(engine, _states(result, engine, length), monitor)
    retuning = 0 if run.states[0].adapted else tuning.RETUNING
    engine.prepare(monitor)
    work = chains * (retuning + draws) * engine.cost(result.stats["n_steps"].mean())
    forecast.announce(run, work, is_open_ended=False)
    monitor.begin(label, chains * (retuning + draws))
    if retuning:
        run.tune(retuning, length)
    with keeping(partial(_joined, result)), run.interruptible():
        run.sample_to(draws)
    return _joined(result, run.result())
