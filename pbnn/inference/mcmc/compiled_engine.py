"""The compiled engine: Gibbs draws of the scales in turn with a Hamiltonian move of the weights."""

import math

import numpy as np
import torch

from pbnn._numba.gibbs import Scales
from pbnn._numba.jit import announced
from pbnn._numba.metric import build_metric
from pbnn._numba.simd import BLOCK
from pbnn._numba.trajectories import TransitionStats, build_workspace
from pbnn._numba.transition import State, transition, uniforms_for
from pbnn._progress import Monitor
from pbnn.inference.mcmc import tuning
from pbnn.inference.mcmc.chain import Chain, ChainSettings, starting_precisions
from pbnn.models.bound import BoundModel
from pbnn.models.compiled import density_of, weight_order
from pbnn.models.observations import Observations
from pbnn.models.scales import Precisions


def _scales(prior: Precisions, start: torch.Tensor, group: np.ndarray, each: int) -> Scales:
    """`each` is the number of values behind one entry of `group`."""
    counts = each * np.bincount(group, minlength=len(prior))
    parts = (part.numpy().copy() for part in (start, prior.learned, prior.shape, prior.rate))
    value, learned, shape, rate = parts
    return Scales(value, learned, shape, rate, group, counts, np.zeros(len(prior)))


class Sampler:
    """The compiled state of one chain."""

    def __init__(
        self,
        model: BoundModel,
        data: Observations,
        settings: ChainSettings,
        start: torch.Tensor,
        stop: np.ndarray,
    ) -> None:
        self.model, self.data, self.settings = model, data, settings
        self.order, self.density = weight_order(model.network), density_of(model, data)
        self.metric = build_metric(self.density, data.x.numpy())
        self.workspace = build_workspace(len(start), settings.max_depth, stop)
        prior, noise = model.prior, model.noise
        alpha, beta = starting_precisions(model, data)
        noisy_outputs = np.arange(model.network.width if len(noise) else 0)
        self.state = State(
            weights=start.numpy()[self.order],
            multiplier=prior.multiplier.numpy()[self.order],
            prior=_scales(prior.precisions, alpha, prior.group.numpy()[self.order], 1),
            noise=_scales(noise, beta, noisy_outputs % max(1, len(noise)), len(data)),
            uniforms=uniforms_for(settings.max_depth),
        )

    def step(
        self, rng: np.random.Generator, size: float, draw_scales: bool
    ) -> tuple[TransitionStats, float]:
        """One iteration. Also returns the potential energy where it ends."""
        unrotated = self.density._replace(x=self.metric.x)
        arrays = (self.density, unrotated, self.metric, self.workspace, self.state)
        steps, max_depth = self.settings.steps, self.settings.max_depth
        stats, potential = transition(*arrays, rng, size, steps, max_depth, draw_scales)
        return TransitionStats(*stats), potential

    def weights(self) -> np.ndarray:
        weights = np.empty_like(self.state.weights)
        weights[self.order] = self.state.weights
        return weights

    def moved_to(self, data: Observations) -> "Sampler":
        """The same chain on other rows."""
        moved = Sampler(
            self.model, data, self.settings, torch.from_numpy(self.weights()), self.workspace.stop
        )
        moved.state.prior.value[:] = self.state.prior.value
        moved.state.noise.value[:] = self.state.noise.value
        moved.metric.information[:] = self.metric.information
        return moved

    def track_information(self, memory: float) -> None:
        """Follow the likelihood's curvature, where no noise precision gives it. Warm-up only."""
        likelihood, width = self.model.likelihood, self.model.network.width
        f = self.density.f[:64].reshape(-1, width, BLOCK).transpose(0, 2, 1).reshape(-1, width)
        outputs = torch.from_numpy(f[: len(self.data)].astype(float))
        found = likelihood.information(outputs).numpy()
        found = (found * (1 - found) if likelihood.is_softmax else found).mean(0)
        tracked = self.metric.information
        tracked[:] = tracked**memory * np.maximum(found, 1e-8) ** (1 - memory)


class StepSize:
    """Robbins-Monro steps on the logarithm, averaged over the last part of warm-up."""

    def __init__(self, start: float, settings: ChainSettings) -> None:
        self._settings, self._history = settings, [math.log(start)]

    @property
    def value(self) -> float:
        if len(self._history) <= self._settings.warmup:
            return math.exp(self._history[-1])
        return math.exp(np.mean(self._history[-max(1, self._settings.warmup // 5) :]))

    def jittered(self, rng: np.random.Generator) -> float:
        return self.value * self._settings.step_jitter(rng)

    def update(self, acceptance: float) -> None:
        gain = 3 / math.sqrt(len(self._history) + 3)
        self._history.append(self._history[-1] + gain * (acceptance - self._settings.target_accept))


def prepare(model: BoundModel, data: Observations, monitor: Monitor) -> None:
    """Load or compile the sampler once, in the main thread, where Ctrl-C can reach it."""
    if not transition.signatures:
        start = torch.zeros(model.network.size, dtype=torch.float64)
        sampler = Sampler(model, data[:2], ChainSettings(1, 0, 0.8, 1), start, monitor.stop_flag)
        with announced(monitor.say, "the sampler"):
            sampler.step(np.random.default_rng(0), 0.1, False)


def _doublings(x: torch.Tensor, weights: int, shuffle: torch.Tensor) -> int:
    """How often the first sample of rows in warm-up must double to become the whole table."""
    most = math.floor(math.log2(len(x) / max(tuning.FEWEST_ROWS, weights)))
    if most < 1:
        return 0
    needed = tuning.LEAST_VARIANCE * x.var(0, correction=0)
    for count in range(most, 0, -1):
        if (x[shuffle[: len(x) >> count]].var(0) >= needed).all():
            return count
    return 0


def _warm_up(
    model: BoundModel,
    data: Observations,
    settings: ChainSettings,
    start: torch.Tensor,
    rng: np.random.Generator,
    monitor: Monitor,
) -> tuple[Sampler, StepSize]:
    shuffle = torch.from_numpy(rng.permutation(len(data)))
    doublings = _doublings(data.x, len(start), shuffle) if settings.warmup else 0

    def part(rows: int) -> Observations:
        return data[shuffle[:rows]] if rows < len(data) else data

    sampler = Sampler(model, part(len(data) >> doublings), settings, start, monitor.stop_flag)
    step_size, held = StepSize(0.5, settings), min(tuning.HELD_ITERATIONS, settings.warmup // 4)
    for iteration in range(settings.warmup):
        still_to_grow = 1 - (iteration + 1) / settings.warmup / tuning.GROWING_SHARE
        rows = len(data) >> max(0, math.ceil(doublings * still_to_grow))
        is_growing = rows > len(sampler.data)
        sampler = sampler.moved_to(part(rows)) if is_growing else sampler
        draw_scales = iteration > held and not is_growing  # the noise needs the new rows' outputs
        stats, _ = sampler.step(rng, step_size.jittered(rng), draw_scales)
        step_size.update(stats.acceptance)
        if not len(model.noise) and iteration < tuning.TRACKING_SHARE * settings.warmup:
            sampler.track_information(tuning.TRACKING_MEMORY if iteration else 0.0)
        monitor.advance()
    return sampler, step_size


def run_chain(
    model: BoundModel,
    data: Observations,
    settings: ChainSettings,
    index: int,
    seed: int,
    monitor: Monitor,
) -> Chain:
    rng = np.random.default_rng(seed)
    start = model.network.initial(torch.Generator().manual_seed(seed), index)
    sampler, step_size = _warm_up(model, data, settings, start, rng, monitor)
    chain = Chain.empty(model, settings)
    for draw in range(settings.draws):
        size = step_size.jittered(rng)
        stats, potential = sampler.step(rng, size, draw_scales=settings.warmup + draw > 0)
        monitor.advance()
        chain.weights[draw] = sampler.weights()
        chain.alpha[draw], chain.beta[draw] = sampler.state.prior.value, sampler.state.noise.value
        chain.record(draw, stats.acceptance, stats.steps, stats.depth, stats.diverged, size)
        chain.stats["lp"][draw], chain.stats["energy"][draw] = -potential, stats.energy
    _add_normalisers(model, data, chain)
    return chain


def _add_normalisers(model: BoundModel, data: Observations, chain: Chain) -> None:
    """Complete `lp` and `energy` with the terms that do not depend on the weights."""
    weights, alpha, beta = map(torch.from_numpy, (chain.weights, chain.alpha, chain.beta))
    sizes = model.prior.summed(torch.ones_like(weights[0]))
    per_noise = len(data) * model.network.width / max(1, len(model.noise))
    hyperpriors = model.prior.precisions.log_prob(alpha) + model.noise.log_prob(beta)
    terms = (hyperpriors + 0.5 * (alpha.log() @ sizes + per_noise * beta.log().sum(-1))).numpy()
    # What remains is the same for every draw, so one exact evaluation finds it.
    exact = model.log_joint(data, weights[-1], alpha[-1], beta[-1]).item()
    terms += exact - terms[-1] - chain.stats["lp"][-1]
    chain.stats["lp"] += terms
    chain.stats["energy"] -= terms
