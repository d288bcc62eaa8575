"""Bayesian neural networks: one Pyro model, any inference method, one kind of result."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from pbnn._version import __version__ as __version__

if _TYPE_CHECKING:
    from pbnn._data import read_table as read_table
    from pbnn._errors import ConvergenceWarning as ConvergenceWarning
    from pbnn._errors import InputError as InputError
    from pbnn._errors import InputWarning as InputWarning
    from pbnn._results import *  # noqa: F403
    from pbnn._workflow import *  # noqa: F403
    from pbnn.inference import *  # noqa: F403
    from pbnn.models import *  # noqa: F403
    from pbnn.models.likelihoods import *  # noqa: F403

# Where the public names live, lightest first, so that each is found without importing the rest.
_SOURCES: dict[str, tuple[str, ...] | None] = {
    "_errors": ("ConvergenceWarning", "InputError", "InputWarning"),
    "_data": ("read_table",),
    **dict.fromkeys(("models", "_results", "inference", "_workflow")),  # their `__all__`
}
_SUBMODULES = ("botorch", "datasets", "inference", "models", "plot", "sklearn")


def _names(source: str) -> list[str]:
    names = _SOURCES[source] or _import_module(f"pbnn.{source}").__all__
    return [name for name in names if not name.startswith("Auto")]  # guides stay in `inference`


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        return _import_module(f"pbnn.{name}")
    if name == "__all__":
        return sorted(name for source in _SOURCES for name in _names(source))
    for source in () if name.startswith("_") else _SOURCES:
        if name in _names(source):
            globals()[name] = getattr(_import_module(f"pbnn.{source}"), name)
            return globals()[name]
    raise AttributeError(f"module 'pbnn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__getattr__("__all__"), *_SUBMODULES]  # type: ignore[misc]
