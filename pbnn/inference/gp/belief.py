"""The GP limit's belief: a Gaussian over functions (Rasmussen and Williams 2006, chapters 2, 3)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from pbnn import _checks, _limits
from pbnn._errors import InputError
from pbnn._results.belief import EVERY, Belief, Sample, normal
from pbnn.models.bound import BoundModel
from pbnn.models.kernels import Kernel, triangle_blocks
from pbnn.models.observations import Observations
from pbnn.models.outputs import OutputMixture
from pbnn.models.quadrature import POINTS, cholesky_root


class Solver:
    """Applies (K + Λ⁻¹)⁻¹, for a likelihood of curvature Λ, without inverting Λ or K.

    Λ is diag(d), or for a softmax diag(d) − d dᵀ/Σd within each row.
    Vectors are (..., rows, width).
    """

    def __init__(self, gram: Tensor, information: Tensor, is_softmax: bool) -> None:
        self.information, self.is_softmax = information, is_softmax
        self.root = information.clamp(min=1e-300).sqrt().T[..., None]  # (width, rows, 1)
        eye = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
        self.factors = torch.linalg.cholesky(eye + self.root * gram * self.root.mT)
        if is_softmax:
            total = (self.root * torch.cholesky_inverse(self.factors) * self.root.mT).sum(0)
            self.joint_factor = torch.linalg.cholesky(total)

    def _separately(self, columns: Tensor) -> Tensor:
        """The solve for each output alone, of (width, rows, any)."""
        half = solve_triangular(self.factors, self.root * columns, upper=False)
        return self.root * solve_triangular(self.factors.mT, half, upper=True)

    def solve(self, vectors: Tensor) -> Tensor:
        columns = vectors.reshape(-1, *vectors.shape[-2:]).permute(2, 1, 0)
        solved = self._separately(columns)
        if self.is_softmax:
            solved = solved - self._separately(
                torch.cholesky_solve(solved.sum(0), self.joint_factor)
            )
        return solved.permute(2, 1, 0).reshape(vectors.shape)

    def explained(self, cross: Tensor) -> Tensor:
        """What the data take from the prior covariance of new rows: (new rows, width, width)."""
        half = solve_triangular(self.factors, self.root * cross, upper=False)
        explained = torch.diag_embed(half.square().sum(1).T)
        if not self.is_softmax:
            return explained
        solved = self.root * solve_triangular(self.factors.mT, half, upper=True)
        joint = solve_triangular(self.joint_factor, solved, upper=False).permute(2, 0, 1)
        return explained - joint @ joint.mT

    def centred(self, pulls: Tensor) -> Tensor:
        """For a softmax, less the part that would move all of a row's outputs together."""
        if not self.is_softmax:
            return pulls
        shares = self.information / self.information.sum(-1, keepdim=True)
        return pulls - shares * pulls.sum(-1, keepdim=True)

    def log_det(self) -> Tensor:
        """ln det(I + K Λ)."""
        total = 2 * self.factors.diagonal(dim1=-2, dim2=-1).log().sum()
        if not self.is_softmax:
            return total
        return (
            total + (self.joint_factor.diagonal().square() / self.information.sum(-1)).log().sum()
        )


@dataclass(eq=False)
class GPBelief(Belief):
    kind, holds_rows = "gp", True
    model: BoundModel
    x: Tensor  # the training rows
    alpha: Tensor
    beta: Tensor
    coefficients: Tensor  # the mean is K(x, training rows) @ coefficients
    information: Tensor

    @cached_property
    def kernel(self) -> Kernel:
        return Kernel.of(self.model, self.alpha)

    @cached_property
    def gram(self) -> Tensor:
        return self.kernel.gram(self.x)

    def _gram_with(self, x: Tensor) -> Tensor:
        """Over the training rows and then these."""
        cross = torch.cat([self.kernel(x[rows], self.x) for rows in triangle_blocks(len(x))])
        lower = torch.cat([cross, self.kernel.gram(x)], 1)
        return torch.cat([torch.cat([self.gram, cross.T], 1), lower])

    @cached_property
    def solver(self) -> Solver:
        return Solver(self.gram, self.information, self.model.likelihood.is_softmax)

    @property
    def values_per_row(self) -> int:
        return self.model.network.width * max(POINTS, 2 * len(self.x))

    def outputs(self, x: Tensor, draws: slice = EVERY) -> OutputMixture:
        cross = self.kernel(self.x, x)
        prior = torch.diag_embed(
            self.kernel.diagonal(x)[:, None].expand(-1, self.model.network.width)
        )
        covariance = prior - self.solver.explained(cross)
        covariance.diagonal(dim1=-2, dim2=-1).clamp_(min=0)  # rounding, where the data fix f
        return OutputMixture(
            (cross.T @ self.coefficients)[None], covariance[None], self.beta[None, None]
        )

    def joint(self, x: Tensor, draws: slice = EVERY) -> OutputMixture:
        width, rows = self.model.network.width, x.shape[:2].numel()
        _checks.storable(
            f"The GP's covariance at {rows:,} rows", rows * len(self.x) * width**2, "Use fewer."
        )
        cross, eye = self.kernel(x, self.x), torch.eye(width).to(x)
        # A vector over the training rows' outputs, for each output of each new row.
        vectors = (cross[:, :, None, :, None] * eye[:, None, :]).flatten(1, 2)
        explained = vectors.flatten(-2) @ self.solver.solve(vectors).flatten(-2).mT
        prior = (self.kernel(x, x)[:, :, None, :, None] * eye[:, None, :]).view(explained.shape)
        mean = (cross @ self.coefficients).flatten(1)
        return OutputMixture(mean[None], (prior - explained)[None], self.beta[None, None])

    def sample(self, count: int, generator: torch.Generator) -> Sample:
        def functions(x: Tensor, draws: slice = EVERY) -> Tensor:
            """Draw from the prior, then correct by the data (Matheron's rule)."""
            known, width, some = len(self.x), self.model.network.width, len(range(count)[draws])
            is_training = torch.equal(x, self.x)
            if not is_training and known + len(x) > _limits.GP_JOINT_ROWS:
                raise InputError(
                    f"A joint draw from this GP covers at most {_limits.GP_JOINT_ROWS - known:,} "
                    f"new rows, not {len(x):,}. Use fewer, or predict(), which has no such limit."
                )
            gram = self.gram if is_training else self._gram_with(x)
            prior = cholesky_root(gram) @ normal(generator, len(gram), some * width)
            prior = prior.view(len(gram), some, width).transpose(0, 1)
            scatter = self.information.sqrt() * normal(generator, some, known, width)
            scatter = self.solver.centred(scatter)
            shifted = prior[:, :known] - _times(gram[:known, :known], scatter)
            correction = self.coefficients - scatter - self.solver.solve(shifted)
            return prior[:, -len(x) :] + _times(gram[-len(x) :, :known], correction)

        return Sample(1, self.alpha.expand(count, -1), self.beta.expand(count, -1), functions, None)

    def precisions(self) -> tuple[Tensor, Tensor]:
        return self.alpha, self.beta

    def tensors(self) -> dict[str, Tensor]:
        names = ("alpha", "beta", "coefficients", "information")
        return {name: getattr(self, name) for name in names}

    @classmethod
    def restore(cls, model: BoundModel, data: Observations, tensors: Mapping[str, Tensor]) -> Self:
        return cls(model, data.x, **tensors)


def _times(matrix: Tensor, vectors: Tensor) -> Tensor:
    return torch.einsum("mn,snw->smw", matrix, vectors)
