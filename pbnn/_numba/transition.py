"""One iteration of a chain: the scales given the weights, and then both together."""

import math
from typing import NamedTuple

import numpy as np

from pbnn._numba import gibbs
from pbnn._numba.density import forward, likelihood_cost, likelihood_normaliser, take_weights
from pbnn._numba.hamiltonian import Hamiltonian, from_position, to_position
from pbnn._numba.jit import compiled, entry_point
from pbnn._numba.metric import follow_noise
from pbnn._numba.trajectories import MOMENTUM, TrajectorySettings, Workspace, copy, follow

# The chance that a reference scale is drawn afresh. Reflections alone would not reach every offset.
_REDRAW_RATE = 0.1


class State(NamedTuple):
    """Where a chain stands. A transition changes it in place."""

    weights: np.ndarray
    prior: gibbs.GammaPrecisions
    noise: gibbs.GammaPrecisions
    offsets: np.ndarray  # of each log scale from its reference scale, in window widths


@entry_point
def transition(
    system: Hamiltonian,
    workspace: Workspace,
    state: State,
    rng: np.random.Generator,
    settings: TrajectorySettings,
    draws_scales: bool,
) -> tuple[tuple[float, int, int, bool, float], float]:
    """Returns the `TransitionStats`, and the negative log-likelihood less a constant."""
    density, size, alpha = system.density, len(state.weights), state.prior.value
    copy(state.noise.value, density.likelihood.beta)
    if draws_scales:
        _run_network(system, state.weights)
        gibbs.draw_prior_precisions(state.prior, system.groups, state.weights, rng)
        gibbs.draw_noise_precisions(state.noise, density, rng)
    follow_noise(system.metric, state.noise.value)
    momentum, offsets = workspace.ends[0, MOMENTUM], state.offsets
    for group in range(len(alpha)):
        # Reflect the auxiliary variable, so that the scale keeps its direction.
        offsets[group] = -offsets[group]
        if rng.random() < _REDRAW_RATE:  # from exp(−offset⁴), under which offset⁴ is Gamma(¼)
            offsets[group] = math.copysign(rng.standard_gamma(0.25) ** 0.25, rng.random() - 0.5)
    to_position(system, state.weights, alpha, offsets, workspace.position, not draws_scales)
    for index in range(len(momentum)):
        is_free = index < size or system.window_width[index - size] > 0
        momentum[index] = rng.standard_normal() if is_free else 0.0
    for index in range(len(workspace.uniforms)):
        workspace.uniforms[index] = rng.random()

    stats = follow(system, workspace, settings)
    from_position(system, workspace.position, state.weights, alpha, offsets)
    _run_network(system, state.weights)
    energy = stats.energy + likelihood_normaliser(density)
    found = stats.acceptance, stats.steps, stats.depth, stats.diverged, energy
    return found, likelihood_cost(density)


@compiled
def _run_network(system: Hamiltonian, weights: np.ndarray) -> None:
    """Bring `density.f` to these weights, unless it is there."""
    density, has_moved = system.density, False
    for index in range(len(weights)):
        has_moved |= density.weights[index] != np.float32(weights[index])
        density.weights[index] = weights[index]
    take_weights(density)
    for block in range(len(density.x) if has_moved else 0):
        forward(density, block)
