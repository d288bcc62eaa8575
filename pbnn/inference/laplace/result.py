"""What one search ends with."""

import math
from dataclasses import dataclass, replace
from typing import Self

from pbnn.inference.laplace.mode import Mode
from pbnn.inference.laplace.search import ModeSearch

# How the updates of the scales ended. Users read these words, and archives hold their positions.
FIXED, SETTLED, STILL_MOVING = "fixed", "settled", "still moving"
STOPPED_EARLY = "stopped by the guard"
STOPPED_SHORT = "stopped by the guard, short of the mode"
OUTCOMES = (FIXED, SETTLED, STILL_MOVING, STOPPED_EARLY, STOPPED_SHORT)


@dataclass(frozen=True, eq=False)
class SearchResult:
    """A Gaussian to predict with, how the search for it ended, and how near a true mode it is."""

    mode: Mode
    outcome: str  # one of OUTCOMES
    log_evidence: float
    gamma: float  # the number of well-determined weights
    gradient_norm: float
    distance: float  # of a Newton step, in posterior standard deviations per weight
    # The recalibration that `mode` includes, which an update keeps.
    noise_factor: float = 1.0
    temperature: float = 1.0

    @classmethod
    def measured(cls, search: ModeSearch, mode: Mode, outcome: str) -> Self:
        gradient = search.gradient(mode)
        return cls(
            mode,
            outcome,
            log_evidence=search.density.log_evidence(mode),
            gamma=float(mode.gamma(search.model).sum()),
            gradient_norm=float(gradient.norm()),
            distance=math.sqrt(float(gradient @ mode.covariance.solve(gradient)) / len(gradient)),
        )

    def capped(
        self, search: ModeSearch, noise_factor: float = 1.0, temperature: float = 1.0
    ) -> Self:
        """With the variance cap and this recalibration. The measures stay the plain Gaussian's."""
        likelihood, cap = search.model.likelihood, self.mode.variance_cap(search.model, search.data)
        cap = cap.recalibrated(likelihood, noise_factor, temperature)
        mode = replace(self.mode, cap=cap, beta=likelihood.widened(self.mode.beta, noise_factor))
        return replace(self, mode=mode, noise_factor=noise_factor, temperature=temperature)
