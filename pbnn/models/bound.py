"""A model with its shapes and units known, but with no rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from pbnn._data import InputEncoder, TargetEncoder
from pbnn._data.summaries import is_wild
from pbnn.models.likelihoods import Likelihood
from pbnn.models.network import Network
from pbnn.models.observations import Observations
from pbnn.models.scales import Precisions, WeightPrior


@dataclass(frozen=True, eq=False)
class BoundModel:
    """The parts of a `BNN` as tensors, in float64 and the model's units.

    Throughout pbnn, as in MacKay (1992), `alpha` is the vector of the prior's precisions, one a
    group, and `beta` that of the noise precisions, which is empty if the likelihood has no noise.
    The densities here are the Pyro program's, in plain torch.
    """

    network: Network
    likelihood: Likelihood
    prior: WeightPrior
    noise: Precisions
    inputs: InputEncoder
    targets: TargetEncoder
    device: torch.device

    @property
    def learns_scales(self) -> bool:
        return self.prior.precisions.any_learned or self.noise.any_learned

    def site_values(self, weights: Tensor, alpha: Tensor, beta: Tensor) -> dict[str, Tensor]:
        """The value of every latent site of the Pyro program."""
        return self.scale_sites(alpha, beta) | self.network.unflatten(weights)

    def scale_sites(self, alpha: Tensor, beta: Tensor) -> dict[str, Tensor]:
        return self.prior.precisions.sites(alpha) | self.noise.sites(beta)

    def from_sites(self, values: Mapping[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The inverse of `site_values`."""
        weights = self.network.flatten(values)
        alpha, beta = (
            scales.filled(values[scales.site])
            if scales.any_learned
            else scales.value.expand(*weights.shape[:-1], -1)
            for scales in (self.prior.precisions, self.noise)
        )
        return weights, alpha, beta

    def log_likelihood(self, data: Observations, weights: Tensor, beta: Tensor) -> Tensor:
        likelihood = self.likelihood.given(beta)
        parts = [
            part.log_likelihood(likelihood, self.network(weights, part.x)).sum()
            for part in data.chunks(self.network.values_per_row)
        ]
        return torch.stack(parts).sum()

    def log_joint(self, data: Observations, weights: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
        prior = self.prior.precisions.log_prob(alpha) + self.noise.log_prob(beta)
        prior = prior + self.prior.log_prob(weights, alpha)
        return prior + self.log_likelihood(data, weights, beta)

    def log_hyperprior(self, alpha: Tensor, beta: Tensor) -> Tensor:
        """The density of the log precisions, up to a constant: what the evidence is added to."""
        return self.prior.precisions.log_prob_of_logs(alpha) + self.noise.log_prob_of_logs(beta)

    def starting_prior(self, first_layer: float, others: float) -> Tensor:
        """Prior precisions for these learnt scales. The first layer's sets how wiggly f is."""
        scales = torch.full_like(self.prior.precisions.value, others)
        for layer in self.network.layers[:-1][:1]:
            scales[self.prior.group[layer.index]] = first_layer
        return self.prior.precisions.starting_at(scales)

    def typical_cells(self, data: Observations) -> Tensor:
        """The weight of each cell, less the wild ones where the likelihood expects some."""
        if not self.likelihood.has_outliers:
            return data.cell_weights
        measured = data.y.where(data.cell_weights > 0, torch.nan).cpu().numpy()
        is_tame = ~np.apply_along_axis(is_wild, 0, measured)
        return data.cell_weights * data.y.new_tensor(is_tame)

    def starting_noise(self, data: Observations, share: float) -> Tensor:
        """Noise precisions for a learnt noise of `share` of the targets' spread."""
        if not len(self.noise):
            return self.noise.value
        if self.likelihood.starting_scale is not None:
            return self.noise.starting_at(self.likelihood.starting_scale)
        spread = weighted_variance(data.y, self.typical_cells(data)).sqrt()
        spread = torch.where(spread > 0, spread, 1.0)
        return self.noise.starting_at(share * (spread if len(self.noise) > 1 else spread.mean()))


def weighted_variance(values: Tensor, weights: Tensor) -> Tensor:
    """Of each column; zero for one with no weight."""
    shares = weights / weights.sum(0).clamp(min=1e-300)
    return (shares * (values - (shares * values).sum(0)).square()).sum(0)
