"""A likelihood that is the user's code, bound to its targets."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from pyro.distributions import Distribution
from torch import Tensor

from pbnn import _checks
from pbnn._data import TargetEncoder
from pbnn._errors import InputError
from pbnn._isolation import unvalidated
from pbnn.models.likelihoods import numerical
from pbnn.models.likelihoods.base import Likelihood
from pbnn.models.likelihoods.bound import BoundLikelihood
from pbnn.models.likelihoods.built_in import (
    BuiltInLikelihood,
    ClosedForms,
    has_built_in_distribution,
)
from pbnn.models.likelihoods.declared import DeclaredParameters
from pbnn.models.likelihoods.fisher import DenseFisher, DiagonalFisher, Fisher
from pbnn.models.likelihoods.links import Link, Outputs, Predicted
from pbnn.models.likelihoods.parameters import GammaParameters
from pbnn.models.likelihoods.validation import check_distribution
from pbnn.models.rows import Rows


class OwnLikelihood(BoundLikelihood):
    """It has the general forms alone. A subclass of a built-in one keeps that `parent`'s units."""

    parameters: DeclaredParameters
    fisher_steps = (-0.05, 0.05)  # a simulated Fisher information is too rough for smaller ones

    def __init__(
        self,
        likelihood: Likelihood,
        targets: TargetEncoder,
        device: torch.device,
        parent: ClosedForms | None = None,
    ) -> None:
        super().__init__(likelihood, targets)
        inherited = None if parent is None else len(parent.outputs)
        count = _checks.whole(f"{self!r}.outputs", getattr(likelihood, "outputs", inherited))
        labels = targets.names if count == len(targets.names) else [f"f{i}" for i in range(count)]
        self._units = parent if count == inherited else None
        labels = labels if self._units is None else self._units.outputs.labels
        self.outputs, self._parent = Outputs(Predicted("f", Link(), labels)), parent
        if self._units is not None:
            self.outputs.priors = self._units.outputs.priors
            self.outputs.with_effects = self._units.outputs.with_effects
        scales = GammaParameters.of_spreads([], device) if parent is None else parent.parameters
        self.parameters = DeclaredParameters(repr(self), likelihood.parameters, scales)
        self._names = list(self.parameters.values(self.parameters.value))

    def distribution(self, f: Tensor, beta: Tensor, rows: Rows) -> Distribution:
        return self._call("distribution", f, beta, rows)

    def declared_fisher(self, f: Tensor, beta: Tensor, rows: Rows) -> Fisher:
        information = self._call("information", f, beta, rows)
        if information.shape == f.shape:
            return DiagonalFisher(information)
        if information.shape != (*f.shape, f.shape[-1]):
            raise InputError(
                f"{self!r}.information returns shape {tuple(information.shape)} for f of shape "
                f"{tuple(f.shape)}, but must return (rows, outputs) or (rows, outputs, outputs)."
            )
        return DenseFisher(information)

    def _call(self, member: str, f: Tensor, beta: Tensor, rows: Rows) -> Any:
        likelihood = self.likelihood
        if isinstance(likelihood, BuiltInLikelihood) and self._parent is not None:
            likelihood = likelihood._within(self._parent, self.parameters.inherited(beta), rows)
        method, values = getattr(likelihood, member), {}
        if names := [name for name in self._names if _takes(method, name)]:
            batch = torch.broadcast_shapes(f.shape[:-1], beta.shape[:-1])
            values = self.parameters.values(beta.expand(*batch, -1))
        return method(f, **{name: values[name] for name in names})

    def check_rows(self, rows: Rows, positions: np.ndarray) -> None:
        likelihood, beta = self.likelihood, self.parameters.value
        for name in likelihood.parameters:
            if has_built_in_distribution(likelihood) or not _takes(likelihood.distribution, name):
                raise InputError(
                    f"{self!r} has the parameter {name!r}, so it needs "
                    f"distribution(self, f, {', '.join(likelihood.parameters)})."
                )
        start = "".join(f" and {name}={one!r}" for name, one in self.parameters.named(beta).items())
        family = partial(self.distribution, beta=beta, rows=rows)
        check_distribution(
            repr(self), family, len(self.outputs), self.targets, rows.y, positions, start
        )
        super().check_rows(rows, positions)

    def _log_density(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        with unvalidated():
            distribution = self.distribution(f, beta, rows)
            return numerical.log_prob(distribution, self.as_event(rows.y, distribution))[..., None]

    def restored(self, f: Tensor) -> Tensor:
        return f if self._units is None else self._units.restored(f)

    def start(self, rows: Rows, share: float) -> Tensor:
        beta = super().start(rows, share)
        if self._parent is None:
            return beta
        inherited = self._parent.start(rows, share)  # which may be in other units than the rows
        return torch.cat([inherited, beta[len(inherited) :]])

    def typical_cells(self, rows: Rows) -> Tensor:
        return rows.cell_weights if self._parent is None else self._parent.typical_cells(rows)


def _takes(method: Callable[..., Any], name: str) -> bool:
    """`information` may do without a parameter, as may a subclass without one that it inherits."""
    arguments = inspect.signature(method).parameters
    return name in arguments or any(one.kind is one.VAR_KEYWORD for one in arguments.values())
