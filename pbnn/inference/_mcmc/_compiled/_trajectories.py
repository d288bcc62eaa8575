"""HMC and NUTS transitions. They see only a density and a diagonal mass matrix.

A point is three rows: position, momentum and gradient. Momenta are standard normal, and `reach`,
the inverse square root of the mass, turns them into velocities.
"""

import math
from typing import NamedTuple

import numpy as np

from pbnn._compiled._density import Density, dot, energy
from pbnn._compiled._jit import compiled

POSITION, MOMENTUM, GRADIENT = range(3)
DIVERGENT_ERROR = 1000.0


class Phase(NamedTuple):
    """One chain's scratch space. Every last axis runs over the weights."""

    position: np.ndarray  # where the transition starts, and then where it ends
    reach: np.ndarray
    ends: np.ndarray  # the trajectory's two end points
    candidate: np.ndarray
    momentum_sums: np.ndarray  # of the whole tree, and of the subtree being built
    checkpoints: np.ndarray  # per open subtree: its first momentum, and the sum before it
    stop: np.ndarray


class Move(NamedTuple):
    acceptance: float
    steps: int
    depth: int
    diverged: bool
    energy: float


def build_phase(size: int, max_depth: int, stop: np.ndarray) -> Phase:
    shapes = [(), (), (2, 3), (), (2,), (max_depth + 1, 2)]
    position, reach, ends, candidate, sums, checkpoints = (np.zeros((*s, size)) for s in shapes)
    return Phase(position, reach, ends, candidate, sums, checkpoints, stop)


@compiled
def copy(source: np.ndarray, target: np.ndarray) -> None:
    for index in range(len(source)):
        target[index] = source[index]


@compiled
def _leapfrog(density: Density, point: np.ndarray, reach: np.ndarray, step: float) -> float:
    """Move the point in place, and return its total energy."""
    position, momentum, gradient = point[POSITION], point[MOMENTUM], point[GRADIENT]
    for index in range(len(reach)):
        momentum[index] -= 0.5 * step * reach[index] * gradient[index]
        position[index] += step * reach[index] * momentum[index]
    potential = energy(density, position, gradient)
    for index in range(len(reach)):
        momentum[index] -= 0.5 * step * reach[index] * gradient[index]
    return potential + 0.5 * dot(momentum, momentum)


@compiled
def _launch(density: Density, phase: Phase) -> float:
    """Put both ends at the position, given the first end's fresh momentum."""
    point = phase.ends[0]
    copy(phase.position, point[POSITION])
    potential = energy(density, point[POSITION], point[GRADIENT])
    for part in range(3):
        copy(point[part], phase.ends[1, part])
    return potential + 0.5 * dot(point[MOMENTUM], point[MOMENTUM])


@compiled
def hmc(density: Density, phase: Phase, step: float, steps: int, uniforms: np.ndarray) -> Move:
    start = end = _launch(density, phase)
    for taken in range(1, steps + 1):
        end = _leapfrog(density, phase.ends[0], phase.reach, step)
        if not end - start < DIVERGENT_ERROR or phase.stop[0]:  # true of NaN too
            return Move(0.0, taken, 0, True, start)
    acceptance = math.exp(min(0.0, start - end))
    is_accepted = uniforms[0] < acceptance
    if is_accepted:
        copy(phase.ends[0, POSITION], phase.position)
    return Move(acceptance, steps, 0, False, end if is_accepted else start)


@compiled
def nuts(density: Density, phase: Phase, step: float, max_depth: int, uniforms: np.ndarray) -> Move:
    """Multinomial NUTS without recursion. `uniforms` holds 2 × max_depth + 2^max_depth values."""
    start = chosen = _launch(density, phase)
    tree_sum, subtree_sum = phase.momentum_sums[0], phase.momentum_sums[1]
    copy(phase.ends[0, MOMENTUM], tree_sum)
    tree_weight, accepted, steps, depth = 0.0, 0.0, 0, 0
    has_diverged = has_turned = False
    while depth < max_depth and not has_turned:
        side = 1 if uniforms[2 * depth] < 0.5 else 0
        point, weight, candidate_energy = phase.ends[side], -math.inf, start
        subtree_sum[:] = 0.0
        for leaf in range(1 << depth):
            current = _leapfrog(density, point, phase.reach, step if side else -step)
            steps += 1
            has_diverged = not current - start < DIVERGENT_ERROR or phase.stop[0] > 0
            if has_diverged:
                break
            accepted += math.exp(min(0.0, start - current))
            weight = _log_add(weight, start - current)
            if uniforms[2 * max_depth + steps] < math.exp(start - current - weight):
                copy(point[POSITION], phase.candidate)
                candidate_energy = current
            has_turned = _closes_a_turn(phase, point[MOMENTUM], leaf)
            if has_turned:
                break
        if has_diverged or has_turned:
            break
        # Favouring the new half moves further, and keeps the target (Betancourt 2017).
        if uniforms[2 * depth + 1] < math.exp(min(0.0, weight - tree_weight)):
            copy(phase.candidate, phase.position)
            chosen = candidate_energy
        tree_weight = _log_add(tree_weight, weight)
        depth += 1
        for index in range(len(tree_sum)):
            tree_sum[index] += subtree_sum[index]
        left, right = phase.ends[0, MOMENTUM], phase.ends[1, MOMENTUM]
        has_turned = dot(left, tree_sum) <= 0 or dot(right, tree_sum) <= 0
    return Move(accepted / steps, steps, depth, has_diverged, chosen)


@compiled
def _closes_a_turn(phase: Phase, momentum: np.ndarray, leaf: int) -> bool:
    """Add a leaf to the subtree, and test every balanced part of it that ends there.

    An even leaf opens parts and is stored; an odd one closes a part for each trailing 1 bit.
    """
    running, slot, bits = phase.momentum_sums[1], 0, leaf >> 1
    while bits:
        slot, bits = slot + (bits & 1), bits >> 1
    if leaf % 2 == 0:
        copy(momentum, phase.checkpoints[slot, 0])
        copy(running, phase.checkpoints[slot, 1])
    for index in range(len(running)):
        running[index] += momentum[index]
    bits = leaf
    while bits & 1:
        first, before = phase.checkpoints[slot, 0], phase.checkpoints[slot, 1]
        if dot(first, running) <= dot(first, before):
            return True
        if dot(momentum, running) <= dot(momentum, before):
            return True
        slot, bits = slot - 1, bits >> 1
    return False


@compiled
def _log_add(a: float, b: float) -> float:
    return max(a, b) + math.log1p(math.exp(-abs(a - b)))
