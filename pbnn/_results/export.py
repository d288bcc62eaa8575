"""An approximation's draws as ArviZ's groups, in the user's units."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from pbnn import _checks, _limits
from pbnn._data import TargetEncoder
from pbnn._data.new_rows import NewRows
from pbnn._data.training import TrainingData
from pbnn._errors import InputError
from pbnn._isolation import CPU
from pbnn._results import joint
from pbnn._results.approximation import INDEPENDENT_DRAWS, Approximation, Sample
from pbnn._results.draws import Draws, WeightSamples
from pbnn.models.bound import BoundModel
from pbnn.models.likelihoods.parameters import Variable
from pbnn.models.rows import Rows

_DRAWS = ("chain", "draw")
_MAX_FOR_LOG_PRIOR = 25_000_000  # draws × weights, past which the weights' term is left out


def at_training_rows(
    approximation: Approximation, training: TrainingData, most: int | None, remedy: str
) -> tuple[Sample, Tensor, np.ndarray]:
    """The draws, their outputs, and their log-likelihoods as (draws, rows)."""
    data = Rows.of(training, CPU)
    model, (chains, draws) = approximation.model, approximation.export_shape(most)
    values = chains * draws * len(data) * (2 * model.network.width + 1)
    _checks.storable(f"{chains * draws:,} draws at {len(data):,} rows", values, remedy)
    sample = approximation.export(most)
    f = sample.functions(data.x)
    log_likelihood = np.empty(f.shape[:2])
    for part in _limits.chunks(len(f), f[0].numel()):
        log_likelihood[part] = model.likelihood.log_prob(f[part], sample.beta[part, None], data)
    return sample, f, log_likelihood + training.log_jacobian


def groups(
    approximation: Approximation,
    stats: Mapping[str, np.ndarray],
    training: TrainingData,
    new: NewRows | None,
    prior: bool,
    weights: bool,
    most: int | None,
) -> dict[str, dict[str, Variable]]:
    """The last four arguments are those of `Posterior.to_arviz`."""
    model, targets = approximation.model, approximation.model.targets
    data, observed = Rows.of(training, CPU), training.observed
    dtype = float if targets.kind == "real" or np.isnan(observed).any() else np.int64

    remedy = "Thin them: to_arviz(draws=100)."
    sample, f, log_likelihood = at_training_rows(approximation, training, most, remedy)
    draws = _Variables(model, sample, dtype)
    found: dict[str, Any] = {
        "posterior": draws.parameters(f, weights),
        "log_likelihood": {"y": draws.log_likelihood(f, training, log_likelihood)},
        "log_prior": draws.log_prior(),
        "posterior_predictive": draws.replicas(f, data),
        "observed_data": {"y": _by_target(targets, observed.astype(dtype), "row")},
        "constant_data": _constants(training),
    }
    if stats and isinstance(approximation, WeightSamples):
        kept = approximation.kept_draws(most)
        found["sample_stats"] = {name: (_DRAWS, stats[name][:, kept].copy()) for name in stats}
    if prior:
        count = min(len(f), INDEPENDENT_DRAWS)
        before = Draws.from_prior(model, count, np.random.default_rng(0)).export()
        own, f = _Variables(model, before, dtype), before.functions(data.x)
        found |= {"prior": own.parameters(f, weights), "prior_predictive": own.replicas(f, data)}
    if new is not None:
        f = joint.functions(model, sample, new)
        found["predictions"] = draws.outputs(f, "new_row") | draws.replicas(
            f, Rows.new(new), "new_row"
        )
        found["predictions_constant_data"] = _inputs(new.decoded(), "new_row")
    return {name: variables for name, variables in found.items() if variables}


def _by_target(targets: TargetEncoder, cells: np.ndarray, *leading: str) -> Variable:
    """Name the axes of (..., targets). A lone target gets none, or some of ArviZ's plots fail."""
    if len(targets.names) > 1:
        return (*leading, "target"), cells
    return leading, cells if targets.kind == "class" else cells[..., 0]


@dataclass(frozen=True, eq=False)
class _Variables:
    """ArviZ's variables for one sample, from the posterior or the prior."""

    model: BoundModel
    sample: Sample
    dtype: type  # of the targets

    def by_chain(self, dimensions: tuple[str, ...], values: Any) -> Variable:
        array = np.asarray(values)
        return (*_DRAWS, *dimensions), array.reshape(self.sample.chains, -1, *array.shape[1:])

    def outputs(self, f: Tensor, row: str) -> dict[str, Variable]:
        outputs = user_outputs(self.model, self.model.likelihood.outputs.identified(f))
        return {"f": self.by_chain((row, "output")[: outputs.ndim - 1], outputs)}

    def parameters(self, f: Tensor, weights: bool) -> dict[str, Variable]:
        model, sample, targets = self.model, self.sample, self.model.targets
        found = self.outputs(f, "row")
        # A scale that a method chose, rather than sampled, is in `hyperparameters`.
        if _varies(sample.alpha):
            scales = sample.alpha[:, model.prior.precisions.learned].rsqrt()
            found["prior_scale"] = self.by_chain(("prior_group",), scales)
        parameters = model.likelihood.parameters.exported(sample.beta, targets)
        for name, (dimensions, values) in parameters.items():
            if _varies(values):
                found[name] = self.by_chain(dimensions, values)
        if weights:
            if sample.weights is None:
                raise InputError("The GP limit has no weights to export.")
            sites = model.site_values(sample.weights(), sample.alpha, sample.beta)
            for name, site in sites.items():
                own = tuple(f"{name}_dim_{axis}" for axis in range(site.ndim - 1))
                found.setdefault(name, self.by_chain(own, site))  # a user's parameter is there
        return found

    def log_likelihood(self, f: Tensor, training: TrainingData, of_rows: np.ndarray) -> Variable:
        """In the shape of y, as `loo_pit` needs, if every cell has a density of its own.

        ArviZ 1.x cannot leave out a cell that was never in, so a y with gaps goes by rows.
        """
        data, targets = Rows.of(training, CPU), self.model.targets
        if len(targets.names) == 1 or not data.cell_weights.all():
            return self.by_chain(("row",), of_rows)
        cells = np.empty((*of_rows.shape, len(targets.names)))
        for part in _limits.chunks(len(f), f[0].numel()):
            found = self.model.likelihood.cell_log_probs(
                f[part], self.sample.beta[part, None], data
            )
            if found.shape[-1] == 1:  # only a joint density
                return self.by_chain(("row",), of_rows)
            cells[part] = found
        is_exact = training.qualifiers.is_exact(training.observed)
        slopes = np.where(is_exact, targets.log_slope(training.observed), 0.0)
        return self.by_chain(("row", "target"), cells + slopes * data.cell_weights.numpy())

    def log_prior(self) -> dict[str, Variable]:
        """One term for each learnt scale and one for the weights, as in the Pyro program."""
        model, sample = self.model, self.sample
        priors = model.prior.precisions.priors() | model.likelihood.parameters.priors()
        sites = model.scale_sites(sample.alpha, sample.beta)
        found = {name: prior.log_prob(sites[name]) for name, prior in priors.items()}
        if sample.weights and len(sample.alpha) * model.network.size <= _MAX_FOR_LOG_PRIOR:
            found["weights"] = model.prior.log_prob(sample.weights(), sample.alpha)
        return {name: self.by_chain((), values) for name, values in found.items()}

    def replicas(self, f: Tensor, data: Rows, row: str = "row") -> dict[str, Variable]:
        targets, rng = self.model.targets, np.random.default_rng(int(row != "row"))
        y = self.model.likelihood.simulate(f, self.sample.beta[:, None], data, rng)
        y = y if targets.kind == "class" else targets.restore(y)
        return {"y": self.by_chain(*_by_target(targets, y.astype(self.dtype), row))}


def _inputs(X: Any, row: str) -> dict[str, Variable]:
    """Columns are coordinates, since NetCDF cannot take every name for a variable."""
    if not isinstance(X, pd.DataFrame):
        arrays = X.values() if isinstance(X, dict) else X if isinstance(X, tuple) else ()
        named = {f"X_{at}": array for at, array in enumerate(arrays)} or {"X": X}
        return {
            name: ((row, *(f"{name}_dim_{axis}" for axis in range(1, array.ndim))), array)
            for name, array in named.items()
        }
    numbers = X.select_dtypes(float)
    others = X.drop(columns=numbers.columns).astype(object)
    parts = {
        "X": ((row, "column"), numbers.to_numpy()),
        "X_text": ((row, "text_column"), others.where(others.notna(), "").to_numpy(dtype=str)),
    }
    return {name: part for name, part in parts.items() if part[1].size}


def _constants(training: TrainingData) -> dict[str, Variable]:
    targets, found = training.targets, _inputs(training.decoded()[0], "row")
    for name, cells in training.qualifiers.arrays().items():
        found[name] = (("row", "target"), cells) if cells.shape[1] > 1 else (("row",), cells[:, 0])
    if "censored" in found:  # ArviZ's survival curves read 1 for an event, at or before y
        found["y"] = found["censored"][0], (found["censored"][1] != 1).astype(np.int64)
    if targets.kind == "class":  # ArviZ's plots need numbers, so y holds positions among these
        found["class_position"] = (("class",), np.arange(len(targets.classes)))
    return found


def coordinates(model: BoundModel, training: TrainingData) -> dict[str, Any]:
    """The labels along each dimension of `groups`."""
    targets, scales, columns = model.targets, model.prior.precisions, model.inputs.needed
    return {
        "row": training.rows,
        "target": list(targets.names),
        "output": model.likelihood.outputs.labels,
        "prior_group": [
            name for name, kept in zip(scales.names, scales.learned, strict=True) if kept
        ],
        **model.likelihood.parameters.coordinates(),
        "class": [str(label) for label in targets.classes],
        "column": [one.name for one in columns if one.kind == "number"],
        "text_column": [one.name for one in columns if one.kind != "number"],
    }


def user_outputs(model: BoundModel, f: Tensor) -> np.ndarray:
    """The network's outputs in the user's units. One output for a flat y has no axis."""
    outputs = model.likelihood.restored(f).numpy()
    return outputs[..., 0] if model.targets.flat and model.network.width == 1 else outputs


def _varies(draws: Tensor | np.ndarray) -> bool:
    return bool((draws != draws[0]).any())
