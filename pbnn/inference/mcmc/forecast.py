"""Before a long run: how long it will take, and what would be quicker."""

import time
from dataclasses import replace

import joblib

from pbnn._errors import counted
from pbnn._progress import Monitor
from pbnn.inference.mcmc import tuning
from pbnn.inference.mcmc.run import Run

_LONG_SECONDS = 60  # a shorter run is not announced
_MIN_SGHMC_BATCHES = 10  # with fewer, SGHMC saves little over the compiled exact samplers
_MAX_TIMED_STEPS = 4000  # a trajectory this long is not lengthened again
_TIMED_SECONDS = 0.05  # long enough that an iteration's fixed costs do not count
_TINY_STEP = 1e-12  # with which a trajectory neither diverges nor turns


def _seconds_per_gradient(run: Run) -> float:
    engine, state, seconds = run.engine, replace(run.states[0], step=_TINY_STEP, length=7), 0.0
    state = engine.run(replace(state, length=1), 1, False, Monitor()).end
    while seconds < _TIMED_SECONDS and state.length < _MAX_TIMED_STEPS:
        state, began = replace(state, length=8 * state.length + 7), time.monotonic()
        steps = engine.run(state, 1, False, Monitor()).stats["n_steps"][0]
        seconds = time.monotonic() - began
    return seconds / engine.cost(steps)


def announce(run: Run, gradients: float, is_open_ended: bool) -> None:
    engine = run.engine
    if not run.monitor.is_heard:
        return
    workers = min(len(run.states), joblib.cpu_count()) if engine.is_compiled else 1
    if (seconds := gradients * _seconds_per_gradient(run) / workers) < _LONG_SECONDS:
        return
    minutes = round(seconds / 60)
    span = counted(minutes, "minute") if minutes < 120 else counted(round(minutes / 60), "hour")
    is_long = len(engine.data) >= _MIN_SGHMC_BATCHES * tuning.BATCH_SIZE
    suits_sghmc = is_long or not engine.is_compiled
    others = ["Laplace", "dropout"] + ["SGHMC"] * (suits_sghmc and engine.batch_size is None)
    run.monitor.say(
        f"Sampling will take {'up to ' * is_open_ended}about {span}. "
        f"Quicker: {', '.join(reversed(others))}, or fewer draws."
    )
