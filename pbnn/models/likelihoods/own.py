"""A likelihood that is the user's code, bound to its targets."""

import inspect
from collections.abc import Callable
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
from pbnn.models.likelihoods.built_in import BuiltInLikelihood, ClosedForms
from pbnn.models.likelihoods.declared import DeclaredParameters
from pbnn.models.likelihoods.fisher import DenseFisher, DiagonalFisher, Fisher
from pbnn.models.likelihoods.links import Link, Outputs, Predicted
from pbnn.models.likelihoods.validation import check_distribution
from pbnn.models.rows import Rows


class OwnLikelihood(BoundLikelihood):
    """It has the general forms alone. A subclass of a built-in one keeps that `parent`'s units."""

    fisher_step = 0.1  # a simulated Fisher information is too rough for a smaller one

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
        if parent is not None and type(likelihood).parameters is BuiltInLikelihood.parameters:
            self.parameters = parent.parameters
        else:
            self.parameters = DeclaredParameters(repr(self), likelihood.parameters, device)
            self._parent = None  # its closed forms would misread this beta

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
            likelihood = likelihood._within(self._parent, beta, rows)
        method, values = getattr(likelihood, member), {}
        if names := [name for name in self.likelihood.parameters if _takes(method, name)]:
            batch = torch.broadcast_shapes(f.shape[:-1], beta.shape[:-1])
            values = self.parameters.values(beta.expand(*batch, -1))
        return method(f, **{name: values[name] for name in names})

    def check_rows(self, rows: Rows, positions: np.ndarray) -> None:
        if isinstance(self.parameters, DeclaredParameters):
            for name in self.likelihood.parameters:
                if not _takes(self.likelihood.distribution, name):
                    raise InputError(
                        f"{self!r} has the parameter {name!r}, so it needs "
                        f"distribution(self, f, {', '.join(self.likelihood.parameters)})."
                    )

        def family(f: Tensor) -> Distribution:
            return self.distribution(f, self.parameters.value, rows)

        check_distribution(repr(self), family, len(self.outputs), self.targets, rows.y, positions)
        super().check_rows(rows, positions)

    def _log_density(self, f: Tensor, beta: Tensor, rows: Rows) -> Tensor:
        with unvalidated():
            distribution = self.distribution(f, beta, rows)
            return numerical.log_prob(distribution, self.as_event(rows.y, distribution))[..., None]

    def restored(self, f: Tensor) -> Tensor:
        return f if self._units is None else self._units.restored(f)

    def typical_cells(self, rows: Rows) -> Tensor:
        return rows.cell_weights if self._parent is None else self._parent.typical_cells(rows)


def _takes(method: Callable[..., Any], name: str) -> bool:
    """`information` may do without a parameter, as may a subclass without one that it inherits."""
    arguments = inspect.signature(method).parameters
    return name in arguments or any(one.kind is one.VAR_KEYWORD for one in arguments.values())
