"""The parts of Pyro guides that several methods share."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pyro
import pyro.distributions as dist
import torch
from pyro.infer.autoguide import AutoContinuous, init_to_sample
from torch import Tensor

from pbnn._errors import InputError
from pbnn._isolation import PYRO_LOCK


def sample_points(values: Mapping[str, Tensor], event_dims: Mapping[str, int]) -> dict[str, Tensor]:
    """A point mass at each site. Sites that `event_dims` does not list are vectors."""
    return {
        name: pyro.sample(name, dist.Delta(value, event_dim=event_dims.get(name, 1)))
        for name, value in values.items()
    }


class NetworkGuide(AutoContinuous):
    """The base of pbnn's guides. An example of each site stands in for a first run of the model.

    So a guide needs no rows, and Pyro's tools can read its sites before it has been called.
    """

    def __init__(
        self, sites: Mapping[str, Tensor], model: Callable[..., Any] | None = None
    ) -> None:
        self._event_dims = {name: value.ndim for name, value in sites.items()}
        AutoContinuous.__init__(
            self, partial(sample_points, sites, self._event_dims), init_to_sample
        )
        with PYRO_LOCK:
            AutoContinuous._setup_prototype(self)
        self._create_plates()
        if model is not None:
            self._model = (model,)

    def get_transform(self, *args: Any, **kwargs: Any) -> dist.transforms.Transform:
        raise InputError(
            "This guide is not a transform of a standard normal, which NeuTraReparam needs. Use "
            "AutoNetworkLaplace's laplace_approximation(), or the guide of a fit by Laplace or, "
            "before it is saved, by SVI with AutoDiagonalNormal, AutoMultivariateNormal or a flow."
        )


class ResamplingGuide(NetworkGuide):
    """Picks one of the stored draws, in place of a guide whose code an archive cannot hold."""

    def __init__(self, draws: Mapping[str, Tensor]) -> None:
        super().__init__({name: values[0] for name, values in draws.items()})
        self._draws = draws

    def forward(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        uniform = dist.Categorical(logits=torch.zeros(len(next(iter(self._draws.values())))))
        index = pyro.sample("_draw", uniform, infer={"is_auxiliary": True})
        values = {name: draws[index] for name, draws in self._draws.items()}
        return sample_points(values, self._event_dims)

    def median(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        return {name: values[0] for name, values in self.quantiles([0.5]).items()}

    def quantiles(self, quantiles: Any, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        levels = torch.as_tensor(quantiles, dtype=torch.float64)
        return {name: draws.double().quantile(levels, 0) for name, draws in self._draws.items()}
