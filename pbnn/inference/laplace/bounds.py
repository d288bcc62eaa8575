"""Bounds on what the linearised network predicts.

A tangent has no bound, though the network has. At unusual rows it claims far more doubt than
there can be, and through exp that becomes an absurd mean.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from pbnn.models.likelihoods.bound import BoundLikelihood
from pbnn.models.likelihoods.links import Log
from pbnn.models.outputs import OutputMixture


class Bounds(NamedTuple):
    """Each holds one value an output."""

    centre: Tensor  # the mean and the variance for one who knew nothing of the inputs
    spread: Tensor  # and so the most variance that a prediction may have
    gain: Tensor  # on the mean; above one, it sharpens classes that a strong prior has blurred

    def applied(self, likelihood: BoundLikelihood, outputs: OutputMixture) -> OutputMixture:
        """Each covariance V becomes (V⁻¹ + diag(spread)⁻¹)⁻¹."""
        assert outputs.covariance is not None
        damping = self.damping(outputs.covariance)
        covariance = damping @ outputs.covariance @ damping.mT
        bounded = replace(outputs, mean=self.gain * outputs.mean, covariance=covariance)
        # A log rate that the fit knows little of goes back to the average. And its true posterior
        # leans to the left, so that the variance does not raise the mean rate.
        mean = self.centre + (outputs.mean - self.centre) / (1 + outputs.variance / self.spread)
        is_log = torch.zeros_like(self.gain, dtype=torch.bool)
        is_log[likelihood.outputs.linked_by(Log)] = True
        return replace(bounded, mean=torch.where(is_log, mean - bounded.variance / 2, bounded.mean))

    def damping(self, covariance: Tensor) -> Tensor:
        """D, such that D V Dᵀ is the bounded covariance."""
        scale = self.spread.sqrt()
        values, vectors = torch.linalg.eigh((covariance / scale / scale[:, None]).nan_to_num())
        root = (vectors * (1 + values.clamp(min=0)).rsqrt()[..., None, :]) @ vectors.mT
        return scale[:, None] * root / scale
