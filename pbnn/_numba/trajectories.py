"""HMC and NUTS transitions, for any energy and mass.

A point is three rows: position, momentum and force, the last two in coordinates where the mass
is one.
"""

import math
from typing import NamedTuple

import numpy as np

from pbnn._numba.density import dot
from pbnn._numba.hamiltonian import EVERY_ROW, Hamiltonian, kinetic, potential
from pbnn._numba.jit import compiled, pasted
from pbnn._numba.metric import to_velocity

POSITION, MOMENTUM, FORCE = range(3)
TRAJECTORIES = ("fixed length", "no-U-turn")
FIXED_LENGTH, NO_U_TURN = range(len(TRAJECTORIES))
DIVERGENT_ERROR = 1000.0  # the energy error at which a trajectory is given up, as in Pyro and Stan


class TrajectorySettings(NamedTuple):
    """Which kind of trajectory to follow, and how far."""

    kind: int
    step: float
    steps: int  # the most leapfrog steps; a fixed length takes them all
    max_depth: int  # of the no-U-turn tree
    allowance: float  # divides a fixed length's energy error. Above one, the move is approximate


def build_settings(name: str, steps: int, allowance: float) -> TrajectorySettings:
    """The step size is left to be filled in."""
    kind = TRAJECTORIES.index(name)
    max_depth = steps.bit_length() if kind == NO_U_TURN else 0
    return TrajectorySettings(kind, 0.0, steps, max_depth, allowance)


class Workspace(NamedTuple):
    """One chain's scratch space."""

    position: np.ndarray  # where the transition starts, and then where it ends
    velocity: np.ndarray
    ends: np.ndarray  # the trajectory's two end points
    candidate: np.ndarray
    momentum_sums: np.ndarray  # of the whole tree, and of the subtree being built
    checkpoints: np.ndarray  # per open subtree: its first momentum, and the sum before it
    uniforms: np.ndarray  # the trajectory's random numbers, drawn beforehand
    stop: np.ndarray  # a flag that another thread sets on Ctrl-C


class TransitionStats(NamedTuple):
    """What a trajectory reports."""

    acceptance: float
    steps: int
    depth: int
    diverged: bool
    energy: float


def build_workspace(size: int, max_depth: int, stop: np.ndarray) -> Workspace:
    shapes = [(), (), (2, 3), (), (2,), (max_depth + 1, 2)]
    position, velocity, ends, candidate, sums, checkpoints = (np.zeros((*s, size)) for s in shapes)
    uniforms = np.zeros(2 * max_depth + 2**max_depth + 1)
    return Workspace(position, velocity, ends, candidate, sums, checkpoints, uniforms, stop)


@compiled
def copy(source: np.ndarray, target: np.ndarray) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@pasted
def _leapfrog(
    system: Hamiltonian, point: np.ndarray, velocity: np.ndarray, step: float, batch: int | np.int64
) -> float:
    """Move the point in place, and return its total energy."""
    position, momentum, force = point[POSITION], point[MOMENTUM], point[FORCE]
    for index in range(len(position)):
        momentum[index] -= 0.5 * step * force[index]
    to_velocity(system.metric, momentum, velocity)
    for index in range(len(position)):
        position[index] += step * velocity[index]
    energy = potential(system, position, force, batch)
    for index in range(len(position)):
        momentum[index] -= 0.5 * step * force[index]
    return energy + kinetic(momentum)


@pasted
def _launch(system: Hamiltonian, workspace: Workspace) -> float:
    """Put both ends at the position, given the first end's fresh momentum."""
    point = workspace.ends[0]
    copy(workspace.position, point[POSITION])
    energy = potential(system, point[POSITION], point[FORCE], np.int64(EVERY_ROW))
    for part in range(3):
        copy(point[part], workspace.ends[1, part])
    return energy + kinetic(point[MOMENTUM])


@compiled
def follow(
    system: Hamiltonian, workspace: Workspace, settings: TrajectorySettings
) -> TransitionStats:
    """Move `workspace.position` by one trajectory.

    It is not pasted: in an entry point, every step would count references to each array.
    """
    if settings.kind == FIXED_LENGTH:
        return _fixed_length(system, workspace, settings)
    if settings.kind == NO_U_TURN:
        return _no_u_turn(system, workspace, settings)
    raise NotImplementedError("No compiled kernel for this trajectory.")


@pasted
def _fixed_length(
    system: Hamiltonian, workspace: Workspace, settings: TrajectorySettings
) -> TransitionStats:
    """HMC. With minibatches, each step but the last takes the next one in turn."""
    start = end = _launch(system, workspace)
    batches = max(1, len(system.batch_gradients) - 1)
    first = int(workspace.uniforms[1] * batches)
    for taken in range(1, settings.steps + 1):
        batch = (first + taken) % batches if taken < settings.steps else EVERY_ROW
        end = _leapfrog(system, workspace.ends[0], workspace.velocity, settings.step, batch)
        is_known = batches == 1 or batch == EVERY_ROW
        if (is_known and not end - start < DIVERGENT_ERROR * settings.allowance) or workspace.stop[
            0
        ]:
            return TransitionStats(0.0, taken, 0, True, start)  # NaN diverges too
    acceptance = math.exp(min(0.0, (start - end) / settings.allowance))
    is_accepted = workspace.uniforms[0] < acceptance
    if is_accepted:
        copy(workspace.ends[0, POSITION], workspace.position)
    return TransitionStats(acceptance, settings.steps, 0, False, end if is_accepted else start)


@pasted
def _no_u_turn(
    system: Hamiltonian, workspace: Workspace, settings: TrajectorySettings
) -> TransitionStats:
    """Multinomial NUTS without recursion."""
    start = chosen = _launch(system, workspace)
    uniforms, max_depth = workspace.uniforms, settings.max_depth
    tree_sum, subtree_sum = workspace.momentum_sums[0], workspace.momentum_sums[1]
    copy(workspace.ends[0, MOMENTUM], tree_sum)
    tree_weight, accepted, steps, depth = 0.0, 0.0, 0, 0
    has_diverged = is_u_turn = False
    while depth < max_depth and not is_u_turn:
        side = 1 if uniforms[2 * depth] < 0.5 else 0
        point, weight, candidate_energy = workspace.ends[side], -math.inf, start
        subtree_sum[:] = 0.0
        for leaf in range(1 << depth):
            step = settings.step if side else -settings.step
            current = _leapfrog(system, point, workspace.velocity, step, np.int64(EVERY_ROW))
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
