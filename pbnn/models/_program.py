"""A model bound to its data, and the Pyro program that defines it."""

import copy
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, Self

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor

from pbnn import _limits
from pbnn._errors import InputError
from pbnn._tables._training import TrainingData
from pbnn.models._mlp import MLP, Perceptron
from pbnn.models._module import ModuleNetwork
from pbnn.models._network import Network
from pbnn.models._scales import Precisions, WeightPrior

if TYPE_CHECKING:
    from pbnn.models._bnn import BNN

CPU = torch.device("cpu")

# Pyro keeps its effect handlers in one global list, so threads take turns.
PYRO_LOCK = threading.RLock()


@contextmanager
def isolated_pyro(seed: int, device: torch.device = CPU) -> Iterator[dict[str, Any]]:
    """Use Pyro with a private parameter store and random state. Yields the store's state."""
    devices = [device] if device.type == "cuda" else []
    with PYRO_LOCK, torch.random.fork_rng(devices), pyro.get_param_store().scope() as store:
        torch.default_generator.manual_seed(seed)
        for cuda in devices:
            with torch.cuda.device(cuda):
                torch.cuda.manual_seed(seed)
        yield store


class Program:
    """Everything that a method works from, in float64 and standardised units.

    Throughout pbnn, `alpha` is the vector of the prior's precisions, one a group, and `beta`
    that of the noise precisions, which is empty for a likelihood without noise.
    """

    def __init__(self, model: "BNN", data: TrainingData, device: torch.device = CPU) -> None:
        self.model, self.data, self.device = model, data, device
        self.x = torch.from_numpy(data.features).to(device)
        self.y = torch.from_numpy(data.targets.standardise(data.observed)).to(device)
        self.family = model.likelihood._bind(data.targets, self.y)
        self.network = _bind_network(model.network, self.x, self.family.width)
        self.prior = WeightPrior.of(model.prior, self.network, data.inputs, device)
        noise_scales = model.likelihood._noise_scales(data.targets)
        self.noise = Precisions.of("noise_precision", noise_scales, device)

    def __len__(self) -> int:
        return len(self.x)

    def pyro_model(self, *, batch_size: int | None = None) -> Tensor:
        """The definition of the model."""
        alpha, beta = _sample(self.prior.precisions), _sample(self.noise)
        scales = self.network.unflatten(self.prior.per_weight(alpha).rsqrt())
        values = {
            site.name: pyro.sample(
                site.name, dist.Normal(0.0, scales[site.name]).to_event(len(site.shape))
            )
            for site in self.network.sites
        }
        weights = self.network.flatten(values)
        # Pyro batches values with or without a spare dimension for the rows' plate.
        weights, beta = (v.squeeze(-2) if v.ndim > 1 else v for v in (weights, beta))
        with pyro.plate("rows", len(self), batch_size, dim=-1, device=self.device) as rows:
            f = self.network(weights, self.x[rows])
            pyro.deterministic("f", f, event_dim=1)
            return pyro.sample(
                "y", self.family.distribution(f, beta.unsqueeze(-2)), obs=self.y[rows]
            )

    def site_values(self, weights: Tensor, alpha: Tensor, beta: Tensor) -> dict[str, Tensor]:
        """The value of every latent site."""
        return self.scale_sites(alpha, beta) | self.network.unflatten(weights)

    def scale_sites(self, alpha: Tensor, beta: Tensor) -> dict[str, Tensor]:
        return self.prior.precisions.sites(alpha) | self.noise.sites(beta)

    def from_sites(self, values: Mapping[str, Tensor]) -> tuple[Tensor, Tensor, Tensor]:
        """The inverse of `site_values`."""
        weights = self.network.flatten(values)
        alpha, beta = (
            scales.filled(values[scales.site])
            if scales.any_learned
            else scales.value.expand(*weights.shape[:-1], -1)
            for scales in (self.prior.precisions, self.noise)
        )
        return weights, alpha, beta

    def log_likelihood(self, weights: Tensor, beta: Tensor) -> Tensor:
        parts = [
            self.family.log_prob(self.network(weights, self.x[rows]), self.y[rows], beta).sum()
            for rows in self.chunks()
        ]
        return torch.stack(parts).sum()

    def log_likelihood_and_gradient(self, weights: Tensor, beta: Tensor) -> tuple[float, Tensor]:
        """Of all the rows at once."""
        return self.network.pullback(
            weights, self.x, lambda f: self.family.log_prob(f, self.y, beta).sum()
        )

    def log_joint(self, weights: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
        scales = self.prior.precisions.log_prob(alpha) + self.noise.log_prob(beta)
        return scales + self.prior.log_prob(weights, alpha) + self.log_likelihood(weights, beta)

    def chunks(self, values_per_row: int = 0) -> list[slice]:
        return _limits.chunks(len(self), values_per_row + self.network.values_per_row)

    def subset(self, rows: Tensor | slice) -> Self:
        """The same model and units on some of the rows. `data` still describes them all."""
        part = copy.copy(self)
        part.x, part.y = self.x[rows], self.y[rows]
        return part

    def split(self, held_out: int, generator: torch.Generator) -> tuple[Self, Self]:
        order = torch.randperm(len(self), generator=generator).to(self.device)
        return self.subset(order[held_out:]), self.subset(order[:held_out])

    def to(self, device: torch.device) -> "Program":
        return self if device == self.device else Program(self.model, self.data, device)

    def starting_prior(self, first_layer: float, others: float) -> Tensor:
        """Prior precisions for these learnt scales. The first layer's sets how wiggly f is."""
        scales = torch.full_like(self.prior.precisions.value, others)
        for layer in self.network.layers[:-1][:1]:
            scales[self.prior.group[layer.index]] = first_layer
        return self.prior.precisions.starting_at(scales)

    def starting_noise(self, share: float) -> Tensor:
        """Noise precisions for a learnt noise of `share` of the targets' spread."""
        if not len(self.noise):
            return self.noise.value
        spread = self.y.std(0, correction=0)
        spread = torch.where(spread > 0, spread, 1.0)
        return self.noise.starting_at(share * (spread if len(self.noise) > 1 else spread.mean()))


def _sample(scales: Precisions) -> Tensor:
    if not scales.any_learned:
        return scales.value
    return scales.filled(pyro.sample(scales.site, scales.hyperprior()))


def _bind_network(network: MLP | torch.nn.Module, x: Tensor, width: int) -> Network:
    if isinstance(network, MLP) and x.ndim > 2:
        raise InputError(
            f"X has shape {tuple(x.shape)}, but an MLP takes rows by columns. Reshape X, or use "
            "a torch module as the network."
        )
    bound: Network
    if isinstance(network, MLP):
        bound = Perceptron(network, x.shape[1], width)
    else:
        bound = ModuleNetwork(network, x, width)
    if bound.size > _limits.WEIGHTS:
        raise InputError(
            f"The network has {bound.size:,} weights, and the limit is {_limits.WEIGHTS:,}. Use "
            "narrower layers, or freeze all but the last layer of a module."
        )
    return bound
