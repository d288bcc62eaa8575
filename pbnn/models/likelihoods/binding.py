"""What is asked of a likelihood before it has targets, whether it is built in or a user's own."""

import copy
import math
from collections.abc import Mapping
from typing import Any, TypeGuard

import torch

from pbnn._data import TargetEncoder
from pbnn._data.outline import TargetSizes
from pbnn._data.roles import Roles
from pbnn._data.targets import TargetSettings
from pbnn._errors import InputError
from pbnn.models.likelihoods.base import Likelihood
from pbnn.models.likelihoods.bound import BoundLikelihood
from pbnn.models.likelihoods.built_in import (
    LIKELIHOODS,
    BuiltInLikelihood,
    has_built_in_distribution,
)
from pbnn.models.likelihoods.own import OwnLikelihood

OWN_KIND = "your own"  # what an archive calls a likelihood that is the user's code


def is_built_in(likelihood: Likelihood) -> TypeGuard[BuiltInLikelihood]:
    """A subclass is, until it changes the distribution or adds parameters."""
    return has_built_in_distribution(likelihood) and not likelihood.parameters


def bind(
    likelihood: Likelihood, targets: TargetEncoder, sizes: TargetSizes, device: torch.device
) -> BoundLikelihood:
    forms = None
    if isinstance(likelihood, BuiltInLikelihood):
        forms = likelihood._forms(targets)(likelihood, targets, sizes, device)
    own = OwnLikelihood(likelihood, targets, device, forms)
    bound = forms if forms is not None and is_built_in(likelihood) else own
    if type(likelihood).information not in (Likelihood.information, BuiltInLikelihood.information):
        bound.own_fisher = own.declared_fisher
    return bound


def target_settings(
    likelihood: Likelihood, standardize: bool, transform: str | None
) -> TargetSettings:
    if not isinstance(likelihood, BuiltInLikelihood):
        return TargetSettings(likelihood.target_kind, False, transform, is_cellwise=False)
    settings = likelihood._target_settings(standardize, transform)
    if is_built_in(likelihood):
        return settings._replace(roles=likelihood._roles)
    return settings._replace(is_cellwise=False, takes_binaries=False)


def roles(likelihood: Likelihood) -> Roles:
    """The columns of X that it reads. A user's `distribution` never sees them, so it has none."""
    found = likelihood._roles if isinstance(likelihood, BuiltInLikelihood) else {}
    for role in () if is_built_in(likelihood) else found:
        raise InputError(f"{likelihood!r} has a distribution of its own, which cannot take {role}.")
    return found


def max_weight(likelihood: Likelihood) -> float:
    """That relative weights may be scaled to."""
    return likelihood._max_weight if is_built_in(likelihood) else math.inf


def with_constant_noise(likelihood: Likelihood) -> Likelihood:
    return likelihood._with_constant_noise() if is_built_in(likelihood) else likelihood


def fixed(likelihood: Likelihood, values: Mapping[str, Any]) -> tuple[Likelihood, dict[str, Any]]:
    """With those of the values that name its parameters, and the values that are left."""
    others, declared = dict(values), likelihood.parameters
    own = {name: others.pop(name) for name in declared if name in others}
    if isinstance(likelihood, BuiltInLikelihood):
        likelihood = likelihood._with_scales(others)
    for name in others:
        if any(name in kind._scales for kind in LIKELIHOODS.values()):
            raise InputError(f"{likelihood!r} has no {name} to fix.")
    if declared:
        likelihood = copy.copy(likelihood)
        vars(likelihood)["parameters"] = {**declared, **own}
    return likelihood, others


def describe(likelihood: Likelihood) -> dict[str, Any]:
    """For an archive. A user's likelihood is code, so it is left out and `load` asks for it."""
    if is_built_in(likelihood):
        return likelihood._to_dict()
    return {"kind": OWN_KIND, "repr": repr(likelihood)}
