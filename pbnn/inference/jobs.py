"""Independent jobs (chains, modes, folds), run wherever joblib is configured to run them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar

import joblib
import numpy as np
from joblib.parallel import get_active_backend

from pbnn._progress import Monitor

Output = TypeVar("Output")


def spawn_seeds(seed: int, count: int) -> list[int]:
    """Independent seeds of 63 bits, which both torch and NumPy take."""
    children = np.random.SeedSequence(seed).spawn(count)
    return [int(child.generate_state(1, np.uint64)[0] >> np.uint64(1)) for child in children]


def run_jobs(jobs: Sequence[Callable[[], Output]], monitor: Monitor, threads: bool) -> list[Output]:
    """Use the backend of `joblib.parallel_config`; without one, threads if they help."""
    return list(_results(jobs, monitor, threads))


def as_they_finish(
    jobs: Mapping[str, Callable[[], Output]], monitor: Monitor
) -> Iterator[tuple[str, Output]]:
    """As `run_jobs` with threads, but each result comes at once, so that Ctrl-C cannot lose it."""
    named = [partial(_named, name, job) for name, job in jobs.items()]
    can_stream = get_active_backend(prefer="threads")[0].supports_return_generator
    return _results(named, monitor, True, return_as="generator_unordered" if can_stream else "list")


def _named(name: str, job: Callable[[], Output]) -> tuple[str, Output]:
    return name, job()


def _results(
    jobs: Sequence[Callable[[], Output]], monitor: Monitor, threads: bool, **options: Any
) -> Iterator[Output]:
    is_local = getattr(get_active_backend(prefer="threads")[0], "uses_threads", False)
    configured_jobs = get_active_backend()[1]  # asked apart: preferring threads resets it to one
    if not jobs or (is_local and not (threads and len(jobs) > 1)):
        yield from (job() for job in jobs)
        return
    workers = configured_jobs or (min(len(jobs), joblib.cpu_count()) if is_local else -1)
    parallel = joblib.Parallel(n_jobs=workers, prefer="threads", batch_size=1, **options)
    try:
        yield from parallel(joblib.delayed(job)() for job in jobs)
    except BaseException:
        monitor.stop_flag[0] = 1  # threads cannot be killed, only asked
        raise
