"""A Gaussian at one mode, and what the evidence framework reads from it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from pbnn.inference.laplace.covariance import Covariance
from pbnn.models.bound import BoundModel
from pbnn.models.network import Network
from pbnn.models.observations import Observations
from pbnn.models.outputs import OutputMixture


@dataclass(frozen=True, eq=False)
class Mode:
    weights: Tensor
    alpha: Tensor
    beta: Tensor
    covariance: Covariance

    def outputs(self, network: Network, x: Tensor) -> OutputMixture:
        linear = network.linearise(self.weights, x)
        covariance = self.covariance.output_covariance(linear)
        return OutputMixture(linear.outputs[None], covariance[None], self.beta[None, None])

    def log_volume(self) -> float:
        """(P/2) ln 2π − ½ ln det A: the log evidence less the log density at the mode."""
        return 0.5 * (
            len(self.weights) * math.log(2 * math.pi) - self.covariance.log_det_precision()
        )

    def gamma(self, model: BoundModel) -> Tensor:
        """The number of well-determined weights in each group."""
        shares = 1 - model.prior.per_weight(self.alpha) * self.covariance.variances()
        return model.prior.summed(shares).clamp(min=0)

    def noise_shares(self, model: BoundModel, data: Observations) -> Tensor:
        """How γ divides among the noises: in proportion to the total leverage of their rows."""
        if len(self.beta) <= 1:
            return torch.ones_like(self.beta)
        leverage = torch.zeros_like(self.beta)
        for part in data.chunks(self.covariance.values_per_row + model.network.values_per_row):
            leverage += self.beta * self.outputs(model.network, part.x).variance[0].sum(0)
        return leverage / leverage.sum()
