"""What random effects take from a curvature that keeps them apart from the layers.

Whatever is constant within a group could as well be the group's effect, so its rows say less about
that than they seem to. Each layer's inputs therefore lose part of their group's mean. For a linear
model with one output and one random effect, this gives the weights their exact variance.
"""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor

from pbnn.models.network import Linearisation, Network, RandomEffect
from pbnn.models.rows import Rows

Scaled = Callable[[Rows], Linearisation]  # by the root of the likelihood's curvature at those rows


class Centring:
    """The same, with centred inputs. `prior` is each weight's precision."""

    def __init__(self, network: Network, scaled: Scaled, data: Rows, prior: Tensor) -> None:
        self._scaled = scaled
        self._shifts: dict[RandomEffect, list[Tensor]] = {}  # by layer: (levels, inputs)
        for effect in network.effects:
            totals = prior.new_zeros(count := effect.site.shape[1])
            sums = [prior.new_zeros(count, layer.index.shape[1]) for layer in network.layers]
            for rows in data.chunks(network.jacobian_values(dense=False)):
                (linear, information), levels = self._centred(rows), effect.levels(rows.x)[0]
                totals.index_add_(0, levels, information)
                for total, inputs in zip(sums, linear.inputs, strict=True):
                    total.index_add_(0, levels, inputs * information[:, None])
            kept = (1 + totals / effect.site.take(prior)[0]).rsqrt()
            shares = (1 - kept) / totals.clamp(min=1e-300)
            self._shifts[effect] = [total * shares[:, None] for total in sums]

    def _centred(self, rows: Rows) -> tuple[Linearisation, Tensor]:
        """And each row's information on its first effect."""
        linear = self._scaled(rows)
        inputs = linear.inputs
        for effect, shifts in self._shifts.items():
            levels, _ = effect.levels(rows.x)
            inputs = [own - shift[levels] for own, shift in zip(inputs, shifts, strict=True)]
        assert linear.effects is not None
        information = linear.effects.slopes[..., 0].square().sum(1).clamp(min=1e-12)
        return replace(linear, inputs=inputs), information

    def __call__(self, rows: Rows) -> Linearisation:
        """Each row's information moves to its inputs, since Kronecker factors average the rest."""
        linear, information = self._centred(rows)
        root = information.sqrt()[:, None]
        slopes = [slope / root[..., None] for slope in linear.slopes]
        return replace(linear, inputs=[own * root for own in linear.inputs], slopes=slopes)
