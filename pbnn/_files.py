"""Reading and writing files, with errors that name the path."""

import os
import stat
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from pbnn._errors import InputError

FilePath = str | os.PathLike[str]

_MAX_STEPS = 3  # of one write, each with a draft of its own


class Replacement(NamedTuple):
    """New content for a file. A private one is readable by its owner alone."""

    path: Path
    content: bytes
    is_private: bool = False


@contextmanager
def reading(path: FilePath) -> Iterator[BinaryIO]:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"Expected the path of a file, not a {type(path).__name__}.")
    try:
        with Path(path).expanduser().open("rb") as file:
            yield file
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror or error}.") from None


@contextmanager
def writing(path: object) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:  # the reader has all that it wants
        raise
    except OSError as error:
        raise InputError(f"Cannot write {path}: {error.strerror or error}.") from None


def resolved(path: FilePath) -> Path:
    return Path(path).expanduser().resolve()


def is_stream(path: FilePath) -> bool:
    """Devices and pipes are written to, never replaced."""
    try:
        return Path(path).is_char_device() or Path(path).is_fifo()
    except OSError:
        return False


@contextmanager
def locked(path: FilePath, on_wait: Callable[[], None] = lambda: None) -> Iterator[None]:
    """Keep other writers from the file, after waiting for any that has it. It may be nested."""
    from filelock import FileLock, Timeout  # slow to import, and --help does without it

    if is_stream(path):
        yield
        return
    with writing(path):
        if not (target := resolved(path)).parent.is_dir():  # which the library would create
            raise InputError(f"Cannot write {path}: there is no such folder.")
        lock = FileLock(_hidden(target, "lock"), is_singleton=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            on_wait()
            lock.acquire()
    try:
        yield
    finally:
        if lock.lock_counter == 1:
            with suppress(OSError):  # whoever waits on it sees that it has gone, and makes another
                os.unlink(lock.lock_file)
        lock.release()


def write_atomically(path: FilePath, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: FilePath) -> Iterator[BinaryIO]:
    """The file is replaced in one step at the end, so a failure leaves the earlier one whole."""
    if is_stream(path):
        with writing(path), Path(path).open("wb") as file:
            yield file
        return
    with locked(path), writing(path), _drafts(target := resolved(path)) as (draft, *_):
        with _drafting(draft, target) as written:
            yield written
        os.replace(draft, target)


def replace_in_order(path: FilePath, steps: Sequence[Replacement]) -> None:
    """Replace the file and those that go with it. None is touched until all are on the disk."""
    with locked(path), writing(path), _drafts(resolved(path)) as drafts:
        for step, draft in zip(steps, drafts, strict=False):
            with _drafting(draft, step.path, step.is_private) as file:
                file.write(step.content)
        for step, draft in zip(steps, drafts, strict=False):
            os.replace(draft, step.path)


def check_writable(path: FilePath) -> None:
    if not is_stream(path):
        with writing(path):
            _check_replaceable(Path(path).expanduser())
            if not (folder := resolved(path).parent).is_dir():
                raise InputError(f"Cannot write {path}: there is no such folder.")
            with suppress(FileNotFoundError):  # a name that is too long raises something else
                _hidden(resolved(path), "part0").stat()
            if not os.access(folder, os.W_OK):
                raise InputError(f"Cannot write {path}: its folder is read-only.")


def _check_replaceable(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder.")
    if path.exists() and not os.access(path, os.W_OK):
        raise InputError(f"Cannot write {path}: it is read-only.")


def _hidden(target: Path, suffix: str) -> Path:
    return target.parent / f".{target.name}.{suffix}"


@contextmanager
def _drafts(target: Path) -> Iterator[list[Path]]:
    """Their names are fixed, so that each write clears whatever a killed one left."""
    drafts = [_hidden(target, f"part{step}") for step in range(_MAX_STEPS)]

    def clear() -> None:
        for draft in drafts:
            draft.unlink(missing_ok=True)

    clear()
    try:
        yield drafts
    finally:
        clear()


@contextmanager
def _drafting(draft: Path, target: Path, is_private: bool = False) -> Iterator[BinaryIO]:
    """At no moment can more people read it than can read the file that it replaces."""
    _check_replaceable(target)
    is_open = not (is_private or target.exists())
    flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
    with open(os.open(draft, flags, 0o666 if is_open else 0o600), "wb") as file:
        yield file
        file.flush()
        os.fsync(file.fileno())
    if not (is_open or is_private):
        _copy_access(target.stat(), draft)


def _copy_access(earlier: os.stat_result, draft: Path) -> None:
    mode = stat.S_IMODE(earlier.st_mode)
    if draft.stat().st_gid != earlier.st_gid:
        try:
            os.chown(draft, -1, earlier.st_gid)
        except PermissionError:
            mode &= ~stat.S_IRWXG  # those rights were another group's
    draft.chmod(mode)
