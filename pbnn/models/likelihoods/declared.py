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

_START_DECIMALS = 2  # so few that every processor finds the same start, which archives rely on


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
        self.origin = self._mode(device)

    def _mode(self, device: torch.device) -> Tensor:
        """Of the unconstrained value. Unlike a median, it is sensible for a vague prior too."""
        from scipy import optimize  # slow to import

        def cost(point: np.ndarray) -> float:
            value = self._constrain(free := torch.tensor(point, device=device))
            height = self.prior.log_prob(value) + self._constrain.log_abs_det_jacobian(free, value)
            return float(-height.asinh().nan_to_num(-1e3, 1e3, -1e3))  # which keeps far steps tame

        start = np.zeros(self._constrain.inverse_shape(self.prior.event_shape))
        found = optimize.minimize(cost, start, method="Powell", tol=1e-10).x
        return torch.tensor(found.round(_START_DECIMALS), device=device)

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
    """Each learnt one is a site of its own name. A fixed one has no entry in beta.

    Those that a subclass inherits from a built-in likelihood come first.
    """

    def __init__(self, owner: str, declared: Any, inherited: Parameters) -> None:
        if not (isinstance(declared, Mapping) and all(isinstance(key, str) for key in declared)):
            raise InputError(f"{owner}.parameters must map names to priors, not {declared!r}.")
        for name in declared.keys() & inherited.values(inherited.value).keys():
            raise InputError(
                f"{owner} inherits the parameter {name!r}. Set it by the argument of that name, "
                "or give yours another."
            )
        self._each = {
            name: _read(f"{owner}.parameters[{name!r}]", given, inherited.value.device)
            for name, given in declared.items()
        }
        self._learnt = {name: one for name, one in self._each.items() if isinstance(one, _Learnt)}
        self._inherited, self._sizes = inherited, [len(one.origin) for one in self._learnt.values()]
        self._own = inherited.value.new_ones(sum(self._sizes))
        self.value = torch.cat([inherited.value, self._own])
        self.learned = torch.cat([inherited.learned, self._own > 0])

    def inherited(self, beta: Tensor) -> Tensor:
        return beta[..., : len(self._inherited)]

    def _split(self, beta: Tensor) -> list[tuple[str, _Learnt, Tensor]]:
        _, *parts = beta.split([len(self._inherited), *self._sizes], -1)
        return list(zip(self._learnt, self._learnt.values(), parts, strict=True))

    @property
    def learned_scales(self) -> Tensor:
        return torch.cat([self._inherited.learned_scales, self._own < 0])

    def priors(self) -> dict[str, Distribution]:
        return self._inherited.priors() | {name: one.prior for name, one in self._learnt.items()}

    def sites(self, beta: Tensor) -> dict[str, Tensor]:
        own = {name: one.value(part) for name, one, part in self._split(beta)}
        return self._inherited.sites(self.inherited(beta)) | own

    def from_sites(self, sites: Mapping[str, Tensor]) -> Tensor:
        own = [one.beta(sites[name]) for name, one in self._learnt.items()]
        parts = [self._inherited.from_sites(sites), *own]
        batch = torch.broadcast_shapes(*(part.shape[:-1] for part in parts))
        return torch.cat([part.expand(*batch, -1) for part in parts], -1)

    def log_prob(self, beta: Tensor) -> Tensor:
        terms = (one.prior.log_prob(one.value(part)) for _, one, part in self._split(beta))
        return sum(terms, self._inherited.log_prob(self.inherited(beta)))

    def log_jacobian(self, beta: Tensor) -> Tensor:
        terms = (one.log_jacobian(part) for _, one, part in self._split(beta))
        return sum(terms, self._inherited.log_jacobian(self.inherited(beta)))

    def draws(self, count: int, rng: np.random.Generator) -> Tensor:
        parts = [self._inherited.draws(count, rng)]
        for one in self._learnt.values():
            with seeded(int(rng.integers(2**63))):
                parts.append(one.beta(one.prior.sample([count])))
        return torch.cat(parts, -1)

    def start(self, spreads: Tensor) -> Tensor:
        return torch.cat([self._inherited.start(spreads), self._own])

    def _values(self, beta: Tensor) -> dict[str, Tensor]:
        sites, found = self.sites(beta), {}
        for name, one in self._each.items():
            if isinstance(one, _Learnt):
                found[name] = sites[name] if one.is_vector else sites[name][..., 0]
            else:
                found[name] = one.to(beta).expand((*beta.shape[:-1], *one.shape))
        return found

    def values(self, beta: Tensor) -> dict[str, Tensor]:
        return self._inherited.values(self.inherited(beta)) | self._values(beta)

    def named(self, beta: Tensor) -> dict[str, Any]:
        own = {n: tuple(v.tolist()) if v.ndim else v.item() for n, v in self._values(beta).items()}
        return self._inherited.named(self.inherited(beta)) | own

    def exported(self, beta: Tensor, targets: TargetEncoder) -> dict[str, Variable]:
        return self._inherited.exported(self.inherited(beta), targets) | {
            name: ((f"{name}_dim_0",) * (values.ndim - 1), values.numpy())
            for name, values in self._values(beta).items()
        }

    def coordinates(self) -> dict[str, list[str]]:
        return self._inherited.coordinates()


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
        f"them, or else a fixed value. It is {given!r}, from {type(given).__module__}."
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
