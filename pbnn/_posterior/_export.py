"""A belief's draws as ArviZ's groups, in the user's units."""

from typing import Any

import numpy as np
import torch

from pbnn import _checks, _limits
from pbnn._errors import InputError
from pbnn._posterior import _arviz
from pbnn._posterior._belief import Belief, Sample
from pbnn._posterior._draws import Networks
from pbnn.models._program import Program

_DRAWS = ("chain", "draw")


def at_training_rows(
    belief: Belief, most: int | None, remedy: str
) -> tuple[Sample, torch.Tensor, np.ndarray]:
    """The draws, their outputs, and their log-likelihoods as (draws, rows)."""
    program = belief.program
    chains, draws = belief.export_shape(most)
    values = chains * draws * len(program) * (2 * program.family.width + 1)
    _checks.storable(f"{chains * draws:,} draws at {len(program):,} rows", values, remedy)
    sample = belief.export(most)
    f = sample.functions(program.x)
    log_likelihood = np.empty(f.shape[:2])
    for part in _limits.chunks(len(f), f[0].numel()):
        log_likelihood[part] = program.family.log_prob(f[part], program.y, sample.beta[part, None])
    return sample, f, log_likelihood - program.data.targets.log_scale


def to_arviz(
    belief: Belief, stats: dict[str, np.ndarray], method: str, weights: bool, most: int | None
) -> Any:
    program = belief.program
    family, targets = program.family, program.data.targets
    sample, f, log_likelihood = at_training_rows(belief, most, "Thin them: to_arviz(draws=100).")

    def by_chain(dimensions: tuple[str, ...], values: Any) -> tuple[tuple[str, ...], np.ndarray]:
        array = np.asarray(values)
        return (*_DRAWS, *dimensions), array.reshape(sample.chains, -1, *array.shape[1:])

    per_row = ("row",) if targets.flat else ("row", "target")
    outputs = user_outputs(program, family.identified(f))
    posterior = {"f": by_chain(("row", "output")[: outputs.ndim - 1], outputs)}
    # A scale that a method chose, rather than sampled, is in `hyperparameters`.
    learned = program.prior.precisions.learned
    if _varies(sample.alpha):
        posterior["prior_scale"] = by_chain(("group",), sample.alpha[:, learned].rsqrt())
    if _varies(sample.beta):
        noise = sample.beta.rsqrt().numpy() * np.array(targets.scale)
        posterior["noise"] = by_chain(per_row[1:], targets.shaped(noise))
    if weights:
        if sample.weights is None:
            raise InputError("The GP limit has no weights to export.")
        for name, value in program.network.unflatten(sample.weights()).items():
            posterior[name] = by_chain(
                tuple(f"{name}_dim_{i}" for i in range(value.ndim - 1)), value
            )

    replicas, observed = (
        family.sample(f, sample.beta[:, None], np.random.default_rng(0)),
        program.data.observed,
    )
    if targets.kind != "class":
        replicas, observed = targets.shaped(targets.restore(replicas)), targets.shaped(observed)
    kind = float if targets.kind == "real" else np.int64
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
        "row": program.data.rows,
        "target": list(targets.names),
        "output": family.output_names(targets),
        "group": [
            n for n, keep in zip(program.prior.precisions.names, learned, strict=True) if keep
        ],
    }
    if targets.kind == "class":
        # ArviZ's plots need numbers, so y holds positions among these.
        positions = np.arange(len(targets.classes))
        groups["constant_data"] = {"class_position": (("class",), positions)}
        coords["class"] = [str(label) for label in targets.classes]
    return _arviz.container(groups, coords, {"inference_library": "pbnn", "method": method})


def user_outputs(program: Program, f: torch.Tensor) -> np.ndarray:
    targets = program.data.targets
    outputs = program.family.user_outputs(f.numpy(), targets)
    return outputs[..., 0] if targets.flat and program.family.width == 1 else outputs


def _varies(precisions: torch.Tensor) -> bool:
    return bool((precisions != precisions[0]).any())
