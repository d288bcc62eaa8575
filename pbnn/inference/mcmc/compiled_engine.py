"""The compiled engine, whose trajectories move the weights and their scales together."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from pbnn._numba.bin_axes import BinMoments, bin_moments
from pbnn._numba.density import Density, on_first_blocks
from pbnn._numba.gibbs import GammaPrecisions, Groups
from pbnn._numba.hamiltonian import Hamiltonian, runs_of
from pbnn._numba.jit import announced, for_types_of
from pbnn._numba.metric import Levels, Moments, build_metric, input_moments
from pbnn._numba.simd import BLOCK
from pbnn._numba.trajectories import build_settings, build_workspace
from pbnn._numba.transition import State, transition
from pbnn._progress import Monitor
from pbnn.inference.mcmc import tuning
from pbnn.inference.mcmc.chain import Chain, ChainState
from pbnn.inference.mcmc.engine import GibbsEngine, Transition
from pbnn.inference.mcmc.level_information import LevelInformation
from pbnn.models.compiled import Layout, compiled_scales, density_of, with_targets
from pbnn.models.rows import Rows
from pbnn.models.scales import Precisions


@dataclass(frozen=True, eq=False)
class CompiledEngine(GibbsEngine):
    """Runs an `MLP` with a built-in likelihood in Numba, on the CPU."""

    is_compiled = True

    @property
    def adapts(self) -> tuple[str, ...]:
        return "information", "offsets", *["level_information"] * bool(self.model.network.effects)

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.model.network, self.data.x)

    @cached_property
    def density(self) -> Density:
        return density_of(self.model, self.data[self.order], self.layout)

    @cached_property
    def moments(self) -> Moments:
        return input_moments(self.layout.inputs(self.data.x), self.density.layers)

    @cached_property
    def moments_of_bins(self) -> BinMoments:
        return bin_moments(self.layout.ramps, self.layout.inputs(self.data.x))

    @cached_property
    def noise_terms(self) -> np.ndarray:
        return self.model.likelihood.noise_terms(self.data)

    @cached_property
    def tracked_rows(self) -> Rows:
        return self.data[self.order[: tuning.TRACKED_BLOCKS * BLOCK]]

    def _with_targets(self, data: Rows) -> Self:
        """It shares what was made of the inputs, which on a long table is most of the memory."""
        engine = super()._with_targets(data)
        shared = "order", "layout", "moments", "moments_of_bins"
        vars(engine).update({name: getattr(self, name) for name in shared})
        planes = self.model.likelihood.planes(data[self.order])
        vars(engine)["density"] = with_targets(self.density, self.model, planes)
        return engine

    def batches(self, rows: int) -> int:
        """No batch is smaller than a block."""
        return min(super().batches(rows), -(-rows // BLOCK))

    def prepare(self, monitor: Monitor) -> None:
        stepper = self.stepper(ChainState.first(self.model, self.data, 0, 0, 1), 1, monitor)
        with announced(monitor.say, "the sampler"):
            stepper.step(np.random.default_rng(0), 0.1, False)

    def stepper(self, state: ChainState, rows: int, monitor: Monitor) -> "CompiledStepper":
        return CompiledStepper(self, state, -(-rows // BLOCK), monitor.stop_flag)

    def complete(self, chains: Sequence[Chain]) -> None:
        model, last = self.model, chains[0].end
        # What the kernels leave out of the likelihood is a constant, so one evaluation finds it.
        exact = model.log_likelihood(self.data, *map(torch.from_numpy, (last.weights, last.beta)))
        constant = exact.item() - chains[0].stats["lp"][-1]
        for chain in chains:
            weights, alpha, beta = map(torch.from_numpy, (chain.weights, chain.alpha, chain.beta))
            shared = model.likelihood.parameters.log_prob(beta).numpy() + constant
            prior = model.prior.precisions.log_prob(alpha) + model.prior.log_prob(weights, alpha)
            chain.stats["lp"] += shared + prior.numpy()
            chain.stats["energy"] -= shared


def _scales(prior: Precisions, start: np.ndarray) -> GammaPrecisions:
    return GammaPrecisions(
        start.copy(), *(one.numpy().copy() for one in (prior.learned, prior.shape, prior.rate))
    )


class CompiledStepper:
    """One chain in the kernels' arrays, with the weights in the kernels' order."""

    def __init__(
        self, engine: CompiledEngine, state: ChainState, blocks: int, stop: np.ndarray
    ) -> None:
        self.engine, prior, count = engine, engine.model.prior, len(state.alpha)
        self._transition: Any = None
        self.order = order = engine.layout.weights
        density, members = on_first_blocks(engine.density, blocks), prior.group.numpy()[order]
        batches = engine.batches(density.rows)
        self._levels = LevelInformation(engine.model, density, state.adapted)
        added = engine.added_rows(density.rows, state)
        levels = Levels(self._levels.outputs, self._levels.rows, added)
        metric = build_metric(
            density, engine.moments, engine.moments_of_bins, engine.noise_terms, count, levels
        )
        metric.information[:] = state.adapted.get("information", 1.0)
        groups = Groups(members, prior.multiplier.numpy()[order], np.bincount(members))
        self.system = Hamiltonian(
            density=density,
            metric=metric,
            groups=groups,
            runs=runs_of(groups),
            reference_scale=_scales(prior.precisions, state.alpha),
            window_width=np.zeros(count),
            scale_ratio=np.ones(count),
            batch_gradients=np.zeros((batches + 1 if batches > 1 else 0, len(order))),
            last_pass=np.full(1 + len(state.beta) + len(order), np.nan),
        )
        allowance = engine.allowance(density.rows)
        self.settings = build_settings(engine.trajectory.value, state.length, allowance)
        self.workspace = build_workspace(len(order) + count, self.settings.max_depth, stop)
        scales = (
            _scales(prior.precisions, state.alpha),
            _scales(compiled_scales(engine.model), state.beta),
        )
        self.state = State(
            state.weights[order], *scales, np.zeros(count) + state.adapted.get("offsets", 0.0)
        )

    def step(self, rng: np.random.Generator, size: float, draws_scales: bool) -> Transition:
        settings = self.settings._replace(step=float(size))
        arguments = self.system, self.workspace, self.state, rng, settings, draws_scales
        self._transition = self._transition or for_types_of(transition, *arguments)
        stats, cost = self._transition(*arguments)
        return Transition._make((*stats, -cost))

    def position(self) -> tuple[np.ndarray, ...]:
        weights = np.empty_like(self.state.weights)
        weights[self.order] = self.state.weights
        return weights, self.state.prior.value, self.state.noise.value

    def adapted(self) -> dict[str, np.ndarray]:
        found = self.system.metric.information, self.state.offsets, self._levels.relative
        return dict(zip(self.engine.adapts, found, strict=False))

    def adapt(self, rng: np.random.Generator, memory: float) -> None:
        if not len(self.engine.noise_terms):
            tracked = self.system.metric.information
            found = self._information(self.engine.tracked_rows).mean(0)
            tracked[:] = tracked**memory * found.clip(min=tuning.MIN_INFORMATION) ** (1 - memory)
        if self._levels.is_due():
            self._levels.follow(self._information(self.engine.shuffled), memory > 0)

    def _information(self, rows: Rows) -> np.ndarray:
        """The likelihood's curvature in each output, at those of the first rows that it sees."""
        model, density = self.engine.model, self.system.density
        beta, width = torch.from_numpy(self.state.noise.value), model.network.width
        rows = rows[: density.rows]
        f = density.f[: -(-len(rows) // BLOCK)].reshape(-1, width, BLOCK).transpose(0, 2, 1)
        outputs = torch.from_numpy(f.reshape(-1, width)[: len(rows)].astype(float))
        information = model.likelihood.fisher(outputs, beta, rows).diagonal()
        return (information * model.likelihood.by_output(rows.cell_weights)).numpy()
