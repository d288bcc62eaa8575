"""Solving with K + Λ⁻¹, for a kernel matrix K and a likelihood's curvature Λ.

Neither is inverted (Rasmussen and Williams 2006, algorithms 3.1 and 3.3).
"""

import torch
from torch import Tensor
from torch.linalg import solve_triangular

from pbnn.models.likelihoods.fisher import DiagonalFisher, Fisher, SoftmaxFisher


class Solver:
    """For Λ = diag(information). Vectors are (..., rows, width)."""

    def __init__(self, gram: Tensor, information: Tensor) -> None:
        self.information = information
        self.root = information.clamp(min=1e-300).sqrt().T[..., None]  # (width, rows, 1)
        eye = torch.eye(len(gram), dtype=gram.dtype, device=gram.device)
        self.factors = torch.linalg.cholesky(eye + self.root * gram * self.root.mT)

    def _whitened(self, columns: Tensor) -> Tensor:
        """The first half of the solve for each output alone, of (width, rows, any)."""
        return solve_triangular(self.factors, self.root * columns, upper=False)

    def _finished(self, whitened: Tensor) -> Tensor:
        return self.root * solve_triangular(self.factors.mT, whitened, upper=True)

    def _solve(self, columns: Tensor) -> Tensor:
        return self._finished(self._whitened(columns))

    def solve(self, vectors: Tensor) -> Tensor:
        """(K + Λ⁻¹)⁻¹ times each vector."""
        columns = vectors.reshape(-1, *vectors.shape[-2:]).permute(2, 1, 0)
        return self._solve(columns).permute(2, 1, 0).reshape(vectors.shape)

    def explained(self, cross: Tensor) -> Tensor:
        """What the data take from the prior covariance of new rows: (new rows, width, width)."""
        return self._explained(self._whitened(cross))

    def _explained(self, whitened: Tensor) -> Tensor:
        return torch.diag_embed(whitened.square().sum(1).T)

    def centred(self, vectors: Tensor) -> Tensor:
        """Λ f, given information × f. A softmax takes off the part that all classes share."""
        return vectors

    def log_det(self) -> Tensor:
        """ln det(I + K Λ)."""
        return 2 * self.factors.diagonal(dim1=-2, dim2=-1).log().sum()


class SoftmaxSolver(Solver):
    """For Λ = diag(d) − d dᵀ/Σd within each row, where d is the information."""

    def __init__(self, gram: Tensor, information: Tensor) -> None:
        super().__init__(gram, information)
        total = (self.root * torch.cholesky_inverse(self.factors) * self.root.mT).sum(0)
        self.joint_factor = torch.linalg.cholesky(total)

    def _solve(self, columns: Tensor) -> Tensor:
        solved = super()._solve(columns)
        return solved - super()._solve(torch.cholesky_solve(solved.sum(0), self.joint_factor))

    def _explained(self, whitened: Tensor) -> Tensor:
        joint = solve_triangular(self.joint_factor, self._finished(whitened), upper=False)
        joint = joint.permute(2, 0, 1)
        return super()._explained(whitened) - joint @ joint.mT

    def centred(self, vectors: Tensor) -> Tensor:
        shares = self.information / self.information.sum(-1, keepdim=True)
        return vectors - shares * vectors.sum(-1, keepdim=True)

    def log_det(self) -> Tensor:
        joint = self.joint_factor.diagonal().square() / self.information.sum(-1)
        return super().log_det() + joint.log().sum()


def solver_for(gram: Tensor, curvature: Fisher) -> Solver:
    kind = {DiagonalFisher: Solver, SoftmaxFisher: SoftmaxSolver}[type(curvature)]
    return kind(gram, curvature.values)
