"""A fit as a torch function of its inputs."""

import torch
from torch import Tensor

from pbnn._errors import InputError, counted, listing
from pbnn._results import joint
from pbnn._results.approximation import Approximation


class MeanDraws:
    """What `Posterior.to_torch` returns: from (..., rows, columns) to means and noise variances.

    Both are (draws, ..., rows, targets or classes). A draw is joint over the rows, and repeats
    from call to call. Appending rows does not change it at the earlier ones.
    """

    def __init__(self, approximation: Approximation, draws: int) -> None:
        self._approximation, self._draws = approximation, draws
        self._columns = approximation.model.inputs.used
        others = [column.name for column in self._columns if column.kind != "number"]
        if others or not self._columns:
            raise InputError(
                "Only a fit to columns of numbers is a function of a tensor"
                + f", and this one reads {listing(others)}" * bool(others)
                + ". Use pbnn.suggest with a table of candidates."
            )

    def _features(self, X: Tensor) -> Tensor:
        features = []
        for column, values in zip(self._columns, X.double().unbind(-1), strict=True):
            scaled = (values - column.means[0] * column.centred) * column.gain
            features.append(scaled.asinh() * column.squash if column.squash else scaled)
            features += [torch.zeros_like(scaled)] * column.flagged
        return torch.stack(features, -1)

    def _at(self, x: Tensor) -> tuple[Tensor, Tensor]:
        approximation = self._approximation
        chains, draws = approximation.export_shape(None)
        thinned = slice(None, None, -(-chains * draws // self._draws))
        sets = x.reshape(x.shape[:-2].numel(), *x.shape[-2:])
        mixture = approximation.joint(sets, thinned)
        return joint.given_points(
            approximation.model, mixture.nested(self._draws // len(mixture.mean)), sets
        )

    @property
    def outputs(self) -> int:
        """The number of targets or classes."""
        features = self._features(torch.zeros(1, len(self._columns), device="cpu"))
        return self._at(torch.zeros_like(features))[0].shape[-1]

    def __call__(self, X: Tensor) -> tuple[Tensor, Tensor]:
        if not isinstance(X, Tensor) or X.ndim < 2 or X.shape[-1] != len(self._columns):
            raise InputError(
                f"X must be a tensor of rows by {counted(len(self._columns), 'column')}: "
                f"{listing(column.name for column in self._columns)}."
            )
        given = self._at(self._features(X.cpu()))
        dtype = X.dtype if X.is_floating_point() else torch.float64
        means, variances = (
            part.reshape(len(part), *X.shape[:-1], part.shape[-1]).to(X.device, dtype)
            for part in given
        )
        return means, variances
