"""One iteration of a chain: the scales by Gibbs and rescaling moves, then the weights."""

from typing import NamedTuple

import numpy as np

from pbnn._numba import gibbs
from pbnn._numba.density import Density, potential_energy
from pbnn._numba.jit import entry_point
from pbnn._numba.metric import Metric, rotate_back, rotate_into_axes
from pbnn._numba.rescaling import RESCALING_UNIFORMS, rescale
from pbnn._numba.trajectories import GRADIENT, MOMENTUM, Workspace, hmc, nuts


class State(NamedTuple):
    weights: np.ndarray
    multiplier: np.ndarray  # a weight's precision is its group's times this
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
    if draw_scales:
        gibbs.draw_prior_precisions(state.prior, state.weights, state.multiplier, rng)
        gibbs.draw_noise_precisions(state.noise, density, rng)
    for o in range(len(state.noise.group)):
        density.beta[o] = metric.information[o] = state.noise.value[state.noise.group[o]]
    for index in range(len(state.weights)):
        alpha = state.prior.value[state.prior.group[index]]
        density.precision[index] = alpha * state.multiplier[index]
        workspace.ends[0, MOMENTUM, index] = rng.standard_normal()
    for index in range(len(state.uniforms)):
        state.uniforms[index] = rng.random()
    if draw_scales:
        uniforms = state.uniforms[-RESCALING_UNIFORMS:]
        rescale(unrotated, state.prior, state.weights, workspace.candidate, uniforms)

    rotate_into_axes(density, metric, workspace, state.weights)
    if steps:
        stats = hmc(density, workspace, step, steps, state.uniforms)
    else:
        stats = nuts(density, workspace, step, max_depth, state.uniforms)
    rotate_back(density, metric, workspace, state.weights)
    # This also leaves the outputs in density.f, where the next draw of the noise reads them.
    potential = potential_energy(density, workspace.position, workspace.ends[0, GRADIENT])
    return (stats.acceptance, stats.steps, stats.depth, stats.diverged, stats.energy), potential
