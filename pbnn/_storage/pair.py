"""A saved fit is two files, which must match at every moment: the fit, and beside it its rows.

The fit names its rows by a key. While it is being replaced, the other file holds the rows under
both the old key and the new.
"""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from pbnn import _files
from pbnn._errors import InputError
from pbnn._files import FilePath, Replacement
from pbnn._storage import container
from pbnn._storage.container import FIT, ROWS

Arrays = Mapping[str, np.ndarray]


def rows_path(path: FilePath) -> Path:
    target = _files.resolved(path)
    return target.with_name(f"{target.name}.rows")


def key_of(rows: Arrays) -> str:
    return container.checksum("", rows)[:32]


def is_in_the_way(path: Path, kind: str) -> bool:
    """Whether there is something to lose at `path`, other than a file of this format."""
    return path.is_file() and path.stat().st_size > 0 and container.header_of(path, kind) is None


def check_rows_path(path: FilePath, force: bool) -> None:
    _files.check_writable(beside := rows_path(path))
    if not force and is_in_the_way(beside, ROWS):
        raise InputError(
            f"The rows of {path} go in {beside}, which holds something else, or is damaged or "
            "unreadable. Choose another name, or give force=True (--force) to replace it."
        )


def write(
    path: FilePath, header: dict[str, Any], arrays: Arrays, rows: Arrays | None, force: bool
) -> None:
    """`rows` is None for a fit that was loaded without them."""
    content = container.packed(FIT, header, arrays)
    if _files.is_stream(path):
        _files.write_atomically(path, content)
        return
    _files.check_writable(path)
    target, beside = _files.resolved(path), rows_path(path)
    with _files.locked(path), _files.writing(path):
        earlier = container.header_of(target, FIT) or {}
        if not force:
            _check_loses_no_rows(path, earlier.get("lineage", []), header["lineage"])
        steps = [Replacement(target, content)]
        if rows is not None:
            check_rows_path(path, force)
            sets = {header["rows"]: rows}
            if "rows" in earlier and earlier["rows"] not in sets:
                with suppress(InputError):  # if the earlier fit has no rows, it can lose none
                    both = sets | {earlier["rows"]: read_rows(path, earlier["rows"])}
                    steps, sets = [*steps, _rows_file(beside, sets)], both
            steps = [_rows_file(beside, sets), *steps]
        _files.replace_in_order(path, steps)


def _rows_file(path: Path, sets: Mapping[str, Arrays]) -> Replacement:
    arrays = {f"{key}/{name}": one for key, rows in sets.items() for name, one in rows.items()}
    return Replacement(path, container.packed(ROWS, {}, arrays), is_private=True)


def _check_loses_no_rows(path: FilePath, saved: list[str], own: list[str]) -> None:
    if saved[:1] == own[:1] and saved[-1] not in own:
        raise InputError(
            f"{path} holds another update of this fit, whose rows would be lost. Load it and "
            "update that, choose another name, or give force=True (--force) to replace it."
        )


def read_rows(path: FilePath, key: str) -> dict[str, np.ndarray]:
    """The error completes a sentence about the file."""
    beside = rows_path(path)
    try:
        with beside.open("rb"):
            arrays = container.unpacked(beside, ROWS).arrays
    except FileNotFoundError:
        raise InputError("is missing") from None
    except OSError as error:
        raise InputError(f"cannot be read ({error.strerror or error})") from None
    except InputError:
        raise InputError("is damaged") from None
    rows = {name.partition("/")[2]: arrays[name] for name in arrays if name.startswith(key)}
    if not rows:
        raise InputError("holds the rows of another fit")
    return rows
