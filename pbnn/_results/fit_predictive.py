"""The predictions of one fit, computed a chunk of rows at a time so that memory stays flat."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
import torch

from pbnn import _checks
from pbnn._data import roles
from pbnn._data.new_rows import NewRows
from pbnn._data.qualifiers import Qualifiers
from pbnn._errors import InputError
from pbnn._isolation import torch_defaults
from pbnn._results import joint, moments
from pbnn._results.approximation import Approximation
from pbnn._results.completions import by_chunks, completed
from pbnn._results.distributions import Distributions, is_far
from pbnn._results.predictive import Predictive, entropy_of
from pbnn.models.outputs import OutputMixture
from pbnn.models.rows import Rows

_KEPT_VALUES = 25_000_000  # below this, the mixture is computed once and kept
_MAX_OUTPUT = 1e150  # its square must still be a float


class FitPredictive(Predictive):
    """One approximation's mixture over the network's outputs, passed through its likelihood.

    `on_device` is the approximation where it was fitted, which does the work for single rows.
    `on_cpu` is the same one, for what is joint over the rows. Members of a stack share one
    `values_per_row`, and so their chunks.
    """

    @torch_defaults()
    def __init__(
        self,
        rows: NewRows,
        on_device: Approximation,
        on_cpu: Approximation,
        values_per_row: int = 0,
    ) -> None:
        self._model, self._likelihood = on_device.model, on_device.model.likelihood
        super().__init__(rows, self._model.targets)
        self._on_device, self._on_cpu = on_device, on_cpu
        self.values_per_row = values_per_row or on_device.values_per_row
        self._kept: dict[int, OutputMixture] = {}  # by the first row of each chunk
        self._unobserved = Rows.new(rows)

    def _at(self, positions: np.ndarray) -> Self:
        rows = self._rows[positions]
        return type(self)(rows, self._on_device, self._on_cpu, self.values_per_row)

    def _outputs(self, chunk: np.ndarray) -> OutputMixture:
        outputs = self._kept.get(chunk[0])
        if outputs is None:
            parts = completed(self._rows[chunk], self._model.device)
            outputs = OutputMixture.pooled([self._on_device.outputs(*one) for one in parts]).cpu()
            _check_finite(outputs, self._rows.index[chunk])
            values = len(self) * outputs.mean[:, 0].numel() * len(self._likelihood.outputs)
            if values <= _KEPT_VALUES:
                self._kept[chunk[0]] = outputs
        return outputs

    def _by_chunks(
        self, compute: Callable[[OutputMixture, Rows], Any], data: Rows | None = None
    ) -> np.ndarray:
        """Join the results of `compute(outputs, rows)`, each with the rows along its first axis.

        `data` is these rows with targets, for a computation that needs them.
        """
        rows = self._unobserved if data is None else data
        return by_chunks(
            self._rows, self.values_per_row, lambda at: compute(self._outputs(at), rows[at])
        )

    def with_targets(self, observed: np.ndarray, given: Qualifiers) -> Rows:
        return self._unobserved.observed(self._targets, observed, given)

    @property
    def atoms(self) -> tuple[float, ...]:
        """Of a real target, the values at which `_log_prob` is of a probability."""
        return self._likelihood.atoms if self._targets.kind == "real" else ()

    def _has_density(self, gaps: np.ndarray) -> np.ndarray:
        return self._likelihood.has_density(gaps)

    def _log_prob(self, observed: np.ndarray, given: Qualifiers) -> np.ndarray:
        roles.check_counts(self._rows.known, observed, self._targets.names, self._rows.index)
        is_outside = self._targets.is_outside(observed)
        observed = np.where(is_outside.reshape(observed.shape), np.nan, observed)
        data = self.with_targets(observed, given)
        if given.arrays():  # with any valid value in the gaps, which would pass for weights of zero
            with torch_defaults():
                checked = self.with_targets(np.nan_to_num(observed, nan=1.0), given)
                self._on_cpu.model.likelihood.check_qualifiers(checked)
        found = self._by_chunks(self._likelihood.predictive_log_prob, data)
        found += self._targets.log_jacobian(observed, given)
        if given.censored is not None:  # to be at least a value below them all is certain
            is_outside = is_outside & (given.censored < 1)
        if given.sample_weight is not None:
            is_outside = is_outside & (given.sample_weight > 0)
        return np.where(is_outside.any(1), -np.inf, found)

    def _sample(self, count: int, seed: int, is_joint: bool) -> np.ndarray:
        values, rng = count * len(self) * len(self._likelihood.outputs), np.random.default_rng(seed)
        _checks.storable(f"{count:,} draws at {len(self):,} rows", values, "Ask for fewer.")
        if is_joint:
            return joint.joint_sample(self._on_cpu, self._rows, count, seed)

        def draw(outputs: OutputMixture, rows: Rows) -> np.ndarray:
            f, beta, _weights = outputs.draw(count, rng)
            return self._likelihood.simulate(f, beta, rows, rng).swapaxes(0, 1)

        return self._targets.answered(self._targets.restore(self._by_chunks(draw).swapaxes(0, 1)))

    @cached_property
    def _moments(self) -> np.ndarray:
        model = self._model
        found = self._by_chunks(lambda *given: torch.stack(moments.of_mixture(model, *given), 1))
        return found.swapaxes(0, 1)

    def _covariance(self) -> np.ndarray:
        return joint.covariance(self._on_cpu, self._rows)

    def distributions(
        self, chunk: np.ndarray, tails: bool, data: Rows | None = None
    ) -> Distributions:
        """At one chunk of the rows. `data` is all the rows, if their targets have known errors."""
        rows = (self._unobserved if data is None else data)[chunk]
        return Distributions(self._likelihood, self._outputs(chunk), rows, tails)

    def _quantiles(self, levels: list[float]) -> np.ndarray:
        def find(chunk: np.ndarray) -> np.ndarray:
            each = {far: self.distributions(chunk, far) for far in set(map(is_far, levels))}
            return np.stack([each[is_far(level)].quantile(level) for level in levels], axis=1)

        return by_chunks(self._rows, self.values_per_row, find).swapaxes(0, 1)

    def mean_points(self, chunk: np.ndarray) -> np.ndarray:
        """Equally likely means at one chunk of the rows: (points, rows, targets or classes)."""
        f, beta, _weights = self._outputs(chunk).points()
        return self._likelihood.restored_moments(f, beta, self._unobserved[chunk])[0].numpy()

    def _mean_quantiles(self, levels: list[float]) -> np.ndarray:
        def find(chunk: np.ndarray) -> np.ndarray:
            return np.quantile(self.mean_points(chunk), levels, 0, method="hazen").swapaxes(0, 1)

        return by_chunks(self._rows, self.values_per_row, find).swapaxes(0, 1)

    def _cdf(self, values: np.ndarray) -> np.ndarray:
        curves = values.reshape(-1, *values.shape[-2:])

        def compute(chunk: np.ndarray) -> np.ndarray:
            found = self.distributions(chunk, True)
            return np.stack([found.cdf(y) for y in curves[:, chunk]], axis=1)

        found = by_chunks(self._rows, self.values_per_row, compute)
        return found.swapaxes(0, 1).reshape(values.shape)

    def _pit_and_crps(self, observed: np.ndarray, given: Qualifiers) -> np.ndarray:
        data = self.with_targets(observed, given)

        def compute(chunk: np.ndarray) -> np.ndarray:
            found, y = self.distributions(chunk, False, data), observed[chunk]
            upto = found.cdf(y)
            below = found.cdf(np.nextafter(y, -np.inf)) if found.has_atoms else upto
            return np.stack([below, upto, found.crps(y)], axis=1)

        return by_chunks(self._rows, self.values_per_row, compute).swapaxes(0, 1)

    @cached_property
    def _probs(self) -> np.ndarray:
        if self._targets.binary_labels:
            return self._mean()
        log_probs = self._likelihood.predictive_class_log_probs
        return self._by_chunks(lambda outputs, rows: log_probs(outputs, rows).exp())

    def _mutual_information(self) -> np.ndarray:
        def compute(outputs: OutputMixture, rows: Rows) -> torch.Tensor:
            f, beta, _weights = outputs.points()
            probs, _variances = self._likelihood.moments(f, beta, rows)
            total, each = (entropy_of(one, self._targets) for one in (probs.mean(0), probs))
            return (total - each.mean(0)).clamp(min=0)

        return self._by_chunks(compute)


def _check_finite(outputs: OutputMixture, index: pd.Index) -> None:
    finite = outputs.mean.abs().amax((0, 2)) < _MAX_OUTPUT
    finite &= outputs.variance.sum((0, 2)).isfinite()
    if not finite.all():
        row = index[int(finite.int().argmin())]
        raise InputError(f"X, row {row}: the network's output overflows. Check the row's values.")
