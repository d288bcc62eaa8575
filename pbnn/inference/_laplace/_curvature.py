"""The likelihood's curvature in the weights, built in chunks of rows."""

from dataclasses import dataclass

import torch
from torch import Tensor

from pbnn._errors import InputError
from pbnn._posterior._covariance import ALL, OTHERS, Block, Covariance, Dense, Diagonal, Kronecker
from pbnn.models._network import Linearisation
from pbnn.models._program import Program

_MOST_DENSE_OTHERS = 2_000


@dataclass(frozen=True, eq=False)
class Curvature:
    """For each part of the weights: a matrix, a diagonal, or a pair of Kronecker factors."""

    program: Program
    parts: dict[int, list[Tensor]]

    def scaled(self, factor: float) -> "Curvature":
        parts = {part: [factor * first, *rest] for part, (first, *rest) in self.parts.items()}
        return Curvature(self.program, parts)

    def covariance(self, prior_precision: Tensor) -> Covariance:
        """The inverse of the curvature plus the prior's. Raises `LinAlgError` if there is none."""
        network = self.program.network
        blocks: list[Block] = []
        for part, factors in self.parts.items():
            prior = prior_precision[Block.index_of(network, part)]
            if len(factors) == 2:
                blocks.append(Kronecker.of(network, part, factors[0], factors[1], prior[0]))
            elif factors[0].shape == prior.shape:
                blocks.append(Diagonal(network, part, factors[0] + prior))
            else:
                blocks.append(Dense(network, part, _cholesky(factors[0], prior)))
        return Covariance(blocks)


def _cholesky(matrix: Tensor, diagonal: Tensor) -> Tensor:
    total = matrix.clone()
    # The relative term is below anything the data resolve, and above the Gram matrix's rounding.
    total.diagonal().mul_(1 + 1e-14).add_(diagonal)
    return torch.linalg.cholesky(total.mT, upper=True).mT  # the layout that needs no copy


def _gram(rows: Tensor) -> Tensor:
    """rowsᵀ rows, from the bands of its lower triangle: torch has no symmetric product."""
    size = rows.shape[1]
    result, band = rows.new_empty(size, size), max(96, size // 8)
    for start in range(0, size, band):
        stop = min(start + band, size)
        result[start:stop, :stop] = rows[:, start:stop].T @ rows[:, :stop]
        result[:start, start:stop] = result[start:stop, :start].T
    return result


def _terms(linear: Linearisation, structure: str, rows: int) -> dict[int, list[Tensor]]:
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
        is_dense = structure == "kron" and others.shape[1] <= _MOST_DENSE_OTHERS
        terms[OTHERS] = [_gram(others) if is_dense else others.square().sum(0)]
    return terms


def gauss_newton(program: Program, weights: Tensor, beta: Tensor, structure: str) -> Curvature:
    """Σ Jᵀ Λ J over the rows, with Λ the likelihood's Fisher information."""
    network = program.network
    parts: dict[int, list[Tensor]] = {}
    for rows in program.chunks(network.jacobian_values(dense=structure == "full")):
        linear = network.linearise(weights, program.x[rows])
        linear = linear.scaled(program.family.curvature_root(linear.outputs, beta))
        for part, terms in _terms(linear, structure, len(program)).items():
            if part in parts:
                terms = [total.add_(term) for total, term in zip(parts[part], terms, strict=True)]
            parts[part] = terms
    return Curvature(program, parts)


def exact_covariance(program: Program, weights: Tensor, alpha: Tensor, beta: Tensor) -> Covariance:
    hessian = weights.new_zeros(len(weights), len(weights))
    for rows in program.chunks(64 * program.network.values_per_row):
        part = program.subset(rows)
        gradient = torch.func.grad(lambda w, part=part: -part.log_likelihood(w, beta))
        hessian += torch.func.jacrev(gradient, chunk_size=64)(weights)
    try:
        return Curvature(program, {ALL: [hessian]}).covariance(program.prior.per_weight(alpha))
    except torch.linalg.LinAlgError:
        raise InputError(
            "The exact Hessian is not positive definite at the mode, as is usual for all but "
            'small networks. Use curvature="full", its Gauss-Newton form.'
        ) from None
