"""A file or standard input as bytes, unpacked if it is gzip."""

import gzip
import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, BinaryIO, cast

from pbnn import _limits
from pbnn._data.reading import binary
from pbnn._files import FilePath, reading
from pbnn._settings import located

_GZIP = b"\x1f\x8b"


def place_of(path: FilePath) -> FilePath:
    return "standard input" if path == "-" else path


@contextmanager
def opened(path: FilePath) -> Iterator["Source"]:
    """Any `InputError` inside is given the file's name."""
    stream = nullcontext(sys.stdin.buffer) if path == "-" else reading(path)
    with stream as file, located(place_of(path)):
        yield Source(file)


class _Ahead(io.BufferedIOBase):
    """A file or a pipe, whose next bytes can be looked at before they are read."""

    def __init__(self, file: Any) -> None:
        self._file, self._seen = file, io.BytesIO()
        self.position, self.looked_at = 0, 0

    def look(self, size: int) -> bytes:
        self._seen = io.BytesIO(content := self._file.read(size))
        self.looked_at = len(content)
        return bytes(content)

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1) -> bytes:
        return self.read(size)

    def read(self, size: Any = -1) -> bytes:
        content = self._seen.read(size)
        content += self._file.read(size - len(content))
        self.position += len(content)
        return content


class Source:
    """A file's content, unpacked if it is gzip."""

    def __init__(self, file: BinaryIO) -> None:
        self._file, self._size, self._raw = file, 0, _Ahead(file)
        if file.seekable():
            start = file.tell()
            self._size = file.seek(0, os.SEEK_END) - start
            file.seek(start)
        self._is_packed = self._raw.look(len(_GZIP)) == _GZIP
        self._content = _Ahead(_Unpacked(self._raw) if self._is_packed else self._raw)
        self.look, self.read = self._content.look, self._content.read
        self.stream = cast(BinaryIO, self._content)

    def share(self) -> float | None:
        """Of the file, that has been read."""
        if not self._size:
            return None
        taken = max(1, self._content.position, self._content.looked_at)
        return self._raw.position / self._size * self._content.position / taken

    def whole(self) -> bytes:
        binary.check_size(len(content := self.read(_limits.FILE_BYTES + 1)))
        return content

    def seekable(self) -> BinaryIO:
        """Parquet is read from its end, so one that is piped or packed must be held."""
        return self._file if self._size and not self._is_packed else io.BytesIO(self.whole())


class _Unpacked(gzip.GzipFile):
    """With its faults as bad input."""

    def __init__(self, file: Any) -> None:
        super().__init__(fileobj=file, mode="rb")

    def read(self, size: int | None = -1) -> bytes:
        with binary.parsing("gzip file"):
            return super().read(size)
