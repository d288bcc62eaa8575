"""How this package's functions are compiled and cached."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

# Numba notices a change to a cached function's own file, but not to the files that it calls.
_SOURCES = sorted(Path(__file__).parent.glob("*.py"))
_DIGEST = hashlib.sha256(b"".join(path.read_bytes() for path in _SOURCES)).hexdigest()[:12]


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
    function.__qualname__ += f"_{_DIGEST}"
    dispatcher = numba.njit(function, error_model="numpy", nogil=True, no_cfunc_wrapper=True)
    with suppress(RuntimeError):  # no writable folder: each process compiles for itself
        dispatcher.enable_caching()
    return dispatcher
