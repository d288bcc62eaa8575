"""What both engines are given, and what both return."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import Tensor

from pbnn.inference.mcmc import tuning
from pbnn.models.bound import BoundModel
from pbnn.models.observations import Observations


def starting_precisions(model: BoundModel, data: Observations) -> tuple[Tensor, Tensor]:
    alpha = model.starting_prior(*tuning.STARTING_SCALES)
    return alpha, model.starting_noise(data, tuning.STARTING_NOISE)


@dataclass(frozen=True)
class ChainSettings:
    draws: int
    warmup: int
    target_accept: float
    steps: int = 0  # HMC's
    max_depth: int = 0  # NUTS's

    def step_jitter(self, rng: np.random.Generator) -> float:
        return rng.uniform(*tuning.STEP_JITTER) if self.steps else 1.0


@dataclass(frozen=True, eq=False)
class Chain:
    weights: np.ndarray
    alpha: np.ndarray
    beta: np.ndarray
    stats: dict[str, np.ndarray]  # under ArviZ's names

    @classmethod
    def empty(cls, model: BoundModel, settings: ChainSettings) -> Self:
        kinds: dict[str, type] = {"diverging": bool, "n_steps": np.int64, "tree_depth": np.int64}
        kinds |= dict.fromkeys(("energy", "lp", "step_size", "acceptance_rate"), float)
        if settings.steps:
            del kinds["tree_depth"]
        sizes = (model.network.size, len(model.prior.precisions), len(model.noise))
        weights, alpha, beta = (np.empty((settings.draws, size)) for size in sizes)
        return cls(weights, alpha, beta, {n: np.zeros(settings.draws, k) for n, k in kinds.items()})

    def record(
        self, draw: int, acceptance: float, steps: int, depth: int, diverged: bool, size: float
    ) -> None:
        stats = self.stats
        stats["acceptance_rate"][draw], stats["n_steps"][draw] = acceptance, steps
        stats["diverging"][draw], stats["step_size"][draw] = diverged, size
        if "tree_depth" in stats:
            stats["tree_depth"][draw] = depth
