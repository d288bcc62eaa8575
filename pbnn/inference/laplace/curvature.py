"""The likelihood's curvature in the weights, built in chunks of rows."""

from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement

import torch
from torch import Tensor

from pbnn import _checks, _limits
from pbnn._errors import InputError
from pbnn.inference.laplace import tuning
from pbnn.inference.laplace.centring import Centring, Scaled
from pbnn.inference.laplace.covariance import (
    ALL,
    EFFECTS,
    OTHERS,
    Block,
    Covariance,
    DenseBlock,
    DiagonalBlock,
    KroneckerBlock,
)
from pbnn.models.bound import BoundModel
from pbnn.models.network import Linearisation, Network
from pbnn.models.rows import Rows

CURVATURES = ("auto", "full", "kron", "diag", "hessian")


def chosen_curvature(curvature: str, network: Network, modes: int = 1) -> str:
    """What "auto" means for this network. A curvature too large to store is refused."""
    if _checks.one_of("curvature", curvature, CURVATURES) == "auto":
        most = min(tuning.MAX_AUTO_DENSE, tuning.MAX_AUTO_SLOPES // network.width)
        curvature = "full" if network.size <= most else "kron"
    sides = {
        "kron": [side for layer in network.layers for side in layer.weight.shape],
        "diag": [],
    }.get(curvature, [network.size])
    if max(sides, default=0) > _limits.DENSE_WEIGHTS:
        remedy = "diag" if curvature == "kron" else "kron"
        raise InputError(
            f"curvature={curvature!r} needs a matrix of side {max(sides):,}, and the limit is "
            f"{_limits.DENSE_WEIGHTS:,}. Use curvature={remedy!r}."
        )
    values = modes * (sum(side**2 for side in sides) + 2 * network.size)
    _checks.storable(f"{modes} modes with their curvature", values, "Use fewer modes.")
    return curvature


@dataclass(frozen=True, eq=False)
class Curvature:
    """For each part of the weights: a matrix, a diagonal, or a pair of Kronecker factors."""

    network: Network
    parts: dict[int, list[Tensor]]

    def scaled(self, factor: float) -> "Curvature":
        parts = {part: [factor * first, *rest] for part, (first, *rest) in self.parts.items()}
        return Curvature(self.network, parts)

    def covariance(self, prior_precision: Tensor) -> Covariance:
        """The inverse of the curvature plus the prior's. Raises `LinAlgError` if there is none."""
        network = self.network
        blocks: list[Block] = []
        for part, factors in self.parts.items():
            prior = prior_precision[Block.index_of(network, part)]
            if len(factors) == 2:
                blocks.append(KroneckerBlock.of(network, part, factors[0], factors[1], prior[0]))
            elif factors[0].shape == prior.shape:
                blocks.append(DiagonalBlock(network, part, factors[0] + prior))
            else:
                blocks.append(DenseBlock(network, part, _cholesky(factors[0], prior)))
        return Covariance(blocks)


def _cholesky(matrix: Tensor, diagonal: Tensor) -> Tensor:
    total = matrix.clone()
    total.diagonal().mul_(1 + tuning.GRAM_JITTER).add_(diagonal)
    return torch.linalg.cholesky(total.mT)  # LAPACK's layout; its upper factor takes twice as long


def _gram(rows: Tensor) -> Tensor:
    """rowsᵀ rows, from the bands of its lower triangle: torch has no symmetric product."""
    size = rows.shape[1]
    result, band = rows.new_empty(size, size), max(tuning.MIN_BAND, size // tuning.BANDS)
    for start in range(0, size, band):
        stop = min(start + band, size)
        result[start:stop, :stop] = rows[:, start:stop].T @ rows[:, :stop]
        result[:start, start:stop] = result[start:stop, :start].T
    return result


def _gram_by_layers(linear: Linearisation) -> Tensor:
    """Jᵀ J without J. Two layers' block is Σ (slopesᵀ slopes) ⊗ (inputs inputsᵀ) over the rows.

    The outputs are summed first, so that many cost no more than one.
    """
    network = linear.network
    result = linear.outputs.new_empty(network.size, network.size)
    factors = zip(network.layers, linear.inputs, linear.slopes, strict=True)
    for (one, x, slopes), (other, z, own) in combinations_with_replacement(factors, 2):
        units, inputs = slopes.mT @ own, (x[:, :, None] * z[:, None, :]).flatten(1)
        if one is other:  # half of the pairs of units give the rest
            u, v = torch.triu_indices(*units.shape[1:], device=x.device)
            block = x.new_empty(*units.shape[1:], inputs.shape[1])
            block[u, v] = block[v, u] = units[:, u, v].T @ inputs
        else:
            block = (units.flatten(1).T @ inputs).unflatten(0, units.shape[1:])
        block = block.unflatten(2, (x.shape[1], -1)).transpose(1, 2).reshape(one.index.numel(), -1)
        rows, columns = one.index.flatten(), other.index.flatten()
        result[rows[:, None], columns] = block
        if one is not other:
            result[columns[:, None], rows] = block.T
    return result


def _suits_layers(network: Network) -> bool:
    """With several outputs, if a row's pairs of units or of inputs take no more room than J."""
    if network.width == 1 or network.other_sites or network.effects:
        return False
    widest = max(side for layer in network.layers for side in layer.index.shape)
    return widest**2 <= network.width * network.size


def _terms(linear: Linearisation, structure: str, rows: int) -> dict[int, list[Tensor]]:
    if structure == "full" and _suits_layers(linear.network):
        return {ALL: [_gram_by_layers(linear)]}
    if structure == "full":
        return {ALL: [_gram(linear.jacobian().flatten(0, 1))]}
    terms = {}
    for part, (inputs, slope) in enumerate(zip(linear.inputs, linear.slopes, strict=True)):
        if structure == "kron":
            terms[part] = [_gram(slope.flatten(0, 1)), _gram(inputs) / rows]
        else:
            terms[part] = [slope.square().sum(1).T @ inputs.square()]
    others = linear.others.flatten(0, 1)
    if others.shape[1]:
        is_dense = structure == "kron" and others.shape[1] <= tuning.MAX_DENSE_OTHERS
        terms[OTHERS] = [_gram(others) if is_dense else others.square().sum(0)]
    if linear.effects:
        (places, slopes), network = linear.effects, linear.network
        sums = slopes.new_zeros(network.size).index_add_(
            0, places.flatten(), slopes.square().sum(1).flatten()
        )
        terms[EFFECTS] = [sums[network.shared_size :]]
    return terms


def _scaled(model: BoundModel, weights: Tensor, beta: Tensor, rows: Rows) -> Linearisation:
    linear = model.network.linearise(weights, rows.x)
    return linear.scaled(model.likelihood.curvature_root(linear.outputs, beta, rows))


def _summed(network: Network, scaled: Scaled, data: Rows, structure: str) -> Curvature:
    parts: dict[int, list[Tensor]] = {}
    for rows in data.chunks(network.jacobian_values(structure == "full") + network.values_per_row):
        for part, terms in _terms(scaled(rows), structure, len(data)).items():
            if part in parts:
                terms = [total.add_(term) for total, term in zip(parts[part], terms, strict=True)]
            parts[part] = terms
    return Curvature(network, parts)


def gauss_newton(
    model: BoundModel, data: Rows, weights: Tensor, beta: Tensor, structure: str
) -> Curvature:
    """Σ Jᵀ Λ J over the rows, with Λ the likelihood's Fisher information."""
    return _summed(model.network, partial(_scaled, model, weights, beta), data, structure)


def covariance_at(
    model: BoundModel,
    data: Rows,
    weights: Tensor,
    alpha: Tensor,
    beta: Tensor,
    curvature: str,
) -> Covariance:
    """From all the rows, with any curvature but "auto"."""
    prior = model.prior.per_weight(alpha)
    if curvature != "hessian":
        scaled: Scaled = partial(_scaled, model, weights, beta)
        if model.network.effects and curvature != "full":
            scaled = Centring(model.network, scaled, data, prior)
        return _summed(model.network, scaled, data, curvature).covariance(prior)
    hessian = weights.new_zeros(len(weights), len(weights))
    for part in data.chunks((tuning.HESSIAN_CHUNK + 1) * model.network.values_per_row):
        gradient = torch.func.grad(lambda w, part=part: -model.log_likelihood(part, w, beta))
        hessian += torch.func.jacrev(gradient, chunk_size=tuning.HESSIAN_CHUNK)(weights)
    try:
        return Curvature(model.network, {ALL: [hessian]}).covariance(prior)
    except torch.linalg.LinAlgError:
        raise InputError(
            "The exact Hessian is not positive definite at the mode, as is usual for all but "
            'small networks. Use curvature="full", its Gauss-Newton form.'
        ) from None
