"""A belief's draws as ArviZ's groups, in the user's units."""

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
from pbnn._results import arviz_bridge, joint
from pbnn._results.belief import INDEPENDENT_DRAWS, Sample
from pbnn._results.draws import Draws, Networks
from pbnn._results.result import Fit
from pbnn.models.bound import BoundModel
from pbnn.models.observations import Observations

_DRAWS = ("chain", "draw")
_MOST_FOR_LOG_PRIOR = 25_000_000  # draws × weights, past which the weights' term is left out

Variable = tuple[tuple[str, ...], np.ndarray]  # its dimensions and its values


def at_training_rows(fit: Fit, most: int | None, remedy: str) -> tuple[Sample, Tensor, np.ndarray]:
    """The draws, their outputs, and their log-likelihoods as (draws, rows)."""
    belief, data = fit.result.belief, Observations.of(fit.training, CPU)
    model, (chains, draws) = belief.model, belief.export_shape(most)
    values = chains * draws * len(data) * (2 * model.network.width + 1)
    _checks.storable(f"{chains * draws:,} draws at {len(data):,} rows", values, remedy)
    sample = belief.export(most)
    f = sample.functions(data.x)
    log_likelihood = np.empty(f.shape[:2])
    for part in _limits.chunks(len(f), f[0].numel()):
        likelihood = model.likelihood.given(sample.beta[part, None])
        log_likelihood[part] = data.log_likelihood(likelihood, f[part])
    return sample, f, log_likelihood + fit.training.log_jacobian


def to_arviz(fit: Fit, new: NewRows | None, prior: bool, weights: bool, most: int | None) -> Any:
    belief, stats, model = fit.result.belief, fit.result.stats, fit.result.belief.model
    training, targets = fit.training, model.targets
    data, observed = Observations.of(training, CPU), training.observed
    kind = float if targets.kind == "real" or np.isnan(observed).any() else np.int64

    sample, f, log_likelihood = at_training_rows(fit, most, "Thin them: to_arviz(draws=100).")
    draws = _Variables(model, sample, kind)
    groups: dict[str, Any] = {
        "posterior": draws.parameters(f, weights),
        "log_likelihood": {"y": draws.log_likelihood(f, training, log_likelihood)},
        "log_prior": draws.log_prior(),
        "posterior_predictive": draws.replicas(f, data),
        "observed_data": {"y": _by_target(targets, observed.astype(kind), "row")},
        "constant_data": _constants(training),
    }
    if stats and isinstance(belief, Networks):
        kept = belief.kept_draws(most)
        stats = stats | _reached_max_depth(fit)
        groups["sample_stats"] = {name: (_DRAWS, stats[name][:, kept].copy()) for name in stats}
    if prior:
        count = min(len(f), INDEPENDENT_DRAWS)
        before = Draws.from_prior(model, count, np.random.default_rng(0)).export()
        own, f = _Variables(model, before, kind), before.functions(data.x)
        groups |= {"prior": own.parameters(f, weights), "prior_predictive": own.replicas(f, data)}
    if new is not None:
        f = joint.functions(model, sample, new)
        groups["predictions"] = draws.outputs(f, "new_row") | draws.replicas(f, None, "new_row")
        groups["predictions_constant_data"] = _inputs(new.decoded(), "new_row")
    attributes = {"inference_library": "pbnn", "method": fit.method["method"]}
    groups = {name: variables for name, variables in groups.items() if variables}
    return arviz_bridge.container(groups, _coordinates(model, training), attributes)


def _reached_max_depth(fit: Fit) -> dict[str, np.ndarray]:
    depths, lengths = fit.result.stats.get("tree_depth"), fit.result.state.get("length")
    if depths is None:
        return {}
    most = fit.method["max_depth"] if lengths is None else int(lengths[0]).bit_length()
    return {"reached_max_treedepth": depths == most}


def _by_target(targets: TargetEncoder, cells: np.ndarray, *leading: str) -> Variable:
    """Of (..., targets). A lone target has no axis, since some of ArviZ's plots cannot take one."""
    if len(targets.names) > 1:
        return (*leading, "target"), cells
    return leading, cells if targets.kind == "class" else cells[..., 0]


@dataclass(frozen=True, eq=False)
class _Variables:
    """Of one sample, from the posterior or the prior."""

    model: BoundModel
    sample: Sample
    kind: type  # of the targets

    def by_chain(self, dimensions: tuple[str, ...], values: Any) -> Variable:
        array = np.asarray(values)
        return (*_DRAWS, *dimensions), array.reshape(self.sample.chains, -1, *array.shape[1:])

    def outputs(self, f: Tensor, row: str) -> dict[str, Variable]:
        outputs = user_outputs(self.model, self.model.likelihood.identified(f))
        return {"f": self.by_chain((row, "output")[: outputs.ndim - 1], outputs)}

    def parameters(self, f: Tensor, weights: bool) -> dict[str, Variable]:
        model, sample, targets = self.model, self.sample, self.model.targets
        found = self.outputs(f, "row")
        # A scale that a method chose, rather than sampled, is in `hyperparameters`.
        if _varies(sample.alpha):
            scales = sample.alpha[:, model.prior.precisions.learned].rsqrt()
            found["prior_scale"] = self.by_chain(("prior_group",), scales)
        if _varies(sample.beta) and targets.kind == "class":
            found[model.likelihood.scale_name] = self.by_chain(("level",), sample.beta.rsqrt())
        elif _varies(sample.beta):
            noise = sample.beta.rsqrt().numpy() * np.array(targets.scale)
            found["noise"] = self.by_chain(
                () if targets.flat else ("target",), targets.shaped(noise)
            )
        if weights:
            if sample.weights is None:
                raise InputError("The GP limit has no weights to export.")
            for name, site in model.site_values(
                sample.weights(), sample.alpha, sample.beta
            ).items():
                own = tuple(f"{name}_dim_{axis}" for axis in range(site.ndim - 1))
                found[name] = self.by_chain(own, site)
        return found

    def log_likelihood(self, f: Tensor, training: TrainingData, of_rows: np.ndarray) -> Variable:
        """In the shape of y, as `loo_pit` needs, if every cell has a density of its own.

        ArviZ 1.x cannot leave out a cell that was never in, so a y with gaps goes by rows.
        """
        data, targets = Observations.of(training, CPU), self.model.targets
        if len(targets.names) == 1 or not data.cell_weights.all():
            return self.by_chain(("row",), of_rows)
        cells = np.empty((*of_rows.shape, len(targets.names)))
        for part in _limits.chunks(len(f), f[0].numel()):
            likelihood = data.with_errors(self.model.likelihood.given(self.sample.beta[part, None]))
            found = likelihood.cell_log_probs(f[part], data.y)
            if found.shape[-1] == 1:  # only a joint density
                return self.by_chain(("row",), of_rows)
            if data.censored is not None:
                tails = likelihood.log_tail(f[part], data.y, data.censored)
                found = found.where(data.censored == 0, tails)
            cells[part] = found
        is_exact = training.qualifiers.is_exact(training.observed)
        cells += np.where(is_exact, targets.log_slope(training.observed), 0.0)
        return self.by_chain(("row", "target"), cells * data.cell_weights.numpy())

    def log_prior(self) -> dict[str, Variable]:
        """Of the learnt precisions, and of the weights given those, as in the Pyro program."""
        model, sample = self.model, self.sample
        pairs = (model.prior.precisions, sample.alpha), (model.noise, sample.beta)
        found = {scales.site: scales.log_prob(one) for scales, one in pairs if scales.any_learned}
        if sample.weights and len(sample.alpha) * model.network.size <= _MOST_FOR_LOG_PRIOR:
            found["weights"] = model.prior.log_prob(sample.weights(), sample.alpha)
        return {name: self.by_chain((), values) for name, values in found.items()}

    def replicas(
        self, f: Tensor, data: Observations | None, row: str = "row"
    ) -> dict[str, Variable]:
        likelihood, targets = (
            self.model.likelihood.given(self.sample.beta[:, None]),
            self.model.targets,
        )
        noisy = likelihood if data is None else data.with_errors(likelihood)
        y = noisy.simulate(f, np.random.default_rng(int(data is None)))
        y = y if targets.kind == "class" else targets.restore(y)
        return {"y": self.by_chain(*_by_target(targets, y.astype(self.kind), row))}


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


def _coordinates(model: BoundModel, training: TrainingData) -> dict[str, Any]:
    targets, scales, columns = model.targets, model.prior.precisions, model.inputs.used
    return {
        "row": training.rows,
        "target": list(targets.names),
        "output": model.likelihood.output_names(targets),
        "prior_group": [
            name for name, kept in zip(scales.names, scales.learned, strict=True) if kept
        ],
        "level": list(model.noise.names),
        "class": [str(label) for label in targets.classes],
        "column": [one.name for one in columns if one.kind == "number"],
        "text_column": [one.name for one in columns if one.kind != "number"],
    }


def user_outputs(model: BoundModel, f: Tensor) -> np.ndarray:
    outputs = model.likelihood.restore_outputs(f, model.targets).numpy()
    return outputs[..., 0] if model.targets.flat and model.network.width == 1 else outputs


def _varies(precisions: Tensor) -> bool:
    return bool((precisions != precisions[0]).any())
