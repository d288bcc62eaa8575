"""Bounds on the size of the weights above the first layer, which the evidence cannot judge.

Under MacKay's updates those layers go one of two ways. They shrink to zero, where Gauss-Newton
sees no curvature in any weight, and the fit stays a constant. Or the readout grows without end on
ever smaller hidden units, and overfits. With their size held, the first layer's updates are much
like a linear model's, and settle as those do.
"""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from torch import Tensor

from pbnn.inference.laplace import tuning
from pbnn.inference.laplace.mode import Mode
from pbnn.inference.laplace.search import ModeSearch
from pbnn.models.network import Layer, Network, Site
from pbnn.models.rows import weighted_variance


def upper_layers(network: Network) -> list[Layer]:
    """From the second layer to the readout; none, unless it is a plain stack of linear layers."""
    readout = network.readout
    if readout is None or network.other_sites or network.input_site != network.layers[0].weight:
        return []
    stack = list(network.layers[: network.layers.index(readout) + 1])
    is_chained = all(low.weight.shape[0] == high.weight.fan_in for low, high in pairwise(stack))
    return stack[1:] if is_chained and readout.weight.shape[0] == network.width else []


@dataclass(frozen=True, eq=False)
class NormBounds:
    """The least sum of squares of each site. Only clean data let it be more than that.

    Hidden units that nearly cancel need large weights, and the less noise there is, the finer the
    differences that the data resolve. So the sums' product may reach the signal-to-noise ratio.
    """

    least: dict[Site, float]

    @classmethod
    def at(cls, network: Network, weights: Tensor) -> Self:
        """No smaller than these weights are."""
        sites = [layer.weight for layer in upper_layers(network)]
        return cls({site: float(weights[site.span].square().sum()) for site in sites})

    def applied(self, search: ModeSearch, mode: Mode, proposed: Tensor) -> Tensor:
        """The proposed precisions, with each site's multiplied by what keeps it within bounds."""
        if not self.least:
            return proposed
        prior, bounded = search.model.prior, proposed.clone()
        most = _signal_to_noise(search, mode) ** (1 / len(self.least))
        for site, least in self.least.items():
            groups = prior.group[site.span]
            is_inside = groups.bincount(minlength=len(proposed)) == prior.group.bincount()
            is_free = is_inside & prior.precisions.learned
            # The layers trade size with each other, so a sum of squares goes as 1 / precision.
            expected = float(
                mode.weights[site.span].square() @ (is_free * mode.alpha / proposed)[groups]
            )
            if expected != (allowed := max(least, min(expected, most))):
                bounded[is_free] *= expected / allowed
        return bounded


NO_BOUNDS = NormBounds({})


def _signal_to_noise(search: ModeSearch, mode: Mode) -> float:
    """An output's variance over the rows, times a typical row's information about it."""
    model, rows = search.model, search.data[:: 1 + len(search.data) // tuning.SUMMARY_ROWS]
    f = model.network(mode.weights, rows.x)
    information = model.likelihood.fisher(f, mode.beta, rows.unobserved()).diagonal()
    weights = rows.cell_weights.amax(1, keepdim=True)
    typical = (weights * information.clamp(min=1e-300).log()).sum(0) / weights.sum()
    return float((weighted_variance(f, weights) * typical.exp()).max())
