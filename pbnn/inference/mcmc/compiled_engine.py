"""The compiled engine: Gibbs draws of the scales in turn with a Hamiltonian move of the weights."""

import math

import numpy as np
import torch

from pbnn._numba.density import blocked
from pbnn._numba.gibbs import Groups, Scales
from pbnn._numba.jit import announced
from pbnn._numba.layers import SPARE_UNITS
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


def _scales(prior: Precisions, start: torch.Tensor) -> Scales:
    return Scales(
        *(part.numpy().copy() for part in (start, prior.learned, prior.shape, prior.rate))
    )


def _noise_terms(model: BoundModel, data: Observations) -> np.ndarray:
    """Each output's mean weight and typical known variance, if its noise is its curvature."""
    if not model.likelihood.has_conjugate_noise:
        return np.zeros((0, 2))
    weights, variance = data.cell_weights, torch.zeros_like(data.y[0])
    if data.known_variance is not None:  # the harmonic mean, since the most precise rows count most
        variance = weights.sum(0) / (weights / data.known_variance.clamp(min=1e-100)).sum(0)
    return torch.stack([weights.mean(0), variance.nan_to_num()], dim=1).numpy()


def _principal_axes(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mean square along each, and the axes as columns."""
    spreads, axes = np.linalg.eigh(np.einsum("ni,nj->ij", x, x) / len(x))
    return spreads.clip(min=0), axes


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
        x, weights, skip_spreads = data.x.numpy(), start.numpy()[self.order], np.zeros(0)
        self._skip_axes = None
        if len(self.density.skip_x):
            # The linear path's prior is the same in every direction, so it can live in fixed axes
            # along which its inputs are uncorrelated.
            skip_spreads, self._skip_axes = _principal_axes(x)
            self.density.skip_x[:] = blocked(
                np.einsum("ni,ij->nj", x, self._skip_axes), SPARE_UNITS
            )
            self._rotate_skip(weights, self._skip_axes)
        self.metric = build_metric(self.density, x, _noise_terms(model, data), skip_spreads)
        self.workspace = build_workspace(len(start), settings.max_depth, stop)
        alpha, beta = starting_precisions(model, data)
        members = model.prior.group.numpy()[self.order]
        self.state = State(
            weights=weights,
            groups=Groups(
                members, model.prior.multiplier.numpy()[self.order], np.bincount(members)
            ),
            prior=_scales(model.prior.precisions, alpha),
            noise=_scales(model.noise, beta),
            uniforms=uniforms_for(settings.max_depth),
        )

    def _rotate_skip(self, weights: np.ndarray, axes: np.ndarray) -> None:
        skip = weights[-self.model.network.width * len(axes) :].reshape(-1, len(axes))
        skip[:] = np.einsum("oi,ij->oj", skip, axes)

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
        if self._skip_axes is not None:
            self._rotate_skip(weights, self._skip_axes.T)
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
        beta, width = torch.from_numpy(self.state.noise.value), self.model.network.width
        f = self.density.f[:64].reshape(-1, width, BLOCK).transpose(0, 2, 1).reshape(-1, width)
        outputs = torch.from_numpy(f[: len(self.data)].astype(float))
        rows = self.data[: len(outputs)]
        likelihood, weights = rows.with_errors(self.model.likelihood.given(beta)), rows.cell_weights
        found = likelihood.information(outputs).numpy()
        found = found * (1 - found) if likelihood.is_softmax else found
        found = (found * weights.numpy()[:, np.arange(width) % weights.shape[1]]).mean(0)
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
        is_tracking = iteration < tuning.TRACKING_SHARE * settings.warmup
        if is_tracking and not model.likelihood.has_conjugate_noise:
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
    hyperpriors = model.prior.precisions.log_prob(alpha) + model.noise.log_prob(beta)
    terms = (hyperpriors + 0.5 * alpha.log() @ sizes).numpy()
    # What remains is the same for every draw, so one exact evaluation finds it.
    exact = model.log_joint(data, weights[-1], alpha[-1], beta[-1]).item()
    terms += exact - terms[-1] - chain.stats["lp"][-1]
    chain.stats["lp"] += terms
    chain.stats["energy"] -= terms
