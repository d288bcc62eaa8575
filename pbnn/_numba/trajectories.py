"""HMC and NUTS transitions. They see only a density and a diagonal mass matrix.

A point is three rows: position, momentum and gradient. Momenta are standard normal, and the
square root of the inverse mass turns them into velocities.
"""

import math
from typing import NamedTuple

import numpy as np

from pbnn._numba.density import Density, dot, potential_energy
from pbnn._numba.jit import compiled

POSITION, MOMENTUM, GRADIENT = range(3)
DIVERGENT_ERROR = 1000.0


class Workspace(NamedTuple):
    """One chain's scratch space. Every last axis runs over the weights."""

    position: np.ndarray  # where the transition starts, and then where it ends
    inverse_mass_root: np.ndarray
    ends: np.ndarray  # the trajectory's two end points
    candidate: np.ndarray
    momentum_sums: np.ndarray  # of the whole tree, and of the subtree being built
    checkpoints: np.ndarray  # per open subtree: its first momentum, and the sum before it
    stop: np.ndarray


class TransitionStats(NamedTuple):
    acceptance: float
    steps: int
    depth: int
    diverged: bool
    energy: float


def build_workspace(size: int, max_depth: int, stop: np.ndarray) -> Workspace:
    shapes = [(), (), (2, 3), (), (2,), (max_depth + 1, 2)]
    position, inverse_mass_root, ends, candidate, sums, checkpoints = (
        np.zeros((*s, size)) for s in shapes
    )
    return Workspace(position, inverse_mass_root, ends, candidate, sums, checkpoints, stop)


@compiled
def copy(source: np.ndarray, target: np.ndarray) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@compiled
def _leapfrog(
    density: Density, point: np.ndarray, inverse_mass_root: np.ndarray, step: float
) -> float:
    """Move the point in place, and return its total energy."""
    position, momentum, gradient = point[POSITION], point[MOMENTUM], point[GRADIENT]
    for index in range(len(inverse_mass_root)):
        momentum[index] -= 0.5 * step * inverse_mass_root[index] * gradient[index]
        position[index] += step * inverse_mass_root[index] * momentum[index]
    potential = potential_energy(density, position, gradient)
    for index in range(len(inverse_mass_root)):
        momentum[index] -= 0.5 * step * inverse_mass_root[index] * gradient[index]
    return potential + 0.5 * dot(momentum, momentum)


@compiled
def _launch(density: Density, workspace: Workspace) -> float:
    """Put both ends at the position, given the first end's fresh momentum."""
    point = workspace.ends[0]
    copy(workspace.position, point[POSITION])
    potential = potential_energy(density, point[POSITION], point[GRADIENT])
    for part in range(3):
        copy(point[part], workspace.ends[1, part])
    return potential + 0.5 * dot(point[MOMENTUM], point[MOMENTUM])


@compiled
def hmc(
    density: Density, workspace: Workspace, step: float, steps: int, uniforms: np.ndarray
) -> TransitionStats:
    start = end = _launch(density, workspace)
    for taken in range(1, steps + 1):
        end = _leapfrog(density, workspace.ends[0], workspace.inverse_mass_root, step)
        if not end - start < DIVERGENT_ERROR or workspace.stop[0]:  # NaN diverges too
            return TransitionStats(0.0, taken, 0, True, start)
    acceptance = math.exp(min(0.0, start - end))
    is_accepted = uniforms[0] < acceptance
    if is_accepted:
        copy(workspace.ends[0, POSITION], workspace.position)
    return TransitionStats(acceptance, steps, 0, False, end if is_accepted else start)


@compiled
def nuts(
    density: Density, workspace: Workspace, step: float, max_depth: int, uniforms: np.ndarray
) -> TransitionStats:
    """Multinomial NUTS without recursion. `uniforms` holds 2 × max_depth + 2^max_depth values."""
    start = chosen = _launch(density, workspace)
    tree_sum, subtree_sum = workspace.momentum_sums[0], workspace.momentum_sums[1]
    copy(workspace.ends[0, MOMENTUM], tree_sum)
    tree_weight, accepted, steps, depth = 0.0, 0.0, 0, 0
    has_diverged = is_u_turn = False
    while depth < max_depth and not is_u_turn:
        side = 1 if uniforms[2 * depth] < 0.5 else 0
        point, weight, candidate_energy = workspace.ends[side], -math.inf, start
        subtree_sum[:] = 0.0
        for leaf in range(1 << depth):
            current = _leapfrog(
                density, point, workspace.inverse_mass_root, step if side else -step
            )
            steps += 1
            has_diverged = not current - start < DIVERGENT_ERROR or workspace.stop[0] > 0
            if has_diverged:
                break
            accepted += math.exp(min(0.0, start - current))
            weight = _log_add(weight, start - current)
            if uniforms[2 * max_depth + steps] < math.exp(start - current - weight):
                copy(point[POSITION], workspace.candidate)
                candidate_energy = current
            is_u_turn = _completes_u_turn(workspace, point[MOMENTUM], leaf)
            if is_u_turn:
                break
        if has_diverged or is_u_turn:
            break
        # Favouring the new half moves further, and keeps the target (Betancourt 2017).
        if uniforms[2 * depth + 1] < math.exp(min(0.0, weight - tree_weight)):
            copy(workspace.candidate, workspace.position)
            chosen = candidate_energy
        tree_weight = _log_add(tree_weight, weight)
        depth += 1
        for index in range(len(tree_sum)):
            tree_sum[index] += subtree_sum[index]
        left, right = workspace.ends[0, MOMENTUM], workspace.ends[1, MOMENTUM]
        is_u_turn = dot(left, tree_sum) <= 0 or dot(right, tree_sum) <= 0
    return TransitionStats(accepted / steps, steps, depth, has_diverged, chosen)


@compiled
def _completes_u_turn(workspace: Workspace, momentum: np.ndarray, leaf: int) -> bool:
    """Add a leaf to the subtree, and test every balanced part of it that ends there.

    An even leaf opens parts and is stored; an odd one closes a part for each trailing 1 bit.
    """
    running, slot, bits = workspace.momentum_sums[1], 0, leaf >> 1
    while bits:
        slot, bits = slot + (bits & 1), bits >> 1
    if leaf % 2 == 0:
        copy(momentum, workspace.checkpoints[slot, 0])
        copy(running, workspace.checkpoints[slot, 1])
    for index in range(len(running)):
        running[index] += momentum[index]
    bits = leaf
    while bits & 1:
        first, before = workspace.checkpoints[slot, 0], workspace.checkpoints[slot, 1]
        if dot(first, running) <= dot(first, before):
            return True
        if dot(momentum, running) <= dot(momentum, before):
            return True
        slot, bits = slot - 1, bits >> 1
    return False


@compiled
def _log_add(a: float, b: float) -> float:
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))
