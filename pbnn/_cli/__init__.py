"""The command line. Commands import what they need as they run, so that --help is instant."""

import atexit
import gc
import logging
import sys
import warnings
from collections.abc import Sequence

from pbnn._cli.app import app
from pbnn._cli.output import note
from pbnn._errors import InputError


def main(arguments: Sequence[str] | None = None) -> None:
    shown: set[str] = set()
    atexit.register(gc.freeze)  # or Python's last collection walks all of torch, for half a second

    def show(message: Warning | str, *_: object, **__: object) -> None:
        if str(message) not in shown:
            note(f"warning: {message}")
        shown.add(str(message))

    messages, log = logging.StreamHandler(), logging.getLogger("pbnn")  # where no bar shows them
    log.setLevel(logging.INFO)
    log.addHandler(messages)
    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            app(arguments, prog_name="pbnn")
        except InputError as error:
            note(f"error: {error}")
            sys.exit(2)
        except MemoryError:
            note("error: out of memory. Use fewer rows or draws, or a smaller network.")
            sys.exit(1)
        except BrokenPipeError:  # as under `| head`
            sys.exit(1)
        finally:
            log.removeHandler(messages)
            log.setLevel(logging.NOTSET)
