"""Predictions at some rows, computed a chunk at a time so that memory stays flat."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch

from pbnn import _limits
from pbnn._data.new_rows import COMPLETIONS, NewRows
from pbnn._data.qualifiers import NONE, Qualifiers
from pbnn._errors import InputError
from pbnn._isolation import torch_defaults
from pbnn._results import moments
from pbnn._results.approximation import Approximation
from pbnn.models.likelihoods.marginals import Marginals
from pbnn.models.likelihoods.numerical import NORMAL_IQR
from pbnn.models.outputs import OutputMixture
from pbnn.models.rows import Rows

_KEPT_VALUES = 25_000_000  # below this, the mixture is computed once and kept
_FAR_TAIL = 0.005  # beyond this probability, too few of the fixed points are left to place it


def completed(
    rows: NewRows, device: torch.device, rng: np.random.Generator | None = None
) -> list[tuple[torch.Tensor, slice]]:
    """Each completion of the rows, with the draws that take it."""
    every = torch.from_numpy(rows.completions(rng)).to(device)
    return [(x, slice(turn, None, len(every))) for turn, x in enumerate(every)]


class Rowwise:
    """Arguments and results are in the user's units: (rows, targets), or (rows,) for classes."""

    def __init__(self, approximation: Approximation, rows: NewRows) -> None:
        self.approximation, self.rows, self.index = approximation, rows, rows.index
        self.likelihood, self.targets = approximation.model.likelihood, approximation.model.targets
        self._kept: dict[int, OutputMixture] = {}
        self._unobserved = Rows.at(rows.features)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any) -> "Rowwise":
        return Rowwise(self.approximation, self.rows[rows])

    def chunks(self, values_per_row: int) -> Iterator[np.ndarray]:
        """Positions. Rows with unknown inputs stand apart, since their mixtures are larger."""
        is_incomplete = self.rows.unknown.any(1)
        for kind, copies in ((~is_incomplete, 1), (is_incomplete, COMPLETIONS)):
            rows = np.flatnonzero(kind)
            yield from (rows[part] for part in _limits.chunks(len(rows), copies * values_per_row))

    def _outputs(self, rows: np.ndarray) -> OutputMixture:
        outputs = self._kept.get(rows[0])
        if outputs is None:
            parts = completed(self.rows[rows], self.approximation.model.device)
            outputs = OutputMixture.pooled(
                [self.approximation.outputs(*part) for part in parts]
            ).cpu()
            _check_finite(outputs, self.index[rows])
            if (
                len(self) * outputs.mean[:, 0].numel() * len(self.likelihood.outputs)
                <= _KEPT_VALUES
            ):
                self._kept[rows[0]] = outputs
        return outputs

    @torch_defaults()
    @torch.no_grad()
    def map(
        self, compute: Callable[[OutputMixture, Rows], Any], data: Rows | None = None
    ) -> np.ndarray:
        """Join the results of `compute(outputs, rows)`, each with the rows along its first axis.

        `data` is these rows with targets, for a computation that needs them.
        """
        result, data = None, self._unobserved if data is None else data
        for rows in self.chunks(self.approximation.values_per_row):
            part = np.asarray(compute(self._outputs(rows), data[rows]))
            if result is None:  # filled in place: small parts among large ones fragment the heap
                result = np.empty((len(self), *part.shape[1:]), part.dtype)
            result[rows] = part
        assert result is not None
        return result

    def _observed(self, observed: np.ndarray, given: Qualifiers) -> Rows:
        return self._unobserved.observed(self.targets, observed, given)

    def log_prob(self, observed: np.ndarray, given: Qualifiers = NONE) -> np.ndarray:
        """Of each row's measured targets, times its weight."""
        is_outside = self.targets.is_outside(observed)
        observed = np.where(is_outside.reshape(observed.shape), np.nan, observed)
        found = self.map(self.likelihood.predictive_log_prob, self._observed(observed, given))
        found += self.targets.log_jacobian(observed, given)
        return np.where(is_outside.any(1), -np.inf, found)

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        def draw(outputs: OutputMixture, rows: Rows) -> np.ndarray:
            f, beta, _weights = outputs.draw(count, rng)
            return self.likelihood.simulate(f, beta, rows, rng).swapaxes(0, 1)

        return self.targets.answered(self.targets.restore(self.map(draw).swapaxes(0, 1)))

    @cached_property
    def _moments(self) -> np.ndarray:
        """The mean and the two variances, or what stands in for them."""
        model = self.approximation.model
        found = self.map(lambda *given: torch.stack(moments.of_mixture(model, *given), 1))
        if not moments.has_mean(model):
            lower, found[:, 0], upper = self.quantiles([0.25, 0.5, 0.75])
            found[:, 2] = (((upper - lower) / NORMAL_IQR) ** 2 - found[:, 1]).clip(min=0)
        return found.swapaxes(0, 1)

    @property
    def mean(self) -> np.ndarray:
        if not moments.has_mean(self.approximation.model):
            moments.warn_of_stand_ins(self.approximation.model)
        return self._moments[0].copy()

    def std(self, epistemic: bool = True, aleatoric: bool = True) -> np.ndarray:
        return np.sqrt(self._moments[[False, epistemic, aleatoric]].sum(0))

    def quantiles(self, levels: list[float]) -> np.ndarray:
        """(levels, rows, targets)."""
        is_far = [min(level, 1 - level) < _FAR_TAIL * (1 - 1e-9) for level in levels]

        def find(outputs: OutputMixture, rows: Rows) -> np.ndarray:
            marginals = {far: self.likelihood.marginals(outputs, rows, far) for far in set(is_far)}
            pairs = zip(levels, is_far, strict=True)
            return np.stack([marginals[far].quantile(level) for level, far in pairs], axis=1)

        return self.targets.restore(self.map(find).swapaxes(0, 1))

    def mean_quantiles(self, levels: list[float]) -> np.ndarray:
        """Of each target's mean, or each class's probability: (levels, rows, ...)."""

        def find(outputs: OutputMixture, rows: Rows) -> np.ndarray:
            f, beta, _weights = outputs.points()
            means, _variances = moments.given_outputs(self.approximation.model, f, beta, rows)
            return np.quantile(means.numpy(), levels, axis=0, method="hazen").swapaxes(0, 1)

        return self.map(find).swapaxes(0, 1)

    def _cdf(self, marginals: Marginals, values: np.ndarray) -> np.ndarray:
        y = self.targets.standardise(values)
        return np.where(np.isneginf(y), 0.0, marginals.cdf(y))

    def _with_values(self, values: np.ndarray, data: Rows) -> Rows:
        """With y in the user's units, which marginals take for the CRPS and for an exact atom."""
        return replace(data, y=torch.tensor(values))

    def cdf(self, values: np.ndarray) -> np.ndarray:
        def compute(outputs: OutputMixture, rows: Rows) -> np.ndarray:
            return self._cdf(self.likelihood.marginals(outputs, rows, True), rows.y.numpy())

        return self.map(compute, self._with_values(values, self._unobserved))

    def pit_and_crps(self, observed: np.ndarray, given: Qualifiers = NONE) -> np.ndarray:
        """The probabilities below each target and up to it, and its CRPS: (3, rows, targets)."""
        has_zeros = any(one.reaches_zero for one in self.targets.transforms)

        def compute(outputs: OutputMixture, rows: Rows) -> np.ndarray:
            marginals, y = self.likelihood.marginals(outputs, rows), rows.y.numpy()
            below = upto = self._cdf(marginals, y)
            if has_zeros or marginals.has_atoms:
                below = self._cdf(marginals, np.nextafter(y, -np.inf))
            return np.stack([below, upto, marginals.crps(y, self.targets)], axis=1)

        data = self._with_values(observed, self._observed(observed, given))
        return self.map(compute, data).swapaxes(0, 1)

    @cached_property
    def probs(self) -> np.ndarray:
        if self.targets.binary_labels:
            return self.mean
        log_probs = self.likelihood.predictive_class_log_probs
        return self.map(lambda outputs, rows: log_probs(outputs, rows).exp())

    def entropy(self, probs: torch.Tensor) -> torch.Tensor:
        """Over the classes, or for each binary target."""
        if self.targets.binary_labels:
            probs = torch.stack([1 - probs, probs], -1)
        return torch.special.entr(probs.clamp(min=0)).sum(-1)

    def mutual_information(self) -> np.ndarray:
        def compute(outputs: OutputMixture, rows: Rows) -> torch.Tensor:
            f, beta, _weights = outputs.points()
            probs, _variances = self.likelihood.moments(f, beta, rows)
            return (self.entropy(probs.mean(0)) - self.entropy(probs).mean(0)).clamp(min=0)

        return self.map(compute)

    def mean_and_std(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each target, or of each class's indicator, in an order that every fit shares."""
        if self.targets.kind == "class":
            probs = self.probs[:, np.argsort([str(label) for label in self.targets.classes])]
            return probs, np.sqrt(probs * (1 - probs).clip(0))
        return self.mean, self.std()


def _check_finite(outputs: OutputMixture, index: pd.Index) -> None:
    finite = (outputs.mean.abs().amax((0, 2)) < 1e150) & outputs.variance.sum((0, 2)).isfinite()
    if not finite.all():
        row = index[int(finite.int().argmin())]
        raise InputError(f"X, row {row}: the network's output overflows. Check the row's values.")
