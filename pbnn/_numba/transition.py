"""One iteration of a chain: the scales by Gibbs and rescaling moves, then the weights."""

from typing import NamedTuple

import numpy as np

from pbnn._numba import gibbs
from pbnn._numba.density import Density, likelihood_normaliser, potential_energy
from pbnn._numba.jit import entry_point
from pbnn._numba.metric import Metric, follow_noise, rotate_back, rotate_into_axes
from pbnn._numba.rescaling import RESCALING_UNIFORMS, rescale
from pbnn._numba.trajectories import GRADIENT, MOMENTUM, Workspace, copy, hmc, nuts


class State(NamedTuple):
    weights: np.ndarray
    groups: gibbs.Groups
    prior: gibbs.Scales
    noise: gibbs.Scales
    uniforms: np.ndarray  # the trajectory's random numbers, and then the rescaling moves'


def uniforms_for(max_depth: int) -> np.ndarray:
    return np.zeros(2 * max_depth + 2**max_depth + RESCALING_UNIFORMS)


@entry_point
def transition(
    density: Density,
    unrotated: Density,
    metric: Metric,
    workspace: Workspace,
    state: State,
    rng: np.random.Generator,
    step: float,
    steps: int,
    max_depth: int,
    draw_scales: bool,
) -> tuple[tuple[float, int, int, bool, float], float]:
    """HMC if `steps`, else NUTS. Returns the `TransitionStats` and the new potential energy."""
    copy(state.noise.value, density.likelihood.beta)
    if draw_scales:
        gibbs.draw_prior_precisions(state.prior, state.groups, state.weights, rng)
        gibbs.draw_noise_precisions(state.noise, density, rng)
    follow_noise(metric, state.noise.value)
    for index in range(len(state.weights)):
        alpha = state.prior.value[state.groups.members[index]]
        density.precision[index] = alpha * state.groups.multiplier[index]
        workspace.ends[0, MOMENTUM, index] = rng.standard_normal()
    for index in range(len(state.uniforms)):
        state.uniforms[index] = rng.random()
    if draw_scales:
        uniforms = state.uniforms[-RESCALING_UNIFORMS:]
        members, scratch = state.groups.members, workspace.candidate
        rescale(unrotated, state.prior, members, state.weights, scratch, uniforms)

    rotate_into_axes(density, metric, workspace, state.weights)
    if steps:
        stats = hmc(density, workspace, step, steps, state.uniforms)
    else:
        stats = nuts(density, workspace, step, max_depth, state.uniforms)
    rotate_back(density, metric, workspace, state.weights)
    # This also leaves the outputs in density.f, where the next draw of the noise reads them.
    potential = potential_energy(density, workspace.position, workspace.ends[0, GRADIENT])
    potential += likelihood_normaliser(density)
    return (stats.acceptance, stats.steps, stats.depth, stats.diverged, stats.energy), potential
