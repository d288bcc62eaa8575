"""The parameters of a guide that is centred on one network."""

from typing import Any

import torch
from pyro.distributions import constraints
from pyro.nn import PyroParam
from torch import Tensor

from pbnn._errors import InputError
from pbnn._results.guides import NetworkGuide
from pbnn.models.program import Program


class PointGuide(NetworkGuide):
    """Has the weights `loc`, and one value of the prior's `alpha` and the likelihood's `beta`.

    Pyro's optimisers can train them, or one of pbnn's can find them and `hold` them.
    """

    def __init__(self, program: Program, alpha: Tensor, beta: Tensor, trains_prior: bool) -> None:
        network = program.model.network
        # pyro.set_rng_seed decides the start, but no random number is used up.
        generator = torch.Generator().manual_seed(torch.initial_seed())
        weights = network.initial(generator).to(program.model.device)
        super().__init__(network.unflatten(weights), program)
        self.bound, self.rows = program.model, program.rows
        self.loc = PyroParam(weights)
        self._shapes = {"loc": weights.shape, "alpha": alpha.shape, "beta": beta.shape}
        trains_prior = trains_prior and self.bound.prior.precisions.any_learned
        trains_parameters = self.bound.likelihood.parameters.any_learned
        self.alpha = PyroParam(alpha, constraints.positive) if trains_prior else alpha
        self.beta = PyroParam(beta, constraints.positive) if trains_parameters else beta

    def __getattr__(self, name: str) -> Any:
        """Pyro takes a parameter from the store only during a call. Here every reading does."""
        if name not in vars(self).get("_pyro_params", ()):
            return super().__getattr__(name)
        with self._pyro_context:
            value = super().__getattr__(name)
        if value.shape[-1:] != self._shapes[name]:
            raise InputError(
                f"Pyro's parameter store holds {self._pyro_get_fullname(name)!r} of another "
                "model. Load this model's parameters, or call pyro.clear_param_store() and make "
                "the guide again."
            )
        return value

    def hold(self, weights: Tensor, alpha: Tensor, beta: Tensor) -> None:
        """Fix the parameters at these values. They then stay out of Pyro's parameter store."""
        for name in list(self._pyro_params):
            delattr(self, name)
        self.loc, self.alpha, self.beta = weights, alpha, beta

    def precisions(self) -> tuple[Tensor, Tensor]:
        """`alpha` and `beta`, with each entry that is not learnt at its fixed value."""
        prior, parameters = self.bound.prior.precisions, self.bound.likelihood.parameters
        alpha = self.alpha.where(prior.learned, prior.value)
        return alpha, self.beta.where(parameters.learned, parameters.value)
