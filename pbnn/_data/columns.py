"""How one input column becomes the network's features."""

import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api import types

from pbnn import _limits
from pbnn._data import summaries
from pbnn._data.frames import (
    as_days,
    as_numbers,
    as_text,
    as_written,
    is_plain_number,
    unit_of,
    zone_of,
)
from pbnn._data.names import label_text, match_labels
from pbnn._data.reading import units
from pbnn._data.reading.spellings import GAPS
from pbnn._data.seasons import Season
from pbnn._errors import InputError, counted, warn
from pbnn._findings import Finding, report

_MAX_IQRS = 3.0  # from the median, past which a column is squashed: 4 sd, if it is Gaussian
_MIN_GAPS = 10  # in a column, for the network to learn what one means


@dataclass(frozen=True)
class Column:
    """Features are (value − centre) × gain, or one indicator a level less the level's share.

    Under robust scaling, a column with far values goes on through asinh, times `squash`.
    A date's own feature, its trend, is followed by the waves of its seasons.
    A gap takes the training mean, and raises a flag if the training rows had gaps too.
    """

    name: str
    kind: Literal["number", "date", "category", "unused"]
    levels: tuple[str, ...] = ()
    means: tuple[float, ...] = ()
    centred: bool = True
    gain: float = 1.0
    flagged: bool = False
    squash: float = 0.0
    has_few_gaps: bool = False
    unit: str = ""  # of a number, if its cells had one
    role: str = ""  # as `roles.py` lists them; a column that has one gives no features
    zone: str = ""  # of a date, on whose clock its values are, if its cells had one
    seasons: tuple[Season, ...] = ()
    horizon: float = 0.0  # the days past the training rows that a date may lie, as a forecast

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Column":
        seasons = tuple(map(Season.from_dict, stored.get("seasons", ())))
        lists: dict[str, Any] = {name: tuple(stored[name]) for name in ("levels", "means")}
        return cls(**{**stored, **lists, "seasons": seasons})

    @property
    def width(self) -> int:
        return len(self.means) + sum(season.width for season in self.seasons) + self.flagged

    def season_spans(self, span: slice) -> dict[Season, slice]:
        """Where the waves of each season that has any lie, if the column's features lie there."""
        found, start = {}, span.start + 1
        for season in (one for one in self.seasons if one.width):
            found[season] = slice(start, start := start + season.width)
        return found

    def read(self, column: pd.Series, outcome: str = "counted as unknown") -> np.ndarray:
        """One float a row, NaN for a gap: the number, the day, or the level's position.

        Each level that the fit never saw has a negative number of its own.
        """
        if self.kind == "number":
            return as_numbers(column, self.unit)
        if self.kind == "date":
            if not self.zone and any(one.name == "day" for one in self.seasons) and zone_of(column):
                warn(
                    f"Column {self.name!r} has a time zone, but had none at the fit, so it is read "
                    "in UTC. If the fit's dates were local, give these without their zone too."
                )
            return as_days(column, self.zone)
        codes, found = pd.factorize(as_text(column).labels(verbatim=True))
        positions = level_positions(found, self.levels)
        if (positions < 0).any() and (written := as_written(column)) is not column:
            first_rows = np.unique(codes, return_index=True)[1][-len(found) :]
            as_in_file = level_positions(written.iloc[first_rows].tolist(), self.levels)
            positions = np.where(positions < 0, as_in_file, positions)
        if unseen := [label for label, at in zip(found, positions, strict=False) if at < 0]:
            positions[positions < 0] = [-1 - zlib.crc32(ascii(one).encode()) for one in unseen]
            self._report_unseen(unseen, int((positions[codes] < 0).sum()), outcome)
        return positions[codes]

    def _report_unseen(self, labels: list[str], rows: int, outcome: str) -> None:
        def message(found: Finding) -> str:
            return (
                f"Column {self.name!r}: {counted(found.count, 'row')} with a level that the fit "
                f"never saw ({found.listing(3)}), {outcome}."
            )

        topic = f"Column {self.name!r} has levels that the fit never saw, {outcome}."
        report(Finding(topic, rows, message, dict.fromkeys(labels)))

    def _report_gaps(self, gaps: int, outcome: str) -> None:
        def message(found: Finding) -> str:
            return f"Column {self.name!r}: {counted(found.count, 'missing value')}, {outcome}."

        report(Finding(f"Column {self.name!r} has missing values, {outcome}.", gaps, message))

    def read_with_gaps(self, column: pd.Series, averages: bool | None) -> np.ndarray:
        """`averages` is whether the caller will average over gaps; None if not over new levels."""
        unseen = "counted as unknown" if averages is None else "taken as any of the others"
        values = self.read(column, unseen)
        if gaps := int(np.isnan(values).sum()):
            outcome = "filled with the training average (the fit had none to learn from)"
            if averages:
                outcome = "so the prediction averages over the values that could stand there"
            elif self.flagged:
                outcome = "filled with the training average (flagged to the network)"
            self._report_gaps(gaps, outcome)
        return values

    def is_unseen(self, values: np.ndarray) -> np.ndarray:
        """A fold of a table knows all its levels, but may have no row of some."""
        if self.kind != "category":
            return np.zeros(len(values), bool)
        return (values < 0) | np.isin(values, np.flatnonzero(np.equal(self.means, 0)))

    def is_off_season(self, values: np.ndarray) -> np.ndarray:
        """At a time of the year, the week or the day that the training rows never had."""
        return np.asarray(np.any([season.is_unseen(values) for season in self.seasons], 0))

    def slope(self, features: np.ndarray) -> np.ndarray:
        """Of a number's feature, against the number."""
        bend = self.squash / np.cosh(features / self.squash) if self.squash else 1.0
        return self.gain * bend * np.ones_like(features)

    def features(self, values: np.ndarray) -> np.ndarray:
        unknown = np.isnan(values)
        if self.kind == "category":
            unknown |= values < 0
            block = (values[:, None] == np.arange(len(self.levels))).astype(float)
        else:
            block = values[:, None].copy()
        block[unknown] = self.means
        block = (block - np.multiply(self.means, self.centred)) * self.gain
        block = np.arcsinh(block) * self.squash if self.squash else block
        others = [season.waves(values) for season in self.seasons] + [unknown] * self.flagged
        return np.column_stack([block, *others]) if others else block

    def averaged(self, values: np.ndarray, weights: np.ndarray | None, robust: bool) -> "Column":
        """With the means and the gain of these training values."""
        has_few_gaps = bool(np.isnan(values).sum() < _MIN_GAPS)
        return replace(self._scaled(values, weights, robust), has_few_gaps=has_few_gaps)

    def _scaled(self, values: np.ndarray, weights: np.ndarray | None, robust: bool) -> "Column":
        is_known = ~np.isnan(values)
        known, weights = values[is_known], None if weights is None else weights[is_known]
        if len(known) == 0:
            return self
        if self.kind == "category":
            counts = np.bincount(known.astype(int), weights, len(self.levels))
            return replace(self, means=tuple((counts / counts.sum()).tolist()))
        deviation = summaries.spread(known, weights)
        if robust and deviation and (squashed := self._squashed(known, weights)):
            return squashed
        # A column that was constant gets no gain: the fit learnt nothing about other values.
        gain = 1.0 if not self.centred else 1 / deviation if deviation else 0.0
        return replace(self, means=(summaries.mean(known, weights),), gain=gain, squash=0.0)

    def _squashed(self, known: np.ndarray, weights: np.ndarray | None) -> "Column | None":
        lower, median, upper = (summaries.quantile(known, q, weights) for q in (0.25, 0.5, 0.75))
        distances = np.abs(known - median)
        others = None if weights is None else weights[distances > 0]
        width = upper - lower or summaries.quantile(distances[distances > 0], 0.5, others)
        if distances.max() <= _MAX_IQRS * width:
            return None
        squash = 1 / summaries.spread(np.arcsinh((known - median) / width), weights)
        return replace(self, means=(median,), gain=1 / width, squash=squash)

    def values(self, features: np.ndarray) -> np.ndarray:
        """The inverse of `features`."""
        block = features[:, : len(self.means)]
        block = np.sinh(block / self.squash) if self.squash else block
        block = block / (self.gain or 1.0) + np.multiply(self.means, self.centred)
        values = block.argmax(axis=1) if self.kind == "category" else block[:, 0]
        return np.where(features[:, -1] > 0, np.nan, values) if self.flagged else values

    def decode(self, features: np.ndarray) -> Any:
        return self.typed(self.values(features))

    def typed(self, values: np.ndarray) -> Any:
        """As numbers, dates, or a categorical."""
        if self.kind == "category":
            return pd.Categorical.from_codes(np.nan_to_num(values, nan=-1).astype(int), self.levels)
        return (
            (values * 86_400e6).round().astype("datetime64[us]") if self.kind == "date" else values
        )


def level_positions(labels: Sequence[Any], levels: Sequence[Any]) -> np.ndarray:
    """Each label's position, NaN if it spells a gap, or else -1; and a last NaN, for code -1."""
    matches = zip(map(label_text, labels), match_labels(labels, levels), strict=True)
    found = [np.nan if at < 0 and text.casefold() in GAPS else at for text, at in matches]
    if -1 in found:  # a reader may have made 8:00 a duration, or 1.50 kg a number
        meanings = {units.meaning(label_text(level)): at for at, level in enumerate(levels)}
        meanings.pop(None, None)
        found = [
            meanings.get(units.meaning(label_text(label)), -1) if at == -1 else at
            for label, at in zip(labels, found, strict=True)
        ]
    return np.array([*found, np.nan])


def describe(column: pd.Series, standardize: bool) -> tuple[Column, pd.Series]:
    """A training column's encoding, but for its averages, and the column with its type."""
    name, raw = str(column.name), column
    is_declared = isinstance(column.dtype, pd.CategoricalDtype) or types.is_bool_dtype(column)
    if not (is_declared or is_plain_number(column) or _is_time(column)):
        column = as_text(column).interpret()
    if column.isna().all():
        warn(f"Column {name!r} is left out: all {counted(len(column), 'value')} are missing.")
        return Column(name, "unused"), column
    if is_plain_number(column) or types.is_timedelta64_dtype(column):
        return Column(name, "number", centred=standardize, unit=unit_of(raw)), column
    if _is_time(column):
        return Column(name, "date", zone=zone_of(raw)), column  # raw days would swamp any network
    return _categorical(name, column, is_declared, standardize), column


def _is_time(column: pd.Series) -> bool:
    return column.dtype.kind in "Mm" or isinstance(column.dtype, pd.PeriodDtype)


def labels_of(column: pd.Series) -> pd.Series:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return column.astype(object).map(label_text, na_action="ignore")
    return as_text(column).labels()


def _categorical(name: str, column: pd.Series, is_declared: bool, standardize: bool) -> Column:
    counts = labels_of(column).value_counts().sort_index()
    rows = int(counts.sum())
    is_identifier = len(counts) > max(20, rows / 2) or len(counts) == rows >= 8
    if is_identifier and not is_declared:
        warn(
            f"Column {name!r} is left out: with {len(counts):,} different values in "
            f"{counted(rows, 'row')}, it looks like an identifier."
        )
        return Column(name, "unused")
    if len(counts) > _limits.LEVELS:
        raise InputError(
            f"Column {name!r} has {len(counts):,} levels, and the limit is {_limits.LEVELS:,}. "
            "Give it a random effect (random_effects, --random-effect), group the rare ones, or "
            "leave it out (--ignore)."
        )
    return Column(name, "category", tuple(counts.index), centred=standardize)
