"""One chain: Gibbs draws of the scales in turn with a Hamiltonian transition of the weights."""

import math
from typing import NamedTuple

import numpy as np
import torch

from pbnn._compiled._density import Density, build_density, energy, weight_order
from pbnn._compiled._jit import announced, entry_point
from pbnn._compiled._layers import BLOCK
from pbnn._progress import Monitor
from pbnn.inference._mcmc._compiled import _gibbs, _metric
from pbnn.inference._mcmc._compiled._rescaling import MOST_MOVES, rescale
from pbnn.inference._mcmc._compiled._trajectories import (
    GRADIENT,
    MOMENTUM,
    Move,
    Phase,
    build_phase,
    hmc,
    nuts,
)
from pbnn.inference._mcmc._plan import STEP_JITTER, Chain, Plan, starting_precisions
from pbnn.models._program import Program

_FEWEST_ROWS = 400
_GROWING = 0.75  # the share of warm-up after which every row is in


class State(NamedTuple):
    weights: np.ndarray
    multiplier: np.ndarray
    prior: _gibbs.Scales
    noise: _gibbs.Scales
    uniforms: np.ndarray


@entry_point
def transition(
    density: Density,
    unturned: Density,
    metric: _metric.Metric,
    phase: Phase,
    state: State,
    rng: np.random.Generator,
    step: float,
    steps: int,
    max_depth: int,
    draw_scales: bool,
) -> tuple[tuple[float, int, int, bool, float], float]:
    """HMC if `steps`, else NUTS. Returns the `Move` and the new weights' potential energy."""
    if draw_scales:
        _gibbs.draw_prior_precisions(state.prior, state.weights, state.multiplier, rng)
        _gibbs.draw_noise_precisions(state.noise, density, rng)
    for o in range(len(state.noise.group)):
        density.beta[o] = metric.information[o] = state.noise.value[state.noise.group[o]]
    for index in range(len(state.weights)):
        alpha = state.prior.value[state.prior.group[index]]
        density.precision[index] = alpha * state.multiplier[index]
        phase.ends[0, MOMENTUM, index] = rng.standard_normal()
    for index in range(len(state.uniforms)):
        state.uniforms[index] = rng.random()
    if draw_scales:
        spare = state.uniforms[-(1 + 2 * MOST_MOVES) :]
        rescale(unturned, state.prior, state.weights, phase.candidate, spare)

    _metric.enter(density, metric, phase, state.weights)
    if steps:
        move = hmc(density, phase, step, steps, state.uniforms)
    else:
        move = nuts(density, phase, step, max_depth, state.uniforms)
    _metric.leave(density, metric, phase, state.weights)
    potential = energy(density, phase.position, phase.ends[0, GRADIENT])  # renews density.f
    return (move.acceptance, move.steps, move.depth, move.diverged, move.energy), potential


class Sampler:
    """The compiled state of one chain."""

    def __init__(self, program: Program, plan: Plan, start: torch.Tensor, stop: np.ndarray) -> None:
        self.program, self.plan, self.order = program, plan, weight_order(program)
        self.density = build_density(program)
        self.metric = _metric.build_metric(self.density, program.x.numpy())
        self.phase = build_phase(len(start), plan.max_depth, stop)
        prior, noise = program.prior, program.noise
        alpha, beta = starting_precisions(program)
        noisy_outputs = np.arange(program.family.width if len(noise) else 0)
        self.state = State(
            weights=start.numpy()[self.order],
            multiplier=prior.multiplier.numpy()[self.order],
            prior=_gibbs.build_scales(
                prior.precisions, alpha.numpy(), prior.group.numpy()[self.order], 1
            ),
            noise=_gibbs.build_scales(
                noise, beta.numpy(), noisy_outputs % max(1, len(noise)), len(program)
            ),
            uniforms=np.zeros(2 * plan.max_depth + 2**plan.max_depth + 1 + 2 * MOST_MOVES),
        )

    def step(self, rng: np.random.Generator, size: float, draw_scales: bool) -> tuple[Move, float]:
        parts = (
            self.density,
            self.density._replace(x=self.metric.x),
            self.metric,
            self.phase,
            self.state,
        )
        move, potential = transition(
            *parts, rng, size, self.plan.steps, self.plan.max_depth, draw_scales
        )
        return Move(*move), potential

    def weights(self) -> np.ndarray:
        weights = np.empty_like(self.state.weights)
        weights[self.order] = self.state.weights
        return weights

    def moved_to(self, program: Program) -> "Sampler":
        """The same chain on other rows."""
        moved = Sampler(program, self.plan, torch.from_numpy(self.weights()), self.phase.stop)
        moved.state.prior.value[:] = self.state.prior.value
        moved.state.noise.value[:] = self.state.noise.value
        moved.metric.information[:] = self.metric.information
        return moved

    def track_information(self, memory: float) -> None:
        """Follow the likelihood's curvature, where no noise precision gives it. Warm-up only."""
        width = self.program.family.width
        f = self.density.f[:64].reshape(-1, width, BLOCK).transpose(0, 2, 1).reshape(-1, width)
        outputs = torch.from_numpy(f[: len(self.program)].astype(float))
        found = self.program.family.information(outputs, self.program.noise.value).numpy()
        found = (found * (1 - found) if self.program.family.coupled else found).mean(0)
        tracked = self.metric.information
        tracked[:] = tracked**memory * np.maximum(found, 1e-8) ** (1 - memory)


class StepSize:
    """Robbins-Monro steps on the logarithm, averaged over the last part of warm-up."""

    def __init__(self, start: float, plan: Plan) -> None:
        self._plan, self._history = plan, [math.log(start)]

    @property
    def value(self) -> float:
        if len(self._history) <= self._plan.warmup:
            return math.exp(self._history[-1])
        return math.exp(np.mean(self._history[-max(1, self._plan.warmup // 5) :]))

    def update(self, acceptance: float) -> None:
        gain = 3 / math.sqrt(len(self._history) + 3)
        self._history.append(self._history[-1] + gain * (acceptance - self._plan.target_accept))


def prepare(program: Program, monitor: Monitor) -> None:
    """Load or compile the sampler once, in the main thread, where Ctrl-C can reach it."""
    if not transition.signatures:
        start = torch.zeros(program.network.size, dtype=torch.float64)
        sampler = Sampler(
            program.subset(slice(2)), Plan(1, 0, 0.8, steps=1), start, monitor.stop_flag
        )
        with announced(monitor, "the sampler"):
            sampler.step(np.random.default_rng(0), 0.1, False)


def _doublings(program: Program, shuffle: torch.Tensor) -> int:
    """A long table is taken in by doublings: on fewer rows, steps are cheaper and go further.

    The first rows must show every column vary, or its weights would wander off unchecked.
    """
    fewest = max(_FEWEST_ROWS, program.network.size)
    needed = 0.1 * program.x.var(0, correction=0)
    for count in range(math.floor(math.log2(len(program) / fewest)), 0, -1):
        if (program.x[shuffle[: len(program) >> count]].var(0) >= needed).all():
            return count
    return 0


def _step(sampler: Sampler, size: StepSize, rng: np.random.Generator) -> float:
    return size.value * (rng.uniform(*STEP_JITTER) if sampler.plan.steps else 1.0)


def _warm_up(
    program: Program, plan: Plan, start: torch.Tensor, rng: np.random.Generator, monitor: Monitor
) -> tuple[Sampler, StepSize]:
    shuffle = torch.from_numpy(rng.permutation(len(program)))
    doublings = _doublings(program, shuffle) if plan.warmup else 0

    def part(rows: int) -> Program:
        return program.subset(shuffle[:rows]) if rows < len(program) else program

    sampler = Sampler(part(len(program) >> doublings), plan, start, monitor.stop_flag)
    step_size = StepSize(0.5, plan)
    # The weights first settle under the starting scales, or the prior would shrink them away.
    held = min(10, plan.warmup // 4)
    for iteration in range(plan.warmup):
        progress = (iteration + 1) / plan.warmup
        rows = len(program) >> max(0, math.ceil(doublings * (1 - progress / _GROWING)))
        is_growing = rows > len(sampler.program)
        sampler = sampler.moved_to(part(rows)) if is_growing else sampler
        draw_scales = iteration > held and not is_growing  # the noise needs the rows' outputs
        move, _ = sampler.step(rng, _step(sampler, step_size, rng), draw_scales)
        step_size.update(move.acceptance)
        if not len(program.noise) and iteration < 0.7 * plan.warmup:
            sampler.track_information(memory=0.8 if iteration else 0.0)
        monitor.advance()
    return sampler, step_size


def run_chain(program: Program, plan: Plan, index: int, seed: int, monitor: Monitor) -> Chain:
    rng = np.random.default_rng(seed)
    start = program.network.initial(torch.Generator().manual_seed(seed), index)
    sampler, step_size = _warm_up(program, plan, start, rng, monitor)
    chain = Chain.empty(program, plan)
    for draw in range(plan.draws):
        size = _step(sampler, step_size, rng)
        move, potential = sampler.step(rng, size, draw_scales=plan.warmup + draw > 0)
        monitor.advance()
        chain.weights[draw] = sampler.weights()
        chain.alpha[draw], chain.beta[draw] = sampler.state.prior.value, sampler.state.noise.value
        chain.record(draw, move.acceptance, move.steps, move.depth, move.diverged, size)
        chain.stats["lp"][draw], chain.stats["energy"][draw] = -potential, move.energy
    _add_normalisers(program, chain)
    return chain


def _add_normalisers(program: Program, chain: Chain) -> None:
    """Complete `lp` and `energy` with the terms that do not depend on the weights."""
    weights, alpha, beta = map(torch.from_numpy, (chain.weights, chain.alpha, chain.beta))
    sizes = program.prior.summed(torch.ones_like(weights[0]))
    per_noise = len(program) * program.family.width / max(1, len(program.noise))
    hyperpriors = program.prior.precisions.log_prob(alpha) + program.noise.log_prob(beta)
    terms = (hyperpriors + 0.5 * (alpha.log() @ sizes + per_noise * beta.log().sum(-1))).numpy()
    # What remains is the same for every draw, so one exact evaluation finds it.
    exact = program.log_joint(weights[-1], alpha[-1], beta[-1]).item()
    terms += exact - terms[-1] - chain.stats["lp"][-1]
    chain.stats["lp"] += terms
    chain.stats["energy"] -= terms
