"""The density of the weights and the targets given the scales, from either engine."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from pyro import poutine
from torch import Tensor

from pbnn._isolation import isolated_pyro, unvalidated
from pbnn._progress import Monitor
from pbnn.inference.laplace.guides import AutoNetworkLaplace
from pbnn.inference.laplace.mode import Mode
from pbnn.models.bound import BoundModel
from pbnn.models.program import Program
from pbnn.models.rows import Rows

# From weights to the negative log density, up to a constant, and its gradient.
Objective = Callable[[Tensor], tuple[float, Tensor]]


class JointDensity(ABC):
    """p(weights, targets | scales) for some rows, in the model's units."""

    def __init__(self, model: BoundModel, data: Rows, monitor: Monitor) -> None:
        self.model, self.data, self.monitor = model, data, monitor

    @abstractmethod
    def objective(self, alpha: Tensor, beta: Tensor) -> Objective:
        """What the search minimises under these scales. It is infinite where it would be NaN."""

    @abstractmethod
    def log_prob(self, weights: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
        """The log density with its constants, and without the hyperprior of the scales."""

    def log_evidence(self, mode: Mode) -> float:
        """ln p(D | w) + ln p(w) + (P/2) ln 2π − ½ ln det A, in the model's units."""
        return float(self.log_prob(mode.weights, mode.alpha, mode.beta)) + mode.log_volume()


class TorchDensity(JointDensity):
    """In plain torch, a chunk of rows at a time."""

    def log_prob(self, weights: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
        prior = self.model.prior.log_prob(weights, alpha)
        return self.model.log_likelihood(self.data, weights, beta) + prior

    def objective(self, alpha: Tensor, beta: Tensor) -> Objective:
        network, likelihood = self.model.network, self.model.likelihood
        precision = self.model.prior.per_weight(alpha)
        parts = self.data.chunks(network.values_per_row)

        @torch.enable_grad()
        def evaluate(weights: Tensor) -> tuple[float, Tensor]:
            gradient, point = precision * weights, weights.detach().requires_grad_()
            value = 0.5 * float(gradient @ weights)
            for part in parts:
                self.monitor.check()
                fit = likelihood.log_prob(network(point, part.x), beta, part).sum()
                value, gradient = value - fit.item(), gradient - torch.autograd.grad(fit, point)[0]
            return value if math.isfinite(value) else math.inf, gradient

        return evaluate


class PyroDensity(JointDensity):
    """From the Pyro program, replayed against the guide."""

    def __init__(self, model: BoundModel, data: Rows, monitor: Monitor) -> None:
        super().__init__(model, data, monitor)
        self._program = Program(model, data)
        self._guide = AutoNetworkLaplace(self._program, curvature="diag")

    def log_prob(self, weights: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
        self._guide.hold(weights, alpha, beta)
        scales = self.model.scale_sites(alpha, beta)
        with isolated_pyro(0, self.model.device), unvalidated():
            replayed = poutine.replay(self._program, poutine.trace(self._guide).get_trace())
            return (
                poutine.trace(replayed).get_trace().log_prob_sum(lambda name, _: name not in scales)
            )

    def objective(self, alpha: Tensor, beta: Tensor) -> Objective:
        @torch.enable_grad()
        def evaluate(weights: Tensor) -> tuple[float, Tensor]:
            self.monitor.check()
            point = weights.detach().requires_grad_()
            loss = -self.log_prob(point, alpha, beta)
            return loss.item() if loss.isfinite() else math.inf, torch.autograd.grad(loss, point)[0]

        return evaluate
