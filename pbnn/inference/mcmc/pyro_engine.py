"""The Pyro engine: Pyro's own kernels on the program, for any network and device."""

from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer.autoguide import init_to_value

from pbnn._isolation import isolated_pyro, unvalidated
from pbnn._progress import Monitor
from pbnn.inference.mcmc.chain import Chain, ChainSettings, starting_precisions
from pbnn.models.bound import BoundModel
from pbnn.models.observations import Observations
from pbnn.models.program import Program


class _Recording:
    """Reads off a Pyro kernel the statistics of each transition, which Pyro does not keep."""

    monitor: Monitor
    jitter = 1.0
    evaluations = 0
    kinetic_energy = 0.0

    def _initialize_model_properties(self: Any, *arguments: Any) -> None:
        super()._initialize_model_properties(*arguments)  # type: ignore[misc]
        potential = self.potential_fn

        def counted(position: dict[str, torch.Tensor]) -> torch.Tensor:
            self.monitor.check()
            self.evaluations += 1
            return potential(position)

        self.potential_fn = counted

    def _sample_r(self: Any, name: str) -> Any:
        momentum, unscaled = super()._sample_r(name)  # type: ignore[misc]
        self.kinetic_energy = float(self._kinetic_energy(unscaled))
        return momentum, unscaled

    @property
    def step_size(self: Any) -> float:
        return self._adapter.step_size * self.jitter


class _NUTS(_Recording, pyro.infer.NUTS): ...


class _HMC(_Recording, pyro.infer.HMC):
    # Pyro's `num_steps` argument fixes the trajectory's length instead; this shadows that.
    num_steps = 0


def _kernel(program: Program, settings: ChainSettings, start: dict[str, torch.Tensor]) -> Any:
    shared = {
        "model": program,
        "step_size": 0.01,
        "target_accept_prob": settings.target_accept,
        "init_strategy": init_to_value(values=start),
        "max_plate_nesting": 1,
    }
    if not settings.steps:
        return _NUTS(max_tree_depth=settings.max_depth, **shared)
    kernel = _HMC(**shared)
    kernel.num_steps = settings.steps
    return kernel


def run_chain(
    model: BoundModel,
    data: Observations,
    settings: ChainSettings,
    index: int,
    seed: int,
    monitor: Monitor,
) -> Chain:
    rng = np.random.default_rng(seed)
    weights = model.network.initial(torch.Generator().manual_seed(seed), index)
    alpha, beta = starting_precisions(model, data)
    kernel = _kernel(
        Program(model, data), settings, model.site_values(weights.to(model.device), alpha, beta)
    )
    kernel.monitor, chain = monitor, Chain.empty(model, settings)
    # Validation would turn a divergence, which the kernel handles, into an exception.
    with isolated_pyro(seed, model.device), unvalidated(), torch.enable_grad():
        kernel.setup(settings.warmup)
        position = kernel.initial_params
        for draw in range(-settings.warmup, settings.draws):
            kernel.jitter = settings.step_jitter(rng)
            kernel.evaluations, size = 0, kernel.step_size
            potential, mean_before = float(kernel._potential_energy_last), kernel._mean_accept_prob
            position = kernel.sample(position)
            monitor.advance()
            if draw < 0:
                continue
            values = {name: kernel.transforms[name].inv(u.detach()) for name, u in position.items()}
            state = model.from_sites(values)
            for store, value in zip((chain.weights, chain.alpha, chain.beta), state, strict=True):
                store[draw] = value.cpu().numpy()
            # Pyro keeps only the running mean of the acceptance probability.
            acceptance = np.clip((draw + 1) * kernel._mean_accept_prob - draw * mean_before, 0, 1)
            steps, diverged = kernel.evaluations, kernel._divergences[-1:] == [draw]
            chain.record(draw, acceptance, steps, (steps + 1).bit_length() - 1, diverged, size)
            chain.stats["energy"][draw] = potential + kernel.kinetic_energy
            chain.stats["lp"][draw] = model.log_joint(data, *state).item()
    return chain
