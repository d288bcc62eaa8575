"""What a method hands back, and the whole record of a fit."""

import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import torch

from pbnn._data.outline import Outline, StoredOutline
from pbnn._data.training import TrainingData
from pbnn._errors import InputError
from pbnn._progress import Monitor
from pbnn._results.belief import Belief
from pbnn._results.diagnostics import Diagnostics
from pbnn.models import BNN
from pbnn.models.bound import BoundModel
from pbnn.models.observations import Observations


@dataclass(frozen=True, eq=False)
class Result:
    belief: Belief
    log_evidence: float | None = None  # in the model's units from a method, the user's in a `Fit`
    diagnostics: Diagnostics | None = None  # for Markov chains, found from the draws on request
    stats: dict[str, np.ndarray] = field(default_factory=dict)  # (chains, draws) each
    guide: Any = None  # one that the belief cannot rebuild
    state: dict[str, np.ndarray] = field(default_factory=dict)  # what a method needs to go on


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


class Extensible(Protocol):
    """A sampler's settings."""

    def _extend(
        self, result: Result, model: BoundModel, data: Observations, draws: int, monitor: Monitor
    ) -> Result: ...


class Refitter(Protocol):
    def __call__(
        self, fit: "Fit", training: TrainingData, seed: int, device: torch.device, monitor: Monitor
    ) -> "Fit":
        """The fit's method, on its rows and some more."""


@dataclass(frozen=True, eq=False)
class Fit:
    """What a `Posterior` and an archive hold."""

    model: BNN
    outline: Outline  # with the training rows, unless the fit was loaded without them
    method: Mapping[str, Any]
    result: Result
    sampler: Extensible | None = None
    refit: Refitter | None = None
    # A name for the first fit, and one for the rows after each update since. `save` tells by it
    # whether a file holds rows that this fit lacks.
    lineage: tuple[str, ...] = field(default_factory=lambda: (uuid.uuid4().hex,))

    @property
    def training(self) -> TrainingData:
        if isinstance(self.outline, StoredOutline):
            raise InputError(f"This needs {self.outline.absence}. Prediction works without them.")
        assert isinstance(self.outline, TrainingData)
        return self.outline
