"""Dropout's approximation: one set of weights, and a mask for each draw."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from pbnn._results.draws import WeightSamples
from pbnn.inference.descent import check_finite
from pbnn.inference.dropout.guide import AutoDropout, masked
from pbnn.inference.weight_decay import Candidate, Trained
from pbnn.models.bound import BoundModel
from pbnn.models.program import Program
from pbnn.models.rows import Rows


@dataclass(eq=False)
class DropoutApproximation(WeightSamples):
    """Each draw is the trained weights, `means`, under one of the stored masks."""

    kind = "dropout"
    model: BoundModel
    means: Tensor
    alpha: Tensor
    beta: Tensor
    rate: Tensor  # of length one
    masks: Tensor  # (draws, the inputs of every layer)

    @classmethod
    def drawn(
        cls,
        model: BoundModel,
        candidate: Candidate,
        trained: Trained,
        draws: int,
        generator: torch.Generator,
    ) -> Self:
        """Stratified masks: each unit is dropped in its share of the draws, to within one."""
        check_finite(trained.losses, trained.weights)
        means, units = trained.weights, sum(model.network.mask_widths)
        uniforms = torch.rand(draws + 1, units, generator=generator, dtype=torch.float32)
        masks = ((uniforms[1:].argsort(0) + uniforms[0]) / draws >= candidate.rate).to(means.device)
        rate = means.new_tensor([candidate.rate])
        return cls(model, means, candidate.alpha(model), trained.beta, rate, masks)

    @property
    def shape(self) -> tuple[int, int]:
        return 1, len(self.masks)

    @property
    def learns_prior(self) -> bool:
        return False

    def weights_of(self, index: Tensor) -> Tensor:
        return masked(self.model.network, self.means, self.masks[index])

    def precisions_of(self, index: Tensor) -> tuple[Tensor, Tensor]:
        return self.alpha.expand(len(index), -1), self.beta.expand(len(index), -1)

    def guide(self, program: Program) -> AutoDropout:
        guide = AutoDropout(program, float(self.rate))
        guide.hold(self.means, self.alpha, self.beta)
        return guide

    def tensors(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in ("means", "alpha", "beta", "rate", "masks")}

    @classmethod
    def restore(cls, model: BoundModel, data: Rows, tensors: Mapping[str, Tensor]) -> Self:
        return cls(model, **tensors)
