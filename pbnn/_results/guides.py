"""The parts of Pyro guides that several methods share."""

from collections.abc import Mapping
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor


def sample_points(values: Mapping[str, Tensor], event_dims: Mapping[str, int]) -> dict[str, Tensor]:
    """A point mass at each site. Sites that `event_dims` does not list are vectors."""
    return {
        name: pyro.sample(name, dist.Delta(value, event_dim=event_dims.get(name, 1)))
        for name, value in values.items()
    }


class ResamplingGuide:
    """Picks one of the stored draws, in place of a guide whose code an archive cannot hold."""

    def __init__(self, draws: Mapping[str, Tensor]) -> None:
        self._draws = draws

    def __call__(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        uniform = dist.Categorical(logits=torch.zeros(len(next(iter(self._draws.values())))))
        index = pyro.sample("_draw", uniform, infer={"is_auxiliary": True})
        values = {name: draws[index] for name, draws in self._draws.items()}
        return sample_points(values, {name: draws.ndim - 1 for name, draws in self._draws.items()})
