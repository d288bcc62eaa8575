"""What random effects take from a curvature that keeps them apart from the layers.

Whatever is constant within a group could as well be the group's effect, so its rows say less about
that than they seem to. Each layer's inputs therefore lose part of their group's mean. For a linear
model with one random effect, this gives the weights their exact variance (Fuller and Battese 1973).
"""

from dataclasses import replace

from torch import Tensor

from pbnn.models.network import Linearisation, Network, RandomEffect
from pbnn.models.rows import Rows


class Centring:
    """`information` is the likelihood's curvature in each effect, and `prior` in every weight."""

    def __init__(
        self, network: Network, data: Rows, weights: Tensor, information: Tensor, prior: Tensor
    ) -> None:
        self._shifts: dict[RandomEffect, list[Tensor]] = {}  # by layer: (levels, inputs)
        ratios = prior.new_ones(network.size)
        ratios[network.shared_size :] += information / prior[network.shared_size :]
        for effect in network.effects:
            count = effect.site.shape[1]
            sums = [weights.new_zeros(count, layer.index.shape[1]) for layer in network.layers]
            for rows in data.chunks(network.jacobian_values(dense=False)):
                linear = self(network.linearise(weights, rows.x), rows.x)
                for total, inputs in zip(sums, linear.inputs, strict=True):
                    total.index_add_(0, effect.levels(rows.x)[0], inputs)
            sizes = effect.levels(data.x)[0].bincount(minlength=count).clamp(min=1)
            shares = (1 - effect.site.take(ratios).mean(0).rsqrt()) / sizes
            self._shifts[effect] = [total * shares[:, None] for total in sums]

    def __call__(self, linear: Linearisation, x: Tensor) -> Linearisation:
        inputs = linear.inputs
        for effect, shifts in self._shifts.items():
            levels, _ = effect.levels(x)
            inputs = [own - shift[levels] for own, shift in zip(inputs, shifts, strict=True)]
        return replace(linear, inputs=inputs)
