"""Chains that advance together, in rounds, so that an interruption leaves them all as long."""

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TypeVar

import numpy as np
import torch

from pbnn._progress import Monitor
from pbnn._results.draws import Draws
from pbnn._results.result import Interrupted, Result
from pbnn.inference.jobs import run_jobs
from pbnn.inference.mcmc.chain import POSITION, Chain, ChainState
from pbnn.inference.mcmc.engine import Engine
from pbnn.models.bound import BoundModel

Output = TypeVar("Output")

# Chains pause about this often, so that Ctrl-C loses little. Where they pause changes no draw.
_ROUND_SECONDS, _FIRST_ROUND = 3.0, 4
STORED = ("seed", "length", "start", "iteration", "step")  # of a `ChainState`, in archives


def as_draws(model: BoundModel, chains: Sequence[Chain]) -> Draws:
    weights, alpha, beta = (
        torch.from_numpy(np.stack([getattr(chain, name) for chain in chains])).to(model.device)
        for name in POSITION
    )
    return Draws(model, weights, alpha, beta)


class Run:
    """A fit's chains: where they stand, their draws so far, and the work spent on them."""

    def __init__(self, engine: Engine, states: list[ChainState], monitor: Monitor) -> None:
        self.engine, self.states, self.monitor = engine, states, monitor
        self.rounds: list[list[Chain]] = []  # of kept draws
        self._round = _FIRST_ROUND
        # Whole numbers, so that where the rounds end cannot change the work by a rounding.
        self._steps = self._iterations = 0
        self._other_work = 0.0

    @property
    def spent(self) -> float:
        """In gradients over every row."""
        mean_steps = self._steps / max(1, self._iterations)
        return self._other_work + self._iterations * self.engine.cost(mean_steps)

    @property
    def draws(self) -> int:
        return sum(len(chains[0]) for chains in self.rounds)

    @property
    def chains(self) -> list[Chain]:
        return [Chain.joined(parts) for parts in zip(*self.rounds, strict=True)]

    def _each(self, work: Callable[..., Output], iterations: int, *more: object) -> list[Output]:
        self.monitor.expect(len(self.states) * iterations)
        jobs = [partial(work, state, iterations, *more, self.monitor) for state in self.states]
        return run_jobs(jobs, self.monitor, threads=self.engine.is_compiled)

    def _advance(self, iterations: int, tunes: bool) -> list[Chain]:
        chains = self._each(self.engine.run, iterations, tunes)
        self.states = [chain.end for chain in chains]
        self._steps += sum(int(chain.stats["n_steps"].sum()) for chain in chains)
        self._iterations += len(chains) * iterations
        return chains

    def start_warmup(self, iterations: int) -> None:
        self.states = self._each(self.engine.start_warmup, iterations)
        cost = self.engine.cost(self.states[0].length) * self.engine.initial_row_share
        self._other_work += len(self.states) * iterations * cost

    def tune(self, iterations: int, length: int) -> list[Chain]:
        """More warm-up. Any draws so far become part of it."""
        self.states, self.rounds = [replace(one, length=length) for one in self.states], []
        return self._advance(iterations, True)

    def sample_to(self, draws: int) -> None:
        self.monitor.expect(len(self.states) * (draws - self.draws))
        while (count := min(self._round, draws - self.draws)) > 0:
            began = time.monotonic()
            self.rounds.append(self._advance(count, False))
            self._round = max(1, int(count * _ROUND_SECONDS / (time.monotonic() - began + 1e-3)))

    def absorb(self, other: "Run") -> None:
        """Take on another run's chains, which have as many draws."""
        self.rounds = [self.chains + other.chains] if self.rounds else []
        self.states, self._other_work = self.states + other.states, self._other_work + other.spent

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        try:
            yield
        except KeyboardInterrupt:
            if not self.draws:
                raise
            raise Interrupted(self.result()) from None

    def result(self) -> Result:
        chains = self.chains
        self.engine.complete(chains)
        ends = [chain.end for chain in chains]
        stats = {name: np.stack([one.stats[name] for one in chains]) for name in chains[0].stats}
        state = {name: np.array([getattr(end, name) for end in ends]) for name in STORED}
        state |= {
            name: np.stack([end.adapted[name] for end in ends]) for name in self.engine.adapts
        }
        return Result(as_draws(self.engine.model, chains), stats=stats, state=state)
