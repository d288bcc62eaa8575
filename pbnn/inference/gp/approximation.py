"""The GP limit's Gaussian over functions (Rasmussen and Williams 2006, chapters 2, 3)."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import torch
from torch import Tensor

from pbnn import _checks, _limits
from pbnn._errors import InputError
from pbnn._results.approximation import EVERY, Approximation, Sample, normal
from pbnn.inference.gp.paths import UNITS, PriorPaths
from pbnn.inference.gp.solver import Solver, solver_for
from pbnn.models.bound import BoundModel
from pbnn.models.kernels import Kernel, triangle_blocks
from pbnn.models.outputs import OutputMixture
from pbnn.models.quadrature import POINTS, cholesky_root
from pbnn.models.rows import Rows


@dataclass(eq=False)
class GPApproximation(Approximation):
    """The posterior process: the kernel, conditioned on the training rows."""

    kind, holds_rows, has_exact_curvature = "gp", True, True
    model: BoundModel
    x: Tensor  # the training rows
    alpha: Tensor
    beta: Tensor
    coefficients: Tensor  # the mean is K(x, training rows) @ coefficients
    information: Tensor  # the likelihood's curvature at each training row's outputs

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
        return solver_for(self.gram, self.model.likelihood.curvature_form(self.information))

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
            correction = self._correction(prior[:, :known], generator)
            return prior[:, -len(x) :] + _times(gram[-len(x) :, :known], correction)

        return Sample(1, self.alpha.expand(count, -1), self.beta.expand(count, -1), functions, None)

    def _correction(self, prior: Tensor, generator: torch.Generator) -> Tensor:
        """The coefficients that make posterior draws of these prior ones at the training rows."""
        scatter = self.solver.centred(self.information.sqrt() * normal(generator, *prior.shape))
        return self.coefficients - scatter - self.solver.solve(prior - _times(self.gram, scatter))

    def paths(self, count: int, generator: torch.Generator) -> Sample:
        """Matheron's rule again, with a wide network for the prior (Wilson et al. 2020)."""
        prior = PriorPaths(self.model, self.kernel, count, generator)
        correction = self._correction(prior(self.x), generator).transpose(0, 1).contiguous()

        def functions(x: Tensor, draws: slice = EVERY) -> Tensor:
            f = x.new_empty(count, len(x), self.model.network.width)
            for rows in _limits.chunks(len(x), len(self.x) + UNITS, 4 * _limits.CACHED_VALUES):
                moved = torch.tensordot(self.kernel(x[rows], self.x), correction, 1)
                f[:, rows] = prior(x[rows]) + moved.transpose(0, 1)
            return f[draws]

        return Sample(1, self.alpha.expand(count, -1), self.beta.expand(count, -1), functions, None)

    def precisions(self) -> tuple[Tensor, Tensor]:
        return self.alpha, self.beta

    def tensors(self) -> dict[str, Tensor]:
        names = ("alpha", "beta", "coefficients", "information")
        return {name: getattr(self, name) for name in names}

    @classmethod
    def restore(cls, model: BoundModel, data: Rows, tensors: Mapping[str, Tensor]) -> Self:
        return cls(model, data.x, **tensors)


def _times(matrix: Tensor, vectors: Tensor) -> Tensor:
    return torch.einsum("mn,snw->smw", matrix, vectors)
