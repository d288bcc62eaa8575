"""The cycles that a column of dates can show, and the waves through which they enter a network."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np


class _Cycle(NamedTuple):
    """A period of the calendar."""

    days: float
    max_harmonics: int  # hidden units make sharper shapes out of these
    horizon: float  # a forecast's reach, as a share of the dates' span


# Two years reach across a third. Without the year, what a later month brings is not known.
CYCLES = {"year": _Cycle(365.2425, 6, 0.6), "week": _Cycle(7, 3, 0.3), "day": _Cycle(1, 4, 0.3)}
_MAX_HORIZON = 731.0  # in days. However long its past, a trend is not known for longer.

_MIN_CYCLES = 1.5  # only what comes round again can be told from a trend
_STRAY = 0.05  # of the dates at each end, which the span does not depend on
_MIN_NEW_VARIANCE = 0.1  # that a harmonic adds in some direction. Even phases give 0.5.
_DATES_PER_WAVE, _MAX_DATES = 3, 5_000
_SAME_PHASE = 1e-3  # a variance on the unit circle: an hour of a week, or two days of a year
_RECURS = 0.1  # a variance in periods. A value that comes in two successive ones has 0.25.
# A hole in the phases is over this share of the period, as a weekend is and a quarter is not,
_MIN_HOLE, _HOLE_CHANCE = 0.26, 0.005  # and chance would leave it this seldom.
_HOLE_MARGIN = 0.06  # at each end, which still counts as seen: an hour and a half of a day
_TRIES = 100  # to leave a hole, each of which succeeds at least once in nine times


@dataclass(frozen=True)
class Season:
    """Its waves are each harmonic's cosine and sine, whose variances add to one.

    Their sizes fall as 1/k, so that independent weights give a Brownian function of the phase.
    A season with no harmonic only tells which phases were seen.
    """

    name: str
    harmonics: int
    holes: tuple[tuple[float, float], ...] = ()  # each one's start and length, in periods

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        return cls(stored["name"], stored["harmonics"], tuple(map(tuple, stored["holes"])))

    @property
    def period(self) -> float:
        return CYCLES[self.name].days

    @property
    def width(self) -> int:
        return 2 * self.harmonics

    def waves(self, days: np.ndarray) -> np.ndarray:
        """A gap takes their average over the period, which is zero."""
        orders = np.arange(1, self.harmonics + 1)
        sizes = 1 / orders / np.linalg.norm(1 / orders)
        found = sizes[:, None] * _circle(days[:, None], self.period / orders)
        return np.nan_to_num(found.reshape(len(days), self.width))

    def is_unseen(self, days: np.ndarray) -> np.ndarray:
        starts, lengths = np.reshape(self.holes, (-1, 2)).T
        return np.asarray(((days[:, None] / self.period - starts) % 1 < lengths).any(1))


def find_seasons(
    days: np.ndarray, others: Sequence[np.ndarray]
) -> tuple[tuple[Season, ...], float]:
    """Those that the dates show, and for how many days past the last one they carry a forecast.

    `others` has the values of the table's columns of numbers and labels.
    """
    dates = np.unique(days[~np.isnan(days)])
    span = float(np.ptp(np.quantile(dates, [_STRAY, 1 - _STRAY]))) / (1 - 2 * _STRAY)
    counts = _harmonics(dates, span)
    if "week" in counts:  # whose waves would read another hour as a part of the next day
        counts.setdefault("day", 0)
    horizon = min(span * max((CYCLES[name].horizon for name in counts), default=0), _MAX_HORIZON)
    rows = _some(np.flatnonzero(~np.isnan(days)))
    for name in counts:
        if any(_tells_phase(other[rows], days[rows], CYCLES[name].days) for other in others):
            counts[name] = 0  # or the two columns would share one effect
    seasons = (Season(name, counts[name], _holes(dates, name)) for name in CYCLES if name in counts)
    return tuple(seasons), float(f"{horizon:.3g}")  # rounded, to give no date away


def in_season(days: np.ndarray, seasons: Sequence[Season], rng: np.random.Generator) -> np.ndarray:
    """Made-up dates, with those that fell in a hole moved to some phase that was seen."""
    if np.isnan(days).all():
        return days
    low, high, days = days.min(), days.max(), days.copy()
    for season in [one for one in seasons if one.holes] * _TRIES:
        is_unseen = season.is_unseen(days)
        days[is_unseen] += season.period * rng.uniform(-0.5, 0.5, is_unseen.sum())
        days = days.clip(low, high)
    return days


def _circle(days: np.ndarray, wavelength: float | np.ndarray) -> np.ndarray:
    angles = 2 * np.pi * days / wavelength
    return np.stack([np.cos(angles), np.sin(angles)], axis=-1)


def _some(values: np.ndarray) -> np.ndarray:
    """At random, since a stride could keep step with a cycle."""
    return np.random.default_rng(0).permutation(values)[:_MAX_DATES]


def _harmonics(dates: np.ndarray, span: float) -> dict[str, int]:
    """How many each cycle gets, the lowest first. It stops at one that the dates cannot show.

    Such a one is shorter than two of their steps, or on these dates is little but a constant, the
    trend, or waves that are already in.
    """
    step = np.diff(dates).min(initial=np.inf) * (1 - 1e-6)  # less any rounding
    dates = _some(dates)
    basis = np.column_stack([np.ones(len(dates)), (dates - dates.mean()) / (span or 1.0)])
    counts: dict[str, int] = {}
    for order in range(1, 1 + max(cycle.max_harmonics for cycle in CYCLES.values())):
        for name, cycle in CYCLES.items():
            is_next = counts.get(name, 0) + 1 == order <= cycle.max_harmonics
            is_shown = span >= _MIN_CYCLES * cycle.days and cycle.days / order >= 2 * step
            has_room = 2 * (sum(counts.values()) + 1) * _DATES_PER_WAVE <= len(dates)
            if is_next and is_shown and has_room:
                pair = _circle(dates, cycle.days / order)
                new = pair - basis @ np.linalg.lstsq(basis, pair, rcond=1e-6)[0]
                if np.linalg.norm(new, 2) ** 2 >= _MIN_NEW_VARIANCE * len(dates):
                    counts[name], basis = order, np.hstack([basis, pair])
    return counts


def _tells_phase(values: np.ndarray, days: np.ndarray, period: float) -> bool:
    """Whether each of a column's values is one phase that comes round again, as a weekday is."""
    is_known = ~np.isnan(values)
    (found, codes), days = np.unique(values[is_known], return_inverse=True), days[is_known]
    if not 1 < len(found) <= len(np.unique(days)) / 2 or is_known.mean() < 0.5:
        return False
    across, up, time = (
        np.square(one - (np.bincount(codes, one) / np.bincount(codes))[codes]).mean()
        for one in (*_circle(days, period).T, days / period)
    )
    return bool(across + up < _SAME_PHASE and time > _RECURS)


def _holes(dates: np.ndarray, name: str) -> tuple[tuple[float, float], ...]:
    phases = np.sort(dates / CYCLES[name].days % 1)
    lengths = np.diff(phases, append=phases[0] + 1)
    chances = len(dates) * (1 - lengths) ** (len(dates) - 1)
    is_hole = (lengths > _MIN_HOLE) & (chances < _HOLE_CHANCE)
    inner = np.column_stack([phases + _HOLE_MARGIN, lengths - 2 * _HOLE_MARGIN])[is_hole]
    return tuple((start, length) for start, length in inner.round(2).tolist())
