"""The checks. Each compares one figure of a target with the range that the fit allows it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from pbnn._results.checking import baselines, tuning
from pbnn._results.checking.replicates import Replicates

CALIBRATION, TOTAL, FAR_TAILS = "calibration", "total per row", "far tails"
ZEROS, AT_BOUNDS, OUT_OF_BOUNDS = "zeros", "at bounds", "out of bounds"
CONSTANT, LINEAR = "against a constant", "against a linear model"

_LEVELS = np.arange(5, 100, 5) / 100  # of the quantiles that a fault may name
_CEILINGS = (1, 100)  # of shares and of percentages


class Finding(NamedTuple):
    """One check's figure, the range that passes, and what to say if it lies outside."""

    check: str
    observed: float
    lower: float
    upper: float
    fault: str

    @property
    def is_ok(self) -> bool:
        return self.lower <= self.observed <= self.upper


def findings(target: Replicates, chance: float, rng: np.random.Generator) -> Iterator[Finding]:
    """Those that apply to it, with the ones that say most about the cause first."""
    z, pit = -float(special.stdtrit(max(1, target.rows - 1), chance / 2)), _pit(target, rng)
    if not target.labels:
        if target.observed.min() >= 0:
            yield from _zeros(target, chance)
        yield from _at_bounds(target, chance)
        if target.observed.min() >= 0:
            yield _out_of_bounds(target, chance)
    yield _class_totals(target, chance) if target.labels else _total(target, z)
    yield _calibration(target, pit, chance)
    yield _far_tails(target, pit, chance)
    yield _against(CONSTANT, target, baselines.constant_errors(target), z)
    if target.x.shape[1] <= tuning.MAX_LINEAR_INPUTS:
        yield _against(LINEAR, target, baselines.linear_errors(target), z)


def _resolution(values: np.ndarray) -> float:
    return tuning.RESOLUTION * float(np.abs(values - np.median(values)).mean())


def _pit(target: Replicates, rng: np.random.Generator) -> np.ndarray:
    """Where each target lies among its simulations, which is uniform if the fit is calibrated.

    Both are blurred alike, which breaks ties and hides rounding. So that the blur adds little
    chance of its own, a target takes several even steps of it: (steps, rows).
    """
    width = target.step if target.labels else max(target.step, 2 * _resolution(target.observed))
    simulated = target.simulated + width * rng.random(target.simulated.shape)
    steps = (np.arange(tuning.BLURS)[:, None] + rng.random(len(target.observed))) / tuning.BLURS
    below = [(simulated < target.observed + width * step).sum(0) + step for step in steps]
    return np.array(below) / (len(simulated) + 1)


def _share_range(expected: float, rows: int, chance: float, size: float) -> tuple[float, float]:
    """The binomial's central interval, or `size` to either side where that is further."""
    below = special.bdtr(np.arange(rows + 1), rows, min(expected, 1.0))
    lower, upper = below.searchsorted([chance / 2, 1 - chance / 2]) / rows
    return max(0.0, min(lower, expected - size)), min(1.0, max(upper, expected + size))


def _percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.095 or share < 0.0005 else f"{share:.1%}"


def _pile(
    check: str, where: str, target: Replicates, is_in: np.ndarray, sims: np.ndarray, chance: float
) -> Finding:
    observed, expected = target.weight @ is_in, target.weight @ sims.mean(0)
    fault = f"{_percent(observed)} of the targets are {where}, but it predicts {_percent(expected)}"
    return Finding(
        check, observed, *_share_range(expected, target.rows, chance, tuning.PILE), fault
    )


def _worst(each: list[Finding]) -> Finding:
    def excess(one: Finding) -> float:
        return abs(2 * one.observed - one.lower - one.upper) / (one.upper - one.lower or 1.0)

    return max(each, key=excess)


def _zeros(target: Replicates, chance: float) -> Iterator[Finding]:
    is_zero = target.observed == 0
    if is_zero.any() or (target.simulated == 0).any():
        rounds_to_zero = np.abs(target.simulated) < (target.step / 2 if is_zero.any() else 1e-300)
        yield _pile(ZEROS, "zero", target, is_zero, rounds_to_zero, chance)


def _at_bounds(target: Replicates, chance: float) -> Iterator[Finding]:
    """Ties at an end of the range, as at a limit of detection or a cap."""
    each = []
    for side, word in ((-1, "least"), (1, "greatest")):
        end = (side * target.observed).max()
        if end and (is_at := side * target.observed == end).sum() > 1:
            reaches = side * target.simulated > end - target.step / 2
            each.append(_pile(AT_BOUNDS, f"at their {word} value", target, is_at, reaches, chance))
    if each:
        yield _worst(each)


def _out_of_bounds(target: Replicates, chance: float) -> Finding:
    ceiling = next((one for one in _CEILINGS if target.observed.max() <= one), math.inf)
    margin = max(target.step / 2, _resolution(target.observed))
    shares = {
        "negative": target.weight @ (target.simulated < -margin).mean(0),
        f"over {ceiling}": target.weight @ (target.simulated > ceiling + margin).mean(0),
    }
    where, expected = max(shares.items(), key=lambda item: item[1])
    fault = f"no target is {where}, but {_percent(expected)} of its predictions are"
    allowed = _share_range(expected, target.rows, chance, tuning.OUT_OF_BOUNDS)
    return Finding(OUT_OF_BOUNDS, 0.0, *allowed, fault)


def _total(target: Replicates, z: float) -> Finding:
    """Chance is the fit's own spread or the residuals', so that one wild row is not beyond it."""
    y, weight = target.observed, target.weight
    low, expected, high = np.quantile(target.simulated @ weight, special.ndtr([-1, 0, 1]))
    residuals = y - target.simulated.mean(0).clip(y.min(), y.max())  # or a wild mean hides all
    error = max((high - low) / 2, target.error_of_mean(residuals))
    mean = weight @ y
    size = min(weight @ np.abs(y), math.sqrt(weight @ (y - mean) ** 2))
    margin = max(z * error, tuning.TOTAL * size)
    # As figures of the whole table, since those of a sample would tell of the rows outside it.
    centre = target.table_mean + expected - mean
    digits = 1 - math.floor(math.log10(margin))
    fault = "the targets average {:,.10g}, but it predicts {:,.10g}".format(
        *np.round([target.table_mean, centre], digits)
    )
    return Finding(TOTAL, target.table_mean, centre - margin, centre + margin, fault)


def _class_totals(target: Replicates, chance: float) -> Finding:
    """The share of the class that is furthest from its prediction."""
    each, shares = [], (target.weight @ target.values, target.weight @ target.means)
    for label, observed, expected in zip(target.labels, *shares, strict=True):
        size = tuning.TOTAL * math.sqrt(observed * (1 - observed))
        allowed = _share_range(expected, target.rows, chance / len(target.labels), size)
        fault = (
            f"{_percent(observed)} of the rows are {label!r}, but it predicts {_percent(expected)}"
        )
        each.append(Finding(TOTAL, observed, *allowed, fault))
    return _worst(each)


def _calibration(target: Replicates, pit: np.ndarray, chance: float) -> Finding:
    """Kolmogorov's distance from uniform, with Dvoretzky, Kiefer and Wolfowitz's bound."""
    order = pit.argsort(axis=None)
    weight = np.tile(target.weight / len(pit), len(pit))[order]
    distance = np.abs(weight.cumsum() - np.outer([0, 1], weight) - pit.ravel()[order]).max()
    limit = max(tuning.CALIBRATION, math.sqrt(math.log(2 / chance) / 2 / target.rows))
    shares = target.weight @ (pit[..., None] < _LEVELS).mean(0)
    worst = np.abs(shares - _LEVELS).argmax()
    fault = f"{shares[worst]:.0%} of the targets lie below their {_LEVELS[worst]:.0%} quantiles"
    if target.labels:
        right = target.values[np.arange(pit.shape[1]), target.means.argmax(1)]
        fault = (
            f"it is {target.weight @ target.means.max(1):.0%} sure of its labels on average, "
            f"but {target.weight @ right:.0%} are right"
        )
    return Finding(CALIBRATION, distance, 0.0, limit, fault)


def _far_tails(target: Replicates, pit: np.ndarray, chance: float) -> Finding:
    is_far = pit > 1 - tuning.FAR if target.labels else np.abs(2 * pit - 1) > 1 - tuning.FAR
    observed, kind = (
        target.weight @ is_far.mean(0),
        "sets of labels" if target.labels else "intervals",
    )
    _, upper = _share_range(tuning.FAR, target.rows, chance, tuning.FAR_EXCESS)
    fault = f"{_percent(observed)} of the targets lie outside their {1 - tuning.FAR:.0%} {kind}"
    return Finding(FAR_TAILS, observed, 0.0, upper, fault)


def _against(check: str, target: Replicates, theirs: np.ndarray, z: float) -> Finding:
    """The ratio of the root mean squared errors, whose chance is paired row by row."""
    weight, own = target.weight, baselines.squared_errors(target, target.means)
    floor = (tuning.RESOLUTION if target.labels else _resolution(target.values)) ** 2
    base, excess = weight @ theirs + floor + 1e-300, weight @ (own - theirs)
    error = target.error_of_mean(own - theirs - excess)
    ratio = math.sqrt(max(0.0, 1 + excess / base))
    limit = max(tuning.ERROR_RATIO, math.sqrt(1 + z * error / base))
    fault = f"its errors are {ratio:.2f} times those of {check.removeprefix('against ')}"
    return Finding(check, ratio, 0.0, limit, fault)
