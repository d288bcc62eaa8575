"""What both engines are given, and what both return."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from pbnn.models._program import Program

# A trajectory of fixed length can come back to where it began; a varying step breaks the cycle.
STEP_JITTER = (0.6, 1.2)


def starting_precisions(program: Program) -> tuple[Tensor, Tensor]:
    """A wiggly prior and little noise.

    A chain soon smooths what is too wiggly, but may never stop taking a wiggle for noise.
    """
    return program.starting_prior(4.0, 1.0), program.starting_noise(0.25)


@dataclass(frozen=True)
class Plan:
    draws: int
    warmup: int
    target_accept: float
    steps: int = 0  # HMC's
    max_depth: int = 0  # NUTS's


@dataclass(frozen=True, eq=False)
class Chain:
    weights: np.ndarray
    alpha: np.ndarray
    beta: np.ndarray
    stats: dict[str, np.ndarray]  # under ArviZ's names

    @classmethod
    def empty(cls, program: Program, plan: Plan) -> Self:
        kinds: dict[str, type] = {"diverging": bool, "n_steps": np.int64, "tree_depth": np.int64}
        kinds |= dict.fromkeys(("energy", "lp", "step_size", "acceptance_rate"), float)
        if plan.steps:
            del kinds["tree_depth"]
        sizes = (program.network.size, len(program.prior.precisions), len(program.noise))
        weights, alpha, beta = (np.empty((plan.draws, size)) for size in sizes)
        return cls(weights, alpha, beta, {n: np.zeros(plan.draws, k) for n, k in kinds.items()})

    def record(
        self, draw: int, acceptance: float, steps: int, depth: int, diverged: bool, size: float
    ) -> None:
        stats = self.stats
        stats["acceptance_rate"][draw], stats["n_steps"][draw] = acceptance, steps
        stats["diverging"][draw], stats["step_size"][draw] = diverged, size
        if "tree_depth" in stats:
            stats["tree_depth"][draw] = depth
