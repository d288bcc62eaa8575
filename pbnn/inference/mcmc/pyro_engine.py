"""The Pyro engine: Pyro's own kernels on the program, for any network and device."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyro
import torch
from pyro.infer.autoguide import init_to_value
from pyro.ops.integrator import potential_grad

from pbnn._isolation import isolated_pyro, seeded, unvalidated
from pbnn._progress import Monitor
from pbnn.inference.mcmc import tuning
from pbnn.inference.mcmc.chain import POSITION, Chain, ChainState
from pbnn.inference.mcmc.engine import Engine
from pbnn.inference.mcmc.trajectory import Trajectory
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


class _RecordingNUTS(_Recording, pyro.infer.NUTS):
    """Pyro's NUTS, with its statistics."""


class _RecordingHMC(_Recording, pyro.infer.HMC):
    """Pyro's HMC, with its statistics and a set number of steps."""

    # Pyro's `num_steps` argument fixes the trajectory's length instead; this shadows that.
    num_steps = property(lambda self: self.fixed_steps)


@dataclass(frozen=True, eq=False)
class PyroEngine(Engine):
    """Moves all the latent sites together, in float64, with a diagonal mass."""

    adapts = ("inverse_mass",)

    def start_warmup(self, state: ChainState, iterations: int, monitor: Monitor) -> ChainState:
        return self.run(state, iterations, True, monitor).end if iterations else state

    def _sites(self, position: Any) -> dict[str, torch.Tensor]:
        return self.model.site_values(
            *(torch.tensor(one).to(self.model.device) for one in position)
        )

    def _kernel(self, state: ChainState, warmup: int, monitor: Monitor) -> Any:
        """The mass adapts in a chain's first run of warm-up, and the step size in all of them."""
        shared = {
            "model": Program(self.model, self.data),
            "step_size": state.step or tuning.PYRO_STARTING_STEP,
            "adapt_step_size": warmup > 0 or not state.step,
            "adapt_mass_matrix": not state.adapted,
            "target_accept_prob": self.target_accept,
            "init_strategy": init_to_value(values=self._sites(getattr(state, n) for n in POSITION)),
            "max_plate_nesting": 1,
        }
        kernels: dict[Trajectory, Any] = {
            Trajectory.FIXED_LENGTH: _RecordingHMC,
            Trajectory.NO_U_TURN: partial(_RecordingNUTS, max_tree_depth=state.length.bit_length()),
        }
        kernel = kernels[self.trajectory](**shared)
        kernel.monitor, kernel.fixed_steps = monitor, state.length
        kernel.setup(warmup)
        if state.adapted:
            (sites,) = kernel.inverse_mass_matrix
            inverse_mass = torch.tensor(state.adapted["inverse_mass"]).to(self.model.device)
            kernel.mass_matrix_adapter.inverse_mass_matrix = {sites: inverse_mass}
        return kernel

    def run(self, state: ChainState, iterations: int, tunes: bool, monitor: Monitor) -> Chain:
        chain, rng = Chain.empty(state, iterations, self.trajectory), np.random.default_rng(0)
        # Validation would turn a divergence, which the kernel handles, into an exception.
        with isolated_pyro(state.seed, self.model.device), unvalidated(), torch.enable_grad():
            kernel = self._kernel(state, iterations * tunes, monitor)
            position = [getattr(state, name) for name in POSITION]
            for draw in range(iterations):
                state.reseed(rng, draw)
                kernel.jitter = self.trajectory.jitter(rng)
                with seeded(int(rng.integers(2**63)), self.model.device):
                    position, stats = self._transition(kernel, position)
                monitor.advance()
                chain.record(draw, position, **stats)
        (inverse_mass,) = kernel.inverse_mass_matrix.values()
        return chain.finished(
            kernel._adapter.step_size, {"inverse_mass": inverse_mass.cpu().numpy()}
        )

    def _transition(self, kernel: Any, position: Any) -> tuple[list[np.ndarray], dict[str, Any]]:
        """It starts from the stored draw alone, so that a pause changes no bit."""
        start = {name: kernel.transforms[name](one) for name, one in self._sites(position).items()}
        gradient, potential = potential_grad(kernel.potential_fn, start)
        kernel._cache(start, potential, gradient)
        kernel.evaluations, size = 0, kernel.step_size
        # Pyro keeps only a running mean of the acceptance probability, and a list of divergences.
        kernel._mean_accept_prob, kernel._divergences = 0.0, []
        end = kernel.sample(start)
        averaged = kernel._t - kernel._warmup_steps * (kernel._t > kernel._warmup_steps)
        found = self.model.from_sites(
            {name: kernel.transforms[name].inv(one.detach()) for name, one in end.items()}
        )
        return [one.cpu().numpy() for one in found], {
            "acceptance_rate": min(1.0, averaged * kernel._mean_accept_prob),
            "n_steps": kernel.evaluations,
            "tree_depth": (kernel.evaluations + 1).bit_length() - 1,
            "diverging": bool(kernel._divergences),
            "step_size": size,
            "energy": float(potential) + kernel.kinetic_energy,
            "lp": self.model.log_joint(self.data, *found).item(),
        }
