"""What a method hands back."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pbnn._posterior._belief import Belief
from pbnn._posterior._diagnostics import Diagnostics


@dataclass(frozen=True, eq=False)
class Result:
    belief: Belief
    log_evidence: float | None = None  # in the user's units
    diagnostics: Diagnostics | None = None  # for Markov chains, found from the draws on request
    stats: dict[str, np.ndarray] = field(default_factory=dict)  # (chains, draws) each
    guide: Any = None  # one that the belief cannot rebuild
