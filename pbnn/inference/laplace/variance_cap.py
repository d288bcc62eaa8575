"""A cap on the variance that the linearised network predicts.

The network's outputs are capped, but its tangent's are not. At unusual rows the tangent claims far
more variance than there can be, and through a log link that becomes an absurd mean.
"""

import math
from dataclasses import replace
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from pbnn.models.likelihoods.bound import BoundLikelihood
from pbnn.models.likelihoods.links import LogLink
from pbnn.models.outputs import OutputMixture


class VarianceCap(NamedTuple):
    """Keeps a prediction no vaguer than one that ignores the inputs. Each field is by output."""

    centre: Tensor  # the mean of that prediction
    spread: Tensor  # its variance, which is the cap
    gain: Tensor  # multiplies the mean: one over the temperature
    shift: Tensor  # is added to the mean, and widens a noise that the network predicts

    @classmethod
    def restore(cls, fields: Tensor) -> Self:
        """From its stacked fields. Archives of versions 1 and 2 have no shift."""
        return cls(*pad(fields, (0, 0, 0, len(cls._fields) - len(fields))))

    def recalibrated(
        self, likelihood: BoundLikelihood, noise_factor: float, temperature: float
    ) -> Self:
        """`noise_factor` is on the variance, as for a noise that is the same in every row."""
        shift = self.spread.new_tensor(likelihood.outputs.scales_noise) * math.log(noise_factor) / 2
        return self._replace(gain=torch.ones_like(shift) / temperature, shift=shift)

    def applied(self, likelihood: BoundLikelihood, outputs: OutputMixture) -> OutputMixture:
        """Each covariance V becomes (V⁻¹ + diag(spread)⁻¹)⁻¹."""
        assert outputs.covariance is not None
        damping = self.damping(outputs.covariance)
        covariance = damping @ outputs.covariance @ damping.mT
        capped = replace(outputs, mean=self.gain * outputs.mean + self.shift, covariance=covariance)
        # Under a log link, an uncertain output is shrunk towards the centre. Its true posterior is
        # skewed to the left, so half the variance comes off, which would otherwise raise E[exp f].
        mean = self.centre + (outputs.mean - self.centre) / (1 + outputs.variance / self.spread)
        is_log = torch.zeros_like(self.gain, dtype=torch.bool)
        is_log[likelihood.outputs.linked_by(LogLink)] = True
        return replace(capped, mean=torch.where(is_log, mean - capped.variance / 2, capped.mean))

    def damping(self, covariance: Tensor) -> Tensor:
        """D, such that D V Dᵀ is the capped covariance."""
        scale = self.spread.sqrt()
        values, vectors = torch.linalg.eigh((covariance / scale / scale[:, None]).nan_to_num())
        root = (vectors * (1 + values.clamp(min=0)).rsqrt()[..., None, :]) @ vectors.mT
        return scale[:, None] * root / scale
