"""Delimited text that is too long to hold: its bytes as lines, and its lines as grids."""

import codecs
import io
from collections.abc import Callable, Iterator
from itertools import chain, islice, tee
from typing import TypeVar

from pbnn import _limits
from pbnn._data.reading import aligned, binary, delimited, ragged
from pbnn._data.reading.layout import Grid, Layout, arrange
from pbnn._data.reading.lines import SAMPLE_LINES, Ends
from pbnn._data.reading.table import Options
from pbnn._errors import InputError

_BLOCKS_PER_BATCH = 8
_FOOT_LINES = 50  # the fewest in a batch, so that the last has all the notes and totals
_STEP_LINES = 20  # between two looks at a batch's size
_MAX_LINE_LENGTH = 20_000_000
_NOT_TEXT = [chr(code) for code in range(9)]
_Item = TypeVar("_Item")


class _Text:
    """The lines of text that `read` gives as bytes."""

    def __init__(self, read: Callable[[int], bytes], encoding: str | None) -> None:
        self._read, self._encoding = read, encoding
        self.size = 0  # the bytes so far
        self._lines = 0

    def __iter__(self) -> Iterator[str]:
        newlines, rest = io.IncrementalNewlineDecoder(None, translate=True), ""
        for at, text in enumerate(self._decoded()):
            text = rest + newlines.decode(text if at else text.lstrip("\ufeff"))
            if self._encoding is None and (found := [one for one in _NOT_TEXT if one in text]):
                line = self._lines + text.count("\n", 0, min(map(text.index, found))) + 1
                raise InputError(f"line {line} is not text. The file may be damaged.")
            *lines, rest = text.split("\n")
            self._lines += len(lines)
            yield from [f"{line}\n" for line in lines]
            if len(rest) > _MAX_LINE_LENGTH:
                raise InputError(f"line {self._lines + 1} is too long for a row of a table.")
        if rest := (rest + newlines.decode("", final=True)).rstrip("\x1a"):
            yield rest

    def _blocks(self) -> Iterator[bytes]:
        """Each ends with a whole character, whatever the encoding, so it can be judged alone."""
        while block := self._read(_limits.BATCH_BYTES // _BLOCKS_PER_BATCH // 4 * 4):
            parts = [block]
            while not parts[-1][-2:].isascii() and len(parts) < len(block):
                parts.append(self._read(4))
            self.size += len(block := b"".join(parts))
            yield block

    def _decoded(self) -> Iterator[str]:
        """Until a byte is not ASCII, the text may be in UTF-8 or in Windows-1252."""
        encoding, decoder = self._encoding, None
        for block in chain(self._blocks(), [b""]):
            is_first = self.size == len(block)
            if encoding is None and block.isascii() and not (is_first and b"\0" in block):
                yield block.decode()
                continue
            # A later block may have no line's end of its own, by which text is known.
            encoding = encoding or delimited.encoding_of(block if is_first else b"\n" + block)
            try:
                decoder = decoder or codecs.getincrementaldecoder(encoding)()
                yield decoder.decode(block, final=not block)
            except UnicodeDecodeError as error:
                line = self._lines + self._breaks(error, encoding) + 1
                raise InputError(
                    f"line {line} is not in {encoding.replace('_', '-')}. Correct it, or "
                    f"{delimited.REMEDY}."
                ) from None
            except (LookupError, TypeError, ValueError) as error:
                raise InputError(
                    f"it cannot be read with encoding {encoding!r}: {error}."
                ) from None

    @staticmethod
    def _breaks(error: UnicodeDecodeError, encoding: str) -> int:
        """The lines that end in the block before the fault."""
        text = error.object[: error.start].decode(encoding, "replace")
        return text.count("\n") + text.count("\r") - text.count("\r\n")


class LongText:
    """Iterating gives a grid for each batch, all in the layout that the first one has."""

    def __init__(self, read: Callable[[int], bytes], options: Options) -> None:
        self._text, self._options = _Text(read, options.encoding), options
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
