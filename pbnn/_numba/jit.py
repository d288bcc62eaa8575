"""How functions are compiled and cached."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler

Function = TypeVar("Function", bound=Callable[..., Any])

IS_DISABLED = bool(numba.config.DISABLE_JIT)

# Numba notices a change to a cached function's own file, but not to the files that it calls.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:12]


class _LinkedOnly(JITCodeLibrary):
    """Code that runs only as a part of an entry point, which optimises and assembles it.

    Numba would do both for each function, and again for each level of calls above it.
    """

    def _optimize_final_module(self) -> None:
        self._finalized = True
        self._get_module_for_linking()  # which keeps a copy for the callers
        self._finalized = False
        for function in self._final_module.functions:
            if not function.is_declaration:
                function.linkage = "available_externally"


class _InternalCompiler(Compiler):
    """Numba's own, but into a `_LinkedOnly`."""

    def __init__(self, typing: Any, target: Any, _: Any, *others: Any) -> None:
        super().__init__(typing, target, _LinkedOnly(target.codegen(), "internal"), *others)


def _internal(function: Function, **options: Any) -> Function:
    options |= {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    found = numba.njit(function, error_model="numpy", pipeline_class=_InternalCompiler, **options)
    return cast(Function, found)


def compiled(function: Function) -> Function:
    """For functions that only compiled code calls. They may not allocate or return arrays,
    which spares them reference counting."""
    return _internal(function, _nrt=False, fastmath=False)


def inlined(function: Function) -> Function:
    """For small functions of vectors, which LLVM must inline to keep them in registers."""
    return _internal(function, _nrt=False, forceinline=True)


def pasted(function: Function) -> Function:
    """Inlined by Numba itself, for thin wrappers, which then pass no tuples of arrays on."""
    return _internal(function, _nrt=False, fastmath=False, inline="always")


def reordered(function: Function) -> Function:
    """Sums may be regrouped, and so vectorised. NaN and infinity keep their meaning."""
    return _internal(function, _nrt=False, fastmath={"reassoc", "contract"})


def allocating(function: Function) -> Function:
    """As `compiled`, for functions that make arrays or draw random numbers."""
    return _internal(function, _nrt=True)


class _OptionalCache(FunctionCache):
    """A full disk or a damaged file costs a compilation, never the fit."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:  # unpickling a damaged file can raise anything
            with suppress(OSError):
                self.flush()  # so that the next save replaces it
            return None

    def save_overload(self, *arguments: Any) -> None:
        with suppress(Exception):
            super().save_overload(*arguments)


def entry_point(function: Function) -> Any:
    """For functions that Python calls: cached on disk, and run without the interpreter lock."""
    function.__qualname__ += "_" + _DIGEST
    dispatcher = numba.njit(function, error_model="numpy", nogil=True, no_cfunc_wrapper=True)
    with suppress(RuntimeError):  # no writable folder: each process compiles for itself
        dispatcher._cache = _OptionalCache(function)
    return dispatcher


def for_types_of(function: Any, *arguments: Any) -> Any:
    """An entry point for arguments of just these types, which it then no longer works out.

    For tuples of many arrays that takes longer than a small network's whole trajectory.
    """
    return function.compile(tuple(map(numba.typeof, arguments)))


@contextmanager
def announced(say: Callable[[str], None], what: str) -> Iterator[None]:
    """Explain the wait, if anything inside has to be compiled."""

    class Announcer(event.Listener):
        """Speaks at the first compilation only."""

        is_due = True

        def on_start(self, _: object) -> None:
            if self.is_due:
                say(f"Compiling {what}. This happens once on each machine.")
            self.is_due = False

        def on_end(self, _: object) -> None: ...

    with event.install_listener("numba:compile", Announcer()):
        yield
