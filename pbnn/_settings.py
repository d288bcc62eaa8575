"""Frozen settings as plain dictionaries: the one form behind TOML files and archive headers."""

import dataclasses
import tomllib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from typing import Any, ClassVar, Self

from pbnn import _checks
from pbnn._errors import InputError, suggestion


class Settings:
    """Base of the frozen dataclasses that describe models and methods."""

    __dataclass_fields__: ClassVar[dict[str, dataclasses.Field[Any]]]

    def _set(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def _check(self, name: str, check: Callable[..., Any], *bounds: Any) -> None:
        """Replace a field by its checked value."""
        self._set(name, check(name, getattr(self, name), *bounds))

    def _to_dict(self) -> dict[str, Any]:
        return {field.name: _plain(getattr(self, field.name)) for field in dataclasses.fields(self)}

    @classmethod
    def _from_dict(cls, table: Any) -> Self:
        known = [field.name for field in dataclasses.fields(cls)]
        for key in as_table(table):
            if key not in known:
                hint = suggestion(key, known) if known else f"{cls.__name__} has no settings."
                raise InputError(f"unknown key {key!r}. {hint}")
        return cls(**{key: cls._parse(key, value) for key, value in table.items()})

    @classmethod
    def _parse(cls, key: str, value: Any) -> Any:
        """The constructor's argument for one entry of a dictionary."""
        return value

    def __repr__(self) -> str:
        """The call that rebuilds the value, without the arguments left at their defaults."""
        default = type(self)()
        arguments = [
            f"{field.name}={getattr(self, field.name)!r}"
            for field in dataclasses.fields(self)
            if getattr(self, field.name) != getattr(default, field.name)
        ]
        return f"{type(self).__name__}({', '.join(arguments)})"


def plain_attributes(value: object) -> dict[str, Any]:
    """The public numbers, texts and flags of a user's own likelihood or method."""
    kept = (bool, int, float, str)
    return {k: v for k, v in vars(value).items() if isinstance(v, kept) and not k.startswith("_")}


def described(value: object) -> str:
    arguments = (f"{name}={plain!r}" for name, plain in plain_attributes(value).items())
    return f"{type(value).__name__}({', '.join(arguments)})"


def _plain(value: Any) -> Any:
    if isinstance(value, Settings):
        return value._to_dict()
    return list(value) if isinstance(value, tuple) else value


def as_table(value: Any) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InputError(f"expected a table of settings, not {value!r}.")
    return value


def from_tagged(table: Any, tag: str, kinds: Mapping[str, type[Settings]]) -> Any:
    """Build the class that the entry `tag` names from the table's other entries."""
    rest = dict(as_table(table))
    kind = _checks.one_of(tag, rest.pop(tag, None), kinds)
    return kinds[kind]._from_dict(rest)


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put the file or the section in front of any `InputError` raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def parse_toml(content: bytes, path: str | PathLike[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(content.decode("utf-8-sig"))
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
