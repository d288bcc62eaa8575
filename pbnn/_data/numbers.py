"""Numbers as people write them: either decimal mark, grouped thousands, currency and per cent."""

import math
import re


def _pattern(mark: str, separators: str) -> re.Pattern[str]:
    gap = f"[{separators}]"
    grouped = rf"[1-9]\d{{0,2}}(?:{gap}\d{{3}})+|[1-9]\d?(?:{gap}\d\d)+{gap}\d{{3}}"
    digits = rf"(?:(?:{grouped}|\d+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    return re.compile(rf"[+-]?(?:{digits}(?:[eE][+-]?\d+)?|(?i:inf|infinity))")


_PATTERNS = {".": _pattern(".", ", '’"), ",": _pattern(",", ". '’")}
_CURRENCY = re.compile(r"^([+-]?)[$€£¥₹] ?| ?[$€£¥₹]$")


def parse_number(text: str, decimal: str) -> float:
    """The value of tidied text under one decimal mark, or NaN if it is no number."""
    text = text.replace("−", "-").replace("–", "-").removeprefix("'")
    factor = 1.0
    if text.startswith("(") and text.endswith(")"):  # accountants' minus sign
        text, factor = text[1:-1], -1.0
    elif text.endswith("-") and text[:1] not in "+-":
        text, factor = text[:-1], -1.0
    if text.endswith("%"):
        text, factor = text[:-1].rstrip(), factor / 100
    text = _CURRENCY.sub(lambda match: match.group(1) or "", text)
    if not _PATTERNS[decimal].fullmatch(text):
        return math.nan
    grouping = ",. '’".replace(decimal, "")
    return factor * float(text.translate(str.maketrans(decimal, ".", grouping)))
