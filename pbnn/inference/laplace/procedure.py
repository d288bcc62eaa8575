"""The two ways to a mode and its scales: from random weights, and from an earlier fit's."""

from functools import partial

import torch

from pbnn.inference import holdout
from pbnn.inference.laplace import early_stopping, evidence, starts, tuning
from pbnn.inference.laplace.evidence import Start, Updates
from pbnn.inference.laplace.mode import Position
from pbnn.inference.laplace.norms import NO_BOUNDS, NormBounds
from pbnn.inference.laplace.result import (
    FIXED,
    SETTLED,
    STILL_MOVING,
    STOPPED_EARLY,
    STOPPED_SHORT,
    SearchResult,
)
from pbnn.inference.laplace.search import ModeSearch


def search_afresh(search: ModeSearch, index: int, seed: int, is_textbook: bool) -> SearchResult:
    """For the mode numbered `index`. The textbook has none of the guard's parts."""
    model, data, prior = search.model, search.data, search.model.prior.precisions
    generator = torch.Generator().manual_seed(seed)
    weights = model.network.initial(generator, index).to(model.device)
    if not model.learns_scales:
        fixed = Position(weights, prior.value, model.likelihood.parameters.value)
        return _converged(search, fixed, FIXED)
    likelihood = model.likelihood
    has_gaussian_noise = likelihood.gaussian_precision(likelihood.parameters.value) is not None
    is_exact = model.network.is_linear and has_gaussian_noise
    # A generalised linear model's evidence is sound, so stopping early could only stop it short.
    is_plain = model.network.is_linear and model.network.width == len(model.targets.names)
    sample_rows = max(tuning.START_ROWS, tuning.START_ROWS_PER_WEIGHT * model.network.size)
    on_all = partial(search.on, data)
    if is_textbook:
        updates = evidence.maximise(on_all, starts.textbook(search, weights), tuning.ROUNDS)
    elif len(data) > tuning.LONG_TABLE * sample_rows:
        on_sample = partial(search.on, holdout.subsample(data, sample_rows, generator))
        both = starts.guarded(on_sample(), weights)
        begun = evidence.maximise(on_sample, both, tuning.SAMPLE_ROUNDS)
        start = Start(begun.position, begun.bounds)
        updates = evidence.maximise(on_all, [start], tuning.LONG_ROUNDS)
    elif not is_plain and tuning.HOLDOUT.can_split(len(data)):
        return early_stopping.run(search, starts.guarded(search, weights), generator)
    else:
        updates = evidence.maximise(on_all, starts.guarded(search, weights), tuning.ROUNDS)
    result = _converged(search, updates.position, SETTLED if updates.is_settled else STILL_MOVING)
    return result if is_textbook or is_exact else result.capped(search)


def _converged(search: ModeSearch, start: Position, outcome: str) -> SearchResult:
    affordable = max(tuning.MIN_FINAL_ROUNDS, tuning.FINAL_WORK // len(search.data))
    position = search.converge(start, min(tuning.FINAL_ROUNDS, affordable))
    return SearchResult.measured(search, search.gaussian(position), outcome)


def search_again(
    search: ModeSearch,
    position: Position,
    outcome: str,
    is_capped: bool,
    noise_factor: float,
    temperature: float,
) -> SearchResult:
    """After a few new rows, from where a search ended with this outcome and recalibration.

    Scales that early stopping chose stay as they are, and any others follow the rows.
    """
    model = search.model
    position = position._replace(beta=model.likelihood.widened(position.beta, 1 / noise_factor))
    position = Position(*(part.to(model.device) for part in position))
    if outcome in (STOPPED_EARLY, STOPPED_SHORT):
        position = Updates(search, Start(position), stops_early=True, is_near=True).step().position
    elif model.learns_scales:
        bounds = NormBounds.at(model.network, position.weights) if is_capped else NO_BOUNDS
        start = Start(position, bounds)
        position = evidence.maximise(lambda: search, [start], tuning.UPDATE_ROUNDS).position
    if outcome != STOPPED_SHORT:
        position = search.converge(position, tuning.SHORT_FINAL_ROUNDS)
    result = SearchResult.measured(search, search.gaussian(position), outcome)
    return result.capped(search, noise_factor, temperature) if is_capped else result
