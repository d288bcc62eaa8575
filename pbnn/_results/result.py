"""What a method hands back, and the whole record of a fit."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pbnn._data.training import TrainingData
from pbnn._results.belief import Belief
from pbnn._results.diagnostics import Diagnostics
from pbnn.models import BNN


@dataclass(frozen=True, eq=False)
class Result:
    belief: Belief
    log_evidence: float | None = None  # in the model's units from a method, the user's in a `Fit`
    diagnostics: Diagnostics | None = None  # for Markov chains, found from the draws on request
    stats: dict[str, np.ndarray] = field(default_factory=dict)  # (chains, draws) each
    guide: Any = None  # one that the belief cannot rebuild


@dataclass(frozen=True, eq=False)
class Fit:
    """What a `Posterior` and an archive hold."""

    model: BNN
    training: TrainingData
    method: Mapping[str, Any]
    result: Result
