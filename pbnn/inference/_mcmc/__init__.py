"""Hamiltonian Monte Carlo (Neal 1996) and the No-U-Turn sampler (Hoffman and Gelman 2014)."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch

from pbnn import _checks
from pbnn._compiled import can_compile
from pbnn._posterior._draws import Draws
from pbnn._posterior._result import Result
from pbnn._progress import Monitor
from pbnn.inference._jobs import run_jobs, spawn_seeds
from pbnn.inference._mcmc import _pyro_engine
from pbnn.inference._mcmc._plan import Plan
from pbnn.inference._method import Method, is_compiled
from pbnn.models._program import Program


def _affordable_draws(program: Program) -> int:
    """Where each draw is dear, more of them hardly improve the pooled prediction."""
    return min(500, max(100, 50 * round(2e6 / (len(program) * program.network.size))))


class _Sampler(Method):
    draws: int | Literal["auto"]
    warmup: int
    chains: int
    target_accept: float
    engine: str

    def __post_init__(self) -> None:
        if self.draws != "auto":
            self._set("draws", _checks.whole('draws (if not "auto")', self.draws))
        self._check("warmup", _checks.whole, 0)
        self._check("chains", _checks.whole)
        self._check("target_accept", _checks.between, 0.0, 1.0)
        self._check("engine", _checks.one_of, ("auto", "compiled", "pyro"))

    @abstractmethod
    def _plan(self, draws: int) -> Plan: ...

    def _run(self, program: Program, seed: int, monitor: Monitor) -> Result:
        plan = self._plan(_affordable_draws(program) if self.draws == "auto" else self.draws)
        _checks.storable(
            f"{self.chains} chains of {plan.draws:,} draws of {program.network.size:,} weights",
            self.chains * plan.draws * program.network.size,
            "Take fewer draws, or use Laplace or Dropout, which suit large networks.",
        )
        compiles = is_compiled(self.engine, program, can_compile(program))
        run_chain = _pyro_engine.run_chain
        if compiles:
            from pbnn.inference._mcmc import _compiled  # Numba is slow to import

            _compiled.prepare(program, monitor)
            run_chain = _compiled.run_chain

        monitor.begin(type(self).__name__, self.chains * (plan.warmup + plan.draws))
        jobs = [
            partial(run_chain, program, plan, index, chain_seed, monitor)
            for index, chain_seed in enumerate(spawn_seeds(seed, self.chains))
        ]
        chains = run_jobs(jobs, monitor, threads=compiles)
        weights, alpha, beta = (
            torch.from_numpy(np.stack([getattr(chain, name) for chain in chains])).to(
                program.device
            )
            for name in ("weights", "alpha", "beta")
        )
        stats = {
            name: np.stack([chain.stats[name] for chain in chains]) for name in chains[0].stats
        }
        return Result(Draws(program, weights, alpha, beta), stats=stats)


@dataclass(frozen=True, repr=False, kw_only=True)
class NUTS(_Sampler):
    """The No-U-Turn sampler, which chooses the length of each trajectory.

    Args:
        draws: kept from each chain. "auto" is 500, falling to 100 as rows × weights grows.
        warmup: iterations before those, which adapt the step size and are discarded.
        chains: independent chains, each from its own starting weights.
        max_depth: a trajectory has fewer than 2^max_depth leapfrog steps.
        target_accept: the mean acceptance probability that warm-up aims for.
        engine: "compiled" (an `MLP` on the CPU), "pyro", or "auto" for the first that applies.
    """

    _name = "nuts"
    draws: int | Literal["auto"] = "auto"
    warmup: int = 150
    chains: int = 4
    max_depth: int = 8
    target_accept: float = 0.85
    engine: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("max_depth", _checks.whole, 1, 15)

    def _plan(self, draws: int) -> Plan:
        return Plan(draws, self.warmup, self.target_accept, max_depth=self.max_depth)


@dataclass(frozen=True, repr=False, kw_only=True)
class HMC(_Sampler):
    """Hamiltonian Monte Carlo with `steps` leapfrog steps a trajectory; otherwise as `NUTS`."""

    _name = "hmc"
    draws: int | Literal["auto"] = "auto"
    warmup: int = 150
    chains: int = 4
    steps: int = 150
    target_accept: float = 0.8
    engine: str = "auto"

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check("steps", _checks.whole)

    def _plan(self, draws: int) -> Plan:
        return Plan(draws, self.warmup, self.target_accept, steps=self.steps)
