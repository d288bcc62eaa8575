"""The parameters of a guide that is centred on one network."""

import torch
from pyro.distributions import constraints
from pyro.infer.autoguide import AutoGuide
from pyro.nn import PyroParam
from torch import Tensor

from pbnn.models.program import Program


class PointGuide(AutoGuide):
    """Has the weights `loc`, and one value of the prior's and the noise's precisions.

    Pyro's optimisers can train them, or one of pbnn's can find them and `hold` them.
    """

    def _declare(self, program: Program, alpha: Tensor, beta: Tensor, trains_prior: bool) -> None:
        self.bound, self.observations = program.model, program.observations
        # pyro.set_rng_seed decides the start, but no random number is used up.
        generator = torch.Generator().manual_seed(torch.initial_seed())
        self.loc = PyroParam(self.bound.network.initial(generator).to(self.bound.device))
        trains_prior = trains_prior and self.bound.prior.precisions.any_learned
        trains_noise = self.bound.noise.any_learned
        self.alpha = PyroParam(alpha, constraints.positive) if trains_prior else alpha
        self.beta = PyroParam(beta, constraints.positive) if trains_noise else beta

    def hold(self, weights: Tensor, alpha: Tensor, beta: Tensor) -> None:
        """Fix the parameters at these values. They then stay out of Pyro's parameter store."""
        for name in list(self._pyro_params):
            delattr(self, name)
        self.loc, self.alpha, self.beta = weights, alpha, beta

    def precisions(self) -> tuple[Tensor, Tensor]:
        prior, noise = self.bound.prior.precisions, self.bound.noise
        return self.alpha.where(prior.learned, prior.value), self.beta.where(
            noise.learned, noise.value
        )
