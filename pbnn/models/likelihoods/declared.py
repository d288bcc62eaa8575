"""The `parameters` of a user's likelihood, whose priors may be any continuous distributions."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from pyro.distributions import Distribution
from torch import Tensor
from torch.distributions import biject_to, constraints

from pbnn._data import TargetEncoder
from pbnn._errors import InputError
from pbnn._isolation import seeded, unvalidated
from pbnn.models.likelihoods.parameters import Parameters, Variable

_PRIOR_DRAWS = 1_000  # whose range holds the values that are plausible as a start


class _Learnt:
    """One parameter with a prior. Where its entries of beta are one, it is at its start.

    ln beta moves its unconstrained value, as Pyro defines that. A value with no bounds moves by
    sinh(ln beta), so that like the others it can cross powers of ten in a few steps.
    """

    def __init__(self, prior: Distribution, device: torch.device) -> None:
        self.is_vector = bool(prior.shape())
        prior = _in_float64(prior, device)
        self.prior = (prior if self.is_vector else prior.expand([1])).to_event()
        support = self.prior.support
        self._constrain = biject_to(support)
        self._is_unbounded = getattr(support, "base_constraint", None) is constraints.real
        with seeded(0, device):
            draws = self._constrain.inv(self.prior.sample([_PRIOR_DRAWS]))
        # A vague prior's median can be absurd, so a value of 0 or 1 comes first if it is plausible.
        is_plausible = (draws.amin(0) < 0) & (draws.amax(0) > 0)
        self.origin = draws.median(0).values.where(~is_plausible, 0.0)

    def _unconstrained(self, beta: Tensor) -> Tensor:
        return self.origin.to(beta) + (beta.log().sinh() if self._is_unbounded else beta.log())

    def value(self, beta: Tensor) -> Tensor:
        return self._constrain(self._unconstrained(beta)).to(beta)

    def beta(self, value: Tensor) -> Tensor:
        moved = self._constrain.inv(torch.atleast_1d(value).to(self.origin)) - self.origin
        return (moved.asinh() if self._is_unbounded else moved).exp()

    def log_jacobian(self, beta: Tensor) -> Tensor:
        if self._is_unbounded:
            return beta.log().cosh().log().sum(-1)
        return self._constrain.log_abs_det_jacobian(self._unconstrained(beta), self.value(beta))


class DeclaredParameters(Parameters):
    """Each learnt one is a site of its own name. A fixed one has no entry in beta."""

    def __init__(self, owner: str, declared: Any, device: torch.device) -> None:
        if not (isinstance(declared, Mapping) and all(isinstance(key, str) for key in declared)):
            raise InputError(f"{owner}.parameters must map names to priors, not {declared!r}.")
        self._each = {
            name: _read(f"{owner}.parameters[{name!r}]", given, device)
            for name, given in declared.items()
        }
        self._learnt = {name: one for name, one in self._each.items() if isinstance(one, _Learnt)}
        self._sizes = [len(one.origin) for one in self._learnt.values()]
        self.value = torch.ones(sum(self._sizes), dtype=torch.float64, device=device)
        self.learned = self.value > 0

    def _split(self, beta: Tensor) -> list[tuple[str, _Learnt, Tensor]]:
        parts = beta.split(self._sizes, -1) if self._sizes else ()
        return list(zip(self._learnt, self._learnt.values(), parts, strict=True))

    @property
    def learned_scales(self) -> Tensor:
        return ~self.learned

    def priors(self) -> dict[str, Distribution]:
        return {name: one.prior for name, one in self._learnt.items()}

    def sites(self, beta: Tensor) -> dict[str, Tensor]:
        return {name: one.value(part) for name, one, part in self._split(beta)}

    def from_sites(self, sites: Mapping[str, Tensor]) -> Tensor:
        parts = [self.value[:0], *(one.beta(sites[name]) for name, one in self._learnt.items())]
        batch = torch.broadcast_shapes(*(part.shape[:-1] for part in parts))
        return torch.cat([part.expand(*batch, -1) for part in parts], -1)

    def log_prob(self, beta: Tensor) -> Tensor:
        terms = (one.prior.log_prob(one.value(part)) for _, one, part in self._split(beta))
        return sum(terms, beta.new_zeros(beta.shape[:-1]))

    def log_jacobian(self, beta: Tensor) -> Tensor:
        terms = (one.log_jacobian(part) for _, one, part in self._split(beta))
        return sum(terms, beta.new_zeros(beta.shape[:-1]))

    def draws(self, count: int, rng: np.random.Generator) -> Tensor:
        sites = {}
        for name, prior in self.priors().items():
            with seeded(int(rng.integers(2**63))):
                sites[name] = prior.sample([count])
        return self.from_sites(sites).expand(count, -1)

    def start(self, spreads: Tensor) -> Tensor:
        return self.value.clone()

    def values(self, beta: Tensor) -> dict[str, Tensor]:
        sites, found = self.sites(beta), {}
        for name, one in self._each.items():
            if isinstance(one, _Learnt):
                found[name] = sites[name] if one.is_vector else sites[name][..., 0]
            else:
                found[name] = one.to(beta).expand((*beta.shape[:-1], *one.shape))
        return found

    def exported(self, beta: Tensor, targets: TargetEncoder) -> dict[str, Variable]:
        return {
            name: ((f"{name}_dim_0",) * (values.ndim - 1), values.numpy())
            for name, values in self.values(beta).items()
        }


def _read(name: str, given: Any, device: torch.device) -> _Learnt | Tensor:
    try:
        if not isinstance(given, Distribution):
            fixed = torch.as_tensor(given, dtype=torch.float64, device=device)
            if fixed.ndim <= 1 and fixed.isfinite().all():
                return fixed
        elif len(given.shape()) <= 1:
            with unvalidated():
                return _Learnt(given, device)
    except (NotImplementedError, TypeError, ValueError):  # as for a discrete prior
        pass
    raise InputError(
        f"{name} must be a prior from pyro.distributions, over one real number or a vector of "
        f"them, or else a fixed value. It is {given!r}."
    )


def _in_float64(value: Any, device: torch.device) -> Any:
    """A copy of a distribution, which has torch's default type from where it was declared."""
    if isinstance(value, Tensor):
        return value.detach().to(device, torch.float64 if value.is_floating_point() else None)
    if type(value) in (list, tuple):
        return type(value)(_in_float64(part, device) for part in value)
    if not isinstance(value, torch.distributions.Distribution | torch.distributions.Transform):
        return value
    moved = copy.copy(value)
    vars(moved).update({key: _in_float64(part, device) for key, part in vars(moved).items()})
    if isinstance(moved, torch.distributions.Distribution):
        moved._validate_args = False  # so that a search can back off a bad step
    return moved
