"""A trained guide that can leave the fit."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from pbnn._isolation import private_store


class ScopedGuide:
    """A trained guide that brings its own parameter store, and leaves the user's alone."""

    def __init__(self, guide: Callable[..., Any], store: dict[str, Any]) -> None:
        self._guide, self._store = guide, store

    def _scoped(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with private_store(self._store):
            return function(*args, **kwargs)

    def __call__(self, X: Any = None, **kwargs: Any) -> Any:
        """The latent sites do not depend on the rows, and the guide was trained without them."""
        return self._scoped(self._guide, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        member = self._scoped(getattr, self._guide, name)
        is_method = callable(member) and not isinstance(member, torch.nn.Module)
        return partial(self._scoped, member) if is_method else member
