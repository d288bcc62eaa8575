"""SGHMC in torch, for modules, users' likelihoods and GPUs. Its mass matrix is diagonal."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor

from pbnn._isolation import unvalidated
from pbnn._progress import Monitor
from pbnn.inference.mcmc import tuning
from pbnn.inference.mcmc.chain import POSITION, ChainState
from pbnn.inference.mcmc.engine import GibbsEngine, Transition
from pbnn.inference.mcmc.trajectory import Trajectory
from pbnn.models.rows import Rows


@dataclass(frozen=True, eq=False)
class TorchEngine(GibbsEngine):
    """Follows trajectories of a fixed length, with gradients from torch's autograd."""

    adapts = ("curvature",)

    def stepper(self, state: ChainState, rows: int, monitor: Monitor) -> "TorchStepper":
        if self.trajectory is not Trajectory.FIXED_LENGTH:
            raise NotImplementedError(
                f"The torch engine has no {self.trajectory.value} trajectory."
            )
        return TorchStepper(self, state, self.shuffled[:rows], monitor)


def _slice_draw(cost: Callable[[float], float], start: float, rng: np.random.Generator) -> float:
    """Neal (2003), shrinking from a fixed width."""
    ceiling, low = cost(start) - math.log(rng.random()), start - tuning.SLICE_WIDTH * rng.random()
    high = low + tuning.SLICE_WIDTH
    while (
        not cost(tried := rng.uniform(low, high)) < ceiling and high - low > tuning.MIN_SLICE_WIDTH
    ):
        low, high = (tried, high) if tried < start else (low, tried)
    return tried


class TorchStepper:
    """One chain as tensors on the model's device."""

    def __init__(
        self, engine: TorchEngine, state: ChainState, data: Rows, monitor: Monitor
    ) -> None:
        self.model, self.data, self.monitor = engine.model, data, monitor
        self.length, self.allowance = state.length, engine.allowance(len(data))
        self.added_rows = engine.added_rows(len(data), state)
        self.tensor = partial(torch.tensor, dtype=torch.float64, device=engine.model.device)
        self.weights, self.alpha, self.beta = (self.tensor(getattr(state, n)) for n in POSITION)
        ends = np.linspace(0, len(data), engine.batches(len(data)) + 1).astype(int).tolist()
        self.batches = [data[start:stop] for start, stop in pairwise(ends)]
        self.curvature = self.tensor(state.adapted.get("curvature", 0.0))
        if not state.adapted:
            self.adapt(np.random.default_rng(state.seed), 0.0)

    def position(self) -> list[np.ndarray]:
        return [part.cpu().numpy() for part in (self.weights, self.alpha, self.beta)]

    def adapted(self) -> dict[str, np.ndarray]:
        return {"curvature": self.curvature.cpu().numpy()}

    def _gradient(
        self, weights: Tensor, rows: Rows, signs: np.random.Generator | None = None
    ) -> tuple[Tensor, Tensor]:
        """The negative log-likelihood and its gradient. `signs` gives each row a random sign."""
        self.monitor.check()
        weights, network = weights.detach().requires_grad_(), self.model.network
        likelihood, total = self.model.likelihood, weights.new_zeros(())
        with torch.enable_grad():
            for part in rows.chunks(network.values_per_row):
                terms = likelihood.log_prob(network(weights, part.x), self.beta, part)
                if signs is not None:
                    terms = terms * self.tensor(signs.choice([-1.0, 1.0], len(part)))
                (cost := -terms.sum()).backward()
                total += cost.detach()
        assert weights.grad is not None
        return total, weights.grad

    @unvalidated()
    def adapt(self, rng: np.random.Generator, memory: float) -> None:
        """Follow a row's mean squared gradient, averaged over each tensor's units."""
        rows = self.batches[rng.integers(len(self.batches))]
        probes = [
            self._gradient(self.weights, rows, rng)[1] for _ in range(tuning.CURVATURE_PROBES)
        ]
        found = torch.stack(probes).square().mean(0).nan_to_num(posinf=0.0) / len(rows)
        network = self.model.network
        effects = {effect.site: effect for effect in network.effects}
        for site in network.sites:
            squares = site.take(found)
            if site in effects:
                counts = effects[site].levels(self.data.x)[0].bincount(minlength=site.shape[1])
                squares[...] = squares.sum(1, True) * (counts + self.added_rows) / len(self.data)
            else:
                squares[...] = squares.mean(0) * max(1.0, tuning.COHERENCE * site.size)
        self.curvature = memory * self.curvature + (1 - memory) * found

    @torch.no_grad()
    def _draw_scales(self, rng: np.random.Generator) -> None:
        prior, network = self.model.prior, self.model.network
        noise = self.model.likelihood.parameters
        shape = prior.precisions.shape + prior.summed(torch.ones_like(self.weights)) / 2
        rate = prior.precisions.rate + prior.summed(prior.multiplier * self.weights**2) / 2
        drawn = self.tensor(rng.standard_gamma(shape.cpu().numpy())) / rate
        self.alpha = drawn.where(prior.precisions.learned, self.alpha)
        if not noise.any_learned:
            return
        parts = self.data.chunks(network.values_per_row)
        f = torch.cat([network(self.weights, part.x) for part in parts])

        def cost(index: int, log_beta: float) -> float:
            self.beta[index] = math.exp(log_beta)
            fit = self.model.likelihood.log_prob(f, self.beta, self.data).sum()
            return -float(fit + noise.log_prob_of_logs(self.beta))

        for index in noise.learned.nonzero()[:, 0].tolist():
            drawn_log = _slice_draw(partial(cost, index), math.log(self.beta[index]), rng)
            self.beta[index] = math.exp(drawn_log)

    def _whole(self, weights: Tensor) -> tuple[float, list[Tensor]]:
        """The negative log joint, and each batch's gradient."""
        costs, gradients = zip(*(self._gradient(weights, one) for one in self.batches), strict=True)
        prior, noise = self.model.prior, self.model.likelihood.parameters
        log_prior = prior.log_prob(weights, self.alpha) + prior.precisions.log_prob(self.alpha)
        return float(sum(costs) - log_prior - noise.log_prob(self.beta)), list(gradients)

    @unvalidated()
    def step(self, rng: np.random.Generator, size: float, draws_scales: bool) -> Transition:
        """As in the compiled engine, a batch corrects the whole gradient at the start."""
        if draws_scales:
            self._draw_scales(rng)
        precision, count = self.model.prior.per_weight(self.alpha), len(self.batches)
        stride = size * (precision + len(self.data) * self.curvature).rsqrt()
        weights, momentum = self.weights, self.tensor(rng.standard_normal(len(self.weights)))
        potential, stored = self._whole(weights)
        start = potential + float(momentum @ momentum) / 2
        whole, first = sum(stored), rng.integers(count)
        momentum -= stride / 2 * (whole + precision * weights)
        for taken in range(1, self.length):
            weights, batch = weights + stride * momentum, (first + taken) % count
            change = self._gradient(weights, self.batches[batch])[1] - stored[batch]
            momentum -= stride * (whole + count * change + precision * weights)
        weights = weights + stride * momentum
        proposed, gradients = self._whole(weights)
        momentum -= stride / 2 * (sum(gradients) + precision * weights)
        end = proposed + float(momentum @ momentum) / 2
        has_diverged = not end - start < tuning.DIVERGENT_ERROR * self.allowance
        acceptance = 0.0 if has_diverged else math.exp(min(0.0, (start - end) / self.allowance))
        if rng.random() < acceptance:
            self.weights, potential, start = weights, proposed, end
        return Transition(acceptance, self.length, 0, has_diverged, start, -potential)
