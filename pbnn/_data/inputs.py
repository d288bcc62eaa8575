"""The saved encoder from a user's inputs to the network's features."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from pbnn import _limits
from pbnn._data import roles, summaries
from pbnn._data.columns import Column, describe
from pbnn._data.frames import as_array, as_frame, dimensions, is_labelled
from pbnn._data.groups import GroupColumn, renewed
from pbnn._data.loaders import inputs_of
from pbnn._data.names import find_columns
from pbnn._data.seasons import find_seasons
from pbnn._errors import InputError, counted, listing

Scaling = bool | Literal["robust"]


@dataclass(frozen=True)
class InputEncoder:
    """Encodes a table column by column, or an array such as images (`columns` empty) whole."""

    shape: tuple[int, ...]  # of one encoded row
    columns: tuple[Column, ...] = ()
    by_name: bool = False
    centre: float = 0.0
    gain: float = 1.0

    @classmethod
    def learn(
        cls,
        inputs: pd.DataFrame | np.ndarray,
        by_name: bool,
        scaling: Scaling,
        weights: np.ndarray | None,
        named: Mapping[str, Column],
        with_seasons: bool = False,
    ) -> Self:
        """`named` has the columns that the model names: those with a role, and the groups."""
        if isinstance(inputs, np.ndarray):
            return cls._of_array(inputs, scaling, weights)
        _check_size(len(inputs), inputs.shape[1])
        columns, cells = [], {}
        for name, raw in inputs.items():
            if name in named:
                columns.append(named[name])
                continue
            column, typed = describe(raw, bool(scaling))
            if column.kind != "unused":
                values = column.read(typed)
                column = replace(column, flagged=bool(np.isnan(values).any()))
                column = column.averaged(values, weights, scaling == "robust")
                cells[column] = values
            columns.append(column)
        others = [values for column, values in cells.items() if column.kind != "date"]
        for at, column in enumerate(columns):
            if with_seasons and column.kind == "date":
                seasons, horizon = find_seasons(cells[column], others)
                columns[at] = replace(column, seasons=seasons, horizon=horizon)
        if not cells:
            kinds = dict.fromkeys(f"the {one.role or 'groups'}" for one in named.values())
            but = f" but {' and '.join(kinds)}" if kinds else ""
            remedy = " For an intercept alone, add a constant column." * bool(named)
            raise InputError(
                f"X has no usable column{but}: each one is empty or an identifier.{remedy}"
            )
        return cls((sum(column.width for column in columns),), tuple(columns), by_name)

    @classmethod
    def _of_array(cls, array: np.ndarray, scaling: Scaling, weights: np.ndarray | None) -> Self:
        if scaling == "robust":
            raise InputError(
                f'standardize="robust" is for a table, and X has shape {array.shape}. Use True.'
            )
        if not scaling:
            return cls(array.shape[1:])
        values = array.ravel()
        weights = None if weights is None else weights.repeat(array[0].size)
        centre, deviation = summaries.mean(values, weights), summaries.spread(values, weights)
        return cls(array.shape[1:], centre=centre, gain=1 / (deviation or 1.0))

    def relearnt(
        self, features: np.ndarray, rows: np.ndarray, scaling: Scaling, weights: np.ndarray | None
    ) -> tuple[Self, np.ndarray]:
        """The encoder with its averages taken from `rows` alone, and all the features under it."""
        if not self.columns:
            values = features / self.gain + self.centre
            encoder = self._of_array(values[rows], scaling, weights)
            return encoder, encoder.encode(values)
        refitted, blocks = {}, []
        for column, span in zip(self.used, self.spans, strict=True):
            if isinstance(column, GroupColumn):  # a level that none of the rows has is a new one
                codes = features[:, span]
                blocks.append(np.where(np.isin(codes, codes[rows]), codes, renewed(codes)))
                continue
            values = column.values(features[:, span])
            refitted[column.name] = column.averaged(values[rows], weights, scaling == "robust")
            blocks.append(refitted[column.name].features(values))
        columns = tuple(refitted.get(column.name, column) for column in self.columns)
        return replace(self, columns=columns), np.hstack(blocks)

    @cached_property
    def used(self) -> list[Column]:
        """The columns that give features, with the groups last."""
        inputs = (one for one in self.columns if one.width and not isinstance(one, GroupColumn))
        return [*inputs, *self.groups]

    @cached_property
    def groups(self) -> list[GroupColumn]:
        return [column for column in self.columns if isinstance(column, GroupColumn)]

    @property
    def finest_group(self) -> int | None:
        """The feature of the group column that has the most levels."""
        counts = [column.count for column in self.groups]
        return self.shape[0] - len(counts) + int(np.argmax(counts)) if counts else None

    def without_groups(self, features: Any) -> Any:
        return features[..., : -len(self.groups)] if self.groups else features

    def encode_training(self, X: Any) -> np.ndarray:
        features = self.encode(X)
        for at, column in enumerate(self.groups, -len(self.groups)):
            features[:, at] = column.numbered(features[:, at])
        return features

    def with_labels(self, X: pd.DataFrame | None) -> Self:
        """A stored encoder, with its groups' labels again from the table that it was made of."""
        if X is None or not self.groups:
            return self
        shown = {column.name: column.shown(X[column.name]) for column in self.groups}
        return replace(self, columns=tuple(shown.get(one.name, one) for one in self.columns))

    @cached_property
    def needed(self) -> list[Column]:
        """The columns that new rows must have: those that are used, and those with a role."""
        return [column for column in self.columns if column.width or column.role]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.needed]

    @cached_property
    def spans(self) -> list[slice]:
        """Where each used column's features lie."""
        ends = np.cumsum([column.width for column in self.used]).tolist()
        return [slice(end - column.width, end) for column, end in zip(self.used, ends, strict=True)]

    def encode(self, X: Any) -> np.ndarray:
        return self.read(X, None)[0]

    def read(self, X: Any, averaged: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """The features, and each used column's values: for an array, each row's extremes.

        A caller that will average over what is unknown says in which columns that includes gaps.
        """
        return self._read(inputs_of(X, self.tensors), averaged)

    def known(self, X: Any) -> roles.Known:
        """The values of the columns that have a role."""
        if not any(column.role for column in self.columns):
            return {}
        X = inputs_of(X, self.tensors)
        cells = self._cells(as_frame(X, "X"), is_labelled(X))
        return {one.role: roles.read(one, cells[one.name]) for one in self.needed if one.role}

    def _cells(self, frame: pd.DataFrame, has_names: bool) -> dict[str, pd.Series]:
        places = zip(self.names, self.positions(frame, has_names), strict=True)
        return {name: frame.iloc[:, at].rename(name) for name, at in places}

    @property
    def tensors(self) -> int:
        """That make up a row's inputs."""
        return 1

    def reals(self, features: np.ndarray) -> np.ndarray:
        return np.asarray(self.without_groups(features))

    def _read(self, X: Any, averaged: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        if not self.columns:
            array = as_block(X)
            if array.shape[1:] != self.shape:
                raise InputError(
                    f"Each row of X has shape {array.shape[1:]}, but had {self.shape} at the fit."
                )
            features = (array - self.centre) * self.gain
            return features, self.values(features)
        frame = as_frame(X, "X")
        cells = self._cells(frame, is_labelled(X))
        _check_size(len(frame), self.shape[0])
        features = np.empty((len(frame), self.shape[0]))
        values = np.empty((len(self.used), len(frame)))
        for index, column in enumerate(self.used):
            values[index] = column.read_with_gaps(
                cells[column.name], None if averaged is None else averaged[index]
            )
            features[:, self.spans[index]] = column.features(values[index])
        return features, values.T

    def values(self, features: np.ndarray) -> np.ndarray:
        if not self.columns:
            rows = features.reshape(len(features), -1)
            return np.column_stack([rows.min(1), rows.max(1)]) / self.gain + self.centre
        pairs = zip(self.used, self.spans, strict=True)
        return np.stack([column.values(features[:, span]) for column, span in pairs]).T

    def numeric(self, values: np.ndarray, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values and the features of the columns that hold numbers or dates."""
        if not self.columns:
            return values, values[:, :0]
        kept = np.flatnonzero([column.kind != "category" for column in self.used])
        return values[:, kept], features[:, np.array([span.start for span in self.spans])[kept]]

    def decode(self, features: np.ndarray, index: pd.Index) -> pd.DataFrame | np.ndarray:
        """The inverse of `encode`, for the columns that are used."""
        if not self.columns:
            return features / self.gain + self.centre
        pairs = zip(self.used, self.spans, strict=True)
        cells = {one.name: one.decode(features[:, span]) for one, span in pairs}
        frame = pd.DataFrame({name: cells[name] for name in self.names if name in cells}, index)
        if self.groups:
            frame.attrs["groups"] = [column.name for column in self.groups]
        frame.attrs["by_name"] = self.by_name
        frame.attrs["units"] = {one.name: one.unit for one in self.needed if one.unit}
        if zones := {one.name: one.zone for one in self.used if one.zone}:
            frame.attrs["zones"] = zones
        return frame

    def with_known(self, decoded: Any, known: roles.Known) -> Any:
        """What `decode` gave, with each column that has a role in its place."""
        for at, column in enumerate(self.needed):
            if column.role:
                decoded.insert(at, column.name, known[column.role][:, 0].copy())
                decoded.attrs.setdefault("roles", {})[column.role] = column.name
        return decoded

    def matches_by_name(self, frame: pd.DataFrame, has_names: bool) -> bool:
        return has_names and (self.by_name or set(self.names) <= set(frame.columns))

    def positions(self, frame: pd.DataFrame, has_names: bool) -> list[int]:
        if self.matches_by_name(frame, has_names):
            return find_columns(self.names, list(frame.columns))
        if frame.shape[1] != len(self.columns):
            raise InputError(
                f"X has {counted(frame.shape[1], 'column')}, but the fit had {len(self.columns)}: "
                f"{listing(column.name for column in self.columns)}."
            )
        return [at for at, column in enumerate(self.columns) if column.width or column.role]

    def to_dict(self) -> dict[str, Any]:
        hidden = {column.name: column.hidden() for column in self.groups}
        return asdict(replace(self, columns=tuple(hidden.get(c.name, c) for c in self.columns)))

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        columns = tuple(
            (GroupColumn if "is_hidden" in one else Column).from_dict(one)
            for one in stored["columns"]
        )
        return cls(**{**stored, "shape": tuple(stored["shape"]), "columns": columns})


def as_inputs(X: Any) -> pd.DataFrame | np.ndarray:
    """A frame, or for rows with more than one dimension an array."""
    return as_block(X) if dimensions(X, "X") > 2 else as_frame(X, "X")


def take_rows(data: Any, rows: np.ndarray) -> Any:
    return data.iloc[rows] if isinstance(data, pd.DataFrame) else data[rows]


def as_block(X: Any) -> np.ndarray:
    array = as_array(X, "X")
    if array.dtype.kind not in "biuf":
        raise InputError(f"X with {array.ndim} dimensions must hold numbers, not {array.dtype}.")
    if array.size == 0:
        raise InputError(f"X has no rows or no values: its shape is {array.shape}.")
    _check_cells(len(array), math.prod(array.shape[1:]))
    if not (finite := np.isfinite(array)).all():
        row = np.unravel_index(finite.argmin(), finite.shape)[0]
        raise InputError(f"X, row {row}: a value is NaN or infinite.")
    return array.astype(float)


def _check_size(rows: int, features: int) -> None:
    if features > _limits.FEATURES:
        raise InputError(
            f"X gives the network {features:,} inputs, and the limit is {_limits.FEATURES:,}. "
            "Drop columns, group rare levels, or reduce the table first (for example by PCA)."
        )
    _check_cells(rows, features)


def _check_cells(rows: int, features: int) -> None:
    if rows * features > _limits.CELLS:
        raise InputError(
            f"{rows:,} rows of {features:,} inputs are more than the limit of {_limits.CELLS:,} "
            "values. Fit on a sample of the rows, or predict them in parts."
        )
