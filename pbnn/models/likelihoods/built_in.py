"""What the built-in likelihoods share: names for files, checked scales, and a bound form."""

import copy
import math
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from pyro.distributions import Distribution
from torch import Tensor

from pbnn._data import TargetEncoder
from pbnn._data.outline import TargetSizes
from pbnn._data.roles import Roles
from pbnn._data.targets import TargetSettings
from pbnn._errors import InputError, counted
from pbnn._settings import Settings
from pbnn.models.likelihoods.base import Likelihood
from pbnn.models.likelihoods.bound import BoundLikelihood
from pbnn.models.likelihoods.links import Outputs, Predicted
from pbnn.models.likelihoods.parameters import GammaParameters, Spread
from pbnn.models.priors import Learned, Scale, checked_scale, fixed_scale, parse_scale
from pbnn.models.rows import Rows

LIKELIHOODS: dict[str, type["BuiltInLikelihood"]] = {}


class ClosedForms(BoundLikelihood):
    """A built-in likelihood, bound to its targets. It declares its parameters, by name."""

    parameters: GammaParameters

    def __init__(
        self, likelihood: Any, targets: TargetEncoder, sizes: TargetSizes, device: torch.device
    ) -> None:
        super().__init__(likelihood, targets)
        self.declared = named = self._declare(sizes)
        self.outputs = Outputs(*(one for one in named if isinstance(one, Predicted)))
        spreads = [one for one in named if isinstance(one, Spread)]
        self.parameters = GammaParameters.of_spreads(spreads, device)

    @abstractmethod
    def _declare(self, sizes: TargetSizes) -> Sequence[Predicted | Spread]: ...

    def _by_target(self, name: str) -> dict[str, Scale]:
        """A setting that is one scale for all the targets, or a list."""
        scale, names = getattr(self.likelihood, name), self.targets.names
        if not isinstance(scale, Sequence):
            return dict.fromkeys(names, scale)
        if len(scale) != len(names):
            raise InputError(
                f"{name} has {counted(len(scale), 'scale')}, but y has "
                f"{counted(len(names), 'column')}."
            )
        return dict(zip(names, scale, strict=True))


class _Context(NamedTuple):
    """Where a built-in likelihood is evaluated: the arguments of its closed forms, but for f."""

    forms: ClosedForms
    beta: Tensor
    rows: Rows


class BuiltInLikelihood(Settings, Likelihood):
    """The settings of a likelihood that files can describe. Its `_name` lists it."""

    _name: ClassVar[str]  # in TOML files, archives and the command line
    _scales: ClassVar[Mapping[str, Learned]] = {}  # the settings that are scales, with defaults
    _max_weight: ClassVar[float] = math.inf  # that relative weights may be scaled to
    _context: _Context | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if name := vars(cls).get("_name"):
            LIKELIHOODS[name] = cls

    def __post_init__(self) -> None:
        for name, default in self._scales.items():
            if isinstance(scales := getattr(self, name), list | tuple):
                self._set(name, tuple(fixed_scale(name, scale) for scale in scales))
            else:
                self._check(name, checked_scale, default)

    def distribution(self, f: Tensor, **parameters: Any) -> Distribution:
        forms, beta, rows = self._context or self._outside_a_fit(f)
        return forms.distribution(f, beta, rows)

    def information(self, f: Tensor, **parameters: Any) -> Tensor:
        if not has_built_in_distribution(self):
            return super().information(f, **parameters)
        forms, beta, rows = self._context or self._outside_a_fit(f)
        return forms._fisher(f, beta, rows).information()

    @abstractmethod
    def _forms(self, targets: TargetEncoder) -> type[ClosedForms]: ...

    @property
    def _roles(self) -> Roles:
        """The columns of X that it reads. One that wraps another likelihood gives that one's."""
        return {}

    def _target_settings(self, standardize: bool, transform: str | None) -> TargetSettings:
        is_number = self.target_kind != "class"
        return TargetSettings(
            self.target_kind, standardize and is_number, transform, is_cellwise=is_number
        )

    def _with_constant_noise(self) -> "BuiltInLikelihood":
        return self

    def _with_scales(self, values: dict[str, Any]) -> Self:
        """With those of the values that name its scales, which it takes out of them."""
        scales = {name: values.pop(name) for name in self._scales if name in values}
        return replace(self, **scales) if scales else self

    def _within(self, forms: ClosedForms, beta: Tensor, rows: Rows) -> Self:
        """A copy in which a subclass's code can call `super().distribution(f)`."""
        inside = copy.copy(self)
        vars(inside).update(_context=_Context(forms, beta, rows))
        if not hasattr(self, "outputs"):
            vars(inside).update(outputs=len(forms.outputs))
        return inside

    def _outside_a_fit(self, f: Tensor) -> _Context:
        """Of targets in their own units."""
        for role in self._roles:
            raise InputError(f"{self!r} has no distribution until a fit's rows give its {role}.")
        classes = tuple(getattr(self, "order", None) or range(max(2, f.shape[-1])))
        targets = TargetEncoder(self.target_kind, ("y",), True, classes)
        sizes = TargetSizes(np.ones(1), np.ones(1), np.zeros(1), np.zeros(1))
        forms = self._forms(targets)(self, targets, sizes, f.device)
        if forms.parameters.any_learned:
            raise InputError(f"{self!r} has no distribution until a fit has learnt its scales.")
        return _Context(forms, forms.parameters.value.to(f), Rows.at(f))

    def _to_dict(self) -> dict[str, Any]:
        return {"kind": self._name} | super()._to_dict()

    @classmethod
    def _parse(cls, key: str, value: Any) -> Any:
        return parse_scale(key, value) if key in cls._scales else value


def has_built_in_distribution(likelihood: Likelihood) -> bool:
    """Rather than one that is the user's code."""
    return type(likelihood).distribution is BuiltInLikelihood.distribution
