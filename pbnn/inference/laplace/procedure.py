"""The two ways to a mode and its scales: from random weights, and from an earlier fit's."""

from functools import partial

import torch

from pbnn.inference import holdout
from pbnn.inference.laplace import early_stopping, evidence, tuning
from pbnn.inference.laplace.evidence import Tracker
from pbnn.inference.laplace.mode import Position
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
    """For the mode numbered `index`. The textbook has no early stopping and no variance cap."""
    model, data, prior = search.model, search.data, search.model.prior.precisions
    generator = torch.Generator().manual_seed(seed)
    weights = model.network.initial(generator, index).to(model.device)
    if not model.learns_scales:
        start = Position(weights, prior.value, model.likelihood.parameters.value)
        return _converged(search, start, FIXED)
    starts = [
        Position(weights, prior.starting_at(scale), model.likelihood.start(data, noise))
        for scale, noise in tuning.STARTS
    ]
    has_gaussian_noise = model.likelihood.gaussian_precision(starts[0].beta) is not None
    is_exact = model.network.is_linear and has_gaussian_noise
    rounds = tuning.ROUNDS
    sample_rows = max(tuning.START_ROWS, tuning.START_ROWS_PER_WEIGHT * model.network.size)
    if not is_textbook and len(data) > tuning.LONG_TABLE * sample_rows:
        on_sample = partial(search.on, holdout.subsample(data, sample_rows, generator))
        starts = [evidence.maximise(on_sample, starts, tuning.SAMPLE_ROUNDS).position]
        rounds = tuning.LONG_ROUNDS
    elif not (is_textbook or is_exact) and tuning.HOLDOUT.can_split(len(data)):
        return early_stopping.run(search, starts, generator)
    updates = evidence.maximise(partial(search.on, data), starts, rounds)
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
        tracker = Tracker(search, position, stops_early=True, is_near=True)
        position = tracker.step(position.alpha, position.beta, effort=1).position
    elif model.learns_scales:
        position = evidence.maximise(lambda: search, [position], tuning.UPDATE_ROUNDS).position
    if outcome != STOPPED_SHORT:
        position = search.converge(position, tuning.SHORT_FINAL_ROUNDS)
    result = SearchResult.measured(search, search.gaussian(position), outcome)
    return result.capped(search, noise_factor, temperature) if is_capped else result
