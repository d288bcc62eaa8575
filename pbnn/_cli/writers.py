"""A command's table as CSV or Parquet: cells from the user's file, and then the results."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from pbnn._cli.output import standard_output
from pbnn._display import printable
from pbnn._errors import InputError
from pbnn._files import replacing

if TYPE_CHECKING:
    from pandas import DataFrame

Write = Callable[["DataFrame", "DataFrame"], None]  # takes some rows' cells, and their results

_NUMBER = re.compile(r"\s*[+-][\d.,]+([eE][+-]?\d+)?\s*")
_PARQUET = (".parquet", ".parq", ".pq")
_OTHER_FORMATS = re.compile(
    r"\.(?:xls[xmb]?|ods|tsv|tab|json|jsonl|ndjson|xml|feather|arrow|orc|avro|h5|hdf5?|nc|np[yz]"
    r"|pkl|pickle|sqlite|db|dta|sav|rds|mat|pdf|gz|bz2|xz|zst|zip)"
)


def is_parquet(path: Path | None) -> bool:
    return path is not None and path.suffix.lower() in _PARQUET


def check_format(path: Path) -> None:
    if _OTHER_FORMATS.fullmatch(path.suffix.lower()):
        raise InputError(
            f"Cannot write {path}: tables are written as CSV or Parquet, and not as {path.suffix}. "
            "End the name in .csv or .parquet."
        )
    if is_parquet(path) and find_spec("pyarrow") is None:
        raise InputError(f"Cannot write {path}: that needs pyarrow. pip install 'pbnn[parquet]'.")


def write_table(kept: "DataFrame", results: "DataFrame", path: Path | None) -> None:
    with table_writer(path) as write:
        write(kept, results)


@contextmanager
def table_writer(path: Path | None) -> Iterator[Write]:
    """A file appears when all is written. Standard output takes the rows as they come."""
    if path is None:
        yield _csv_writer(_print)
        return
    with replacing(path) as file, ExitStack() as stack:
        if is_parquet(path):
            yield _parquet_writer(file, stack)
        else:
            yield _csv_writer(lambda text: file.write(text.encode()))


def _print(text: str) -> None:
    with standard_output():
        sys.stdout.buffer.write((printable(text) if sys.stdout.isatty() else text).encode())


def _beside(kept: "DataFrame", results: "DataFrame") -> "DataFrame":
    while results.columns.isin(kept.columns).any():
        results = results.add_prefix("predicted_")
    return kept.join(results.set_axis(kept.index))


def _inert(cell: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def _copied(cell: Any) -> Any:
    """A signed number is no formula. A bare carriage return would go unquoted, and end the row."""
    if not isinstance(cell, str):
        return cell
    text = cell.replace("\r\n", "\n").replace("\r", "\n")
    return text if _NUMBER.fullmatch(text) else _inert(text)


def _csv_writer(send: Callable[[str], object]) -> Write:
    is_first = True

    def write(kept: "DataFrame", results: "DataFrame") -> None:
        nonlocal is_first
        if "label" in results:
            results = results.assign(label=results["label"].map(_inert))
        frame = _beside(kept.map(_copied), results).rename(columns=_inert)
        send(frame.to_csv(index=False, header=is_first, lineterminator="\n"))
        is_first = False

    return write


def _parquet_writer(file: BinaryIO, stack: ExitStack) -> Write:
    import pandas as pd
    import pyarrow
    from pyarrow.parquet import ParquetWriter

    writer, text = None, pd.ArrowDtype(pyarrow.string())

    def widened(column: Any) -> Any:
        """A row group may gather more levels than those of the input had room for."""
        cells = pyarrow.array(column)
        if pyarrow.types.is_dictionary(kind := cells.type):
            return cells.cast(pyarrow.dictionary(pyarrow.int32(), kind.value_type, kind.ordered))
        return cells

    def write(kept: "DataFrame", results: "DataFrame") -> None:
        nonlocal writer
        # Declared as text, since a batch of gaps alone would have no type.
        spelt = [name for name in kept if not isinstance(kept[name].dtype, pd.ArrowDtype)]
        frame = _beside(kept.astype(dict.fromkeys(spelt, text)), results)
        table = pyarrow.table({str(name): widened(one) for name, one in frame.items()})
        writer = writer or stack.enter_context(ParquetWriter(file, table.schema))
        writer.write_table(table)

    return write
