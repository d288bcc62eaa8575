"""What stands beside a number in its cell: a unit, a currency or a footnote's mark."""

import math
import re
import unicodedata
from typing import NamedTuple

from pbnn._data.reading.spellings import CURRENCY_SIGN, as_duration, is_value, parse_number

_MAX_LENGTH = 50
_MARK = re.compile(
    r"^[*†‡]+ ?| ?(?:[*†‡§#ᵃᵇᶜᵈᵉ]+|\[(?:\d\d?|[a-fpr])\]|\([a-fpr]\))$|(?<=\d)(?<!\b10)[¹²³⁴]\)?$"
)
_MONEY = r"(?:US|[ACR]|NZ|HK)\$|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|NZD|SEK|NOK|DKK|PLN|BRL|Rs\.?"
_FIGURES = r"[+\-−–]?[.,]?\d(?:[\d.,'’ ]*\d)?(?:[eE][+-]?\d+)?"
_TERM = r"(?:[°℃‰]|[^\W\d_])++(?:\^?[-⁻]?[1-3¹²³])?\.?"
_UNIT_LAST = re.compile(rf"({_FIGURES}) ?(/?{_TERM}(?:[/·* ]\d*{_TERM}){{0,2}}|[\"″′])")
_UNIT_FIRST = re.compile(rf"({_MONEY}) ?({_FIGURES})")
# Other units are read too. These are the ones that speak for a unit where a label could stand.
_COMMON = (
    r"(?:[pnμumcdhkMG]?(?:m|g|s|[lL]|mol|Pa|bar|Hz|Wh?|J|cal|Ω|ohm|Sv|Gy)"
    r"|[nμumkMG](?:V|A|Ah|N|B|M|S|F|t)|[hdtk°%‰]|° ?[CFK]?|[$€£¥₹]"
    rf"|{_MONEY}|(?i:kg|km|lb|oz|ft|in|inch|inche|feet|yd|mi|mile|mph|kph|kn|knot|gal|psi|atm|rpm"
    r"|bpm|ppm|ppb|dB|ha|acre|sq ?ft|sec|second|min|minute|hr|hour|day|wk|week|mo|month|yr|year"
    r"|deg(?:ree)?[ _]?[CFK]?|celsius|kelvin|rad"
    r"|(?:kilo|centi|milli)?(?:met(?:er|re)|gram|lit(?:er|re))"
    r"|tonne|ton|volt|watt|mmHg|hp|cc|pc|pct|percent|IU|NTU|lux|Nm|kr)s?)"
)
_KNOWN = re.compile(rf"(?:1?/)?{_COMMON}(?:\^?[-−]?[1-3])?\.?(?:[/·* ].+)?")


class Measure(NamedTuple):
    """A cell's figures, apart from its unit and from any footnote's mark."""

    figures: str
    unit: str = ""
    is_marked: bool = False


def split(text: str) -> Measure | None:
    """A value apart from its unit and its mark. None if the text is no value, or has neither."""
    if len(text) > _MAX_LENGTH:
        return None
    bare = _MARK.sub("", text)
    is_marked = bare != text
    if is_marked and is_value(bare):
        return Measure(bare, currency(bare), True)
    if match := _UNIT_LAST.fullmatch(bare):
        figures, unit = match.groups()
    elif match := _UNIT_FIRST.fullmatch(bare):
        unit, figures = match.groups()
    else:
        return None
    return Measure(figures, unit, is_marked) if is_value(figures) else None


def currency(text: str) -> str:
    sign = CURRENCY_SIGN.search(text)
    return sign[0] if sign else ""


def is_currency(unit: str) -> bool:
    return bool(CURRENCY_SIGN.fullmatch(unit))


def is_known(unit: str) -> bool:
    return bool(_KNOWN.fullmatch(unicodedata.normalize("NFKC", unit)))


def key(unit: str) -> str:
    """The same for two spellings of one unit, such as `Years` and `year`, or `m²` and `m2`."""
    unit = unicodedata.normalize("NFKC", unit).replace(" ", "").replace("^", "").removesuffix(".")
    unit = re.sub(r"(?<=[a-zA-Z]{2})s$", "", unit)
    is_mega = unit.startswith("M") and len(unit) <= 3  # and so not milli
    return "M" + unit[1:].casefold() if is_mega else unit.casefold()


def meaning(text: str) -> tuple[float, str] | None:
    """The same for two spellings of one time, or of one amount with its unit."""
    figures, unit, _ = split(text) or Measure(text, currency(text))
    if time := as_duration(text):
        figures, unit = time, ""
    values = (parse_number(figures, mark) for mark in ".,")
    return next(((value, key(unit)) for value in values if not math.isnan(value)), None)
