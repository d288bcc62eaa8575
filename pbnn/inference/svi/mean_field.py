"""A fast path for the default guide: `AutoNormal`'s ELBO and draws, in plain torch.

Pyro's handlers cost several times what a small network does. The random numbers are drawn in
Pyro's order, so a seed gives the same fit either way.
"""

import math
from collections.abc import Callable

import torch
from pyro.infer.autoguide import AutoNormal
from torch import Tensor
from torch.distributions import biject_to, transform_to

from pbnn.inference.descent import ADAM_DECAYS, DescentPlan, descend
from pbnn.inference.svi.guides import Position
from pbnn.models.bound import BoundModel
from pbnn.models.rows import Rows

_HALF_LOG_TWO_PI = math.log(2 * math.pi) / 2


class MeanField:
    """The parameters of a started `AutoNormal`, as two vectors over all its sites."""

    def __init__(self, guide: AutoNormal, model: BoundModel) -> None:
        self._model, self._positive = model, transform_to(guide.scale_constraint)
        nodes = dict(guide.prototype_trace.iter_stochastic_nodes())
        pairs = [guide._get_loc_and_scale(name) for name in nodes]
        self._shapes = {name: loc.shape for name, (loc, _) in zip(nodes, pairs, strict=True)}
        self._sizes = [shape.numel() for shape in self._shapes.values()]
        self._of_guide = [one.unconstrained() for half in zip(*pairs, strict=True) for one in half]
        flat = torch.cat([one.detach().flatten() for one in self._of_guide])
        self._variables = flat.view(2, -1).requires_grad_()
        weights = {site.name for site in model.network.sites}
        # These sites' priors depend on no other site, so those of one run serve for all.
        self._hyperpriors = {
            name: (node["fn"], biject_to(node["fn"].support))
            for name, node in nodes.items()
            if name not in weights
        }

    def _noise(self) -> Tensor:
        return torch.cat([self._variables.new_empty(size).normal_() for size in self._sizes])

    def _unconstrained_sites(self, noise: Tensor) -> tuple[dict[str, Tensor], Tensor]:
        """At standard normal `noise`, (..., all). Also returns the guide's scales."""
        loc, unconstrained = self._variables
        scale = self._positive(unconstrained)
        parts = (loc + noise * scale).split(self._sizes, -1)
        return {
            name: part.reshape((*noise.shape[:-1], *shape))
            for (name, shape), part in zip(self._shapes.items(), parts, strict=True)
        }, scale

    @torch.no_grad()
    def draws(self, count: int) -> Position:
        sites, _ = self._unconstrained_sites(torch.stack([self._noise() for _ in range(count)]))
        for name, (_, constrain) in self._hyperpriors.items():
            sites[name] = constrain(sites[name])
        return self._model.from_sites(sites)

    def _loss(self, data: Rows, batch_size: int, kl_weight: float) -> Tensor:
        """`Trace_ELBO`'s, from one draw and one batch."""
        model, noise = self._model, self._noise()
        sites, scale = self._unconstrained_sites(noise)
        kl = -(noise.square() / 2 + _HALF_LOG_TWO_PI + scale.log()).sum()
        for name, (prior, constrain) in self._hyperpriors.items():
            free = sites[name]
            sites[name] = value = constrain(free)
            kl = kl - prior.log_prob(value) - constrain.log_abs_det_jacobian(free, value).sum()
        weights, alpha, beta = model.from_sites(sites)
        kl = kl - model.prior.log_prob(weights, alpha)
        batch = data
        if batch_size < len(data):
            batch = data[torch.randperm(len(data), device=model.device)[:batch_size]]
        return kl_weight * kl - len(data) / len(batch) * model.log_likelihood(batch, weights, beta)

    def train(
        self,
        data: Rows,
        plan: DescentPlan,
        kl_weight: Callable[[], float],
        after: Callable[[int], None],
    ) -> Tensor:
        """As `run_svi`. The guide has its new parameters at the end."""
        optimiser = torch.optim.Adam([self._variables], betas=ADAM_DECAYS, fused=True)

        def step(rate: float) -> float:
            loss = self._loss(data, plan.rows(len(data)), kl_weight())
            (self._variables.grad,) = torch.autograd.grad(loss, self._variables)
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
            return loss.item()

        losses = descend(step, plan, after)
        learnt = self._variables.detach().flatten().split(2 * self._sizes)
        for parameter, values in zip(self._of_guide, learnt, strict=True):
            parameter.detach().copy_(values.view_as(parameter))
        return losses
