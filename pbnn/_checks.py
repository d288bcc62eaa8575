"""Checks on settings. Each returns the value as a plain Python type, ready to be stored."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from pbnn import _limits
from pbnn._errors import InputError, listing


def whole(name: str, value: Any, least: int = 1, most: int | None = None) -> int:
    is_whole = isinstance(value, Integral) and not isinstance(value, bool)
    if not is_whole or value < least or (most is not None and value > most):
        span = f"of at least {least}" if most is None else f"from {least} to {most}"
        raise InputError(f"{name} must be a whole number {span}, not {value!r}.")
    return int(value)


def whole_or_auto(name: str, value: Any, least: int = 1, most: int | None = None) -> int | str:
    return value if value == "auto" else whole(f'{name} (if not "auto")', value, least, most)


def between(name: str, value: Any, low: float, high: float = math.inf) -> float:
    """A real number strictly between the bounds."""
    is_real = isinstance(value, Real) and not isinstance(value, bool)
    if not is_real or not low < value < high:
        span = f"above {low:g}" if high == math.inf else f"between {low:g} and {high:g}"
        raise InputError(f"{name} must be a number {span}, not {value!r}.")
    return float(value)


def one_of(name: str, value: Any, options: Collection[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} must be one of {listing(options)}, not {value!r}.")
    return value


def column(name: str, value: Any) -> str | None:
    if value is not None and not isinstance(value, str):
        raise InputError(
            f"{name} takes the name of a column of X, not a value of type {type(value).__name__}. "
            'The columns of an array are "x0", "x1" and so on.'
        )
    return value


def columns(name: str, value: Any) -> tuple[str, ...]:
    """Each once. A lone name will do."""
    names = [value] if isinstance(value, str) or not hasattr(value, "__iter__") else list(value)
    if not all(isinstance(one, str) for one in names):
        raise InputError(f'{name} must be names of columns of X, as in ["site"], not {value!r}.')
    return tuple(dict.fromkeys(map(str, names)))


def flag(name: str, value: Any) -> bool:
    if type(value).__name__ not in ("bool", "bool_"):  # NumPy's too, without importing it
        raise InputError(f"{name} must be true or false, not {value!r}.")
    return bool(value)


def seed(value: Any) -> int:
    return whole("seed", value, 0, 2**63 - 1)


def storable(what: str, values: int, remedy: str) -> None:
    if values > _limits.STORED_VALUES:
        raise InputError(
            f"{what} would hold {values:,} values, and the limit is {_limits.STORED_VALUES:,}. "
            + remedy
        )
