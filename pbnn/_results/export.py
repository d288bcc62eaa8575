"""A belief's draws as ArviZ's groups, in the user's units."""

from typing import Any

import numpy as np
import torch

from pbnn import _checks, _limits
from pbnn._errors import InputError
from pbnn._isolation import CPU
from pbnn._results import arviz_bridge
from pbnn._results.belief import Sample
from pbnn._results.draws import Networks
from pbnn._results.result import Fit
from pbnn.models.bound import BoundModel
from pbnn.models.observations import Observations

_DRAWS = ("chain", "draw")


def at_training_rows(
    fit: Fit, most: int | None, remedy: str
) -> tuple[Sample, torch.Tensor, np.ndarray]:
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


def to_arviz(fit: Fit, weights: bool, most: int | None) -> Any:
    belief, stats, model = fit.result.belief, fit.result.stats, fit.result.belief.model
    likelihood, targets = model.likelihood, model.targets
    sample, f, log_likelihood = at_training_rows(fit, most, "Thin them: to_arviz(draws=100).")

    def by_chain(dimensions: tuple[str, ...], values: Any) -> tuple[tuple[str, ...], np.ndarray]:
        array = np.asarray(values)
        return (*_DRAWS, *dimensions), array.reshape(sample.chains, -1, *array.shape[1:])

    per_row = ("row",) if targets.flat else ("row", "target")
    outputs = user_outputs(model, likelihood.identified(f))
    posterior = {"f": by_chain(("row", "output")[: outputs.ndim - 1], outputs)}
    # A scale that a method chose, rather than sampled, is in `hyperparameters`.
    learned = model.prior.precisions.learned
    if _varies(sample.alpha):
        posterior["prior_scale"] = by_chain(("group",), sample.alpha[:, learned].rsqrt())
    if _varies(sample.beta) and targets.kind == "class":
        posterior[likelihood.scale_name] = by_chain(("level",), sample.beta.rsqrt())
    elif _varies(sample.beta):
        noise = sample.beta.rsqrt().numpy() * np.array(targets.scale)
        posterior["noise"] = by_chain(per_row[1:], targets.shaped(noise))
    if weights:
        if sample.weights is None:
            raise InputError("The GP limit has no weights to export.")
        for name, value in model.network.unflatten(sample.weights()).items():
            posterior[name] = by_chain(
                tuple(f"{name}_dim_{i}" for i in range(value.ndim - 1)), value
            )

    noisy = Observations.of(fit.training, CPU).with_errors(likelihood.given(sample.beta[:, None]))
    replicas = noisy.simulate(f, np.random.default_rng(0))
    observed = fit.training.observed
    if targets.kind != "class":
        replicas, observed = targets.shaped(targets.restore(replicas)), targets.shaped(observed)
    kind = float if targets.kind == "real" or np.isnan(observed).any() else np.int64
    groups: dict[str, Any] = {
        "posterior": posterior,
        "log_likelihood": {"y": by_chain(("row",), log_likelihood)},
        "posterior_predictive": {"y": by_chain(per_row, replicas.astype(kind))},
        "observed_data": {"y": (per_row, observed.astype(kind))},
    }
    if stats and isinstance(belief, Networks):
        kept = belief.kept_draws(most)
        groups["sample_stats"] = {name: (_DRAWS, stats[name][:, kept].copy()) for name in stats}
    coords = {
        "row": fit.training.rows,
        "target": list(targets.names),
        "output": likelihood.output_names(targets),
        "group": [n for n, keep in zip(model.prior.precisions.names, learned, strict=True) if keep],
    }
    constants = {
        name: (per_row, cells[:, 0] if targets.flat else cells)
        for name, cells in fit.training.qualifiers.arrays().items()
    }
    if targets.kind == "class":
        # ArviZ's plots need numbers, so y holds positions among these.
        positions = np.arange(len(targets.classes))
        constants["class_position"] = (("class",), positions)
        coords["level"] = list(model.noise.names)
        coords["class"] = [str(label) for label in targets.classes]
    groups |= {"constant_data": constants} if constants else {}
    attributes = {"inference_library": "pbnn", "method": fit.method["method"]}
    return arviz_bridge.container(groups, coords, attributes)


def user_outputs(model: BoundModel, f: torch.Tensor) -> np.ndarray:
    outputs = model.likelihood.restore_outputs(f, model.targets).numpy()
    return outputs[..., 0] if model.targets.flat and model.network.width == 1 else outputs


def _varies(precisions: torch.Tensor) -> bool:
    return bool((precisions != precisions[0]).any())
