"""Running a method on a model and its rows: afresh, or from an earlier fit of most of them."""

import math
from dataclasses import replace

import numpy as np
import torch

from pbnn._data.training import TrainingData
from pbnn._isolation import torch_defaults
from pbnn._progress import Monitor
from pbnn._results.method import Method
from pbnn._results.qualifiers import require_exact_targets, warn_of_repeats
from pbnn._results.result import Result, keeping
from pbnn._results.units import check_units
from pbnn.models.bnn import BNN
from pbnn.models.bound import BoundModel

# An update keeps the choices that its fit made, such as a step size or a drop rate. A fit's age is
# the share by which its table has grown since those were made.
_MAX_AGE = 0.25  # past this they are made afresh
_MIN_GROWTH = 0.025  # the least that an update adds, so that at most ten follow each other
_MAX_RESCALING = 0.1  # a change of the targets' unit that counts as _MAX_AGE: a noise is kept in it


@torch_defaults()
def learn(
    model: BNN,
    training: TrainingData,
    method: Method,
    seed: int,
    device: torch.device,
    monitor: Monitor,
    earlier: tuple[Result, TrainingData] | None = None,
) -> Result:
    """`earlier` is the result and the rows of a fit to update."""
    bound, data = model._bind_afresh(training, device)
    if not method._keeps_weights:  # trained weights already suit the units
        check_units(model, bound, data)
    require_exact_targets(training.targets.names, data)
    warn_of_repeats(model.likelihood, data)
    data = data.grouped(training)
    age = math.inf if earlier is None else _age(*earlier, bound, training)

    def finished(result: Result) -> Result:
        if result.log_evidence is not None:
            change_of_units = float(training.log_jacobian.sum())
            result = replace(result, log_evidence=result.log_evidence + change_of_units)
        if age <= _MAX_AGE:
            result = replace(result, state=result.state | {"age": np.array([age])})
        return result

    with keeping(finished):
        if earlier is None or (age > _MAX_AGE and not method._keeps_weights):
            return finished(method._fit(bound, data, seed, monitor))
        return finished(method._update(bound, data, earlier[0], seed, monitor))


def _age(earlier: Result, before: TrainingData, model: BoundModel, training: TrainingData) -> float:
    """The age after this update. It is infinite if the network's inputs or classes changed."""
    old, new = (
        [
            [(c.name, c.levels, c.flagged, c.gain > 0) for c in one.inputs.used],
            [[(s.name, s.harmonics) for s in c.seasons] for c in one.inputs.used],
            one.network.size,
            one.targets.classes,
            one.targets.kind,
            (one.network.binning.spans if one.network.binning else {}),
        ]
        for one in (earlier.approximation.model, model)
    )
    if old != new:
        return math.inf
    modelled = (one.targets.modelled(before.observed) for one in (before, training))
    slopes = (targets.log_slope(values) for targets, values in modelled)
    with np.errstate(invalid="ignore"):  # at gaps, and at bounds that the transform rules out
        rescaling = np.nan_to_num(np.abs(np.subtract(*slopes))).mean(0).max() / _MAX_RESCALING
    growth = max(_MIN_GROWTH, len(training.rows) / len(before.rows) - 1, _MAX_AGE * rescaling)
    return float(earlier.state.get("age", [0.0])[0]) + growth
