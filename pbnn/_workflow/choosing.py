"""`BNN.for_data`, for a front end that knows the methods and tells its user the reasons."""

from collections.abc import Iterable
from typing import Any

from pbnn._results.method import Method
from pbnn.models import BNN
from pbnn.models.choice import choose


def chosen_model(X: Any, y: Any, methods: Iterable[Any], **known: Any) -> tuple[BNN, list[str]]:
    """A model that all the methods can fit, and why. `known` has further arguments of `choose`."""
    # Whatever is no method is left for `fit` to refuse.
    methods = [one for one in methods if isinstance(one, Method)]
    simple_noise = any(one._needs_simple_noise for one in methods)
    if known.get("random_effects") is None and not all(m._takes_random_effects for m in methods):
        known["random_effects"] = ()
    settings, reasons = choose(X, y, simple_noise=simple_noise, **known)
    return BNN(**settings), reasons
