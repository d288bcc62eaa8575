"""Where a chain stands, and what it leaves behind."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import torch

from pbnn import _checks
from pbnn.inference.mcmc import tuning
from pbnn.inference.mcmc.trajectory import Trajectory
from pbnn.models.bound import BoundModel
from pbnn.models.rows import Rows

POSITION = ("weights", "alpha", "beta")


def check_storable(model: BoundModel, chains: int, draws: int) -> None:
    _checks.storable(
        f"{chains} chains of {draws:,} draws of {model.network.size:,} weights",
        chains * draws * model.network.size,
        "Take fewer draws, or use Laplace or Dropout, which suit large networks.",
    )


@dataclass(frozen=True, eq=False)
class ChainState:
    """All that decides a chain's next draws, so that it goes on alike after any pause."""

    weights: np.ndarray
    alpha: np.ndarray
    beta: np.ndarray
    seed: int
    length: int  # the most leapfrog steps in a trajectory
    start: int = 0  # its place in `STARTING_SCALES`
    iteration: int = 0  # counting warm-up
    step: float = 0.0  # zero until an engine has chosen one
    adapted: Mapping[str, np.ndarray] = field(default_factory=dict)  # the engine's own

    @classmethod
    def first(
        cls,
        model: BoundModel,
        data: Rows,
        index: int,
        seed: int,
        length: int,
        start: int = 0,
        is_batched: bool = False,
    ) -> Self:
        network, prior = model.network, model.prior
        weights = network.initial(torch.Generator().manual_seed(seed), index)
        bins = tuning.STARTING_BINS[tuning.SMOOTH_START if is_batched else start]
        alpha = model.starting_prior(
            tuning.STARTING_SCALES[start], 1.0, bins, tuning.STARTING_EFFECTS
        )
        if start == tuning.SMOOTH_START and network.readout:
            output = prior.group[network.readout.weight.start]
            alpha[output] = prior.precisions.starting_at(math.inf, tuning.STARTING_TAIL)[output]
        beta = model.likelihood.start(data, tuning.STARTING_NOISE)
        return cls(weights.numpy(), alpha.cpu().numpy(), beta.cpu().numpy(), seed, length, start)

    def reseed(self, rng: np.random.Generator, ahead: int) -> None:
        """Give an iteration its own random numbers, in place: Numba is slow to take a new `rng`."""
        rng.bit_generator.state = np.random.PCG64((self.seed, self.iteration + ahead)).state


@dataclass(frozen=True, eq=False)
class Chain:
    """Consecutive iterations, and the state after them."""

    weights: np.ndarray
    alpha: np.ndarray
    beta: np.ndarray
    stats: dict[str, np.ndarray]  # under ArviZ's names
    end: ChainState

    @classmethod
    def empty(cls, state: ChainState, draws: int, trajectory: Trajectory) -> Self:
        weights, alpha, beta = (np.empty((draws, len(getattr(state, name)))) for name in POSITION)
        stats: dict[str, np.ndarray] = {
            name: np.zeros(draws, kind) for name, kind in trajectory.statistics.items()
        }
        return cls(weights, alpha, beta, stats, state)

    @classmethod
    def joined(cls, parts: Sequence[Self]) -> Self:
        weights, alpha, beta = (
            np.concatenate([getattr(part, name) for part in parts]) for name in POSITION
        )
        stats = {key: np.concatenate([part.stats[key] for part in parts]) for key in parts[0].stats}
        return cls(weights, alpha, beta, stats, parts[-1].end)

    def __len__(self) -> int:
        return len(self.weights)

    def record(self, draw: int, position: Sequence[np.ndarray], **stats: float) -> None:
        self.weights[draw], self.alpha[draw], self.beta[draw] = position
        for name, values in self.stats.items():
            values[draw] = stats[name]

    def finished(self, step: float, adapted: Mapping[str, np.ndarray]) -> Self:
        last = {name: getattr(self, name)[-1].copy() for name in POSITION}
        iteration = self.end.iteration + len(self)
        end = replace(self.end, iteration=iteration, step=step, adapted=adapted, **last)
        return replace(self, end=end)
