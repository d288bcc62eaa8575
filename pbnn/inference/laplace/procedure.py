"""From starting weights to a mode and its scales, with the guard or without."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from pbnn.inference import holdout
from pbnn.inference.laplace import evidence, guard, tuning
from pbnn.inference.laplace.evidence import Point, Tracker, Updates
from pbnn.inference.laplace.guard import Width
from pbnn.inference.laplace.search import ModeSearch
from pbnn.models.rows import Rows

GUARDED, HALTED = "stopped by the guard", "stopped by the guard, short of the mode"
OUTCOMES = ("fixed", "settled", "still moving", GUARDED, HALTED)  # archives hold their positions


class Tuned(NamedTuple):
    point: Point
    outcome: str
    width: Width | None = None


def tune(
    search: ModeSearch,
    search_on: Callable[[Rows], ModeSearch],
    weights: Tensor,
    is_guarded: bool,
    generator: torch.Generator,
) -> Tuned:
    """`search` is on all the rows, and `search_on` makes a fresh one on any."""
    model, data, prior = search.model, search.data, search.model.prior.precisions
    final_rounds = min(tuning.FINAL_ROUNDS, max(6, tuning.FINAL_WORK // len(data)))

    def converged(point: Point, rounds: int = final_rounds) -> Point:
        return point._replace(weights=search.converge(*point, rounds))

    if not model.learns_scales:
        return Tuned(
            converged(Point(weights, prior.value, model.likelihood.parameters.value)), "fixed"
        )
    starts = [
        Point(weights, prior.starting_at(scale), model.likelihood.start(data, noise))
        for scale, noise in tuning.STARTS
    ]
    rounds, enough = tuning.ROUNDS, max(tuning.ENOUGH_ROWS, 10 * model.network.size)
    is_exact = (
        model.network.is_linear and model.likelihood.gaussian_precision(starts[0].beta) is not None
    )
    if is_guarded and len(data) > 3 * enough:  # so long that it cannot be overfitted
        sample = data[holdout.shuffled(len(data), generator)[:enough]]
        starts = [evidence.maximise(partial(search_on, sample), starts, rounds // 2).point]
        rounds //= 6
    elif is_guarded and not is_exact and len(data) >= tuning.MIN_GUARDED_ROWS:
        # All the rows now go the way that the folds went, so that what was judged is what is used.
        choice = guard.choose(search, search_on, starts, generator)
        updates = Updates([search], choice.start, is_guarded=True)
        for _ in range(choice.rounds):
            updates.step()
        if not choice.converges:
            return Tuned(updates.point, HALTED, choice.width)
        return Tuned(converged(updates.point, tuning.GUARDED_FINAL_ROUNDS), GUARDED, choice.width)
    updates = evidence.maximise(partial(search_on, data), starts, rounds)
    width = Width() if is_guarded and not is_exact else None
    return Tuned(
        converged(updates.point), "settled" if updates.is_settled else "still moving", width
    )


def retune(search: ModeSearch, earlier: Tuned) -> Tuned:
    """After a few new rows. Whatever the guard chose stays, and other scales follow the rows."""
    point, is_guarded = earlier.point, earlier.outcome in (GUARDED, HALTED)
    if is_guarded:
        mode = Tracker(search, point, is_guarded, is_near=True).step(*point[1:], effort=1)
        point = point._replace(weights=mode.weights)
    elif search.model.learns_scales:
        point = evidence.maximise(lambda: search, [point], tuning.UPDATE_ROUNDS).point
    if earlier.outcome != HALTED:
        point = point._replace(weights=search.converge(*point, tuning.GUARDED_FINAL_ROUNDS))
    return earlier._replace(point=point)
