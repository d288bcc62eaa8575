"""The progress bar, and the flag that stops worker threads after Ctrl-C."""

import logging
import math
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from rich import progress as rich_progress
from rich.console import Console

from pbnn import _checks

_QUIET_SECONDS = 1.0  # work shorter than this shows no bar
LOG = logging.getLogger("pbnn")  # which takes the messages where there is no bar


class Stopped(Exception):
    """Raised in a worker whose fit has been interrupted."""


class Monitor:
    """What running work reports to. Safe to share between threads."""

    def __init__(self, console: Console | None = None) -> None:
        # An array, so that compiled code can watch it without the interpreter lock.
        self.stop_flag = np.zeros(1, np.uint8)
        self._console = console
        self._lock = threading.Lock()
        self._bar: rich_progress.Progress | None = None
        self._began = time.monotonic()
        self._label, self._done, self._total = "", 0.0, 1.0

    def __reduce__(self) -> tuple[Any, ...]:
        return Monitor, ()  # a worker in another process has no bar to move

    def begin(self, label: str, total: float) -> None:
        """`total` is infinite where it is not known."""
        with self._lock:
            self._label, self._done, self._total = label, 0.0, total
            if self._bar is not None:
                self._bar.reset(self._bar.task_ids[0], description=label, total=total)

    def expect(self, more: float) -> None:
        """Lengthen the bar, if less than this much of it is left."""
        with self._lock:
            self._total = max(self._total, self._done + more)
            if self._bar is not None:
                self._bar.update(self._bar.task_ids[0], total=self._total)

    def relabel(self, label: str) -> None:
        with self._lock:
            self._label = label
            if self._bar is not None:
                self._bar.update(self._bar.task_ids[0], description=label)

    def advance(self, amount: float = 1) -> None:
        self.check()
        if self._console is None:
            return
        with self._lock:
            self._done += amount
            if self._bar is None and time.monotonic() - self._began > _QUIET_SECONDS:
                self._bar = _new_bar(self._console)
                total = self._total if self._total < math.inf else None
                self._bar.add_task(self._label, total=total, completed=int(self._done))
                self._bar.start()
            if self._bar is not None:
                self._bar.update(self._bar.task_ids[0], completed=self._done)

    def check(self) -> None:
        if self.stop_flag[0]:
            raise Stopped

    @property
    def is_heard(self) -> bool:
        return self._console is not None or LOG.isEnabledFor(logging.INFO)

    def part(self, size: float) -> "Part":
        """For one of several jobs, whose whole course moves this bar by `size`."""
        return Part(self, size)

    def say(self, message: str) -> None:
        if self._console is None:
            LOG.info(message)
        else:
            self._console.print(message, markup=False, highlight=False, soft_wrap=True)

    def close(self) -> None:
        self.stop_flag[0] = 1
        with self._lock:
            self._console = None
            if self._bar is not None:
                self._bar.stop()


class Part(Monitor):
    """A job's share of another monitor's bar. The job forecasts nothing, and only logs."""

    def __init__(self, whole: Monitor, size: float) -> None:
        super().__init__()
        self.stop_flag, self._whole, self._size = whole.stop_flag, whole, size

    def advance(self, amount: float = 1) -> None:
        with self._lock:
            amount = min(amount, self._total - self._done)
            self._done += amount
        self._whole.advance(self._size * amount / self._total)

    def finish(self) -> None:
        """A job in another process has reported nothing."""
        self.advance(self._total)

    @property
    def is_heard(self) -> bool:
        return False


class _Left(rich_progress.ProgressColumn):
    """The word after the time, if there is one."""

    def render(self, task: rich_progress.Task) -> str:
        return "" if task.total is None else "left"


def _new_bar(console: Console) -> rich_progress.Progress:
    return rich_progress.Progress(
        rich_progress.TextColumn("{task.description}", markup=False),
        rich_progress.BarColumn(),
        rich_progress.TaskProgressColumn(),
        rich_progress.TimeRemainingColumn(),
        _Left(),
        console=console,
        transient=console.is_terminal,
        redirect_stdout=False,
        redirect_stderr=False,
        refresh_per_second=4,
    )


@contextmanager
def monitored(progress: bool | str) -> Iterator[Monitor]:
    """A monitor whose bar shows always, never, or ("auto") in a terminal or a notebook."""
    in_notebook = "ipykernel" in sys.modules
    if progress == "auto":
        shown = in_notebook or (sys.stderr is not None and sys.stderr.isatty())
    else:
        shown = _checks.flag('progress (if not "auto")', progress)
    # Notebooks redraw a line as a terminal does, which spares users a widget library.
    console = Console(stderr=True, force_jupyter=False, force_terminal=in_notebook or None)
    monitor = Monitor(console if shown else None)
    try:
        yield monitor
    finally:
        monitor.close()
