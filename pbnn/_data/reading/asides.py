"""Lines that are no rows: titles, units, rules, repeated headers and notes.

The rule is one, wherever the line stands. A line is a row if anything ties it to the rows: a value
in a column of values, even a mistyped one, or a word that rows have. It is left out only if nothing
does, and it also reads as something else. A doubtful line stays, and its cells raise the error.
"""

import re
from collections.abc import Sequence

from pbnn._data.reading import units
from pbnn._data.reading.lines import Ends, Line, kind_of
from pbnn._data.reading.pattern import Pattern

TITLE, UNITS, RULE = "a title", "the columns' units or types", "a rule"
REPEAT, NOTE, COMMENT = "a repeat of the heading", "a note", "a comment"

_EDGE_LINES = 10  # at each end of the table, which are all looked at closely
_PLAIN = re.compile(r"[ $€£+-]*\d[\d.,:/ eET%+-]*")
_RULE = re.compile(r"(?=.*(?:[-=_*~─━═]{3}|:-|-:))[-=_*~+:| ─-╿]+|```\w* *")
_DASH = re.compile(r"[-–—]{1,2}")
_MISTYPED = re.compile(r"[<>~≤≥]|\W*\d(?!/)|\w[.,]\d+$")
_WIDTH = re.compile(r"\d+[sdn]")
_DESCRIPTION = re.compile(
    r"\[.*\]|\(.*\)|<\w+>|(?:x?10\^?\d+|1000) ?/?\D.*"
    r"|(?i:[ymdhs]{2,4}(?:[-/.: ][ymdhs]{2,4})+"  # the form of a date
    r"|units?|unitless|dimensionless|counts?|utc|avg|tot|smp|max|std"
    r"|u?int(?:eger)?\d*|float\d*|double|real|num(?:ber|eric)?|continuous|date(?:time)?)"
)
_NOTE = re.compile(
    r"[*†‡#©%(\[¹²³]|//|\w\) |[^\W\d][\w .]{0,30}(?::| =)(?: |$)|\d+ (?:rows?|records?)\b"
    r"|(?i:(?:foot)?notes?|sources?|page \d|end$|end of|eof|generated|exported|printed|copyright)\b"
)


def find(
    body: Sequence[Line], heading: Sequence[Line], pattern: Pattern, ends: Ends
) -> dict[int, str]:
    """What each such line of the body is, by position. `heading` is the lines above the body."""
    found: dict[int, str] = {}
    above = {_key(pattern.texts(cells)) for _, cells in heading}
    for at, (_, cells) in enumerate(body[:-1] if heading and ends.top else ()):
        texts = pattern.texts(cells)
        if is_rule(texts) and not _are_gaps(texts, pattern):
            found[at] = RULE
        elif describes_columns(texts, pattern):
            found[at] = UNITS
            above.add(_key(texts))
        elif not is_comment(texts, pattern):
            break
    end = _end_of_rows(body, pattern) if ends.foot else len(body)
    for at in _suspects(body, heading, pattern, ends):
        if at in found:
            continue
        texts = pattern.texts(body[at][1])
        is_apart = at >= end > 0 and (at - 1 in found or _follows_blank(body, at))
        if is_comment(texts, pattern):
            found[at] = COMMENT
        elif _key(texts) in above and _may_repeat(texts, pattern):
            found[at] = REPEAT
        elif is_rule(texts) and pattern.width > 1 and not _are_gaps(texts, pattern):
            found[at] = RULE
        elif _is_note(texts, pattern, is_last=at >= end > 0, is_apart=is_apart):
            found[at] = NOTE
    return found


def is_comment(texts: Sequence[str], pattern: Pattern) -> bool:
    is_row = pattern.has_width(texts) and pattern.is_plain_row(texts)
    is_label = 0 not in pattern.measured and pattern.has_seen(0, texts[0])
    return f"{texts[0]} ".startswith("# ") and not is_row and not is_label


def is_rule(texts: Sequence[str]) -> bool:
    return bool(_RULE.fullmatch(" ".join(texts)))


def is_unit(text: str) -> bool:
    return units.is_known(text) or bool(_DESCRIPTION.fullmatch(text))


def is_mistyped(text: str) -> bool:
    return bool(_MISTYPED.match(text)) and not is_unit(text) and len(text.split()) < 3


def is_prose(text: str) -> bool:
    return len(text.split()) > 2 or text.endswith(":")


def describes_columns(texts: Sequence[str], pattern: Pattern) -> bool:
    """Whether a line just below the names gives the columns' units, widths or types."""
    cells = {at: text for at, text in enumerate(texts) if text}
    if not cells or not pattern.measured:
        return False
    if all(map(_DASH.fullmatch, cells.values())):
        are_gaps = any(pattern.has_seen(at, text) for at in pattern.used for text in cells.values())
        return not are_gaps and not cells.keys().isdisjoint(pattern.measured)
    words = pattern.misfits(texts)
    if all(map(_WIDTH.fullmatch, cells.values())):
        return len(cells) > 1 and bool(words)
    # A one is the unit of a ratio.
    has_value = pattern.fits(["" if text == "1" else text for text in texts]) > 0
    if not words or has_value or any(map(is_mistyped, words)) or pattern.shares_a_word(texts):
        return False
    if pattern.fits(texts):
        return all(map(is_unit, words))
    lacks_a_cell = len(words) > 1 and not texts[pattern.used[0]]
    has_no_label = len(cells) == len(words) and ("word" in pattern.kinds or lacks_a_cell)
    return any(map(is_unit, words)) or len(set(words)) > 1 or has_no_label


def _is_note(texts: Sequence[str], pattern: Pattern, is_last: bool, is_apart: bool) -> bool:
    """`is_last`: no row follows. `is_apart`: nor does one come just before."""
    start, opening = next(((at, text) for at, text in enumerate(texts) if text), (0, ""))
    words, values = pattern.misfits(texts), pattern.fits(texts)
    is_ragged, is_shaped = not pattern.has_width(texts), pattern.is_shaped(texts)
    if kind_of(opening) == "gap" or (is_shaped and not words):
        return False
    is_among_values = start in pattern.measured
    labels = [] if is_among_values else pattern.labels(start)
    is_flagged = _is_flagged(" ".join(texts[start:]).strip(), labels)

    # A line that opens as a row does is a note only if it goes on as a sentence.
    if pattern.has_seen(start, opening) and not (is_flagged and is_among_values):
        return is_ragged and not values and len(words) > 1 and is_last
    # Notes have numbers too, as in "Page 1 of 2", but more words than numbers.
    if values and is_shaped:
        is_no_typo = is_among_values or is_apart or len(words) > 1
        return is_flagged and len(words) >= values and is_no_typo
    if values:
        is_wordy = len(words) > values and not is_mistyped(words[0])
        return (is_ragged and (is_flagged or is_wordy)) or opening.endswith(":")
    if is_flagged and (is_last or not is_shaped):
        return True
    if any(map(is_mistyped, words)) or pattern.shares_a_word(texts) or not pattern.measured:
        return is_ragged and is_last and (is_apart or is_prose(opening))
    if is_shaped:
        is_sentence = len(set(words)) > 1 or is_prose(opening)
        return is_last and is_sentence and (is_among_values or is_apart)

    # What is left may be a row of a label and gaps, unless it is longer than the labels are.
    longest_label = max((len(label.split()) for label in labels), default=0)
    extra_words = len(opening.split()) - longest_label
    if is_ragged:
        return is_apart or is_among_values or extra_words > 0 or len(words) > 1
    is_free_text = longest_label > 3
    return is_apart or (start == pattern.used[0] and extra_words > 1 and not is_free_text)


def _is_flagged(text: str, labels: Sequence[str]) -> bool:
    """Whether it opens as a note does, and as the labels of its column do not."""
    alike = sum(bool(_NOTE.match(label)) for label in labels)
    return bool(_NOTE.match(text)) and 4 * alike <= len(labels)


def _are_gaps(texts: Sequence[str], pattern: Pattern) -> bool:
    """Whether the line's dashes are what the rows write for a gap."""
    seen = (any(pattern.has_seen(at, text) for at in pattern.measured) for text in texts if text)
    return pattern.is_shaped(texts) and all(seen)


def _key(texts: Sequence[str]) -> tuple[str, ...]:
    return tuple(text.casefold() for text in texts if text)


def _may_repeat(texts: Sequence[str], pattern: Pattern) -> bool:
    """A lone label, or a line of numbers, may equal the header by chance."""
    has_word = any(kind_of(text) == "word" for text in texts)
    return has_word and (
        len(_key(texts)) > 1 or bool(pattern.misfits(texts)) or len(texts) != pattern.width
    )


def _follows_blank(body: Sequence[Line], at: int) -> bool:
    """In a file with an empty line after every row, one more says nothing."""
    steps = [body[one][0] - body[one - 1][0] for one in range(max(1, at - 1), at + 1)]
    return steps[-1] > max([1, *steps[:-1]])


def _end_of_rows(body: Sequence[Line], pattern: Pattern) -> int:
    for at in reversed(range(len(body))):
        texts = pattern.texts(body[at][1])
        has_values = pattern.fits(texts) > len(pattern.misfits(texts)) or not pattern.measured
        if has_values and pattern.is_shaped(texts):
            return at + 1
    return 0


def _suspects(
    body: Sequence[Line], heading: Sequence[Line], pattern: Pattern, ends: Ends
) -> list[int]:
    """A quick pass over every line, which spares those that are plainly rows a closer look."""

    def values_in(at: int) -> int:
        return sum(kind_of(text) != "gap" for text in pattern.labels(at))

    key = max(pattern.measured[:20] or pattern.used[-1:], key=values_in)
    cells = [cells[key] if len(cells) == pattern.width else "" for _, cells in body]
    if pattern.measured:
        odd = {cell for cell in set(cells) if not _PLAIN.fullmatch(str(cell))}
        odd = {cell for cell in odd if kind_of(str(cell).strip()) != pattern.kinds[key]}
    else:
        odd = {""}
    odd |= {cells[key] for _, cells in heading if key < len(cells)}
    edges = set(ends.edges(len(body), _EDGE_LINES))
    comments = {
        at for at, (_, cells) in enumerate(body) if type(cells[0]) is str and "#" in cells[0]
    }
    return sorted(edges | comments | {at for at, cell in enumerate(cells) if cell in odd})
