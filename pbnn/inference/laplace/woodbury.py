"""The full curvature by way of the rows, which is cheaper where they are fewer than the weights.

With J the Jacobian, scaled by the likelihood's curvature, and D the prior's variances, only
K = I + J D Jᵀ is factorised. The search works with it; a fit's final covariance is dense.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from pbnn.inference.laplace import tuning
from pbnn.inference.laplace.covariance import ALL, Block, Covariance
from pbnn.models.bound import BoundModel
from pbnn.models.network import Linearisation
from pbnn.models.rows import Rows


@dataclass(eq=False)
class WoodburyBlock(Block):
    """Σ = D − D Jᵀ K⁻¹ J D."""

    structure = "woodbury"
    jacobian: Tensor
    prior: Tensor  # the diagonal of D
    upper: Tensor  # K's Cholesky factor

    def _explained(self, v: Tensor) -> Tensor:
        rows = (v * self.prior).reshape(-1, v.shape[-1]) @ self.jacobian.T
        return solve_triangular(self.upper, rows, upper=True, left=False).view(*v.shape[:-1], -1)

    def solve(self, v: Tensor) -> Tensor:
        rows = self._explained(v).reshape(-1, len(self.upper))
        correction = solve_triangular(self.upper.T, rows, upper=False, left=False) @ self.jacobian
        return self.prior * (v - correction.view(v.shape))

    def variances(self) -> Tensor:
        shares = solve_triangular(self.upper.T, self.jacobian, upper=False).square_().sum(0)
        return self.prior * (1 - self.prior * shares).clamp(min=0)

    def log_det_precision(self) -> Tensor:
        return 2 * self.upper.diagonal().log().sum() - self.prior.log().sum()

    def output_covariance(self, linear: Linearisation) -> Tensor:
        jacobian = linear.jacobian()
        explained = self._explained(jacobian)
        return (jacobian * self.prior) @ jacobian.mT - explained @ explained.mT


@dataclass(frozen=True, eq=False)
class RowCurvature:
    """The Gauss-Newton matrix `factor` JᵀJ, held as J. It serves in place of a `Curvature`."""

    linear: Linearisation
    jacobian: Tensor  # (rows × outputs, weights)
    factor: float = 1.0

    @classmethod
    def at(cls, model: BoundModel, data: Rows, weights: Tensor, beta: Tensor) -> Self:
        linear = model.network.linearise(weights, data.x)
        linear = linear.scaled(model.likelihood.curvature_root(linear.outputs, beta, data))
        return cls(linear, linear.jacobian().flatten(0, 1))

    def scaled(self, factor: float) -> Self:
        return replace(self, factor=self.factor * factor)

    def covariance(self, prior_precision: Tensor) -> Covariance:
        linear, prior = self.linear, prior_precision.reciprocal()
        network, (rows, width) = linear.network, linear.outputs.shape
        others = linear.others.flatten(0, 1)
        kernel = (others * prior[network.other_index]) @ others.T
        # A layer's units share their prior, so its part of J D Jᵀ needs only the two factors.
        for layer, inputs, slopes in zip(network.layers, linear.inputs, linear.slopes, strict=True):
            overlaps, slopes = (inputs * prior[layer.index[0]]) @ inputs.T, slopes.flatten(0, 1)
            by_row = (rows, width, rows, width)
            kernel.view(by_row).addcmul_(
                (slopes @ slopes.T).view(by_row), overlaps[:, None, :, None]
            )
        if linear.effects:
            effects = self.jacobian[:, network.shared_size :]
            kernel += (effects * prior[network.shared_size :]) @ effects.T
        kernel.mul_(self.factor).diagonal().mul_(1 + tuning.KERNEL_JITTER).add_(1)
        jacobian = self.jacobian if self.factor == 1 else self.jacobian * self.factor**0.5
        upper = torch.linalg.cholesky(kernel).mT
        return Covariance([WoodburyBlock(network, ALL, jacobian, prior, upper)])
