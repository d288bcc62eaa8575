"""What moves a chain. An engine keeps no chain's state, so any worker can run any part of one."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from itertools import groupby
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import numpy as np
import torch

from pbnn._progress import Monitor
from pbnn.inference.mcmc import tuning
from pbnn.inference.mcmc.chain import Chain, ChainState
from pbnn.inference.mcmc.trajectory import Trajectory
from pbnn.models.bound import BoundModel
from pbnn.models.rows import Rows


def gradient_work(rows: int, weights: int) -> int:
    return (rows + tuning.OVERHEAD) * (weights + tuning.OVERHEAD)


@dataclass(frozen=True, eq=False)
class Engine(ABC):
    """One way to run the iterations of a chain, for a model and its rows."""

    model: BoundModel
    data: Rows
    trajectory: Trajectory
    target_accept: float
    batch_size: int | None = None  # SGHMC's

    is_compiled: ClassVar[bool] = False

    def __getstate__(self) -> dict[str, Any]:  # a worker rebuilds what is cached
        return {one.name: getattr(self, one.name) for one in fields(self)}

    @property
    @abstractmethod
    def adapts(self) -> tuple[str, ...]:
        """The keys of `ChainState.adapted`."""

    def prepare(self, monitor: Monitor) -> None:  # noqa: B027
        """Work that the chains share, done in the main thread, where Ctrl-C can reach it."""

    @abstractmethod
    def start_warmup(self, state: ChainState, iterations: int, monitor: Monitor) -> ChainState:
        """Take a new chain through the initial phase of warm-up, whose draws nothing reads."""

    @abstractmethod
    def run(self, state: ChainState, iterations: int, tunes: bool, monitor: Monitor) -> Chain:
        """Go on from `state`, on every row, and advance the monitor once an iteration.

        If `tunes`, the step size and the mass may adapt. Otherwise two runs in turn must give the
        very draws of one longer run.
        """

    def complete(self, chains: Sequence[Chain]) -> None:  # noqa: B027
        """Add to `lp` and `energy` whatever `run` leaves out."""

    def batches(self, rows: int) -> int:
        """Each step of a trajectory sees one of this many parts of the rows."""
        return max(1, rows // self.batch_size) if self.batch_size else 1

    def cost(self, steps: float) -> float:
        """The cost of an iteration with this many steps, in gradients over every row."""
        return steps / self.batches(len(self.data)) + tuning.PASSES_PER_ITERATION

    @property
    def budget(self) -> float:
        """The gradients over every row that `draws="auto"` may take."""
        if not self.is_compiled:
            return tuning.UNCOMPILED_BUDGET
        work = gradient_work(len(self.data), self.model.network.work)
        budget = tuning.BUDGET + max(tuning.MIN_EXTRA, tuning.EXTRA_WORK / work)
        return min(budget, tuning.SGHMC_WORK / work) if self.batch_size else budget

    @property
    def initial_row_share(self) -> float:
        """The mean share of the rows that `start_warmup` uses."""
        return float(np.mean(0.5 ** np.arange(1, self.doublings + 1))) if self.doublings else 1.0

    @cached_property
    def doublings(self) -> int:
        """How often the first sample of rows in warm-up must double to become the table."""
        return 0


class Transition(NamedTuple):
    """The statistics of one iteration, under ArviZ's names."""

    acceptance_rate: float
    n_steps: int
    tree_depth: int
    diverging: bool
    energy: float
    lp: float


class Stepper(Protocol):
    """One chain in its engine's own arrays."""

    def step(self, rng: np.random.Generator, size: float, draws_scales: bool) -> Transition:
        """One iteration with this step size. Unless `draws_scales`, only the weights move."""

    def position(self) -> Sequence[np.ndarray]:
        """The weights, alpha and beta, in the model's order. The next step may overwrite them."""

    def adapt(self, rng: np.random.Generator, memory: float) -> None:
        """Move the mass towards the curvature here, keeping the share `memory` of the old one."""

    def adapted(self) -> Mapping[str, np.ndarray]:
        """What another stepper needs to go on alike, under the keys in `Engine.adapts`."""


@dataclass(frozen=True, eq=False)
class GibbsEngine(Engine):
    """Draws of the scales in turn with trajectories. Warm-up starts on a sample of the rows."""

    @abstractmethod
    def stepper(self, state: ChainState, rows: int, monitor: Monitor) -> Stepper:
        """A chain at `state` that sees about the first `rows` of `self.order`."""

    @cached_property
    def order(self) -> torch.Tensor:
        """Shuffled, so that any run of rows is a fair sample."""
        return torch.from_numpy(np.random.default_rng(0).permutation(len(self.data)))

    @cached_property
    def shuffled(self) -> Rows:
        return self.data[self.order]

    @cached_property
    def doublings(self) -> int:
        x, min_rows = self.data.x, max(tuning.MIN_ROWS, self.model.network.shared_size)
        if (max_doublings := math.floor(math.log2(len(x) / min_rows))) < 1:
            return 0
        needed = tuning.MIN_VARIANCE * x.var(0, correction=0)
        for count in range(max_doublings, 0, -1):
            if (x[self.order[: len(x) >> count]].var(0) >= needed).all():
                return count
        return 0

    @cached_property
    def blurred_engines(self) -> Sequence["GibbsEngine"]:
        """Those that warm-up takes in turn. This one alone, if the likelihood needs no blur."""
        rows = [self.model.likelihood.blurred(self.data, share) for share in tuning.BLURS]
        return [self] if rows[0] is self.data else [self._with_targets(one) for one in rows]

    def _with_targets(self, data: Rows) -> Self:
        """For rows that have the same inputs."""
        return replace(self, data=data)

    def allowance(self, rows: int) -> float:
        """A trajectory is accepted with the probability exp(−energy error / allowance)."""
        noisiness = min(1.0, (self.batches(rows) - 1) / tuning.BATCHES_FOR_FULL_ALLOWANCE)
        weights = self.model.network.shared_size
        return max(1.0, tuning.ENERGY_ERROR_PER_WEIGHT * noisiness * weights)

    def added_rows(self, rows: int, state: ChainState) -> float:
        """To each level's own, in the mass of its random effect."""
        a_pass = (state.step or tuning.STARTING_STEP) * (self.batches(rows) - 1)
        return (a_pass / tuning.LEVEL_RADIANS_PER_PASS) ** 2

    def start_warmup(self, state: ChainState, iterations: int, monitor: Monitor) -> ChainState:
        held = min(tuning.HELD_ITERATIONS, iterations // 3)
        ends = np.linspace(held, iterations, max(1, self.doublings) + 1).astype(int)
        blurs = self.blurred_engines
        plan = [
            (int((ends <= at).sum()), at * len(blurs) // iterations) for at in range(iterations)
        ]
        for (stage, blur), same in groupby(plan):
            rows, count = len(self.data) >> (self.doublings - max(0, stage - 1)), len(list(same))
            stepper = blurs[blur].stepper(state, rows, monitor)
            state = self._iterate(stepper, state, count, count, stage > 0, monitor).end
        return state

    def run(self, state: ChainState, iterations: int, tunes: bool, monitor: Monitor) -> Chain:
        stepper = self.stepper(state, len(self.data), monitor)
        # The mass settles in the first half, and the step size to it in the second.
        adapting = (iterations + 1) // 2 if tunes else 0
        return self._iterate(stepper, state, iterations, adapting, True, monitor)

    def _iterate(
        self,
        stepper: Stepper,
        state: ChainState,
        iterations: int,
        adapting: int,
        draws_scales: bool,
        monitor: Monitor,
    ) -> Chain:
        """If the mass adapts at all, so does the step size: by Robbins-Monro steps on its log."""
        chain, rng = Chain.empty(state, iterations, self.trajectory), np.random.default_rng(0)
        steps = [state.step or tuning.STARTING_STEP]
        for draw in range(iterations):
            state.reseed(rng, draw)
            size = steps[-1] * self.trajectory.jitter(rng)
            found = stepper.step(rng, size, draws_scales and state.iteration + draw > 0)
            monitor.advance()
            chain.record(draw, stepper.position(), step_size=size, **found._asdict())
            if draw < adapting:
                stepper.adapt(rng, tuning.MASS_MEMORY if state.adapted or draw else 0.0)
            if adapting:
                excess = found.acceptance_rate * (not found.diverging) - self.target_accept
                gain = tuning.STEP_GAIN / math.sqrt(state.iteration + draw + tuning.STEP_DELAY)
                steps.append(steps[-1] * math.exp(gain * excess))
        # The final step size averages those tried, less the first third, which are still far off.
        step = math.exp(np.log(steps[len(steps) // 3 :]).mean()) if adapting else steps[0]
        return chain.finished(step, stepper.adapted())
