"""How functions are compiled and cached."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event

from pbnn._progress import Monitor

Function = TypeVar("Function", bound=Callable[..., Any])


def _internal(function: Function, **options: Any) -> Function:
    no_wrappers = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return cast(Function, numba.njit(function, error_model="numpy", **no_wrappers, **options))


def compiled(function: Function) -> Function:
    """For functions that only compiled code calls. They may not allocate or return arrays,
    which spares them reference counting."""
    return _internal(function, _nrt=False, fastmath=False)


def inlined(function: Function) -> Function:
    return _internal(function, _nrt=False, forceinline=True)


def reordered(function: Function) -> Function:
    """Sums may be regrouped, and so vectorised. NaN and infinity keep their meaning."""
    return _internal(function, _nrt=False, fastmath={"reassoc", "contract"})


def allocating(function: Function) -> Function:
    return _internal(function, _nrt=True)


def entry_point(function: Function) -> Any:
    """For functions that Python calls: cached on disk, and run without the interpreter lock."""
    # Numba notices a change to a cached function's own file, but not to the files that it calls.
    folders = (Path(__file__).parent, Path(function.__code__.co_filename).parent)
    sources = (path.read_bytes() for folder in folders for path in sorted(folder.glob("*.py")))
    function.__qualname__ += "_" + hashlib.sha256(b"".join(sources)).hexdigest()[:12]
    dispatcher = numba.njit(function, error_model="numpy", nogil=True, no_cfunc_wrapper=True)
    with suppress(RuntimeError):  # no writable folder: each process compiles for itself
        dispatcher.enable_caching()
    return dispatcher


@contextmanager
def announced(monitor: Monitor, what: str) -> Iterator[None]:
    """Explain the wait, if anything inside has to be compiled."""

    class Announcer(event.Listener):
        is_due = True

        def on_start(self, _: object) -> None:
            if self.is_due:
                monitor.say(f"Compiling {what}. This happens once on each machine.")
            self.is_due = False

        def on_end(self, _: object) -> None: ...

    with event.install_listener("numba:compile", Announcer()):
        yield
