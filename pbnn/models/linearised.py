"""How a guide has the program run the linearised network, whose posterior Laplace's Gaussian is.

Pyro passes only tensors from a guide to a model. So the guide adds one site, which holds the point
of linearisation, the weights that it drew, and a key to the object that knows any variance cap.
"""

from collections.abc import Sequence
from typing import Protocol
from weakref import WeakValueDictionary

import torch
from torch import Tensor

from pbnn.models.bound import BoundModel
from pbnn.models.network import Linearisation

SITE = "_linearisation"


class Tangent(Protocol):
    """A network linearised at one point, such as a mode of Laplace's."""

    @property
    def weights(self) -> Tensor:
        """The point of linearisation."""

    def linearise(self, model: BoundModel, x: Tensor) -> Linearisation:
        """At these rows, with any cap on the outputs' variance applied."""


_TANGENTS: WeakValueDictionary[int, Tangent] = WeakValueDictionary()


def site_value(tangents: Sequence[Tangent], chosen: Tensor, drawn: Tensor) -> Tensor:
    _TANGENTS.update({id(tangent): tangent for tangent in tangents})
    centres = torch.stack([tangent.weights for tangent in tangents])
    keys = drawn.new_tensor([[id(tangent)] for tangent in tangents])
    return torch.cat([centres[chosen], drawn, keys[chosen]], -1)


def outputs(model: BoundModel, value: Tensor, weights: Tensor, x: Tensor) -> Tensor:
    """(..., rows, outputs), for the value of the site and the weights that the program ended with.

    A site that is not as the guide drew it was set by `do` or `condition`. The network is exact in
    that site, and linear in the others.
    """
    network, flat = model.network, weights.reshape(-1, weights.shape[-1])
    value = value.detach().reshape(-1, value.shape[-1])
    if len(value) not in (1, len(flat)):  # every site was set
        return network(weights, x)
    centres, drawn, keys = value.expand(len(flat), -1).split(network.size, -1)
    is_set = torch.cat(
        [
            (flat[:, site.span] != drawn[:, site.span]).any(-1, keepdim=True).expand(-1, site.size)
            for site in network.sites
        ],
        -1,
    )
    if is_set.all():
        return network(weights, x)
    centres = flat.detach().where(is_set, centres)
    rows = x.reshape(-1, x.shape[-1]) if model.inputs.columns else x
    f = x.new_empty(len(flat), len(rows), network.width)
    waiting = torch.ones_like(is_set[:, 0])
    while waiting.any():
        first = int(waiting.nonzero()[0])
        own = (centres == centres[first]).all(-1)
        own[first] = True  # even with a NaN
        linear = _linearise(model, int(keys[first]), centres[first], rows)
        f[own], waiting = linear.shifted(flat[own] - centres[first]), waiting & ~own
    sets = x.shape[:-2] if model.inputs.columns else ()
    batch = torch.broadcast_shapes(weights.shape[:-1], sets)
    return f.reshape(*batch, -1, network.width)


def _linearise(model: BoundModel, key: int, centre: Tensor, x: Tensor) -> Linearisation:
    tangent = _TANGENTS.get(key)
    if tangent is not None and torch.equal(tangent.weights, centre):
        return tangent.linearise(model, x)
    return model.network.linearise(centre, x)
