"""What a method hands back, whether it finished or was interrupted."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pbnn._results.approximation import Approximation
from pbnn._results.checking.outcome import Outcome
from pbnn._results.diagnostics import Diagnostics


@dataclass(frozen=True, eq=False)
class Result:
    """What a method has learnt, with its record of the run."""

    approximation: Approximation
    log_evidence: float | None = None  # a method gives the model's units; `learn` converts to y's
    diagnostics: Diagnostics | None = None  # for Markov chains, found from the draws on request
    stats: dict[str, np.ndarray] = field(default_factory=dict)  # (chains, draws) each
    guide: Any = None  # a trained Pyro guide, if the approximation cannot rebuild it
    state: dict[str, np.ndarray] = field(default_factory=dict)  # what a method needs to go on
    checked: Outcome | None = None  # as an archive holds it; no method gives one


class Interrupted(KeyboardInterrupt):
    """Ctrl-C while chains were sampling. `kept` is their `Result`, and later their `Posterior`."""

    def __init__(self, kept: Any) -> None:
        super().__init__()
        self.kept = kept


@contextmanager
def keeping(convert: Callable[[Any], Any]) -> Iterator[None]:
    """Convert what an interruption inside has kept."""
    try:
        yield
    except Interrupted as interruption:
        interruption.kept = convert(interruption.kept)
        raise
