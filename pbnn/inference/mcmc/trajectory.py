"""The kinds of trajectory that a sampler can follow."""

from enum import Enum

import numpy as np

from pbnn.inference.mcmc import tuning


class Trajectory(Enum):
    """How a trajectory decides where to end. The values are as `_numba` lists them."""

    FIXED_LENGTH = "fixed length"  # HMC and SGHMC
    NO_U_TURN = "no-U-turn"

    @property
    def statistics(self) -> dict[str, type]:
        """What is recorded of each iteration, under ArviZ's names."""
        found: dict[str, type] = {"diverging": bool, "n_steps": np.int64}
        if self is Trajectory.NO_U_TURN:
            found["tree_depth"] = np.int64
        return found | dict.fromkeys(("energy", "lp", "step_size", "acceptance_rate"), float)

    def jitter(self, rng: np.random.Generator) -> float:
        """A factor on one iteration's step size."""
        return rng.uniform(*tuning.STEP_JITTER) if self is Trajectory.FIXED_LENGTH else 1.0
