"""The samplers' settings, and the course of a fit."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Literal

import numpy as np
import torch

from pbnn import _checks
from pbnn._progress import Monitor
from pbnn._results import arviz_bridge
from pbnn._results.draws import Draws
from pbnn._results.result import Result
from pbnn.inference.built_in import BuiltInMethod, runs_compiled
from pbnn.inference.jobs import run_jobs, spawn_seeds
from pbnn.inference.mcmc import pyro_engine, tuning
from pbnn.inference.mcmc.chain import ChainSettings
from pbnn.models import compiled
from pbnn.models.bound import BoundModel
from pbnn.models.observations import Observations


def _automatic_draws(rows: int, weights: int) -> int:
    affordable = 50 * round(tuning.AUTO_WORK / 50 / (rows * weights))
    return min(tuning.MOST_AUTO_DRAWS, max(tuning.FEWEST_AUTO_DRAWS, affordable))


class _Sampler(BuiltInMethod):
    draws: int | Literal["auto"]
    warmup: int
    chains: int
    target_accept: float
    engine: str

    def __post_init__(self) -> None:
        self._check("draws", _checks.whole_or_auto)
        self._check("warmup", _checks.whole, 0)
        self._check("chains", _checks.whole)
        self._check("target_accept", _checks.between, 0.0, 1.0)
        self._check("engine", _checks.one_of, ("auto", "compiled", "pyro"))

    @abstractmethod
    def _chain_settings(self, draws: int) -> ChainSettings: ...

    def _infer(self, model: BoundModel, data: Observations, seed: int, monitor: Monitor) -> Result:
        size = model.network.size
        draws = _automatic_draws(len(data), size) if self.draws == "auto" else self.draws
        _checks.storable(
            f"{self.chains} chains of {draws:,} draws of {size:,} weights",
            self.chains * draws * size,
            "Take fewer draws, or use Laplace or Dropout, which suit large networks.",
        )
        arviz_bridge.load()  # the diagnostics need it, so a broken install should show now
        is_compiled, run_chain = runs_compiled(self.engine, model), pyro_engine.run_chain
        if is_compiled:
            from pbnn.inference.mcmc import compiled_engine  # Numba is slow to import

            compiled_engine.prepare(model, data, monitor)
            run_chain = compiled_engine.run_chain
        elif self.engine == "auto":
            monitor.say(f"Sampling with Pyro's slower engine, since {compiled.obstacle(model)}.")

        monitor.begin(type(self).__name__, self.chains * (self.warmup + draws))
        jobs = [
            partial(run_chain, model, data, self._chain_settings(draws), index, chain_seed, monitor)
            for index, chain_seed in enumerate(spawn_seeds(seed, self.chains))
        ]
        chains = run_jobs(jobs, monitor, threads=is_compiled)
        weights, alpha, beta = (
            torch.from_numpy(np.stack([getattr(chain, name) for chain in chains])).to(model.device)
            for name in ("weights", "alpha", "beta")
        )
        stats = {name: np.stack([one.stats[name] for one in chains]) for name in chains[0].stats}
        return Result(Draws(model, weights, alpha, beta), stats=stats)


@dataclass(frozen=True, repr=False, kw_only=True)
class NUTS(_Sampler):
    """The No-U-Turn sampler, which chooses the length of each trajectory.

    Args:
        draws: kept from each chain. "auto" is 500, falling to 100 as rows × weights grows.
        warmup: iterations before those, which adapt the step size and are discarded.
        chains: independent chains, each from its own starting weights.
        max_depth: a trajectory has fewer than 2^max_depth leapfrog steps.
        target_accept: the mean acceptance probability that warm-up aims for.
        engine: "compiled", for an `MLP` with a built-in likelihood on the CPU; "pyro"; or "auto"
            for the first that applies.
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

    def _chain_settings(self, draws: int) -> ChainSettings:
        return ChainSettings(draws, self.warmup, self.target_accept, max_depth=self.max_depth)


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

    def _chain_settings(self, draws: int) -> ChainSettings:
        return ChainSettings(draws, self.warmup, self.target_accept, steps=self.steps)
