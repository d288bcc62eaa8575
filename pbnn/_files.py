"""Reading and writing whole files, with errors that name the path."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pbnn._errors import InputError

FilePath = str | os.PathLike[str]


@contextmanager
def reading(path: FilePath) -> Iterator[BinaryIO]:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, not a {type(path).__name__}.")
    try:
        with Path(path).expanduser().open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


def write_atomically(path: FilePath, content: bytes) -> None:
    """Replace the file in one step, so that a failed write leaves the earlier one whole."""
    if _is_stream(path):
        Path(path).write_bytes(content)
        return
    with _draft_beside(path) as (draft, target):
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if target.exists():
            shutil.copymode(target, draft)
        os.replace(draft, target)


def check_writable(path: FilePath) -> None:
    if not _is_stream(path):
        with _draft_beside(path) as (draft, _):
            draft.touch()


def _is_stream(path: FilePath) -> bool:
    """Devices and pipes are written to, never replaced."""
    try:
        return Path(path).is_char_device() or Path(path).is_fifo()
    except OSError:
        return False


@contextmanager
def _draft_beside(path: FilePath) -> Iterator[tuple[Path, Path]]:
    target = Path(path).expanduser().resolve()
    draft = target.parent / f".pbnn-{uuid.uuid4().hex}.part"
    try:
        if target.is_dir():
            raise InputError(f"Cannot write {path}: it is a folder.")
        if target.exists() and not os.access(target, os.W_OK):
            raise InputError(f"Cannot write {path}: it is read-only.")
        yield draft, target
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None
    finally:
        if os.path.exists(draft):
            draft.unlink()
