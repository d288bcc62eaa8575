"""Gaps, numbers, durations and dates, as people write them."""

import math
import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from numbers import Real
from typing import Any

import pandas as pd

from pbnn._errors import InputError

GAPS = frozenset(
    {"", "na", "n/a", "n.a.", "n.a", "nan", "nat", "null", "<na>", "#n/a", "#na", "?", "\\n"}
    | {"#null!", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "(blank)"}
    | {"-", "--", "---", "–", "—", ".", ".."}
)
NO_VALUE = GAPS | {"none", "nil", "missing", "unknown", "nd", "n/d"}  # but fair labels among words
_NUMBER = (
    r"[+-]?(?:(?:(?:[1-9]\d{0,2}(?:G\d{3})+|[1-9]\d?(?:G\d\d)+G\d{3}|\d+)(?:M\d*)?|M\d+)"
    r"(?:[eE][+-]?\d+)?|(?i:inf|infinity))"
)
_GROUPING = {".": ", '’", ",": ". '’"}  # by decimal mark; G and M above stand for the two
_NUMBERS = {
    mark: re.compile(_NUMBER.replace("G", f"[{grouping}]").replace("M", f"[{mark}]"))
    for mark, grouping in _GROUPING.items()
}
CURRENCY_SIGNS = "$€£¥₹"
CURRENCY_SIGN = re.compile(f"[{CURRENCY_SIGNS}]")
_CURRENCY = re.compile(rf"^([+-]?){CURRENCY_SIGN.pattern} ?| ?{CURRENCY_SIGN.pattern}$")
DURATION = re.compile(r"(?:(-?\d+) days?,? \+?)?(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_CLOCK = re.compile(r"([01]?\d|2[0-4]):([0-5]\d)")
_HALF_DAY = re.compile(
    r"(0?[1-9]|1[0-2])(?::([0-5]\d))?(?::([0-5]\d))? ?([ap])\.?m\.?", re.IGNORECASE
)
_STOPWATCH = re.compile(r"([0-5]?\d):([0-5]\d\.\d+)")
_TIME = (
    r"(?:[T ,]+\d{1,2}:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[+-]\d\d:?\d\d))?)?"
)
_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?"
    r"|sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"\d{1,2}(?:st|nd|rd|th)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_UNAMBIGUOUS = re.compile(
    rf"(?:\d{{4}}([-/.])\d{{1,2}}\1\d{{1,2}}|[12]\d{{3}}-(?:0\d|1[0-2])"
    rf"|{_WEEKDAY}{_DAY}[-. ]+{_MONTH}[-, ]+(?:\d\d){{1,2}}"
    rf"|{_WEEKDAY}{_MONTH}[- ](?:{_DAY},? )?\d{{4}}){_TIME}",
    re.IGNORECASE,
)
# The look-ahead keeps version numbers, such as 1.2.10, from being dates.
_YEAR_LAST = re.compile(
    rf"(?!\d+\.\d\.\d\d$|\d\.\d+\.\d\d$)(\d{{1,2}})([-/.])(\d{{1,2}})\2((?:\d\d){{1,2}})({_TIME})",
    re.IGNORECASE,
)


def parse_number(text: str, decimal: str) -> float:
    """The value of tidied text under one decimal mark, or NaN. A duration is its seconds."""
    if parts := DURATION.fullmatch(text):
        days, hours, minutes, seconds = map(float, parts.groups(0))
        return ((24 * days + hours) * 60 + minutes) * 60 + seconds
    text = text.replace("−", "-").replace("–", "-").replace("．", ".")
    text, factor = text.removeprefix("'"), 1.0
    if negative := re.fullmatch(r"\((.*)\)|([^+-].*)-", text):  # as accountants write it
        text, factor = negative[1] or negative[2] or "", -1.0
    if text.endswith("%"):
        text, factor = text[:-1].rstrip(), factor / 100
    if not _NUMBERS[decimal].fullmatch(text := _CURRENCY.sub(r"\1", text)):
        return math.nan
    return factor * float(text.translate(str.maketrans(decimal, ".", _GROUPING[decimal])))


def cell_number(cell: Any, text: str, decimal: str) -> float:
    """As `parse_number`, but a cell that is a number already is never parsed."""
    if type(cell) is not str and isinstance(cell, Real | Decimal) and type(cell) is not bool:
        return float(cell)
    try:  # `float` reads most cells, ten times faster than the pattern
        return float(text) if decimal == "." and "_" not in text else parse_number(text, decimal)
    except ValueError:
        return parse_number(text, decimal)


def as_duration(text: str) -> str | None:
    """A time such as 8:00, 8 pm or 2:35.4 as h:mm:ss."""
    if match := _CLOCK.fullmatch(text):
        return f"{match[0]}:00"
    if match := _HALF_DAY.fullmatch(text):
        hour = int(match[1]) % 12 + 12 * (match[4] in "pP")
        return f"{hour}:{match[2] or '00'}:{match[3] or '00'}"
    if match := _STOPWATCH.fullmatch(text):
        return f"0:{match[1]:0>2}:{match[2]}"
    return None


def looks_like_date(text: str) -> bool:
    return bool(_UNAMBIGUOUS.fullmatch(text) or _YEAR_LAST.fullmatch(text))


def is_value(text: str) -> bool:
    """Whether tidied text is a number or a date, as opposed to a word."""
    return looks_like_date(text) or any(not math.isnan(parse_number(text, mark)) for mark in ".,")


def date_order(texts: Iterable[str]) -> tuple[bool | None, str]:
    """Whether the day comes first, if any date shows it, and a date for which that matters."""
    return _order([match for text in texts if (match := _YEAR_LAST.fullmatch(text))])


def _order(year_last: list[re.Match[str]]) -> tuple[bool | None, str]:
    days, months = (sum(int(match[at]) > 12 for match in year_last) for at in (1, 3))
    unclear = next((match[0] for match in year_last if int(match[1]) != int(match[3])), "")
    return days >= months if days + months else None, unclear


def parse_dates(texts: Sequence[str], name: str, dayfirst: bool | None) -> pd.DatetimeIndex:
    """Times in UTC without a zone, and NaT for any text that is no date."""
    year_last = [match for text in texts if (match := _YEAR_LAST.fullmatch(text))]
    found, unclear = _order(year_last)
    if (dayfirst := found if dayfirst is None else dayfirst) is None and unclear:
        raise InputError(
            f"Column {name!r} has dates such as {unclear!r}, where either the day or the month "
            "may come first. Give --dayfirst or --monthfirst (read_table: dayfirst=)."
        )
    spelt = {text: text for text in texts if _UNAMBIGUOUS.fullmatch(text)}
    for match in year_last:  # those in the other order then fail to parse
        day, month = match.group(1, 3) if dayfirst else match.group(3, 1)
        year = match[4] if match[4][2:] else ("19" if match[4] >= "69" else "20") + match[4]
        spelt[match[0]] = f"{year}-{month:0>2}-{day:0>2}{match[5]}" * (int(month) <= 12)
    times = pd.to_datetime([*map(spelt.get, texts)], format="mixed", errors="coerce", utc=True)
    return times.tz_localize(None).as_unit("us")
