"""Dropout as a Pyro guide."""

from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pbnn import _checks
from pbnn._errors import InputError
from pbnn._results.guides import sample_points
from pbnn.inference import weight_decay
from pbnn.inference.point_guide import PointGuide
from pbnn.models.network import Network
from pbnn.models.program import Program, check_program


def check_suits(network: Network) -> None:
    if network.effects:
        raise InputError(
            "Dropout cannot fit random_effects: it learns no prior scale, so not their spread. "
            "Use a sampler or Laplace, or give random_effects=[]."
        )
    if not network.masked:
        raise InputError(
            "Dropout needs a trainable convolution, or an nn.Linear that sees one vector a row, "
            "and the module has none. Use Laplace or SVI."
        )


def masked(network: Network, means: Tensor, masks: Tensor) -> Tensor:
    """W = M diag(z) in each masked layer, for masks (..., the inputs of every layer)."""
    keep = masks.new_ones(*masks.shape[:-1], network.size)
    for site, mask in zip(network.masked, masks.split(network.mask_widths, -1), strict=True):
        keep[..., site.span].unflatten(-1, (*site.shape[:2], -1)).copy_(mask[..., None, :, None])
    return means * keep


class AutoDropout(PointGuide):
    """The guide of Gal and Ghahramani (2016) for the program of a `BNN`.

    Each linear layer has W = M diag(z), with z ~ Bernoulli(1 − rate). The negative ELBO is then
    the usual loss of dropout with weight decay. SVI trains M, the biases, and whatever the
    likelihood learns, such as its noise.

    That loss cannot learn the prior's scale, so a `Learned` one is held at 3, or as near as its
    hyperprior allows. `Dropout` chooses it, and the rate, on held-out rows.

    Args:
        program: from `BNN.to_pyro`.
        rate: the probability of dropping each input of a linear layer.

    Examples:
        >>> from pyro import infer, optim
        >>> import pbnn
        >>> program = pbnn.BNN(pbnn.MLP([5])).to_pyro(*pbnn.datasets.toy())
        >>> guide = pbnn.inference.AutoDropout(program, rate=0.05)
        >>> svi = infer.SVI(program, guide, optim.Adam({"lr": 0.02}), infer.Trace_ELBO())
        >>> losses = [svi.step() for _ in range(200)]
        >>> guide()["weight_1"].shape
        torch.Size([5, 1])
    """

    def __init__(self, program: Program, rate: float = 0.05) -> None:
        model = check_program(program, "AutoDropout").model
        check_suits(model.network)
        alpha = model.prior.precisions.starting_at(weight_decay.MIDDLE_SCALE)
        beta = model.likelihood.start(program.rows, weight_decay.STARTING_NOISE)
        super().__init__(program, alpha, beta, trains_prior=False)
        self.rate = _checks.between("rate", rate, 0.0, 1.0)

    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        network, means = self.bound.network, self.loc
        kept = dist.Bernoulli(means.new_full([sum(network.mask_widths)], 1 - self.rate))
        # The masks' entropy is a constant, and would only add noise to the loss.
        masks = pyro.sample("_masks", kept.to_event(1).mask(False), infer={"is_auxiliary": True})
        values = self.bound.site_values(masked(network, means, masks), *self.precisions())
        return sample_points(values, self._event_dims)

    @torch.no_grad()
    def median(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Each site's median: the network with nothing dropped, at any rate below a half."""
        network = self.bound.network
        masks = self.loc.new_full([sum(network.mask_widths)], float(self.rate <= 0.5))
        return self.bound.site_values(masked(network, self.loc, masks), *self.precisions())

    @torch.no_grad()
    def quantiles(self, quantiles: Any, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """Each site's quantiles. A masked weight is either its mean or zero."""
        network, means = self.bound.network, self.loc
        levels = torch.as_tensor(quantiles).to(means)[:, None]
        dropped = masked(network, means, means.new_zeros(sum(network.mask_widths)))
        is_dropped = torch.where(means > 0, levels < self.rate, levels > 1 - self.rate)
        precisions = (part.expand(len(levels), -1) for part in self.precisions())
        return self.bound.site_values(dropped.where(is_dropped, means), *precisions)
