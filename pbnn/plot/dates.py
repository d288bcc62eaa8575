"""The dates at which to draw a curve, which an even grid would make jagged with the seasons."""

import math

import numpy as np
import pandas as pd

_DAY, _WEEK = pd.Timedelta(days=1), pd.Timedelta(weeks=1)
_DENSER = 10  # than the grid of a number, since a date's curve turns more often
_POINTS_PER_CYCLE = 7  # that draw it
_MAX_STEP, _MAX_POINTS = 7 * _WEEK, 2_000  # the first draws the year, unless the second binds
_ROUNDING = 1e-3  # of a step; a date comes back from the encoder a microsecond off


def date_grid(seen: pd.Series, low: pd.Timestamp, high: pd.Timestamp, points: int) -> pd.Series:
    """Even steps through the typical date. A cycle that is too fast for them stands still."""
    if low == high:
        return pd.Series([low], name=seen.name)
    span, finest = (high - low).as_unit("us"), _finest_step(seen)
    step = min(span / (_DENSER * points), _MAX_STEP)
    step = max(step, span / _MAX_POINTS, min(finest, span, _DAY))
    for cycle in (_DAY, _WEEK) if finest < _WEEK else (_DAY,):
        if step * _POINTS_PER_CYCLE > cycle:
            step = cycle * math.ceil(step / cycle)
    middle = seen.quantile(0.5, "nearest")  # the median could fall at a time that no row has
    back, on = (int(reach / step + _ROUNDING) for reach in (middle - low, high - middle))
    return pd.Series(middle + step * np.arange(-back, on + 1), name=seen.name)


def held_phase(seen: pd.Series, drawn: pd.Series) -> str:
    """For an axis: the weekday and the time that the drawn dates share, and the seen do not."""
    if not _finest_step(seen) < _WEEK:
        return ""
    seen, drawn = (dates.dropna().dt.round("s") for dates in (seen, drawn))
    parts = [
        f"{drawn.iloc[0]:{form}}"
        for form, phase in (("on %As", "day_of_week"), ("at %H:%M", "time"))
        if getattr(drawn.dt, phase).nunique() == 1 < getattr(seen.dt, phase).nunique()
    ]
    return f" ({' '.join(parts)})" if parts else ""


def _finest_step(seen: pd.Series) -> pd.Timedelta:
    steps = seen.dt.round("ms").drop_duplicates().sort_values().diff().dropna()
    return steps.min() if len(steps) else pd.Timedelta(0)
