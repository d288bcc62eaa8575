"""Matching names and labels that differ only in spacing or letter case."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pbnn._errors import InputError, suggestion

_GUARD = re.compile(r"^'(?=\s*[=+@-])")  # which the commands put before what looks like a formula
_WHOLE = re.compile(r"\+?(-?)0*(\d+)(?:\.0)?")
_DATE = re.compile(r"(\d{4}-\d\d-\d\d)(?:[ t](.+))?")


def tidy(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").split())


def _name_key(name: str) -> str:
    return tidy(_GUARD.sub("", name).replace("_", " ")).removeprefix("# ").casefold()


def label_text(value: Any) -> str:
    """A category as text. A whole number reads the same whether or not gaps made it a float."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return tidy(str(value))


def spelling_key(label: str) -> str:
    return unicodedata.normalize("NFKC", label).casefold().removesuffix(".")


def identifier_key(label: str) -> str:
    """Its spellings agree if they do as text, as whole numbers or as ISO dates, never as floats."""
    key = spelling_key(_GUARD.sub("", label))
    if whole := _WHOLE.fullmatch(key):
        return whole[1] + whole[2]
    if date := _DATE.fullmatch(key):
        return f"{date[1]} {date[2] or '00:00:00'}"
    return key


def _label_key(label: str) -> str:
    label = _GUARD.sub("", label)
    try:
        return repr(float(label))  # "007" still matches after a reader has made it 7
    except ValueError:
        key = spelling_key(label)
        return {"true": "1.0", "false": "0.0"}.get(key, key)


def _positions(wanted: Iterable[str], known: Sequence[str], key: Callable[[str], str]) -> list[int]:
    """Each wanted text's place: its exact match, else its only loose match, else -1."""
    exact = {text: position for position, text in enumerate(known)}
    loose = defaultdict(list)
    for position, text in enumerate(known):
        loose[key(text)].append(position)
    only = {folded: found[0] for folded, found in loose.items() if len(found) == 1}
    return [exact[text] if text in exact else only.get(key(text), -1) for text in wanted]


def match_names(wanted: Iterable[str], names: Sequence[str]) -> list[int]:
    return _positions(wanted, names, _name_key)


def match_labels(values: Iterable[Any], levels: Sequence[Any]) -> list[int]:
    return _positions(map(label_text, values), [label_text(level) for level in levels], _label_key)


def find_columns(wanted: Sequence[str], names: Sequence[str]) -> list[int]:
    """The position of every wanted column, or an error that names the first missing one."""
    positions = match_names(wanted, names)
    for name, position in zip(wanted, positions, strict=True):
        if position < 0 or (names[position] != name and positions.count(position) > 1):
            spare = [other for index, other in enumerate(names) if index not in positions]
            hint = suggestion(name, spare) if spare else ""
            raise InputError(f"There is no column {name!r}. {hint}".rstrip())
    return positions
