"""`pbnn predict`, which reads, predicts and writes a batch of rows at a time."""

import gc
import math
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import chain
from pathlib import Path

import pandas as pd

import pbnn
from pbnn import _limits
from pbnn._cli import destinations, tables, writers
from pbnn._cli.options import Reading
from pbnn._errors import InputError, counted, warn
from pbnn._findings import gathered
from pbnn._progress import monitored
from pbnn._workflow.schema import schema_of


def run(
    posterior: pbnn.Posterior | pbnn.Stack,
    data: str,
    reading: Reading,
    keep: Sequence[str],
    level: float,
    outside: bool,
    output: Path | None,
    force: bool,
) -> None:
    schema, written = schema_of(posterior), 0
    # No more than a batch's rows at a time, so that the bar moves for a file read whole too.
    per_row = max(schema.values_per_row, _limits.CHUNK_VALUES // _limits.BATCH_ROWS)
    source = tables.batches_for(schema, data, reading, keep, writers.is_parquet(output))
    has_screen = output is not None or not sys.stdout.isatty()  # or else the rows fill it

    def predict(X: pd.DataFrame) -> pd.DataFrame:
        found = (predictive := posterior.predict(X)).to_frame(level)
        return found.assign(outside=predictive.outside) if outside else found

    try:
        with _warnings_at_the_end(), closing(source), monitored(has_screen and "auto") as monitor:
            rows, batch = first = next(source)
            destinations.check_columns(output, rows.columns, force)
            posterior.diagnostics()
            monitor.begin("Predicting", math.inf if batch.share is None else 1.0)
            with _tidy_termination(), _seldom_collecting(), writers.table_writer(output) as write:
                for rows, batch in chain([first], source):
                    parts = []
                    for part in _limits.chunks(len(rows.X), per_row):
                        parts.append(predict(rows.X.iloc[part]))
                        monitor.relabel(f"Predicted {counted(written + part.stop, 'row')}")
                        monitor.advance((batch.share or 0) * len(parts[-1]) / len(rows.X))
                    write(rows.kept, pd.concat(parts))
                    written += len(rows.X)
    except InputError as error:
        if output is not None or not written:
            raise
        sent = counted(written, "row")
        raise InputError(f"{error} Standard output is incomplete: it ends after {sent}.") from None


@contextmanager
def _warnings_at_the_end() -> Iterator[None]:
    """Each once, with its count for the whole file. After a failure that count is not known."""
    with gathered() as findings:
        try:
            yield
        except BrokenPipeError:  # as under `| head`, whose rows they still concern
            for finding in findings.values():
                warn(finding.topic)
            raise
    for finding in findings.values():
        warn(str(finding))


@contextmanager
def _seldom_collecting() -> Iterator[None]:
    """Each line is a list. By default, Python would search them for garbage a fifth of the time."""
    earlier = gc.get_threshold()
    gc.set_threshold(max(earlier[0], 5 * _limits.BATCH_ROWS))
    try:
        yield
    finally:
        gc.set_threshold(*earlier)


@contextmanager
def _tidy_termination() -> Iterator[None]:
    """A job that is told to stop removes its draft, which may be large, as after Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    # Windows has no hang-up, and `nohup` has it ignored.
    stops = [one for one in signal.Signals if one.name in ("SIGTERM", "SIGHUP")]
    with ExitStack() as stack:
        for stop in (one for one in stops if signal.getsignal(one) != signal.SIG_IGN):
            earlier = signal.signal(stop, lambda number, _: sys.exit(128 + number))
            stack.callback(signal.signal, stop, earlier)
        yield
