"""Rows to predict: what is unknown in them, and whether the training rows cover them."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from pbnn import _limits
from pbnn._data import roles
from pbnn._data.columns import Column
from pbnn._data.frames import as_frame, as_row, check_same_order, is_labelled
from pbnn._data.loaders import is_loader, paired
from pbnn._data.outline import Outline
from pbnn._data.training import TrainingData
from pbnn._errors import counted, listing
from pbnn._findings import Finding, report

COMPLETIONS = 64  # of a row with unknown inputs, over which its prediction is averaged
_MAX_NAMED = 6
_OUTSIDE_ADVICE = "Error bars there may be far too narrow. `outside` marks such rows."


@dataclass(frozen=True, eq=False)
class NewRows:
    """A user's rows to predict at, as a fit's encoder reads them."""

    outline: Outline
    features: np.ndarray  # with the training average for whatever is unknown
    values: np.ndarray  # as `InputEncoder.read` gives them
    index: pd.Index
    known: roles.Known = field(default_factory=dict)

    @classmethod
    def read(cls, outline: Outline, X: Any) -> Self:
        X = as_row(X, outline.inputs.names)
        features, values = outline.inputs.read(X, outline.averages_gaps)
        is_pandas = isinstance(X, pd.DataFrame | pd.Series)
        index = X.index if is_pandas else pd.RangeIndex(len(values))
        return cls(outline, features, values, index, outline.inputs.known(X))

    @classmethod
    def of(cls, training: TrainingData) -> Self:
        """A fit's own rows, each indexed by its position in the user's table."""
        return cls.encoded(training, training.features, training.rows, training.known)

    @classmethod
    def encoded(
        cls, outline: Outline, features: np.ndarray, index: Any, known: roles.Known
    ) -> Self:
        return cls(outline, features, outline.inputs.values(features), pd.Index(index), known)

    def __len__(self) -> int:
        return len(self.features)

    def __getitem__(self, rows: Any) -> Self:
        parts = self.features[rows], self.values[rows], self.index[rows]
        return type(self)(self.outline, *parts, roles.at_rows(self.known, rows))

    def __add__(self, other: Self) -> Self:
        features, values = (
            np.concatenate([getattr(one, name) for one in (self, other)])
            for name in ("features", "values")
        )
        known = {role: np.concatenate([own, other.known[role]]) for role, own in self.known.items()}
        return type(self)(self.outline, features, values, pd.RangeIndex(len(values)), known)

    def cells(self) -> dict[str, np.ndarray]:
        """Of a table, the values of each column that is needed, apart from any scaling."""
        inputs = self.outline.inputs
        found = {one.name: self.values[:, at] for at, one in enumerate(inputs.used)}
        return found | {one.name: self.known[one.role][:, 0] for one in inputs.needed if one.role}

    def as_read_by(self, outline: Outline) -> Self:
        """For another fit of the same table. The rows are not read, or warned of, again."""
        inputs = outline.inputs
        if inputs == self.outline.inputs:
            return self if outline is self.outline else replace(self, outline=outline)
        if not inputs.columns:
            return replace(self.read(outline, self.decoded()), index=self.index)
        cells, known = self.cells(), {}
        for column in (one for one in inputs.needed if one.role):
            roles.check_values(column, cells[column.name], self.index)
            known[column.role] = cells[column.name][:, None].copy()
        features = np.hstack([one.features(cells[one.name]) for one in inputs.used])
        values = np.column_stack([cells[one.name] for one in inputs.used])
        return type(self)(outline, features, values, self.index, known)

    def observed(self, y: Any) -> np.ndarray:
        """The targets of these rows, with NaN for gaps."""
        y = as_row(paired(y, None)[1] if is_loader(y) else y, self.outline.targets.names)
        if is_labelled(y):
            check_same_order(self.index, as_frame(y, "y").index, "X and y", "y.loc[X.index]")
        return self.outline.targets.read(y, len(self))

    def decoded(self) -> pd.DataFrame | np.ndarray:
        """With a gap for whatever is unknown."""
        found = self.outline.inputs.decode(self.features, self.index)
        if isinstance(found, pd.DataFrame):
            names = [column.name for column in self.outline.inputs.used]
            found = found.mask(self.unknown[:, pd.Index(names).get_indexer(found.columns)])
        return self.outline.inputs.with_known(found, self.known)

    @cached_property
    def _unseen(self) -> np.ndarray:
        found = np.zeros((len(self), len(self.outline.inputs.used)), bool)
        for at, column in enumerate(self.outline.inputs.used):
            found[:, at] = column.is_unseen(self.values[:, at])
        return found

    @cached_property
    def unknown(self) -> np.ndarray:
        """(rows, columns): an unseen level, or a gap where the fit had too few to learn from."""
        averaged = self.outline.averages_gaps
        return self._unseen | (np.isnan(self.values[:, : len(averaged)]) & averaged)

    @property
    def incomplete(self) -> np.ndarray:
        """For each row, whether it has a gap that is averaged over."""
        return np.asarray((self.unknown & ~self._unseen).any(1))

    def completions(self, rng: np.random.Generator | None = None) -> np.ndarray:
        """(completions, rows, features); just one if nothing is unknown.

        Rows with the same unseen level take the same seen one in its place. With `rng`, all else
        is independent between rows. Without, no row's completions depend on the other rows.
        """
        if not self.unknown.any():
            return self.features[None]
        inputs = self.outline.inputs
        widths, spans = [column.width for column in inputs.used], inputs.spans
        completed = np.repeat(self.features[None], COMPLETIONS, axis=0)
        for row in np.flatnonzero(self.incomplete):
            unknown = self.unknown[row].repeat(widths)
            draws = self.outline.imputer.draws(self.features[row], unknown, COMPLETIONS)
            completed[:, row, unknown] = draws if rng is None else rng.permutation(draws)
        for row, at in np.argwhere(self._unseen):
            column, own = inputs.used[at], np.random.default_rng(int(abs(self.values[row, at])))
            levels = np.resize(own.permutation(np.flatnonzero(column.means)), COMPLETIONS)
            completed[:, row, spans[at]] = column.features(own.permutation(levels).astype(float))
        return completed

    @cached_property
    def _beyond(self) -> tuple[np.ndarray, np.ndarray]:
        """(rows, numeric columns): alone, and in other rows together."""
        # In chunks, since the test makes four copies of its rows.
        parts = _limits.chunks(len(self), 4 * self.values.shape[1]) or [slice(None)]
        alone, together = zip(*map(self._beyond_at, parts), strict=True)
        return np.concatenate(alone), np.concatenate(together)

    def _beyond_at(self, rows: slice) -> tuple[np.ndarray, np.ndarray]:
        coverage, inputs = self.outline.coverage, self.outline.inputs
        values, features = inputs.numeric(self.values[rows], self.features[rows])
        alone = coverage.beyond_range(values)
        for at, column in enumerate(one for one in inputs.used if one.kind != "category"):
            if column.seasons:  # a forecast within the horizon is judged as if at the last date
                last, days = coverage.high[at : at + 1], values[:, at]
                is_forecast = (last < days) & (days <= last + column.horizon)
                features[is_forecast, at] = column.features(last)[0, 0]
                alone[:, at] = (alone[:, at] & ~is_forecast) | column.is_off_season(days)
        is_judged = ~(alone | np.isnan(values)).any(1, keepdims=True)
        return alone, coverage.beyond_together(features) & is_judged

    @property
    def outside(self) -> np.ndarray:
        return np.asarray(np.hstack([*self._beyond, self._unseen]).any(1))

    def warn_of_outside(self) -> None:
        """Unseen levels have had a warning of their own."""
        inputs, (alone, together) = self.outline.inputs, self._beyond
        if not (count := int(np.hstack(self._beyond).any(1).sum())):
            return
        columns = [one for one in inputs.used if one.kind != "category"]
        columns = columns or [Column("X", "number")] * 2
        causes: dict[Any, str] = {}
        for at in np.flatnonzero(alone.any(0)):
            row, name = alone[:, at].argmax(), columns[at].name
            values, _ = inputs.numeric(self.values[[row]], self.features[[row]])
            value = _shown(columns[at], values[:, at])
            causes["alone", at] = f"{name!r}, first in row {self.index[row]} ({value})"
        if together.any():
            causes |= {("together", at): columns[at].name for at in np.flatnonzero(together.any(0))}
            causes["row", 0] = str(self.index[together.any(1).argmax()])
        topic = f"Some rows are outside what the fit saw. {_OUTSIDE_ADVICE}"
        report(Finding(topic, count, _outside_message, causes))


def _outside_message(found: Finding) -> str:
    causes, names, rows = (
        [text for key, text in sorted(found.examples.items()) if key[0] == kind]
        for kind in ("alone", "together", "row")
    )
    if len(causes) > _MAX_NAMED:
        causes[_MAX_NAMED:] = [f"{len(causes) - _MAX_NAMED} more columns"]
    if names:
        causes.append(f"the combination of {listing(names, _MAX_NAMED)}, first in row {rows[0]}")
    count = counted(found.count, "row")
    return f"{count} outside what the fit saw: {'; '.join(causes)}. {_OUTSIDE_ADVICE}"


def _shown(column: Column, value: np.ndarray) -> str:
    if column.kind != "date":
        return f"{value[0]:g}"
    date = np.datetime64(int(value[0]), "D")
    unseen = [season.name for season in column.seasons if season.is_unseen(value)[0]]
    return f"{date}, at a time of the {unseen[0]} that no row had" if unseen else str(date)
