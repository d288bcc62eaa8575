"""The Pyro engine: Pyro's own kernels on the program, for any network and device."""

from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer.autoguide import init_to_value

from pbnn._progress import Monitor
from pbnn.inference._mcmc._plan import STEP_JITTER, Chain, Plan, starting_precisions
from pbnn.models._program import Program, isolated_pyro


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


def _kernel(program: Program, plan: Plan, start: dict[str, torch.Tensor]) -> Any:
    shared = {
        "model": program.pyro_model,
        "step_size": 0.01,
        "target_accept_prob": plan.target_accept,
        "init_strategy": init_to_value(values=start),
        "max_plate_nesting": 1,
    }
    if not plan.steps:
        return _NUTS(max_tree_depth=plan.max_depth, **shared)
    kernel = _HMC(**shared)
    kernel.num_steps = plan.steps
    return kernel


def run_chain(program: Program, plan: Plan, index: int, seed: int, monitor: Monitor) -> Chain:
    rng = np.random.default_rng(seed)
    weights = program.network.initial(torch.Generator().manual_seed(seed), index)
    alpha, beta = starting_precisions(program)
    kernel = _kernel(program, plan, program.site_values(weights.to(program.device), alpha, beta))
    kernel.monitor, chain = monitor, Chain.empty(program, plan)
    # Validation would turn a divergence, which the kernel handles, into an exception.
    with isolated_pyro(seed, program.device), pyro.validation_enabled(False), torch.enable_grad():
        kernel.setup(plan.warmup)
        position = kernel.initial_params
        for draw in range(-plan.warmup, plan.draws):
            kernel.jitter = rng.uniform(*STEP_JITTER) if plan.steps else 1.0
            kernel.evaluations, size = 0, kernel.step_size
            potential, mean_before = float(kernel._potential_energy_last), kernel._mean_accept_prob
            position = kernel.sample(position)
            monitor.advance()
            if draw < 0:
                continue
            values = {name: kernel.transforms[name].inv(u.detach()) for name, u in position.items()}
            state = program.from_sites(values)
            for store, value in zip((chain.weights, chain.alpha, chain.beta), state, strict=True):
                store[draw] = value.cpu().numpy()
            # Pyro keeps only the running mean of the acceptance probability.
            acceptance = np.clip((draw + 1) * kernel._mean_accept_prob - draw * mean_before, 0, 1)
            steps, diverged = kernel.evaluations, kernel._divergences[-1:] == [draw]
            chain.record(draw, acceptance, steps, (steps + 1).bit_length() - 1, diverged, size)
            chain.stats["energy"][draw] = potential + kernel.kinetic_energy
            chain.stats["lp"][draw] = program.log_joint(*state).item()
    return chain
