"""Delimited text that is too long to hold: its bytes as lines, and its lines as grids."""

import io
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice, tee
from typing import BinaryIO, TypeVar

from pbnn import _limits
from pbnn._data.reading import aligned, binary, delimited, ragged
from pbnn._data.reading.layout import Grid, Layout, arrange
from pbnn._data.reading.lines import SAMPLE_LINES, Ends
from pbnn._data.reading.table import Options
from pbnn._errors import InputError

_FOOT_LINES = 50  # the fewest in a batch, so that the last has all the notes and totals
_STEP_LINES = 20  # between two looks at a batch's size
_MAX_LINE_LENGTH = 20_000_000
_Item = TypeVar("_Item")


class _Text:
    """The lines of a source. Its `start` shows their encoding."""

    def __init__(self, source: BinaryIO, start: bytes, encoding: str | None) -> None:
        # Whole characters: of two or four bytes each, or up to a line's end.
        end = len(start) // 4 * 4 if b"\0" in start else max(map(start.rfind, b"\r\n")) + 1
        self._encoding = encoding or delimited.encoding_of(start[: end or None])
        self._source, self.size = source, 0  # the characters so far

    def __iter__(self) -> Iterator[str]:
        number = 0
        try:
            text = io.TextIOWrapper(self._source, self._encoding)
            for number, line in enumerate(iter(partial(text.readline, _MAX_LINE_LENGTH), ""), 1):
                if len(line) == _MAX_LINE_LENGTH:
                    raise InputError(f"line {number} is too long for a row of a table.")
                if "\0" in line:
                    raise InputError(f"line {number} is not text. The file may be damaged.")
                self.size += len(line)
                yield line.strip("\ufeff\x1a")
        except UnicodeDecodeError as error:
            line_number = number + error.object[: error.start].count(b"\n") + 1
            raise InputError(
                f"line {line_number} is not in {self._encoding.replace('_', '-')}. Correct it, or "
                f"{delimited.REMEDY}."
            ) from None
        except (LookupError, UnicodeError) as error:
            raise InputError(
                f"it cannot be read with encoding {self._encoding!r}: {error}."
            ) from None


class LongText:
    """Iterating gives a grid for each batch, all in the layout that the first one has."""

    def __init__(self, source: BinaryIO, start: bytes, options: Options) -> None:
        self._text, self._options = _Text(source, start, options.encoding), options
        self.layout: Layout | None = None

    def __iter__(self) -> Iterator[Grid]:
        options, first = self._options, self._options.skip + 1
        source = islice(self._text, options.skip, None)
        head = self._batch(source, SAMPLE_LINES)
        if hint := delimited.hinted(head):
            separator, head, first = hint, head[1:], first + 1
        else:
            separator, is_sure = delimited.likeliest(head)
            if not is_sure and aligned.lines(head, first):
                yield self._printed(head, source)
                return
        text, written = tee(chain(head, source))
        lines = delimited.split(text, separator, first)
        body, mend = self._batch(lines, SAMPLE_LINES), None
        if body and not hint:
            mend = ragged.Mender(body, separator)
            ragged.mended(body, list(islice(written, body[-1][0] + 1 - first)), first, separator)
        del head, written  # or they would hold every line
        self.layout = layout = Layout(body, options.header, options.missing, separator)
        body, is_top = body[layout.end :], True
        while True:
            following = self._batch(lines, _FOOT_LINES)
            following = mend(following) if mend else following
            if len(following) < _FOOT_LINES:
                yield layout.grid(body + following, Ends(is_top, True))
                return
            yield layout.grid(body, Ends(is_top, False), following)
            body, is_top = following, False

    def _batch(self, source: Iterator[_Item], fewest: int) -> list[_Item]:
        end, found = self._text.size + _limits.BATCH_BYTES, list(islice(source, fewest))
        while self._text.size < end and len(found) < _limits.BATCH_ROWS:
            if not (more := list(islice(source, _STEP_LINES))):
                break
            found += more
        return found

    def _printed(self, lines: list[str], rest: Iterator[str]) -> Grid:
        """Where its columns lie is learnt from all over it, so it is read whole."""
        while more := self._batch(rest, 1):
            binary.check_size(self._text.size)
            lines += more
        found, separator = delimited.lines(
            "\n" * self._options.skip + "".join(lines), self._options.skip
        )
        return arrange(found, self._options.header, self._options.missing, separator)
