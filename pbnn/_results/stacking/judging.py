"""The verdict on a stack: its members' computations by their weights, and its pooled checks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from pbnn._data import TargetEncoder
from pbnn._errors import counted, listing
from pbnn._results import convergence
from pbnn._results.checking import procedure, replicates
from pbnn._results.checking.outcome import Outcome
from pbnn._results.checking.replicates import Simulations
from pbnn._results.diagnostics import Diagnostics
from pbnn._results.parts import Part, class_order, heaviest
from pbnn.models.rows import Rows

MINOR_WEIGHT = 0.1  # members with no more than this between them cannot move the pool far


class Judged(NamedTuple):
    """A member that has some weight."""

    name: str
    weight: float
    computation: Diagnostics
    chains: int

    @property
    def has_failed(self) -> bool:
        return self.computation.verdict == "failed"

    @property
    def weighted_error(self) -> float:
        return float(self.weight * self.computation.details["mcse_share"])

    @property
    def excess_error(self) -> float:
        """If its chains only settled apart, its Monte Carlo variance over what a fit may have."""
        details = self.computation.details
        if not details.get("settled_apart"):
            return 0.0
        needed = convergence.chains_needed(details["disagreement"], details["disagreement_away"])
        return max(1.0, needed / self.chains)


def computation(members: Sequence[Judged]) -> Diagnostics:
    """Members that disagree are no fault: the pool's spread includes that."""
    # The members' Monte Carlo errors are independent, so the pool averages them down.
    is_precise = sum(one.weight**2 * one.excess_error for one in members) < 1
    failed = [one for one in members if one.has_failed and not (is_precise and one.excess_error)]
    share = sum(one.weight for one in failed)
    converged = sum(one.weight for one in members if one.computation.verdict == "converged")
    details = {"weight_converged": converged, "weight_failed": float(share)}
    if errors := [one.weighted_error for one in members if "mcse_share" in one.computation.details]:
        details["mcse_share"] = math.hypot(*errors)
    figures: dict[str, Any] = {
        name: worst(known) if (known := _known(members, name)) else None
        for name, worst in (("max_rhat", max), ("min_ess", min), ("divergences", sum))
    }
    if share > MINOR_WEIGHT:
        worst = max(failed, key=lambda one: one.weight)
        text = (
            f"{counted(len(failed), 'member')} with {share:.0%} of the weight failed. "
            f"Member {worst.name}: {worst.computation.advice} For auto_fit, raise effort."
        )
        return Diagnostics("failed", text, details=details, **figures)
    aside = f" Members that failed have only {share:.0%} of the weight." * bool(failed)
    if excused := [one.name for one in members if one.has_failed and one not in failed]:
        aside += f" Alone, {listing(excused)} would have failed, but only for want of more chains."
    if any(one.computation.details.get("approximate") for one in members):
        aside += " Draws from minibatches are approximate."
    if 1 - converged <= MINOR_WEIGHT and not failed:
        text = f"Members with {converged:.0%} of the weight converged. Go on to use the stack."
        return Diagnostics("converged", text + aside, details=details, **figures)
    text = f"Use the pooled prediction, which averages the members' own errors.{aside}"
    return Diagnostics("usable", text, details=details, **figures)


def _known(members: Sequence[Judged], figure: str) -> list[float]:
    return [value for one in members if (value := getattr(one.computation, figure)) is not None]


def check(parts: Sequence[Part], data: Sequence[Rows]) -> Outcome:
    """Each simulation of a row comes from a member that its weight picks."""
    rng, main = np.random.default_rng(0), heaviest(parts)
    training, networks = main.training, [part.approximation.model.network for part in parts]
    chosen = replicates.chosen_rows(networks, training, rng)
    pool, total = None, 0.0
    for part, rows in zip(parts, data, strict=True):
        own = replicates.simulations(part.approximation, rows.grouped(training)[chosen], rng)
        if part is not main:
            own = _in_units_of(training.targets, part.training.targets, own, training.observed)
        total += part.weight
        pool = own if pool is None else _mixed(pool, own, part.weight / total, rng)
    assert pool is not None
    targets = replicates.by_target(pool, training, data[list(parts).index(main)], chosen)
    outcome = procedure.outcome(targets, main.model, main.approximation, training, rng)
    if not outcome.remedy:
        return outcome
    remedy = f"Mend the heaviest member's model, and fit it anew. {outcome.remedy}"
    return replace(outcome, remedy=remedy)


def _in_units_of(
    wanted: TargetEncoder, own: TargetEncoder, found: Simulations, observed: np.ndarray
) -> Simulations:
    if wanted.has_labels:
        if isinstance(order := class_order(own, wanted), slice):
            return found
        y = np.argsort(order)[found.y.astype(int)] * 1.0
        return Simulations(y, y, found.predicted[..., order])
    least = wanted.standardise(np.nanmin(observed, 0))  # stands in for what a transform rules out
    y, centred = (wanted.standardise(own.restore(one)) for one in (found.y, found.predicted))
    y, centred = (np.where(np.isfinite(one), one, least) for one in (y, centred))
    return Simulations(y, found.restored, centred)


def _mixed(
    pool: Simulations, other: Simulations, share: float, rng: np.random.Generator
) -> Simulations:
    is_other = rng.random((*pool.y.shape[:2], 1)) < share
    pairs = zip(pool, other, strict=True)
    return Simulations(*(np.where(is_other, theirs, own) for own, theirs in pairs))
