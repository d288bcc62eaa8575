"""Laplace's approximation: a Gaussian at each mode, predicting through the linearised network."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from pbnn import _checks, _limits
from pbnn._results.approximation import EVERY, Approximation, Sample, normal, seed_for_levels, under
from pbnn.inference.laplace.covariance import Covariance
from pbnn.inference.laplace.guides import LaplaceGuide
from pbnn.inference.laplace.mode import Mode
from pbnn.inference.laplace.variance_cap import VarianceCap
from pbnn.models.bound import BoundModel
from pbnn.models.outputs import OutputMixture
from pbnn.models.program import Program
from pbnn.models.quadrature import POINTS
from pbnn.models.rows import Rows


@dataclass(eq=False)
class LaplaceApproximation(Approximation):
    """An equal mixture of the Gaussians at one or more modes."""

    kind = "laplace"
    model: BoundModel
    modes: list[Mode]  # best evidence first

    @property
    def values_per_row(self) -> int:
        points = len(self.modes) * POINTS * self.model.network.width
        return max(points, self.modes[0].values_per_row(self.model))

    @property
    def is_linearised(self) -> bool:
        return not self.model.network.is_linear

    @property
    def gaussians(self) -> list[Mode]:
        return self.modes

    def outputs(self, x: Tensor, draws: slice = EVERY) -> OutputMixture:
        return OutputMixture.pooled([mode.outputs(self.model, x) for mode in self.modes])

    def joint(self, x: Tensor, draws: slice = EVERY) -> OutputMixture:
        return OutputMixture.pooled([mode.joint(self.model, x) for mode in self.modes])

    def sample(self, count: int, generator: torch.Generator) -> Sample:
        network = self.model.network
        what = f"{count:,} draws of {network.size:,} weights"
        _checks.storable(what, count * network.size, "Ask for fewer draws.")
        chosen = torch.randint(len(self.modes), (count,), generator=generator)
        steps, seed = normal(generator, count, network.size), seed_for_levels(self.model, generator)

        def batches(modes: Tensor) -> Iterator[tuple[Mode, Tensor]]:
            for index, mode in enumerate(self.modes):
                own = (modes == index).nonzero()[:, 0]
                yield from ((mode, own[part]) for part in _limits.chunks(len(own), network.size))

        for mode, own in batches(chosen):
            steps[own] = mode.covariance.colour(steps[own])

        def functions(x: Tensor, draws: slice = EVERY) -> Tensor:
            f = x.new_empty(len(chosen[draws]), len(x), network.width)
            for mode, own in batches(chosen[draws]):
                per_row = mode.covariance.values_per_row + len(own) * network.values_per_row
                for rows in _limits.chunks(len(x), per_row):
                    f[own, rows] = mode.linearise(self.model, x[rows]).shifted(steps[draws][own])
            if network.effects:
                levels = self.model.new_levels(of_draws("alpha")[draws])
                f += levels.drawn(x, torch.arange(count)[draws], seed)
            return f

        def of_draws(name: str) -> Tensor:
            return torch.stack([getattr(mode, name) for mode in self.modes])[chosen]

        return Sample(
            1, of_draws("alpha"), of_draws("beta"), functions, lambda: of_draws("weights") + steps
        )

    def precisions(self) -> tuple[Tensor, Tensor]:
        return self.modes[0].alpha, self.modes[0].beta

    def guide(self, program: Program) -> LaplaceGuide:
        return LaplaceGuide(program, self.modes)

    def tensors(self) -> dict[str, Tensor]:
        tensors = {
            name: torch.stack([getattr(mode, name) for mode in self.modes])
            for name in ("weights", "alpha", "beta")
        }
        for index, mode in enumerate(self.modes):
            tensors |= {f"{index}/{key}": value for key, value in mode.covariance.tensors().items()}
            if mode.cap is not None:
                tensors[f"bounds/{index}"] = torch.stack(mode.cap)
        return tensors

    @classmethod
    def restore(cls, model: BoundModel, data: Rows, tensors: Mapping[str, Tensor]) -> Self:
        modes = []
        for index, weights in enumerate(tensors["weights"]):
            covariance = Covariance.restore(model.network, under(f"{index}/", tensors))
            scales = tensors["alpha"][index], tensors["beta"][index]
            cap = (
                VarianceCap.restore(tensors[key]) if (key := f"bounds/{index}") in tensors else None
            )
            modes.append(Mode(weights, *scales, covariance, cap))
        return cls(model, modes)
