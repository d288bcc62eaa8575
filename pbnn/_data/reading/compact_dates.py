"""Dates written without separators, and how to tell them from numbers and identifiers."""

import re
from collections.abc import Sequence

_YEAR, _MONTH, _DAY = r"((?:18|19|20)\d\d)", r"(0[1-9]|1[0-2])", r"(0[1-9]|[12]\d|3[01])"
_TIME = r"(?:[T _-]?([01]\d|2[0-3])(?::?([0-5]\d)(?::?([0-5]\d(?:\.\d+)?))?)?(Z|[+-]\d\d:?\d\d)?)?"
# A writer that met a gap may have made the column floats, and added ".0".
_YEAR_FIRST = re.compile(rf"{_YEAR}{_MONTH}{_DAY}{_TIME}(?:\.0)?")
_YEAR_LAST = re.compile(rf"{_DAY}{_DAY}{_YEAR}")
_WHOLE_MONTH = re.compile(rf"{_YEAR}{_MONTH}(?:\.0)?")
_NAMES_A_DATE = re.compile(
    r"(?<![a-z])(?:date|day|time|month|period|dt|dob|born|when|tag|jour|fecha)(?![a-z])"
    r"|datum|datetime|timestamp|yyyy|ymd|(?<!up)(?<!candi)(?<!vali)(?<!man)date\b"
)
_NAMES_AN_IDENTIFIER = re.compile(
    r"(?<![a-z])(?:id|no|nr|num|number|code|key|serial|ref|sku|account|invoice|order)(?![a-z])|#"
)
_DIGITS = "%Y%m%d%H%M%S"


def spelt_out(text: str) -> str:
    """With separators, if the text can be such a date. Any other text passes unchanged."""
    if match := _YEAR_FIRST.fullmatch(text):
        year, month, day, hour, minute, second = (part or "00" for part in match.groups()[:6])
        return f"{year}-{month}-{day} {hour}:{minute}:{second}{match[7] or ''}"
    if match := _YEAR_LAST.fullmatch(text):
        return "/".join(match.groups())
    if match := _WHOLE_MONTH.fullmatch(text):
        return "-".join(match.groups())
    return text


def are_dates(texts: Sequence[str], name: str) -> bool:
    """Judges a column by its name and its distinct cells, of which a few may be mistyped."""
    if all(spelt_out(text) == text for text in texts[:3]):
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold()
    if _NAMES_A_DATE.search(words):
        return sum(spelt_out(text) != text for text in texts) > 0.7 * len(texts)
    if _NAMES_AN_IDENTIFIER.search(words):
        return False
    days = sorted(int(text[:8]) for text in texts if _YEAR_FIRST.fullmatch(text))
    if len(days) < len(texts):
        months = {day // 100 for day in days}
        return len(months) > 2 and len(days) >= 0.9 * len(texts)
    is_serial = days == list(range(days[0], days[0] + len(days)))
    return "T" in texts[0] or (len(days) > 2 and not is_serial)


def digit_format(text: str) -> str | None:
    """For `strftime` to write such a date again as the whole number that it also is."""
    digits = text.removesuffix(".0")
    is_year_first = _YEAR_FIRST.fullmatch(digits) or _WHOLE_MONTH.fullmatch(digits)
    return _DIGITS[: len(digits) - 2] if is_year_first and digits.isdecimal() else None
