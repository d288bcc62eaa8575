"""What the commands print and write."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pbnn
from pbnn._display import printable
from pbnn._files import write_atomically, writing

if TYPE_CHECKING:
    import pandas as pd

_NUMBER = re.compile(r"\s*[+-][\d.,]+([eE][+-]?\d+)?\s*")


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


@contextmanager
def _standard_output() -> Iterator[None]:
    with writing("standard output"):
        try:
            yield
            sys.stdout.flush()
        except OSError:  # or Python would try again at exit, and complain again
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise


def result(text: object) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    with _standard_output():
        print(printable(str(text)).encode(encoding, "replace").decode(encoding))


def table(frame: "pd.DataFrame") -> None:
    result(
        frame.rename_axis(None).to_string(
            float_format=lambda value: (
                f"{value:.3f}" if 1e-2 <= abs(value) < 1e5 or value == 0 else f"{value:.2g}"
            )
        )
    )


def _inert(cell: Any) -> Any:
    """A leading apostrophe stops a spreadsheet from running text as a formula."""
    is_formula = isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@"))
    return f"'{cell}" if is_formula else cell


def beside(kept: "pd.DataFrame", predicted: "pd.DataFrame") -> "pd.DataFrame":
    """Cells from the user's file, and then the predictions. A signed number is no formula."""
    if "label" in predicted:
        predicted = predicted.assign(label=predicted["label"].map(_inert))
    if predicted.columns.isin(kept.columns).any():
        predicted = predicted.add_prefix("predicted_")
    kept = kept.map(lambda cell: cell if _NUMBER.fullmatch(str(cell)) else _inert(cell))
    return kept.join(predicted.set_axis(kept.index))


def write_csv(frame: "pd.DataFrame", path: Path | None) -> None:
    frame = frame.rename(columns=_inert)
    text = frame.to_csv(index=False, lineterminator="\n")
    if path is not None:
        if path.suffix.lower() in (".xlsx", ".xls", ".parquet", ".tsv", ".json", ".gz"):
            note(f"warning: {path} is written as CSV, whatever its name says.")
        write_atomically(path, text.encode())
    else:
        with _standard_output():
            sys.stdout.buffer.write((printable(text) if sys.stdout.isatty() else text).encode())


def verdict(posterior: "pbnn.Posterior | pbnn.Stack") -> "pbnn.Diagnostics":
    """Without the warning, for a command that prints it."""
    with warnings.catch_warnings(action="ignore", category=pbnn.ConvergenceWarning):
        return posterior.diagnostics()
