"""From a text file's bytes to lines of cells."""

import csv
import io
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice

from charset_normalizer import from_bytes

from pbnn._data.reading import aligned, ragged
from pbnn._data.reading.lines import SAMPLE_LINES, VALUES, Line, count_values, kind_of
from pbnn._data.reading.spellings import is_value
from pbnn._errors import InputError, warn

# In order of preference: a table has too little prose for the library to rank them.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "utf_16_le", "utf_16_be"]
_TEXT = re.compile(r"(?=.*?[\r\n]|[ -~]*\Z)[^\x00-\x08]*+", re.DOTALL)
REMEDY = "give --encoding (read_table: encoding=), such as cp1252, cp1250 or shift_jis"
_END = "\x01"  # a last line that no text holds, which an open quotation would swallow
_FIGURE = re.compile(r"\d")
_NUMBER = re.compile(r" *[+-]?\d[\d.,]* *")
_WORDS = {" ": re.compile(r'"[^"]*"|\S+'), "  ": re.compile(r'"[^"]*"|\S+(?: \S+)*')}


def decode(content: bytes, encoding: str | None) -> str:
    encoding = encoding_of(content) if encoding is None else encoding
    try:
        return content.decode(encoding)
    except (LookupError, TypeError, ValueError) as error:
        raise InputError(f"it cannot be read with encoding {encoding!r}: {error}.") from None


def encoding_of(content: bytes) -> str:
    matches = from_bytes(content, threshold=math.inf, cp_isolation=_ENCODINGS)
    if not (texts := [match for match in matches if _TEXT.fullmatch(str(match))]):
        raise InputError(f"this is not a text table, a workbook or Parquet. If text, {REMEDY}.")
    best = min(texts, key=lambda match: _ENCODINGS.index(match.encoding))
    if best.encoding == "cp1252" and (word := re.search(r"\w*[^\x00-\x7f]\w*", str(best))):
        warn(f"The file is read as Windows-1252. If {word[0][:40]!r} is garbled, {REMEDY}.")
    return best.encoding


def lines(text: str, skip: int) -> tuple[list[Line], str]:
    """The non-empty lines, and their separator, which is empty for a printed table."""
    rest = list(io.StringIO(text.lstrip("\ufeff").rstrip("\x1a"), newline=None))[skip:]
    if hint := hinted(rest):
        return list(split(rest[1:], hint, skip + 2)), hint
    separator, is_sure = likeliest(rest)
    if not is_sure and (found := aligned.lines(rest, skip + 1)):
        return found, ""
    found = list(split(rest, separator, skip + 1))
    return ragged.mended(found, rest, skip + 1, separator), separator


def hinted(source: list[str]) -> str:
    """The separator that Excel names in a first line, if it does."""
    hint = re.fullmatch(r'(?i)"?sep=([^"\n])"?\n', "".join(source[:1]))
    return hint[1] if hint else ""


def likeliest(source: list[str]) -> tuple[str, bool]:
    """The separator that gives the most lines one width, and whether it rules out alignment."""
    sample = list(islice((line for line in source if not line.startswith("# ")), SAMPLE_LINES))
    # The first of equals wins, since a comma that also fits may be a decimal mark.
    fitness = {one: _fitness(sample, one) for one in [*"\t;|,", *_WORDS]}
    separator = max(fitness, key=fitness.__getitem__)
    return separator, separator not in _WORDS and fitness[separator] > 0.5


def _fitness(sample: list[str], separator: str) -> float:
    """About the share of the table's lines to which the separator gives one width."""
    found = list(split(sample, separator, 0, strict=False)) or [(0, [""])]
    # Titles and notes have no say, where figures tell the rows from them.
    body = [(at, cells) for at, cells in found if _FIGURE.search("".join(cells))]
    body = body if 4 * len(body) >= len(found) else found
    votes = Counter[int]()
    for _, cells in reversed(body):
        votes[len(cells)] += 1 + sum(bool(_NUMBER.fullmatch(cell)) for cell in cells[:20])
    width = max(votes, key=votes.__getitem__)
    rows = [(at, cells) for at, cells in body if len(cells) == width]
    above = [cells for at, cells in found if at < rows[0][0]]
    is_headed = not above or any(len(cells) >= max(2, width - 1) for cells in above)
    is_one_column = not is_headed and all(is_value(",".join(cells)) for _, cells in rows)
    if width == 1 or (is_one_column and separator == ","):
        return 0
    # A separator that misses the header is likelier to be part of the values.
    is_exact = not above or any(len(cells) == width for cells in above)
    share = len(rows) / len(body) - 0.01 * (not is_headed)
    if separator not in _WORDS:
        return share
    # Spaces also part the words of one column's labels, and a date from its time.
    row = rows[len(rows) // 2][1]
    values = sum(kind_of(cell) in VALUES and not cell.endswith(",") for cell in row)
    values = values or '"' in sample[0]
    trust = 0.995 if values == width else 0.98 if values > 1 else values * is_headed * is_exact / 2
    # Numbers at the end of every line are columns, though labels with spaces make them ragged.
    is_table = width > 2 and all(count_values(cells[-2:]) == 2 for _, cells in body[1:])
    is_regular = share > (0.8 if separator == " " and values < 2 else 0.5) or is_table
    trust *= 1.001 if is_exact and '"' not in sample[0] else 1
    is_one_value = kind_of(" ".join(row)) in VALUES and not (above and is_exact)
    return share * trust * is_regular * (not is_one_value)


def split(source: Iterable[str], separator: str, first: int, strict: bool = True) -> Iterator[Line]:
    """The non-empty lines, as they are asked for. That numbered `first` begins the source."""
    if separator in _WORDS:
        words = ([word.strip('"') for word in _WORDS[separator].findall(one)] for one in source)
        yield from (line for line in enumerate(words, first) if line[1])
        return
    reader = csv.reader(chain(source, [_END]), delimiter=separator, skipinitialspace=True)
    start, width = first, 0
    try:
        for cells in reader:
            end = reader.line_num + first
            if strict and end > start + 1 and _swallows_rows(cells, separator, width):
                raise csv.Error("it runs over other rows")
            # A lone empty cell is how a one-column file writes a gap.
            if cells != [_END] and (any(map(str.strip, cells)) or (cells == [""] and width == 1)):
                width = len(cells)
                yield start, cells
            start = end
    except csv.Error as error:
        if strict:
            raise InputError(f"line {start} opens a quotation that is unclosed: {error}.") from None


def _swallows_rows(cells: list[str], separator: str, width: int) -> bool:
    inner = (line for cell in cells for line in cell.split("\n")[1:])
    return any(line == _END or (width > 2 and line.count(separator) == width - 1) for line in inner)
