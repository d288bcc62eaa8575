"""A fit as a torch function of its inputs."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from pbnn._data import roles
from pbnn._errors import InputError, counted, listing
from pbnn._results import joint
from pbnn._results.approximation import Approximation
from pbnn.models.rows import Rows


class MeanDraws:
    """What `Posterior.to_torch` returns: from (..., rows, columns) to means and noise variances.

    Both are (draws, ..., rows, targets or classes). A draw is joint over the rows, and repeats
    from call to call. Appending rows does not change it at the earlier ones.
    """

    def __init__(self, approximation: Approximation, draws: int) -> None:
        self._approximation, self._draws = approximation, draws
        self._columns = approximation.model.inputs.needed
        others = [column.name for column in self._columns if column.kind != "number"]
        if others or not self._columns:
            raise InputError(
                "Only a fit to columns of numbers is a function of a tensor"
                + f", and this one reads {listing(others)}" * bool(others)
                + ". Use pbnn.suggest with a table of candidates."
            )

    def _rows(self, X: Tensor) -> Rows:
        """Sets of them, from X of shape (sets, rows, columns)."""
        features, known = [], {}
        for column, values in zip(self._columns, X.double().unbind(-1), strict=True):
            if column.role:
                cells = values.detach().numpy()
                roles.check_values(column, cells.ravel(), np.indices(cells.shape)[1].ravel())
                known[column.role] = values[..., None]
                continue
            scaled = (values - column.means[0] * column.centred) * column.gain
            features.append(scaled.asinh() * column.squash if column.squash else scaled)
            features += [torch.zeros_like(scaled)] * column.flagged
        return Rows.at(torch.stack(features, -1), known)

    def _at(self, sets: Rows) -> tuple[Tensor, Tensor]:
        approximation = self._approximation
        chains, draws = approximation.export_shape(None)
        thinned = slice(None, None, -(-chains * draws // self._draws))
        mixture = approximation.joint(sets.x, thinned)
        return joint.given_points(
            approximation.model, mixture.nested(self._draws // len(mixture.mean)), sets
        )

    @property
    def outputs(self) -> int:
        """The number of targets or classes."""
        sets = self._rows(torch.zeros(1, 1, len(self._columns), device="cpu"))
        return self._at(replace(sets, x=torch.zeros_like(sets.x)))[0].shape[-1]

    def __call__(self, X: Tensor) -> tuple[Tensor, Tensor]:
        if not isinstance(X, Tensor) or X.ndim < 2 or X.shape[-1] != len(self._columns):
            raise InputError(
                f"X must be a tensor of rows by {counted(len(self._columns), 'column')}: "
                f"{listing(column.name for column in self._columns)}."
            )
        given = self._at(self._rows(X.cpu().reshape(X.shape[:-2].numel(), *X.shape[-2:])))
        dtype = X.dtype if X.is_floating_point() else torch.float64
        means, variances = (
            part.reshape(len(part), *X.shape[:-1], part.shape[-1]).to(X.device, dtype)
            for part in given
        )
        return means, variances
