"""A model with its shapes and units known, but with no rows."""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from pbnn._data import InputEncoder, TargetEncoder
from pbnn.models.likelihoods.bound import BoundLikelihood
from pbnn.models.network import Network
from pbnn.models.new_levels import NewLevels
from pbnn.models.rows import Rows
from pbnn.models.scales import WeightPrior

_STARTING_BINS = 0.3  # the scale of bins at a start: small, since most columns need none
_STARTING_EFFECTS = 0.5  # and the spread between groups


@dataclass(frozen=True, eq=False)
class BoundModel:
    """The parts of a `BNN` as tensors, in float64 and the model's units.

    Throughout pbnn, as in MacKay (1992), `alpha` is the vector of the prior's precisions, one a
    group. `beta` is that of the likelihood's `parameters`, of which a noise's precision is the
    commonest.
    The densities here are the Pyro program's, in plain torch.
    """

    network: Network
    likelihood: BoundLikelihood
    prior: WeightPrior
    inputs: InputEncoder
    targets: TargetEncoder
    device: torch.device

    @property
    def learns_scales(self) -> bool:
        return self.prior.precisions.any_learned or self.likelihood.parameters.any_learned

    def site_values(self, weights: Tensor, alpha: Tensor, beta: Tensor) -> dict[str, Tensor]:
        """The value of every latent site of the Pyro program."""
        return self.scale_sites(alpha, beta) | self.network.unflatten(weights)

    def scale_sites(self, alpha: Tensor, beta: Tensor) -> dict[str, Tensor]:
        return self.prior.precisions.sites(alpha) | self.likelihood.parameters.sites(beta)

    def from_sites(self, values: Mapping[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The inverse of `site_values`."""
        weights = self.network.flatten(values)
        alpha, beta = (
            one.from_sites(values).expand(*weights.shape[:-1], -1)
            for one in (self.prior.precisions, self.likelihood.parameters)
        )
        return weights, alpha, beta

    def log_likelihood(self, data: Rows, weights: Tensor, beta: Tensor) -> Tensor:
        parts = [
            self.likelihood.log_prob(self.network(weights, part.x), beta, part).sum()
            for part in data.chunks(self.network.values_per_row)
        ]
        return torch.stack(parts).sum()

    def log_joint(self, data: Rows, weights: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
        prior = self.prior.precisions.log_prob(alpha) + self.likelihood.parameters.log_prob(beta)
        prior = prior + self.prior.log_prob(weights, alpha)
        return prior + self.log_likelihood(data, weights, beta)

    def log_hyperprior(self, alpha: Tensor, beta: Tensor) -> Tensor:
        """The density of the log precisions, up to a constant: what the evidence is added to."""
        return self.prior.precisions.log_prob_of_logs(
            alpha
        ) + self.likelihood.parameters.log_prob_of_logs(beta)

    def starting_prior(
        self,
        first_layer: float,
        others: float,
        bins: float = _STARTING_BINS,
        effects: float = _STARTING_EFFECTS,
    ) -> Tensor:
        """Prior precisions for these learnt scales. The first layer's sets how wiggly f is."""
        scales = torch.full_like(self.prior.precisions.value, others)
        if site := self.network.bin_site:
            scales[self.prior.group[site.span]] = bins
        if self.network.readout:
            scales[self.prior.group[self.network.layers[0].index]] = first_layer
        scales[self.prior.group[self.network.shared_size :]] = effects
        return self.prior.precisions.starting_at(scales)

    def new_levels(self, alpha: Tensor) -> NewLevels:
        """Of a network with random effects, for alpha of shape (draws, groups)."""
        effects = self.network.effects
        spreads = alpha.new_zeros(len(alpha), len(effects), self.network.width)
        for at, effect in enumerate(effects):
            groups = effect.site.take(self.prior.group)[:, 0].to(alpha.device)
            spreads[:, at, list(effect.outputs)] = alpha[:, groups].rsqrt()
        return NewLevels(effects, spreads)
