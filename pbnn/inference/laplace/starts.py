"""The two starts of the updates: one for a plain function, and one for a wiggly function."""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from pbnn._results.approximation import normal
from pbnn.inference.laplace import evidence, tuning
from pbnn.inference.laplace.curvature import chosen_curvature
from pbnn.inference.laplace.evidence import Start
from pbnn.inference.laplace.mode import Position
from pbnn.inference.laplace.norms import NormBounds, upper_layers
from pbnn.inference.laplace.search import ModeSearch
from pbnn.models.likelihoods.links import IdentityLink
from pbnn.models.mlp import MLP, MLPNetwork
from pbnn.models.network import Layer
from pbnn.models.priors import Prior
from pbnn.models.rows import weighted_variance
from pbnn.models.scales import WeightPrior


def textbook(search: ModeSearch, weights: Tensor) -> tuple[Start, Start]:
    """These weights under a strong prior, and under a loose one."""
    alpha, beta = search.model.starting_prior, search.model.likelihood.start
    strong, loose = (
        Start(Position(weights, alpha(scale, scale, scale), beta(search.data, noise)))
        for scale, noise in tuning.STARTS
    )
    return strong, loose


def guarded(search: ModeSearch, weights: Tensor) -> tuple[Start, Start]:
    """The linear model in place of the strong prior, and bounds on the upper layers of both."""
    model, data = search.model, search.data
    strong, loose = textbook(search, weights)
    if not (layers := upper_layers(model.network)):
        return strong, loose
    least = {layer.weight: tuning.LOOSE_NORM for layer in layers}
    least[layers[-1].weight] *= model.likelihood.outputs.linear
    if model.likelihood.outputs.linked_by(IdentityLink):  # for targets that are not standardised
        variances = weighted_variance(data.y, model.likelihood.typical_cells(data))
        least[layers[-1].weight] *= max(1.0, float(variances.mean()))
    bounds = NormBounds(least)
    plain = _embedded(search, weights) or Start(strong.position, bounds)
    return plain, Start(loose.position, bounds)


class _LinearFit(NamedTuple):
    """With no hidden layer."""

    coefficients: Tensor  # [slopes | intercepts]
    effects: Tensor
    precisions: Tensor  # of each slope, intercept and effect, in that order
    beta: Tensor


def _linear_fit(search: ModeSearch) -> _LinearFit:
    model, data = search.model, search.data
    network = MLPNetwork(MLP(()), model.network.inputs_of(data.x).shape[1], model.network.width)
    outputs = model.likelihood.outputs
    network.add_effects([one.site.shape[1] for one in model.network.effects], outputs.with_effects)
    prior = WeightPrior.of(
        Prior(groups="layer"), network, model.inputs, outputs.priors, model.device
    )
    curvature = chosen_curvature(
        "auto" if search.structure == "full" else search.structure, network
    )
    linear = replace(model, network=network, prior=prior)
    own = ModeSearch(linear, data, curvature, "auto", search.monitor)
    start, _ = textbook(own, data.x.new_zeros(network.size))
    weights, alpha, beta = evidence.maximise(lambda: own, [start], tuning.LINEAR_ROUNDS).position
    coefficients, effects = weights[network.layers[0].index], weights[network.shared_size :]
    return _LinearFit(coefficients, effects, prior.per_weight(alpha), beta)


def _embedded(search: ModeSearch, weights: Tensor) -> Start | None:
    """The linear model and its prior, as a network whose hidden units are nearly straight.

    The first layer stays at its hyperprior's own small scale, and the upper layers amplify it.
    There is none if a bias is missing, or if no hidden unit has a slope.
    """
    network, prior, x = search.model.network, search.model.prior, search.data.x
    first, layers = network.layers[0], upper_layers(network)
    if first.bias is None or (last_bias := layers[-1].bias) is None:
        return None
    coefficients, effects, precisions, beta = _linear_fit(search)
    precision = precisions[0]
    slopes, free = coefficients[:, :-1], search.model.likelihood.outputs.linear
    counts = search.data.cell_weights.amax(1)
    centre = counts @ network.inputs_of(x) / counts.sum()
    at_centre = coefficients[:, -1] + slopes @ centre
    slopes[free:] = 0  # outputs that hardly vary, such as a mixture's shape, start as constants

    def amplifying(factor: float) -> tuple[Tensor, Tensor]:
        """Weights that ignore the inputs, and the outputs' slopes in the first hidden sums."""
        found = weights.clone()
        for layer in network.layers:
            found[layer.weight.span] = factor * conduits.get(layer, 0.0)
        for index, layer in enumerate(layers, 1):  # so that no constant saturates the next units
            if layer.bias:
                below = network.linearise(found, x[:1]).inputs[index][0, :-1]
                found[layer.bias.span] -= layer.weight.take(found) @ below
        return found, network.linearise(found, x[:1]).slopes[0][0]

    conduits = _conduits(layers, slopes, free)
    wanted = prior.per_weight(prior.precisions.value, first.weight.span).mean() / precision
    if not (gain := amplifying(1.0)[1].square().sum() / free) > 0:
        return None
    weights, passed_on = amplifying(float(wanted / gain) ** (0.5 / len(layers)))
    weights[last_bias.span] += at_centre - network(weights, x[:1])[0]
    inner = torch.linalg.pinv(passed_on, rtol=tuning.MIN_PASSED_ON) @ slopes
    weights[first.weight.span] = inner.flatten()
    weights[first.bias.span] -= inner @ centre
    weights[network.shared_size :] = effects

    # At a mode, the weights of every layer cost the same under the prior: here, the slopes' cost.
    bounds, cost = NormBounds.at(network, weights), precision * slopes.square().sum()
    scales = prior.precisions.value.rsqrt()
    for site, norm in bounds.least.items():
        scales[prior.group[site.span]] = (norm * prior.multiplier[site.span].mean() / cost).sqrt()
    scales[prior.group[last_bias.span]] = weights[last_bias.span].abs().max().clamp(min=1)
    scales[prior.group[network.shared_size :]] = precisions[
        len(precisions) - len(effects) :
    ].rsqrt()
    return Start(Position(weights, prior.precisions.starting_at(scales), beta), bounds)


def _conduits(layers: list[Layer], slopes: Tensor, outputs: int) -> dict[Layer, Tensor]:
    """For each layer, flat weights that pass on one direction for each output, unchanged in size.

    Where a layer has too few units, they carry the directions in which the slopes are largest.
    """
    generator, widths = torch.Generator().manual_seed(0), [one.weight.fan_in for one in layers]
    rank = min(outputs, *widths)
    axes = [torch.linalg.qr(normal(generator, width, rank).to(slopes)).Q for width in widths]
    directions = torch.linalg.eigh(slopes[:outputs] @ slopes[:outputs].T).eigenvectors[:, -rank:]
    axes.append(pad(directions, (0, 0, 0, len(slopes) - outputs)))
    pairs = zip(layers, pairwise(axes), strict=True)
    return {layer: (above @ below.T).flatten() for layer, (below, above) in pairs}
