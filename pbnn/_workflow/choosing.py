"""`BNN.for_data`, for a front end that knows the methods and tells its user the reasons."""

from collections.abc import Iterable
from typing import Any

from pbnn._results.method import Method
from pbnn.models import BNN
from pbnn.models.choice import choose


def chosen_model(
    X: Any,
    y: Any,
    sample_weight: Any,
    methods: Iterable[Any],
    counts: bool = True,
    **columns: str | None,
) -> tuple[BNN, list[str]]:
    """A model that all the methods can fit, and why. Without `counts`, counts are real numbers.

    `columns` names any that hold the `exposure` or the `trials`.
    """
    # Whatever is no method is left for `fit` to refuse.
    simple_noise = any(isinstance(one, Method) and one._needs_simple_noise for one in methods)
    settings, reasons = choose(X, y, sample_weight, simple_noise, counts, **columns)
    return BNN(**settings), reasons
