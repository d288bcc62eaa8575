"""Bayesian neural networks: one Pyro model, any inference method, one kind of result."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING

from pbnn._version import __version__ as __version__

if _TYPE_CHECKING:
    from pbnn._errors import ConvergenceWarning, InputError, InputWarning
    from pbnn._posterior import Diagnostics, Posterior, Predictive, load
    from pbnn._tables import read_table
    from pbnn._workflow import compare, cross_validate, fit, sample_prior
    from pbnn.inference import HMC, NUTS, SVI, Dropout, GPLimit, Laplace, read_method
    from pbnn.models import (
        BNN,
        MLP,
        Bernoulli,
        Categorical,
        Gaussian,
        Heteroscedastic,
        Learned,
        Poisson,
        Prior,
        StudentT,
        read_model,
    )

__all__ = [
    "BNN", "HMC", "MLP", "NUTS", "SVI", "Bernoulli", "Categorical", "ConvergenceWarning",
    "Diagnostics", "Dropout", "GPLimit", "Gaussian", "Heteroscedastic", "InputError",
    "InputWarning", "Laplace", "Learned", "Poisson", "Posterior", "Predictive", "Prior",
    "StudentT", "compare", "cross_validate", "fit", "load", "read_method", "read_model",
    "read_table", "sample_prior",
]  # fmt: skip

# Lightest first: a name is found without importing the layers above its own.
_LAYERS = ("_errors", "_tables", "models", "_posterior", "inference", "_workflow")
_SUBMODULES = ("datasets", "inference", "models", "plot", "sklearn")


def __getattr__(name: str) -> object:
    if name in _SUBMODULES:
        return _import_module(f"pbnn.{name}")
    if name in __all__:
        for layer in _LAYERS:
            module = _import_module(f"pbnn.{layer}")
            if hasattr(module, name):
                globals()[name] = getattr(module, name)
                return globals()[name]
    raise AttributeError(f"module 'pbnn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, *_SUBMODULES]
