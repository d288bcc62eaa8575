"""The one error and the two warnings that pbnn raises on purpose."""

import difflib
import sys
import warnings
from collections.abc import Iterable
from pathlib import Path
from types import FrameType

_PACKAGE = str(Path(__file__).parent / "_")[:-1]


class InputError(ValueError):
    """Data, a setting or a file cannot be used. The message names the cause and the place.

    Examples:
        >>> import pbnn
        >>> try:
        ...     pbnn.Dropout(rate=2)
        ... except pbnn.InputError as error:
        ...     print(error)
        rate (if not "auto") must be a number between 0 and 1, not 2.
    """


class NotApplicable(InputError, AttributeError):
    """Also an `AttributeError`, so that `hasattr` and tab completion see no such member."""


class InputWarning(UserWarning):
    """The data were usable only after a repair, such as filling a gap.

    Examples:
        >>> import warnings
        >>> import pbnn
        >>> with warnings.catch_warnings(action="error", category=pbnn.InputWarning):
        ...     pbnn.fit(pbnn.BNN(), [1, 2, None, 4], [2, 4, 6, 8], pbnn.GPLimit())
        Traceback (most recent call last):
        pbnn._errors.InputWarning: ...
    """


class ConvergenceWarning(UserWarning):
    """A fit failed its diagnostics or is a misfit, so its predictions should not be trusted.

    Examples:
        >>> import warnings
        >>> import pbnn
        >>> with warnings.catch_warnings(action="error", category=pbnn.ConvergenceWarning):
        ...     pbnn.fit(pbnn.BNN(), *pbnn.datasets.toy(), pbnn.NUTS(draws=10))
        Traceback (most recent call last):
        pbnn._errors.ConvergenceWarning: The fit failed its diagnostics...
    """


def warn(message: str, category: type[Warning] = InputWarning) -> None:
    """Warn, pointing at the caller's own line however deep in pbnn the cause lies."""
    frame: FrameType | None = sys._getframe()
    depth = outermost = 0
    while frame is not None:  # decorators put other packages' frames among pbnn's
        depth += 1
        is_wrapper = depth == outermost + 1 and frame.f_code.co_filename.endswith("contextlib.py")
        if is_wrapper or frame.f_code.co_filename.startswith(_PACKAGE):
            outermost = depth
        frame = frame.f_back
    warnings.warn(message, category, stacklevel=outermost + 1)


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists the first few."""
    by_folded = {option.casefold(): option for option in known}
    nearest = difflib.get_close_matches(name.casefold(), by_folded, n=1)
    if nearest:
        return f"Did you mean {by_folded[nearest[0]]!r}?"
    return f"Choose from {listing(by_folded.values())}."


def listing(values: Iterable[object], most: int = 12) -> str:
    shown = [repr(value) for value in values]
    return ", ".join(shown[:most]) + (f" and {len(shown) - most} more" if shown[most:] else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "s")
