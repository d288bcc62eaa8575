"""Checks on a command's output, before any work. It replaces only what such a command wrote."""

import csv
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING

from pbnn._cli.writers import check_format
from pbnn._errors import InputError, listing
from pbnn._files import check_writable, is_stream, reading

if TYPE_CHECKING:
    import pandas as pd

DEMO_MARK = "pbnn demo"  # in the picture's metadata

_HEAD_BYTES, _HEAD_ROWS = 1_000_000, 1_000
_REMEDY = "Choose another name, or give --force to replace it."
# The names of the predictions' columns, one a line, at the end of a header.
_PREDICTIONS = re.compile(
    r"^(?:(?P<n>.*)mean\n(?P=n)std\n(?P=n)epistemic_std\n(?P=n)lower\n(?P=n)upper\n"
    r"|(?P<c>.*)label\n(?:(?P=c)p.*\n)+(?P=c)entropy\n(?P=c)mutual_information\n)+"
    r"(?:(?:predicted_)*outside\n)?\Z",
    re.MULTILINE,
)
_EXPLANATIONS = re.compile(
    r"^(?:(?P<n>.*)base\n(?:(?P=n)mean\[.*\n)+(?:(?P=n)std\[.*\n)+)+\Z", re.MULTILINE
)
_CONTRASTS = re.compile(r"^(?:(?P<n>.*)mean\n(?P=n)lower\n(?P=n)upper\n)+\Z", re.MULTILINE)


def check_fit(path: Path, inputs: Iterable[object], force: bool) -> None:
    from pbnn._storage import container, pair

    _check(path, inputs, force, "a fit", lambda: not pair.is_in_the_way(path, container.FIT))
    if not is_stream(path):
        pair.check_rows_path(path, force)


def check_next_fit(fit: Path, output: Path | None, inputs: Iterable[object], force: bool) -> None:
    """For a command that reads a fit, and by default replaces it."""
    from pbnn._storage import container

    with reading(fit):
        is_fit = container.header_of(fit.expanduser(), container.FIT) is not None
    if is_fit:  # or else loading it says what is wrong
        check_fit(output or fit, inputs, force)


def check_export(path: Path, inputs: Iterable[object], force: bool) -> None:
    # An ONNX file begins with its version, in two bytes, and the name of its maker.
    _check(path, inputs, force, "an export", lambda: _head(path)[2:8] == b"\x12\x04pbnn")


def check_report(path: Path, inputs: Iterable[object], force: bool) -> None:
    mark = re.compile(rb"<!doctype html>\n.{,200}<title>(Posterior|Stack) of ", re.DOTALL)
    _check(path, inputs, force, "a report", lambda: bool(mark.match(_head(path))))


def check_picture(path: Path, force: bool) -> None:
    _check(path, [], force, "the demo's picture", lambda: DEMO_MARK.encode() in _head(path))


def check_table(path: Path | None, inputs: Iterable[object], force: bool) -> None:
    if path is not None:
        check_format(path)
        _check(path, inputs, force, "predictions", lambda: _copied_columns(path) is not None)


def check_explanations(path: Path | None, inputs: Iterable[object], force: bool) -> None:
    if path is not None:
        check_format(path)
        _check(
            path,
            inputs,
            force,
            "explanations",
            lambda: _copied_columns(path, _EXPLANATIONS) is not None,
        )


def check_contrasts(path: Path | None, inputs: Iterable[object], force: bool) -> None:
    """Their header is one that a user's table could have, but their first row is all zeros."""

    def are_contrasts(path: Path) -> bool:
        is_named = len(_copied_columns(path, _CONTRASTS) or ()) == 1
        return is_named and [set(row[1:]) for row in islice(_lines(path), 1, 2)] == [{"0.0"}]

    if path is not None:
        check_format(path)
        _check(path, inputs, force, "contrasts", partial(are_contrasts, path))


def check_columns(path: Path | None, columns: Sequence[str], force: bool) -> None:
    """Earlier predictions may since have gained a column, which the input does not have."""
    from pbnn._data.names import match_names

    if path is not None and not force and _has_content(path):
        names = _copied_columns(path) or _copied_columns(path, _EXPLANATIONS) or []
        places = zip(names, match_names(names, columns), strict=True)
        _refuse_own_cells(path, [name for name, at in places if at < 0])


def check_results(
    path: Path | None, candidates: "pd.DataFrame", targets: Iterable[str], force: bool
) -> None:
    """Earlier suggestions may since have had results typed in: in a target or a blank column."""
    from pbnn._data.names import match_names

    if path is None or force or not _has_content(path):
        return
    header, *rows = _lines(path)
    blank = [name for name, cells in candidates.items() if not any(cells.fillna(""))]
    for name in [*targets, *blank]:
        (at,), (source,) = match_names([name], header), match_names([name], list(candidates))
        given = {"", *candidates.iloc[:, source]} if source >= 0 else {""}
        if at >= 0 and any(set(row[at : at + 1]) - given for row in rows):
            _refuse_own_cells(path, [header[at]])


def _refuse_own_cells(path: Path, columns: list[str]) -> None:
    if columns:
        raise InputError(f"{path} has cells of its own, under {listing(columns, 3)}. {_REMEDY}")


def unused_name(path: Path) -> Path:
    """The path itself if nothing is there, or else one such as fit.partial.pbnn."""
    if not _has_content(path):
        return path
    marks = (".partial" + f"-{number}" * (number > 1) for number in count(1))
    names = (path.with_stem(path.stem + mark) for mark in marks)
    return next(name for name in names if not (name.exists() or Path(f"{name}.rows").exists()))


def _check(
    path: Path, inputs: Iterable[object], force: bool, kind: str, is_that_kind: Callable[[], bool]
) -> None:
    check_writable(path)
    if force or not _has_content(path):
        return
    if any(_is_same_file(path, source) for source in inputs):
        raise InputError(f"The output {path} is also an input. {_REMEDY}")
    if not is_that_kind():
        raise InputError(f"{path} holds something other than {kind}. {_REMEDY}")


def _has_content(path: Path) -> bool:
    return (path := path.expanduser()).is_file() and path.stat().st_size > 0


def _is_same_file(path: Path, source: object) -> bool:
    with suppress(OSError):  # it need not be a file at all
        found = os.stat(sys.stdin.fileno() if source == "-" else os.path.expanduser(str(source)))
        return os.path.samestat(found, path.expanduser().stat())
    return False


def _head(path: Path) -> bytes:
    with reading(path) as file:
        return file.read(_HEAD_BYTES)


def _lines(path: Path) -> Iterable[list[str]]:
    """The header and the first rows, of either format that the commands write."""
    if (head := _head(path)).startswith(b"PAR1"):
        return _parquet_lines(path)
    return csv.reader(head.decode(errors="replace").splitlines())


def _parquet_lines(path: Path) -> list[list[str]]:
    from pbnn._data.reading.binary import Parquet

    with suppress(InputError), reading(path) as file:  # a damaged file is something else
        grid = next(Parquet(file).grids(_HEAD_ROWS))
        rows = zip(*(column.to_pylist() for column in grid.stored), strict=True)
        cells = [["" if cell is None else str(cell) for cell in row] for row in rows]
        return [list(map(str, grid.names)), *cells]
    return []


def _copied_columns(path: Path, results: re.Pattern[str] = _PREDICTIONS) -> list[str] | None:
    """Those in front of the results. None if the header does not end with such results."""
    with suppress(csv.Error):
        header = "".join(f"{name}\n" for name in next(iter(_lines(path)), []))
        if found := results.search(header):
            return header[: found.start()].splitlines()
    return None
