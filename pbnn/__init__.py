"""Bayesian neural networks: one Pyro model, any inference method, one kind of result."""

import lazy_loader as _lazy_loader

from pbnn._version import __version__ as __version__

# The names are in __init__.pyi. Each is imported when first used, since torch takes seconds.
__getattr__, __dir__, _names = _lazy_loader.attach_stub(__name__, __file__)
__all__ = sorted(set(_names) - {"botorch", "datasets", "inference", "models", "plot", "sklearn"})
