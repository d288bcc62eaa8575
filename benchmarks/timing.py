"""How work is timed: in a fresh process, on a set number of cores."""

import multiprocessing
import os
import re
import resource
import time
import warnings
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, TypeVar

import numpy as np

Output = TypeVar("Output")


def isolated(
    work: Callable[..., Output], *arguments: Any, cores: int = 1, imports_anew: bool = False
) -> Output:
    """The child inherits the cores before any library sizes its thread pool. Linux only."""
    multiprocessing.set_forkserver_preload(["pbnn._workflow", "numba"])
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, sorted(allowed)[:cores])
    try:
        context = multiprocessing.get_context(
            "spawn" if imports_anew or cores > 1 else "forkserver"
        )
        with ProcessPoolExecutor(1, context, warnings.simplefilter, ("ignore",)) as pool:
            return pool.submit(work, *arguments).result()
    finally:
        os.sched_setaffinity(0, allowed)


def microseconds(work: Callable[[], int], seconds: float = 2.0) -> float:
    """The median time a step, over calls that each return their number of steps."""
    for _ in range(2):
        work()
    times: list[float] = []
    began = time.perf_counter()
    while len(times) < 3 or time.perf_counter() - began < seconds:
        start = time.perf_counter()
        steps = work()
        times.append((time.perf_counter() - start) / steps)
    return 1e6 * float(np.median(times))


def peak_gigabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """In Markdown, a row as soon as it is measured."""
    print(f"| {' | '.join(header)} |\n{'|---' * len(header)}|")
    for row in rows:
        print(re.sub(r" -(?=\d)", " −", f"| {' | '.join(map(str, row))} |"), flush=True)
    print()
