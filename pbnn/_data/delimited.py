"""From a text file's bytes to lines of cells: its encoding, its separator and its quoting."""

import codecs
import csv
import io
import re
from collections import Counter
from itertools import chain, islice

from pbnn._data.cells import is_value
from pbnn._data.layout import SAMPLE_LINES, Line
from pbnn._errors import InputError

_END = "\x01"  # a last line that no decoded text holds, which an open quotation would swallow
_BYTE_ORDER_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}


def decode(content: bytes) -> str:
    marked = [name for mark, name in _BYTE_ORDER_MARKS.items() if content.startswith(mark)]
    head = content[:2000]
    if not marked and head.count(0) > len(head) / 4:
        marked = ["utf-16-le" if head[1::2].count(0) > head[::2].count(0) else "utf-16-be"]
    for encoding in marked[:1] or ["utf-8-sig", "cp1252"]:
        try:
            text = content.decode(encoding).lstrip("\ufeff").rstrip("\x1a")
        except UnicodeDecodeError:
            continue
        if not re.search("[\x00-\x08]", text):
            return text
    raise InputError("this is not a text table, an xlsx workbook or a Parquet file.")


def split_lines(text: str) -> tuple[list[Line], str]:
    """The non-empty lines, and the delimiter that gives the most of them one width."""
    if declared := re.match(r'"?sep=(.)"?(?:\r\n|\r|\n)', text, re.IGNORECASE):  # Excel's hint
        return _split("\n" + text[declared.end() :], declared[1]), declared[1]
    sample = "".join(islice(io.StringIO(text, newline=None), SAMPLE_LINES))
    # The first of equals wins: a comma that also fits may be a decimal mark.
    scores = {delimiter: _regularity(sample, delimiter) for delimiter in "\t;|, "}
    scores[" "] *= _trust_in_spaces(sample) if scores[" "] > 0.8 else 0
    delimiter = max(scores, key=scores.__getitem__)
    if scores[delimiter] == 0:
        delimiter = "\t"  # one column
    return _split(text, delimiter), delimiter


def _trust_in_spaces(sample: str) -> float:
    """Spaces also separate the words of one column's labels and the parts of its times."""
    last = sample.strip().splitlines()[-1].strip()
    values = [is_value(cell) and not cell.endswith(",") for cell in last.split()]
    return 0 if is_value(last) else 0.995 if all(values) else 0.5 * any(values)


def _regularity(sample: str, delimiter: str) -> float:
    lines = _split(sample, delimiter, strict=False)
    if not lines:
        return 0
    widths = [len(cells) for _, cells in lines]
    width, count = Counter(reversed(widths)).most_common(1)[0]
    start = next(
        index for index, found in enumerate(widths) if found >= max(2, width - 1) or found == width
    )
    is_one_column = start > 0 and all(is_value(delimiter.join(cells)) for _, cells in lines[start:])
    if width == 1 or (is_one_column and delimiter == ","):
        return 0
    # A delimiter that misses the header is likelier to be part of the values.
    return count / len(lines) - (0.01 if start else 0)


def _split(text: str, delimiter: str, strict: bool = True) -> list[Line]:
    source = io.StringIO(text, newline=None)
    if delimiter == " ":
        lines = [(number, _words(line)) for number, line in enumerate(source, 1)]
        return [line for line in lines if line[1]]
    reader = csv.reader(chain(source, [_END]), delimiter=delimiter, skipinitialspace=True)
    lines, start = [], 1
    try:
        for cells in reader:
            if cells == [_END]:
                break
            if strict and cells and cells[-1].endswith(_END):
                raise InputError(f"line {start} opens a quotation that is never closed.")
            # A lone empty cell is how a one-column file writes a gap.
            if (cells == [""] and lines and len(lines[-1][1]) == 1) or any(
                cell.strip() for cell in cells
            ):
                lines.append((start, cells))
            # A stray quote swallows whole rows, with their separators, into one cell.
            if strict and reader.line_num > start and _holds_rows(cells, lines, delimiter):
                raise InputError(f"line {start} opens a quotation that runs over other rows.")
            start = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(
                f"line {start} cannot be read: {error}. Is a quote unclosed?"
            ) from None
    return lines


def _holds_rows(cells: list[str], lines: list[Line], delimiter: str) -> bool:
    separators = max((len(above) for _, above in lines[-2:-1]), default=0) - 1
    inner_lines = [line for cell in cells for line in cell.split("\n")[1:]]
    return separators > 1 and any(line.count(delimiter) == separators for line in inner_lines)


def _words(line: str) -> list[str]:
    if '"' not in line:
        return line.split()
    return [word.strip('"') for word in re.findall(r'"[^"]*"|\S+', line)]
