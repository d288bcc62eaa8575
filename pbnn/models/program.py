"""The definition of the model: a Pyro program."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pyro
import pyro.distributions as dist
import torch
from pyro.nn import PyroModule, PyroSample, pyro_method
from torch import Tensor

from pbnn._errors import InputError
from pbnn.models import handlers, linearised
from pbnn.models.bound import BoundModel
from pbnn.models.likelihoods.bound import BoundLikelihood
from pbnn.models.network import Site
from pbnn.models.rows import Rows


class PyroNetwork(PyroModule):
    """A network whose weights, and their learnt precisions, are `PyroSample` attributes.

    `BNN.to_pyro_module` makes one. A call maps encoded inputs to outputs of shape
    (..., rows, outputs), in float64 and the model's units. A traced model has one set of weights,
    however often it calls the network, and inside whatever plates, masks and scales.
    """

    def __init__(self, model: BoundModel) -> None:
        super().__init__()
        self.model = model
        for name, prior in model.prior.precisions.priors().items():
            setattr(self, name, PyroSample(prior))
        for site in model.network.sites:
            setattr(self, site.name, PyroSample(partial(_weight_prior, site)))

    @pyro_method
    def forward(self, x: Tensor) -> Tensor:
        if not isinstance(x, Tensor):
            raise InputError(f"The network takes net.encode(X), not a {type(x).__name__}.")
        first_site = self._pyro_get_fullname(self.model.network.sites[0].name)
        sites = handlers.drawn_once(self, first_site, self._weights)
        weights = self._flat(sites)
        x = x.to(weights)
        linear = self._linearised(weights, x)
        f = self.model.network(weights, x) if linear is None else linear
        return self._at_new_levels(f, x, sites)

    def _at_new_levels(self, f: Tensor, x: Tensor, sites: Mapping[str, Tensor]) -> Tensor:
        """The new levels of each random effect are one more site, which is named after them."""
        for effect in self.model.network.effects:
            codes = x[..., effect.column].detach()
            if len(levels := codes[codes <= -1].unique()):
                key = zlib.crc32(levels.cpu().numpy().tobytes())
                name = self._pyro_get_fullname(f"new_{effect.site.name}_{key:08x}")
                draw = partial(_new_effects, name, sites[_spread_of(effect.site)], len(levels))
                drawn = handlers.drawn_once((self, name), name, draw)[name]
                recoded = x.clone()
                places = torch.searchsorted(levels, codes.contiguous()).to(x)
                recoded[..., effect.column] = places.where(codes <= -1, -1.0)
                drawn = _without_plate(drawn.flatten(-2)).unflatten(-1, drawn.shape[-2:])
                f = effect.added(f, effect(drawn, recoded))
        return f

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
                "f": model.likelihood.restored,
            }
            return {name: steps[name](v) if name in steps else v for name, v in values.items()}
        if model.targets.kind == "class":
            values = values.cpu() if isinstance(values, Tensor) else values
            return model.targets.restore(np.asarray(values))
        return model.targets.restore(values)

    def _alpha(self) -> Tensor:
        scales = self.model.prior.precisions
        return scales.filled(getattr(self, scales.site)) if scales.any_learned else scales.value

    def _weight_scales(self) -> dict[str, Tensor]:
        """The prior's, by site. Pyro's cache keeps them for a call, as it does each draw."""
        if (scales := self._pyro_context.get(self)) is None:
            precision = self.model.prior.per_weight(self._alpha())
            scales = self.model.network.unflatten(precision.rsqrt())
            self._pyro_context.set(self, scales)
        return scales

    def _weights(self) -> dict[str, Tensor]:
        """By site, with the spread of each random effect."""
        found = {site.name: getattr(self, site.name) for site in self.model.network.sites}
        for site in (effect.site for effect in self.model.network.effects):
            found[_spread_of(site)] = self._weight_scales()[site.name][..., :1]
        return found

    def _flat(self, weights: Mapping[str, Tensor]) -> Tensor:
        return _without_plate(self.model.network.flatten(weights))

    def _linearised(self, weights: Tensor, x: Tensor) -> Tensor | None:
        """The linearised network's outputs, if the weights come from Laplace's Gaussian."""
        value = handlers.supplied(self._pyro_get_fullname(linearised.SITE))
        return None if value is None else linearised.outputs(self.model, value, weights, x)


class Program(PyroNetwork):
    """The network with its likelihood and its training rows: what `BNN.to_pyro` returns.

    `program()` observes the training targets. `program(X)` has the same latent sites, but runs
    at the rows of X and draws `y`, and the effects of any new levels. Either way, the site `f`
    holds the network's output.
    """

    def __init__(self, model: BoundModel, rows: Rows) -> None:
        super().__init__(model)
        self.rows = rows

    __call__: Callable[..., Tensor]

    @pyro_method
    def _latent(self) -> tuple[dict[str, Tensor], Tensor]:
        """Sample every latent site. Returns the weights, by site, and beta."""
        parameters = self.model.likelihood.parameters
        with handlers.outside_rows():
            self._weight_scales()  # the scales come first among the sites
            sites = {
                name: pyro.sample(self._pyro_get_fullname(name), prior)
                for name, prior in parameters.priors().items()
            }
            return self._weights(), _without_plate(parameters.from_sites(sites))

    def forward(self, X: Any = None, *, batch_size: int | None = None) -> Tensor:
        model = self.model
        if X is not None and batch_size is not None:
            raise InputError("batch_size subsamples the training rows. Leave it out with new rows.")
        every = self.rows if X is None else Rows.at(self.encode(X), model.inputs.known(X))
        sites, beta = self._latent()
        weights, beta = self._flat(sites), beta[..., None, :]
        with pyro.plate("rows", len(every), batch_size, dim=-1, device=model.device) as chosen:
            rows = every[chosen]
            linear = self._linearised(weights, rows.x)
            f = model.network(weights, rows.x) if linear is None else linear
            f = pyro.deterministic("f", self._at_new_levels(f, rows.x, sites), event_dim=1)
            if X is not None:
                return pyro.sample("y", model.likelihood.distribution(f, beta, rows))
            if f is linear and not handlers.is_unconditioned():
                f = model.network(weights, rows.x)  # no guide changes the density of the data
            return _observe(model.likelihood, f, beta, rows)


def _observe(likelihood: BoundLikelihood, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
    distribution = likelihood.distribution(f, beta, rows)
    y = likelihood.as_event(rows.y, distribution)
    if rows.weight is not None or rows.censored is not None:

        def log_prob(value: Tensor) -> Tensor:
            cells = value[..., None] if y.ndim < rows.y.ndim else value
            return likelihood.log_prob(f, beta, replace(rows, y=cells))

        distribution = Qualified(distribution, log_prob)
    return pyro.sample("y", distribution, obs=y)


class Qualified(dist.TorchDistribution):
    """A likelihood's distribution, whose log density has the weights and the censoring in it."""

    arg_constraints: ClassVar[dict[str, Any]] = {}

    def __init__(self, base: dist.TorchDistribution, log_prob: Callable[[Tensor], Tensor]) -> None:
        self.base, self._log_prob = base, log_prob
        super().__init__(base.batch_shape, base.event_shape, validate_args=False)

    def expand(self, batch_shape: Sequence[int], _instance: Any = None) -> "Qualified":
        return Qualified(self.base.expand(batch_shape), self._log_prob)

    def sample(self, sample_shape: Sequence[int] = ()) -> Tensor:
        return self.base.sample(sample_shape)

    def log_prob(self, value: Tensor) -> Tensor:
        found = self._log_prob(value)
        return found.expand(torch.broadcast_shapes(found.shape, self.batch_shape))


def _weight_prior(site: Site, network: PyroNetwork) -> dist.Distribution:
    scale = network._weight_scales()[site.name]
    return dist.Normal(torch.zeros_like(scale), scale).to_event(len(site.shape))


def _spread_of(site: Site) -> str:
    return f"spread of {site.name}"


def _new_effects(name: str, spread: Tensor, count: int) -> dict[str, Tensor]:
    scale = spread.expand(*spread.shape[:-1], count)
    return {name: pyro.sample(name, dist.Normal(torch.zeros_like(scale), scale).to_event(2))}


def _without_plate(vectors: Tensor) -> Tensor:
    """Pyro batches values with or without a spare dimension for the rows' plate."""
    return vectors.squeeze(-2) if vectors.ndim > 1 else vectors


def check_program(program: Any, user: str) -> Program:
    if not isinstance(program, Program):
        raise InputError(
            f"{user} takes the program that model.to_pyro(X, y) returns, not {repr(program)[:60]}."
        )
    return program
