"""Which of the lines above the rows names the columns."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from pbnn._data.reading import asides
from pbnn._data.reading.lines import SAMPLE_LINES, Line, count_values, filled, kind_of, tidied
from pbnn._data.reading.pattern import Pattern
from pbnn._data.reading.spellings import looks_like_date, parse_number
from pbnn._errors import warn

_MAX_HEADING_LINES = 5 * SAMPLE_LINES


class Header(NamedTuple):
    """The columns' names, if a file has any, and the lines that hold them."""

    names: list[str] | None
    start: int  # the position of its first line
    end: int  # and of the first line of the body


def find(lines: Sequence[Line], pattern: Pattern, header: bool | None, is_spaced: bool) -> Header:
    """`header` is the user's word on whether there is one. `is_spaced`: spaces part the cells."""
    top = _down_to_first_row(lines, pattern)
    if found := _in_comment(top, pattern):
        return found if header is not False else Header(None, found.end, found.end)
    at = _best_line(top, [number for number, _ in lines[: len(top) + 1]], pattern, is_spaced)
    if at is None:
        at = next((at for at, texts in enumerate(top) if _may_be_row(texts, pattern)), len(top) - 1)
        below = [pattern.texts(cells) for _, cells in lines[at + 1 : at + 21]]
        if header is None and not (header := _are_names(top[at], below, pattern)):
            warn(
                f"Line {lines[at][0]} holds values, not names, so the columns are called column_1, "
                "column_2, ... Give --header or --no-header (read_table: header=) to settle it."
            )
    if header is False:
        return Header(None, at, at)
    written = [tidied(cells) for _, cells in lines[: len(top)]]
    return _with_neighbours(written, at, pattern)


def _down_to_first_row(lines: Sequence[Line], pattern: Pattern) -> list[list[str]]:
    top = []
    for _, cells in lines[: _MAX_HEADING_LINES if pattern.measured else SAMPLE_LINES]:
        top.append(texts := pattern.texts(cells))
        is_setting = texts[0].endswith(":") or texts[0].startswith("# ")
        if pattern.has_width(texts) and pattern.is_plain_row(texts) and not is_setting:
            break
    return top


def _in_comment(top: list[list[str]], pattern: Pattern) -> Header | None:
    """NumPy writes the names, like any remark, behind "# ". This takes the mark off them."""
    *above, row = top
    if not above or not pattern.is_plain_row(row):
        return None
    if not all(f"{texts[0]} ".startswith("# ") for texts in above):
        return None
    names = list(above[-1])
    if names[: -len(row)] == ["#"]:
        del names[0]
    else:
        names[0] = re.sub(r"^# (?=\S+$)", "", names[0])
    names = [name.removesuffix(",") for name in names]
    return Header(names, len(above) - 1, len(above)) if len(names) == len(row) else None


def _best_line(
    top: list[list[str]], numbers: list[int], pattern: Pattern, is_spaced: bool
) -> int | None:
    """The first line that could name the columns, unless a later one is clearly better."""
    candidates = [at for at, texts in enumerate(top) if _could_name(texts, pattern)]
    if not candidates:
        return None
    best = candidates[0]
    for at in candidates[1:]:
        steps = [after - before for before, after in pairwise(numbers[at - 1 : at + 2])]
        opens_block = steps[0] > 1 and steps[1:] == [1]
        if _is_better(top[at], top[best], pattern, is_spaced, opens_block):
            best = at
    return best


def _is_better(
    later: list[str], earlier: list[str], pattern: Pattern, is_spaced: bool, opens_block: bool
) -> bool:
    """`opens_block`: the later line has an empty line above it, and none below."""
    if pattern.has_width(later) != pattern.has_width(earlier):
        return pattern.has_width(later) and not (pattern.measured and pattern.shares_a_word(later))
    if not pattern.measured or pattern.shares_a_word(later) or _are_units(later):
        return False
    words = pattern.misfits(later)
    if more := len(words) - len(pattern.misfits(earlier)):
        return more > 0
    # A line of different words is no row, so it is the names or else it describes them.
    is_words = len(set(words)) > 1 and filled(later) >= filled(earlier)
    is_title = any(map(asides.is_prose, earlier)) or (is_spaced and _is_title(earlier, later))
    # A logger's line of settings has numbers in it, and need not end where the columns do.
    is_settings = count_values(earlier) > 0 and filled(earlier) > len(pattern.used)
    return opens_block or (is_words and is_title) or (len(set(words)) > 1 and is_settings)


def _is_title(words: list[str], below: list[str]) -> bool:
    """Of a line that happens to have one word for each column."""
    is_sentence = any(map(str.islower, words[1:])) or not any(map(asides.is_unit, below))
    return words[0].istitle() and is_sentence


def _could_name(texts: list[str], pattern: Pattern) -> bool:
    is_comment = texts[0].startswith("#") and not pattern.has_width(texts)
    if is_comment or asides.is_rule(texts) or not any(texts):
        return False
    words = pattern.misfits(texts)
    is_row = pattern.fits(texts) > 0 and all(map(asides.is_mistyped, words))
    if pattern.measured and (is_row or not words):
        return False
    # An index has no names, so the columns before the first name do not count.
    first = next(at for at, text in enumerate(texts) if text)
    columns = sum(at >= first for at in pattern.used)
    is_setting = texts[first].endswith(":") and filled(texts) < columns
    needed = max(min(2, columns), min(columns - 1, 0.7 * columns))
    return filled(texts) >= needed and not is_setting


def _are_units(texts: list[str]) -> bool:
    words = [text for text in texts if kind_of(text) != "gap"]
    return 2 * sum(map(asides.is_unit, words)) > len(words) or all(map(asides.is_mistyped, words))


def _may_be_row(texts: list[str], pattern: Pattern) -> bool:
    if asides.is_comment(texts, pattern) or asides.is_rule(texts) or texts[0].endswith(":"):
        return False
    if count_values(texts) == filled(texts) >= max(2, pattern.usual_fill - 1):
        return True
    is_words = len(pattern.misfits(texts)) > pattern.fits(texts)
    has_gaps = any(text and kind_of(text) == "gap" for text in texts)
    is_tied = count_values(texts[:1]) or pattern.shares_a_word(texts) or has_gaps
    return pattern.is_shaped(texts) or (pattern.has_width(texts) and bool(is_tied) and not is_words)


def _are_names(first: list[str], below: list[list[str]], pattern: Pattern) -> bool:
    """Whether a line with no word above any column of values is a header all the same."""
    named = [text for text in first if text]
    if len(first) > 2 and named == [*map(str, range(len(named)))]:
        return True  # the names that pandas gives an array's columns
    below = [texts for texts in below if pattern.is_shaped(texts) and pattern.fits(texts)]
    over = [at for at in pattern.measured if at < len(first) and first[at]]
    if not over or not below:
        return not count_values(first) or not all(count_values([text]) for text in named)
    if len(over) > 1 and all(_is_period(first[at]) and not _is_period(below[0][at]) for at in over):
        return True
    # Wavelengths or doses rise from left to right, and are far from what was measured at them.
    levels = [parse_number(first[at], ".") for at in over]
    columns = [[parse_number(texts[at], ".") for texts in below] for at in over]
    is_rising = all(before < after for before, after in pairwise(levels))
    return min(len(over), len(below)) > 2 and is_rising and all(map(_is_far, levels, columns))


def _is_period(text: str) -> bool:
    return looks_like_date(text) or bool(re.fullmatch(r"(19|20)\d\d", text))


def _is_far(value: float, column: list[float]) -> bool:
    low, high = min(column), max(column)
    return abs(value - (low + high) / 2) > 3 * (high - low) > 0


def _with_neighbours(top: list[list[str]], at: int, pattern: Pattern) -> Header:
    """The names, with those of an index on the next line, or of groups of columns above."""
    names, start, end = top[at], at, at + 1
    if _has_repeats(names):
        if end < len(top) - 1 and not _are_units(top[end]) and _tells_apart(names, top[end]):
            names, end = _joined(names, top[end]), end + 1
        elif start > 0 and _tells_apart(top[start - 1], names):
            names, start = _joined(top[start - 1], names), start - 1
    if end < len(top) - 1 and pattern.measured and _names_an_index(top[end], names, pattern):
        names = [*(text for text in top[end] if text), *names[filled(top[end]) :]]
        end += 1
    return Header(names, start, end)


def _has_repeats(names: list[str]) -> bool:
    return len(set(filter(None, names))) < filled(names)


def _joined(groups: list[str], names: list[str]) -> list[str]:
    """A group's name stands above the first of its columns, or above each."""
    spread = groups[:1]
    for group in groups[1:]:
        spread.append(group or spread[-1])
    pairs = zip(spread, names, strict=True)
    return [
        name if group == name or not name else f"{group} {name}".strip() for group, name in pairs
    ]


def _tells_apart(groups: list[str], names: list[str]) -> bool:
    return len(groups) == len(names) and not _has_repeats(_joined(groups, names))


def _names_an_index(texts: list[str], names: list[str], pattern: Pattern) -> bool:
    levels = filled(texts)
    is_leading = 0 < levels < len(names) and all(texts[:levels]) and not any(names[:levels])
    are_words = not (count_values(texts) or asides.is_rule(texts))
    return is_leading and are_words and not pattern.shares_a_word(texts)
