"""The definition of the model: a Pyro program."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroModule, PyroSample, pyro_method
from torch import Tensor

from pbnn._errors import InputError
from pbnn.models import handlers, linearised
from pbnn.models.bound import BoundModel
from pbnn.models.network import Site
from pbnn.models.observations import Observations
from pbnn.models.scales import Precisions


class PyroNetwork(PyroModule):
    """A network whose weights, and their learnt precisions, are `PyroSample` attributes.

    `BNN.to_pyro_module` makes one. A call maps encoded inputs to outputs of shape
    (..., rows, outputs), in float64 and the model's units. A traced model has one set of weights,
    however often it calls the network, and inside whatever plates, masks and scales.
    """

    def __init__(self, model: BoundModel) -> None:
        super().__init__()
        self.model = model
        self._declare(model.prior.precisions)
        for site in model.network.sites:
            setattr(self, site.name, PyroSample(partial(_weight_prior, site)))

    @pyro_method
    def forward(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor):
            raise InputError(f"The network takes net.encode(X), not a {type(x).__name__}.")
        first_site = self._pyro_get_fullname(self.model.network.sites[0].name)
        weights = self._flat(handlers.drawn_once(self, first_site, self._weights))
        x = x.to(weights)
        linear = self._linearised(weights, x)
        return self.model.network(weights, x) if linear is None else linear

    def encode(self, X: Any) -> Tensor:
        """A table as the network's inputs, under the encoder of the training rows."""
        return torch.from_numpy(self.model.inputs.encode(X)).to(self.model.device)

    def restore(self, values: Any) -> Any:
        """Targets, (..., targets), in the user's units, or class positions as labels.

        A dictionary of samples has its `y` restored so, and its `f` as in `sample_functions`.
        """
        model = self.model
        if isinstance(values, Mapping):
            steps: dict[str, Callable[[Any], Any]] = {
                "y": self.restore,
                "f": partial(model.likelihood.restore_outputs, targets=model.targets),
            }
            return {name: steps[name](v) if name in steps else v for name, v in values.items()}
        if model.targets.kind == "class":
            values = values.cpu() if isinstance(values, Tensor) else values
            return model.targets.restore(np.asarray(values))
        return model.targets.restore(values)

    def _declare(self, scales: Precisions) -> None:
        if scales.any_learned:
            setattr(self, scales.site, PyroSample(scales.hyperprior()))

    def _precisions(self, scales: Precisions) -> Tensor:
        return scales.filled(getattr(self, scales.site)) if scales.any_learned else scales.value

    def _weights(self) -> dict[str, Tensor]:
        return {site.name: getattr(self, site.name) for site in self.model.network.sites}

    def _flat(self, weights: Mapping[str, Tensor]) -> Tensor:
        return _without_plate(self.model.network.flatten(weights))

    def _linearised(self, weights: Tensor, x: Tensor) -> Tensor | None:
        """The linearised network's outputs, if the weights come from Laplace's Gaussian."""
        value = handlers.supplied(self._pyro_get_fullname(linearised.SITE))
        return None if value is None else linearised.outputs(self.model, value, weights, x)


class Program(PyroNetwork):
    """The network with its likelihood and its training rows: what `BNN.to_pyro` returns.

    `program()` observes the training targets. `program(X)` has the same latent sites, but runs
    at the rows of X and draws `y`. Either way, the site `f` holds the network's output.
    """

    def __init__(self, model: BoundModel, observations: Observations) -> None:
        super().__init__(model)
        self.observations = observations
        self._declare(model.noise)

    __call__: Callable[..., Tensor]

    @pyro_method
    def _latent(self) -> tuple[Tensor, Tensor]:
        """Sample every latent site. Returns the weights and the noise precisions."""
        with handlers.outside_rows():
            self._precisions(self.model.prior.precisions)  # the scales come first among the sites
            beta = _without_plate(self._precisions(self.model.noise))
            return self._flat(self._weights()), beta

    def forward(self, X: Any = None, *, batch_size: int | None = None) -> Tensor:
        model, data = self.model, self.observations
        if X is not None and batch_size is not None:
            raise InputError("batch_size subsamples the training rows. Leave it out with new rows.")
        x = data.x if X is None else self.encode(X)
        weights, beta = self._latent()
        likelihood = model.likelihood.given(beta[..., None, :])
        with pyro.plate("rows", len(x), batch_size, dim=-1, device=model.device) as rows:
            linear = self._linearised(weights, x[rows])
            f = model.network(weights, x[rows]) if linear is None else linear
            f = pyro.deterministic("f", f, event_dim=1)
            if X is not None:
                return pyro.sample("y", likelihood.distribution(f))
            if f is linear and not handlers.is_unconditioned():
                f = model.network(weights, x[rows])  # no guide changes the density of the data
            return data[rows].observe(likelihood, f)


def _weight_prior(site: Site, network: PyroNetwork) -> dist.Distribution:
    prior = network.model.prior
    precision = prior.per_weight(network._precisions(prior.precisions), site.span)
    scale = precision.rsqrt().reshape((*precision.shape[:-1], *site.shape))
    return dist.Normal(0.0, scale).to_event(len(site.shape))


def _without_plate(vectors: Tensor) -> Tensor:
    """Pyro batches values with or without a spare dimension for the rows' plate."""
    return vectors.squeeze(-2) if vectors.ndim > 1 else vectors


def check_program(program: Any, user: str) -> Program:
    if not isinstance(program, Program):
        raise InputError(
            f"{user} takes the program that model.to_pyro(X, y) returns, not {repr(program)[:60]}."
        )
    return program
