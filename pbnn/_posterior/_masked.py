"""Dropout's belief: one set of weights, and a mask for each draw."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pbnn._posterior._draws import Networks
from pbnn._posterior._guides import sample_points
from pbnn.models._network import Network
from pbnn.models._program import Program


def mask_widths(network: Network) -> list[int]:
    return [layer.weight.fan_in for layer in network.layers]


@dataclass(eq=False)
class Masked(Networks):
    kind = "dropout"
    program: Program
    means: Tensor
    alpha: Tensor
    beta: Tensor
    rate: Tensor  # of length one
    masks: Tensor  # (draws, the inputs of every layer)

    @classmethod
    def drawn(
        cls,
        program: Program,
        means: Tensor,
        alpha: Tensor,
        beta: Tensor,
        rate: float,
        draws: int,
        generator: torch.Generator,
    ) -> Self:
        """Each unit is dropped in its due share of the draws, give or take one."""
        units = sum(mask_widths(program.network))
        uniforms = torch.rand(
            draws + 1, units, generator=generator, dtype=torch.float32, device="cpu"
        )
        masks = (uniforms[1:].argsort(0) + uniforms[0]) / draws >= rate
        return cls(program, means, alpha, beta, means.new_tensor([rate]), masks.to(means.device))

    @property
    def shape(self) -> tuple[int, int]:
        return 1, len(self.masks)

    @property
    def learns_prior(self) -> bool:
        return False

    def _masked(self, masks: Tensor) -> Tensor:
        """W = M diag(z) in each linear layer."""
        network = self.program.network
        weights = self.means.expand(*masks.shape[:-1], -1).clone()
        for layer, mask in zip(network.layers, masks.split(mask_widths(network), -1), strict=True):
            weights[..., layer.weight.span].unflatten(-1, layer.weight.shape).mul_(
                mask[..., None, :]
            )
        return weights

    def weights_of(self, index: Tensor) -> Tensor:
        return self._masked(self.masks[index])

    def precisions_of(self, index: Tensor) -> tuple[Tensor, Tensor]:
        return self.alpha.expand(len(index), -1), self.beta.expand(len(index), -1)

    def _guide(self) -> dict[str, Tensor]:
        kept = dist.Bernoulli(1 - self.rate).expand(self.masks.shape[1:]).to_event(1)
        masks = pyro.sample("_masks", kept, infer={"is_auxiliary": True})
        values = self.program.site_values(self._masked(masks), self.alpha, self.beta)
        event_dims = {site.name: len(site.shape) for site in self.program.network.sites}
        return sample_points(values, event_dims)

    def guide(self) -> object:
        return self._guide

    def tensors(self) -> dict[str, Tensor]:
        return {name: getattr(self, name) for name in ("means", "alpha", "beta", "rate", "masks")}

    @classmethod
    def restore(cls, program: Program, tensors: Mapping[str, Tensor]) -> Self:
        return cls(program, **tensors)
