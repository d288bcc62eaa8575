"""Dates as people write them, with no guess about whether the day or the month comes first."""

import re
from collections.abc import Sequence

import pandas as pd

from pbnn._errors import InputError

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


def looks_like_date(text: str) -> bool:
    return bool(_UNAMBIGUOUS.fullmatch(text) or _YEAR_LAST.fullmatch(text))


def parse_dates(texts: Sequence[str], name: str, dayfirst: bool | None) -> pd.DatetimeIndex:
    """Times in UTC without a zone, and NaT for any text that is no date."""
    year_last = [_YEAR_LAST.fullmatch(text) for text in texts]
    if dayfirst is None:
        dayfirst = _order([match for match in year_last if match], name)
    spelt = [
        _year_first(match, dayfirst) if match else text if looks_like_date(text) else None
        for text, match in zip(texts, year_last, strict=True)
    ]
    times = pd.to_datetime(spelt, format="mixed", errors="coerce", utc=True)
    return times.tz_localize(None).as_unit("us")


def _order(matches: Sequence[re.Match[str]], name: str) -> bool:
    day_first = sum(int(match[1]) > 12 for match in matches)
    month_first = sum(int(match[3]) > 12 for match in matches)
    if day_first or month_first:
        return day_first >= month_first  # dates in the other order then fail to parse
    for match in matches:
        if int(match[1]) != int(match[3]):
            raise InputError(
                f"Column {name!r} has dates such as {match[0]!r}, where either the day or the "
                "month may come first. Give --dayfirst or --monthfirst "
                "(read_table: dayfirst=True or False)."
            )
    return True


def _year_first(match: re.Match[str], dayfirst: bool) -> str | None:
    day, month = (match[1], match[3]) if dayfirst else (match[3], match[1])
    year = int(match[4])
    if len(match[4]) == 2:
        year += 2000 if year < 69 else 1900  # POSIX's rule
    return f"{year:04}-{month:0>2}-{day:0>2}{match[5]}" if int(month) <= 12 else None
