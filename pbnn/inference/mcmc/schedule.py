"""How long to warm up and to sample, and with how many chains. It reads draws, never the clock."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch

from pbnn import _limits
from pbnn._progress import Monitor
from pbnn._results.agreement import Agreement, probe_rows
from pbnn._results.convergence import chains_needed
from pbnn.inference.jobs import spawn_seeds
from pbnn.inference.mcmc import tuning
from pbnn.inference.mcmc.chain import Chain, ChainState, check_storable
from pbnn.inference.mcmc.engine import Engine
from pbnn.inference.mcmc.run import Run, as_draws

Count = int | Literal["auto"]


def _given(count: Count, otherwise: int) -> int:
    return otherwise if count == "auto" else count


@dataclass(frozen=True)
class Request:
    """A sampler's settings. A length is the most leapfrog steps in a trajectory."""

    draws: Count
    warmup: Count
    chains: Count
    length: Count
    usual_length: int  # where "auto" starts
    tolerance: float = tuning.TOLERANCE
    max_draws: Count = "auto"

    @property
    def first_length(self) -> int:
        return _given(self.length, self.usual_length)


class Schedule:
    """Takes a run through warm-up and sampling. `chains`, `warmup` and `draws` are minimums."""

    def __init__(self, request: Request, engine: Engine, seed: int, monitor: Monitor) -> None:
        self.request, self.engine, self.seed, self.monitor = request, engine, seed, monitor
        self.is_open_ended = request.draws == "auto"
        self.budget = engine.budget * max(1.0, tuning.TOLERANCE / request.tolerance) ** 2
        is_cheap = self.is_open_ended and engine.budget >= tuning.CHEAP_BUDGET
        self.chains = _given(request.chains, tuning.CHEAP_CHAINS if is_cheap else tuning.CHAINS)
        minimum = tuning.MIN_WARMUP + tuning.WARMUP_PER_DOUBLING * engine.doublings
        self.warmup = _given(request.warmup, minimum if self.is_open_ended else tuning.WARMUP)
        minimum = min(tuning.MIN_DRAWS, _given(request.max_draws, tuning.MIN_DRAWS))
        self.draws = _given(request.draws, minimum)
        check_storable(engine.model, self.chains, self.draws)

        usual = request.usual_length
        if is_cheap:  # a tree's length stays one short of a power of two
            usual = tuning.CHEAP_LENGTH_FACTOR * (usual + 1) - 1
        self._first_length = _given(request.length, usual)
        self._length = self._steps = self._first_length  # the most in a trajectory, and the mean
        self._window = self.warmup // tuning.WINDOWS
        initial = tuning.INITIAL_WINDOWS_ON_SAMPLE if engine.doublings else tuning.INITIAL_WINDOWS
        self._initial_phase = self.warmup - self._window * (tuning.WINDOWS - initial)
        self._windows: list[tuple[int, int]] = []  # after that phase: iterations, and length
        self._probes = probe_rows(engine.model, engine.data)
        self._starts = tuning.CHEAP_STARTS if is_cheap else tuning.STARTS
        if self._window < tuning.MIN_JUDGED:  # too short to judge the smooth start
            self._give_up_the_smooth_start()
        self.run = self._started(range(self.chains))

    @property
    def max_work(self) -> float:
        """The most that the run may take, in gradients over every row."""
        iterations = self.warmup - (1 - self.engine.initial_row_share) * self._initial_phase
        iterations += _given(self.request.max_draws if self.is_open_ended else "auto", self.draws)
        planned = self.chains * iterations * self._cost
        return max(planned, self.budget) if self.is_open_ended else planned

    @property
    def _cost(self) -> float:
        return self.engine.cost(min(self._steps, self._length))

    def follow(self) -> None:
        self.run.start_warmup(self._initial_phase)
        if self._window:
            self._warm_up()
        self.run.sample_to(self._first_draws() if self.is_open_ended else self.draws)
        while self.is_open_ended and self.run.draws >= tuning.MIN_JUDGED and self._sample_more():
            pass

    def _started(self, indices: Sequence[int]) -> Run:
        model, data, starts = self.engine.model, self.engine.data, self._starts
        seeds, length = spawn_seeds(self.seed, max(indices) + 1), self._first_length
        is_batched = self.engine.batches(len(data)) > 1
        states = [
            ChainState.first(model, data, i, seeds[i], length, starts[i % len(starts)], is_batched)
            for i in indices
        ]
        return Run(self.engine, states, self.monitor)

    def _caught_up(self, indices: Sequence[int]) -> Run:
        """New chains, taken through all that the others have been."""
        run = self._started(indices)
        self.monitor.expect(len(indices) * self.run.states[0].iteration)
        run.start_warmup(self._initial_phase)
        for window in self._windows:
            run.tune(*window)
        run.sample_to(self.run.draws)
        return run

    def _agreement(self, chains: list[Chain]) -> Agreement:
        return Agreement.of(as_draws(self.engine.model, chains), self._probes)

    # Warm-up

    def _tune(self, iterations: int) -> list[Chain]:
        self._windows.append((iterations, self._length))
        chains = self.run.tune(iterations, self._length)
        self._steps = round(np.mean([chain.stats["n_steps"] for chain in chains]))
        return chains

    def _warm_up(self) -> None:
        latest = self._tune(self._window)
        if self._window >= tuning.MIN_JUDGED:
            self._shorten(self._drop_a_lagging_start(latest))
        latest = self._tune(self.warmup - self._initial_phase - self._window)
        while self.is_open_ended and self.request.warmup == "auto":
            found, done = self._agreement(latest), self.run.states[0].iteration
            by_chance = tuning.DRIFT_ERRORS * found.error.near
            is_drifting = found.drift > max(self.request.tolerance, by_chance)
            if not (is_drifting or self._is_rising(latest) or done < self._first_draws() / 2):
                break
            more = max(tuning.MIN_WARMUP, done - self._initial_phase) // 2
            per_chain = self.run.spent / self.chains + more * self._cost
            if self._chains_to_plan_for(found) * per_chain > tuning.WARMUP_SHARE * self.budget:
                break
            latest = self._tune(more)

    def _give_up_the_smooth_start(self) -> None:
        self._starts = tuple(0 if start == tuning.SMOOTH_START else start for start in self._starts)

    @torch.no_grad()
    def _drop_a_lagging_start(self, chains: list[Chain]) -> list[Chain]:
        """Start afresh the chains from the smooth start, if it fits far worse. Returns the rest."""
        model, rows = self.engine.model, self.engine.data
        rows, draws = rows[:: 1 + len(rows) // tuning.JUDGED_ROWS], as_draws(model, chains)
        last = zip(draws.weights[:, -1], draws.beta[:, -1], strict=True)
        fits = np.array([float(model.log_likelihood(rows, *one)) for one in last]) / len(rows)
        is_smooth = np.array([chain.end.start == tuning.SMOOTH_START for chain in chains])
        if not is_smooth.any() or fits[~is_smooth].mean() - fits[is_smooth].max() < tuning.MAX_LAG:
            return chains
        self._give_up_the_smooth_start()
        indices = np.flatnonzero(is_smooth).tolist()
        fresh = self._caught_up(indices)
        for index, state in zip(indices, fresh.states, strict=True):
            self.run.states[index] = state
        return [chain for chain in chains if chain.end.start != tuning.SMOOTH_START]

    def _shorten(self, chains: list[Chain]) -> None:
        """Halve the trajectories if successive draws are nearly independent, and work is dear."""
        jump = self._agreement(chains).jump if self.request.length == "auto" else 0.0
        affordable = tuning.AMPLE_SHARE * self.budget / tuning.AMPLE_DRAWS * self.is_open_ended
        for needed in tuning.JUMPS_TO_HALVE:
            if jump > needed and self.engine.cost(self._length) > affordable:
                self._length //= 2

    def _is_rising(self, chains: list[Chain]) -> bool:
        """Whether the chains are all still finding a better fit, which predictions barely show."""
        halves = [np.array_split(chain.stats["lp"], 2) for chain in chains]
        rises = [later.mean() - earlier.mean() for earlier, later in halves]
        error = np.std(rises) / math.sqrt(max(1, len(rises) - 1))
        threshold = max(tuning.DRIFT_ERRORS * error, tuning.MIN_RISE * len(self.engine.data))
        return bool(np.mean(rises) > threshold)

    def _chains_to_plan_for(self, found: Agreement) -> float:
        wanted = (found.disagreement.near / tuning.ERROR_TO_PLAN_FOR) ** 2
        affordable = self.budget / self._cost / tuning.ITERATIONS_TO_PLAN_FOR
        return max(self.chains, min(wanted, affordable) // 2 * 2 * (self.request.chains == "auto"))

    # Sampling

    def _max_draws(self, chains: int) -> int:
        storable = _limits.STORED_VALUES // (chains * self.engine.model.network.size)
        return min(storable, _given(self.request.max_draws, storable // tuning.STORAGE_MARGIN))

    def _first_draws(self) -> int:
        factor = (tuning.TOLERANCE / self.request.tolerance) ** 2
        wanted = tuning.AMPLE_DRAWS * min(tuning.MAX_AMPLE_FACTOR, factor)
        affordable = tuning.AMPLE_SHARE * self.budget / self._cost
        ample = int(min(wanted, affordable) / self.chains) // 10 * 10  # a round number
        return max(self.draws, min(ample, self._max_draws(self.chains)))

    def _sample_more(self) -> bool:
        """Add chains or draws, unless the error is small enough or more work would not pay."""
        found = self._agreement(self.run.chains)
        return self._reduce_error(found) or self._add_chains_to_pass(found)

    def _add_chains(self, pairs: float) -> bool:
        chains, values = len(self.run.states), self.run.draws * self.engine.model.network.size
        storable = _limits.STORED_VALUES // tuning.STORAGE_MARGIN // values
        room = min(tuning.MAX_CHAINS, storable) - chains
        count = 2 * int(min(pairs, room // 2)) if self.request.chains == "auto" else 0
        if count > 0:
            self.run.absorb(self._caught_up(range(chains, chains + count)))
        return count > 0

    def _add_chains_to_pass(self, found: Agreement) -> bool:
        """Overspend on chains, if that buys all that are needed to avoid the verdict "failed"."""
        chains = len(self.run.states)
        pairs = math.ceil((chains_needed(*found.disagreement) - chains) / 2)
        work = self.run.spent * (1 + 2 * pairs / chains)
        return work <= tuning.MAX_OVERSPEND * self.budget and self._add_chains(pairs)

    def _reduce_error(self, found: Agreement) -> bool:
        """Add chains or draws, within the work that an error of this size is allowed."""
        run, request, chains, draws = self.run, self.request, len(self.run.states), self.run.draws
        excess = max(found.error_at_new_rows, found.error.away / tuning.AWAY_FACTOR)
        excess /= request.tolerance
        if not excess > 1:
            return False
        allowed = self.budget * min(1.0, excess / tuning.TOLERANCES_FOR_FULL_BUDGET) ** 2
        left = allowed - run.spent
        growth = min(tuning.MAX_GROWTH, max(tuning.MIN_GROWTH, excess**2 - 1))
        per_chain = run.spent / chains
        # A new chain must warm up, so it pays only if enough of the error would outlast more draws.
        is_lasting = found.lasting_share > 1 - draws * self._cost / per_chain
        if is_lasting and self._add_chains(min(growth * chains + 1, left / per_chain + 0.5) / 2):
            return True
        more = min(math.ceil(growth * draws), self._max_draws(chains) - draws)
        if request.max_draws == "auto":
            more = min(more, int(left / chains / self._cost))
            more = more if more >= draws / tuning.MAX_DRAWS_PER_NEW_DRAW else 0
        run.sample_to(draws + more)
        return more > 0
