"""What the commands print."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import pbnn
from pbnn._display import printable
from pbnn._files import writing

if TYPE_CHECKING:
    import pandas as pd


def note(message: str) -> None:
    print(printable(message), file=sys.stderr)


@contextmanager
def standard_output() -> Iterator[None]:
    with writing("standard output"):
        try:
            yield
            sys.stdout.flush()
        except OSError:  # or Python would try again at exit, and complain again
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            raise


def result(text: object) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    with standard_output():
        print(printable(str(text)).encode(encoding, "replace").decode(encoding))


def table(frame: "pd.DataFrame") -> None:
    result(
        frame.rename_axis(None).to_string(
            float_format=lambda value: (
                f"{value:.3f}" if 1e-2 <= abs(value) < 1e5 or value == 0 else f"{value:.2g}"
            )
        )
    )


def verdict(posterior: "pbnn.Posterior | pbnn.Stack") -> "pbnn.Diagnostics":
    """Without the warning, for a command that prints it."""
    with warnings.catch_warnings(action="ignore", category=pbnn.ConvergenceWarning):
        return posterior.diagnostics()
