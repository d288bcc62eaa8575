"""The saved encoder from a user's targets to the likelihood's values, and back."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from types import MappingProxyType
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from pbnn._data import summaries
from pbnn._data.columns import level_positions
from pbnn._data.frames import as_frame, as_written, check_unit, unit_of
from pbnn._data.names import find_columns, match_names
from pbnn._data.qualifiers import Qualifiers
from pbnn._data.roles import Roles
from pbnn._data.target_values import (
    TargetKind,
    classes_of,
    no_and_yes,
    ordered_classes,
    refuse,
    typed_targets,
)
from pbnn._data.transforms import Power, library
from pbnn._errors import InputError, counted, listing

_STORED_AS = {"binary_labels": "answers", "offsets": "log_rate"}  # in archives
# A ceiling is this far above the largest rate, and then rounded up to a power of the step, so that
# a stored fit gives no row's value away.
_CEILING_MARGIN, _CEILING_STEP = 1.5, 2**0.5


class TargetSettings(NamedTuple):
    """How a model wants its targets."""

    kind: TargetKind
    standardize: bool = False
    transform: str | None = None
    has_outliers: bool = False  # wild values are expected, and so have no say in the scale
    if_wild: str = "If a target is right, use StudentT() or a transform."  # where they are not
    is_ordered: bool = False
    order: Sequence[Any] | None = None
    is_cellwise: bool = True  # a row can count with only some of its targets
    takes_binaries: bool = False
    # If given, targets keep their units, and standardising shifts the outputs instead: by this
    # function of a target's values and weights. With an exposure or trials, the values are for one
    # unit of those, and the weights are times them.
    offset: Callable[[np.ndarray, np.ndarray], float] | None = None
    has_ceiling: bool = False  # past which a rate grows only linearly
    roles: Roles = MappingProxyType({})  # the columns of X that the likelihood reads
    positive: "TargetSettings | None" = None  # behind a hurdle, for the values that are not zero
    if_counts: "TargetSettings | None" = None  # in place of these, if the targets look like counts

    def for_columns(self, count: int) -> "TargetSettings":
        is_binary = self.takes_binaries and count > 1
        return self._replace(kind="binary", is_cellwise=True) if is_binary else self

    def of_kind(self, kind: TargetKind) -> "TargetSettings":
        return self.if_counts if self.if_counts and kind == "count" else self


@dataclass(frozen=True)
class TargetEncoder:
    """Targets are read as floats in the user's units, (rows, targets), or as class positions.

    Several targets of yes or no are read as floats too, of 1 or 0.
    """

    kind: TargetKind
    names: tuple[str, ...]
    flat: bool  # y was one-dimensional, so results are too
    classes: tuple[Any, ...] = ()
    shift: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)
    offsets: tuple[float, ...] = (0.0,)  # of the outputs, as `TargetSettings.offset` gives them
    transforms: tuple[Power, ...] = ()  # one a target, applied before the shift and the scale
    is_ordered: bool = False
    binary_labels: tuple[
        tuple[Any, ...], ...
    ] = ()  # each binary target's labels for no and for yes
    units: tuple[str, ...] = ()  # one a target, if the cells of any had one
    ceilings: tuple[float, ...] = ()  # of each target's rate, if it has one
    positive: "TargetEncoder | None" = None  # behind a hurdle, of the values that are not zero

    @classmethod
    def learn(
        cls,
        frame: pd.DataFrame,
        flat: bool,
        settings: TargetSettings,
        given: Qualifiers,
        sizes: np.ndarray | None = None,
    ) -> Self:
        """`frame` comes from `typed_targets`, less its empty rows.

        `sizes` is each row's exposure, or its trials.
        """
        kind, names = settings.kind, tuple(frame.columns)
        if kind == "class":
            column, is_ordered = frame.iloc[:, 0], settings.is_ordered
            classes = ordered_classes(column, settings.order) if is_ordered else classes_of(column)
            return cls(kind, names, True, classes, is_ordered=is_ordered)
        if kind == "binary":
            binary_labels = tuple(no_and_yes(column.dropna()) for _, column in frame.items())
            return cls(kind, names, False, binary_labels=binary_labels)
        if settings.positive:
            return cls._behind_hurdle(frame, flat, settings, given, sizes)
        transforms, scalings, ceilings = [], [], []
        for index, (_, raw) in enumerate(frame.items()):
            is_measured = raw.notna().to_numpy()
            own, sides = (
                None if one is None else one[is_measured, index]
                for one in (given.sample_weight, given.censored)
            )
            column = raw[is_measured]
            values, shift, scale, offset = column.to_numpy(), 0.0, 1.0, 0.0
            if sizes is not None:
                values, own = _per_unit(column, own, sizes[is_measured])
            if settings.has_ceiling:
                ceilings.append(_ceiling(values.max() or 1 / (1 if own is None else own.mean())))
            if settings.transform:
                transforms.append(_transform(column, settings.transform, own, sides))
                values = transforms[-1].forward(values)
            if settings.standardize and settings.offset:
                offset = settings.offset(values, np.ones_like(values) if own is None else own)
            elif settings.standardize:
                shift, scale = _shift_and_scale(values, own, settings.has_outliers)
            scalings.append((shift, scale, offset))
        shifts, scales, offsets = zip(*scalings, strict=True)
        encoder = cls(kind, names, flat, (), shifts, scales, offsets, tuple(transforms))
        units = tuple(unit_of(column) for _, column in frame.items())
        return replace(encoder, units=units if any(units) else (), ceilings=tuple(ceilings))

    @classmethod
    def _behind_hurdle(
        cls,
        frame: pd.DataFrame,
        flat: bool,
        settings: TargetSettings,
        given: Qualifiers,
        sizes: np.ndarray | None,
    ) -> Self:
        for name, column in frame.items():
            refuse(column, column.to_numpy() < 0, "is negative, which a hurdle cannot take")
            if not (column > 0).any():
                raise InputError(
                    f"The target {name!r} is never positive, so nothing gives its size."
                )
        columns = (column.dropna().to_numpy() for _, column in frame.items())
        if given.censored is None and all(map(summaries.are_counts, columns)):
            settings = settings.of_kind("count")
        assert settings.positive is not None
        positive = cls.learn(frame.where(frame > 0), flat, settings.positive, given, sizes)
        whole = cls.learn(frame, flat, settings._replace(positive=None), given)
        if sizes is not None and settings.standardize:  # the odds of a zero fall with the exposure
            typical = np.log(sizes[sizes > 0]).mean()
            whole = replace(whole, offsets=tuple(float(one + typical) for one in whole.offsets))
        return replace(whole, positive=positive)

    def read(self, y: Any, rows: int) -> np.ndarray:
        """Observed targets for `rows` rows, with NaN for gaps."""
        frame = as_frame(y, "y")
        if len(frame) != rows:
            raise InputError(f"X has {counted(rows, 'row')}, but y has {len(frame):,}.")
        columns = list(frame.columns)
        unnamed = [f"y{index}" for index in range(len(self.names))]
        is_named = len(self.names) > 1 and unnamed not in (columns, list(self.names))
        if is_named or min(match_names(self.names, columns)) >= 0:
            frame = frame.iloc[:, find_columns(self.names, columns)]
        elif len(columns) != len(self.names):
            raise InputError(
                f"y has {counted(len(columns), 'column')}, but the fit had {len(self.names)}."
            )
        if self.binary_labels:
            pairs = zip(typed_targets(frame, "binary").items(), self.binary_labels, strict=True)
            return np.column_stack([_positions(column, labels) for (_, column), labels in pairs])
        # What the likelihood cannot give, such as half a count, is for the scores to warn of.
        frame = typed_targets(frame, "class" if self.classes else "real", self.is_ordered)
        if self.kind == "class":
            return _positions(frame.iloc[:, 0], self.classes)
        for at, (name, column) in enumerate(frame.items()):
            check_unit(name, unit_of(column), self.units[at] if self.units else "")
        return frame.to_numpy(dtype=float, copy=True)

    def _each(self, step: str, values: Any) -> Any:
        """A step of each target's transform, along the last axis."""
        parts = [getattr(one, step)(values[..., at]) for at, one in enumerate(self.transforms)]
        return library(values).stack(parts, -1) if parts else values

    def standardise(self, values: Any) -> Any:
        """In the model's units. A value below a transform's support becomes −∞."""
        like = getattr(values, "new_tensor", np.array)
        return (self._each("forward", values) - like(self.shift)) / like(self.scale)

    def restore(self, values: Any) -> Any:
        """An array or a tensor, (..., targets), in the user's units, or positions as labels."""
        if self.kind == "class":
            return self.labels[values.astype(int)]
        like = getattr(values, "new_tensor", np.array)
        return self._each("inverse", values * like(self.scale) + like(self.shift))

    def log_slope(self, values: Any) -> Any:
        """Of `standardise`, at each cell."""
        cells, xp = values if values.ndim > 1 else values[:, None], library(values)
        slopes = self._each("log_slope", cells) if self.transforms else xp.zeros_like(cells)
        return slopes - xp.log(getattr(values, "new_tensor", np.array)(self.scale))

    def modelled(self, observed: np.ndarray) -> tuple["TargetEncoder", np.ndarray]:
        """The encoder that standardises, and the values that it sees: behind a hurdle, no zeros."""
        if self.positive is None:
            return self, observed
        return self.positive, np.where(observed > 0, observed, np.nan)

    def log_jacobian(self, observed: np.ndarray, given: Qualifiers) -> np.ndarray:
        """What brings each row's weighted log density into the user's units."""
        slopes = np.where(given.is_exact(observed), self.log_slope(observed), 0.0)
        return (slopes if given.sample_weight is None else slopes * given.sample_weight).sum(1)

    def is_outside(self, values: np.ndarray) -> np.ndarray:
        """For each cell, whether the kind of target or its transform rules the value out."""
        if self.kind == "count":
            return (values < 0) | (values % 1 > 0)
        return np.isneginf(self.standardise(values)).reshape(len(values), -1)

    def as_table(self, observed: np.ndarray, index: pd.Index) -> pd.DataFrame:
        """What `read` returns, under the targets' names, with classes as a categorical."""
        if not self.has_labels:
            table = pd.DataFrame(observed, index, list(self.names), copy=True)
            if self.units:
                table.attrs["units"] = dict(zip(self.names, self.units, strict=True))
            return table
        codes = np.nan_to_num(observed, nan=-1).astype(int).reshape(len(index), -1).T
        columns = {
            name: pd.Categorical.from_codes(own, pd.Index(labels), self.is_ordered)
            for name, own, labels in zip(
                self.names, codes, self.binary_labels or [self.labels], strict=True
            )
        }
        return pd.DataFrame(columns, index)

    def shaped(self, values: np.ndarray) -> np.ndarray:
        """Drop the last axis if the user's y had none."""
        return values[..., 0] if self.flat and self.kind != "class" else values

    @property
    def has_labels(self) -> bool:
        return self.kind in ("class", "binary")

    @property
    def labels(self) -> np.ndarray:
        """(classes,), or for binary targets (targets, 2)."""
        kinds = {type(label) for labels in self.binary_labels or [self.classes] for label in labels}
        return np.array(
            self.binary_labels or self.classes, dtype=object if len(kinds) > 1 else None
        )

    def answered(self, values: np.ndarray) -> np.ndarray:
        """The zeros and ones of binary targets, (..., targets), as labels. All else passes."""
        return (
            self.labels[range(len(self.names)), values.astype(int)]
            if self.binary_labels
            else values
        )

    def to_dict(self) -> dict[str, Any]:
        fields = vars(self) | {"transforms": [vars(one) for one in self.transforms]}
        fields["positive"] = self.positive and self.positive.to_dict()
        return {_STORED_AS.get(name, name): value for name, value in fields.items()}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        names = {key: name for name, key in _STORED_AS.items()}
        fields = {names.get(key, key): _as_tuples(value) for key, value in stored.items()}
        fields["transforms"] = tuple(Power(**one) for one in stored.get("transforms", ()))
        fields["positive"] = stored.get("positive") and cls.from_dict(stored["positive"])
        return cls(**fields)


def _as_tuples(value: Any) -> Any:
    return tuple(map(_as_tuples, value)) if isinstance(value, list) else value


def _positions(column: pd.Series, classes: tuple[Any, ...]) -> np.ndarray:
    if all(isinstance(label, str) for label in classes):
        column = as_written(column)
    codes, found = pd.factorize(column.astype(object))
    exact = {label: position for position, label in enumerate(classes)}
    loose = level_positions(found, classes)[:-1]
    positions = [exact.get(label, at) for label, at in zip(found, loose, strict=True)]
    if -1 in positions:
        unknown = positions.index(-1)
        raise InputError(
            f"y, row {column.index[(codes == unknown).argmax()]}: {found[unknown]!r} is not "
            f"among the classes of the fit, {listing(classes)}."
        )
    return np.array([*positions, np.nan], dtype=float)[codes]


def _transform(
    column: pd.Series, name: str, weights: np.ndarray | None, sides: np.ndarray | None
) -> Power:
    values = column.to_numpy()
    if name == "power":
        refuse(column, values < 0, 'is negative, which transform="power" cannot take')
        return Power.learn(values, weights, sides)
    refuse(column, values <= 0, 'has no logarithm. For zeros, use Hurdle() or transform="power"')
    return Power.log(values)


def _per_unit(
    counts: pd.Series, weights: np.ndarray | None, sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    if not sizes.any():
        raise InputError(f"No row of the target {counts.name!r} has any exposure or trials.")
    rates = counts.to_numpy() / np.where(sizes > 0, sizes, 1.0)
    return rates, sizes if weights is None else weights * sizes


def _ceiling(largest: float) -> float:
    return float(_CEILING_STEP ** math.ceil(math.log(_CEILING_MARGIN * largest, _CEILING_STEP)))


def _shift_and_scale(
    values: np.ndarray, weights: np.ndarray | None, has_outliers: bool
) -> tuple[float, float]:
    if has_outliers:
        is_tame = ~summaries.is_wild(values)
        values, weights = values[is_tame], None if weights is None else weights[is_tame]
    shift = summaries.mean(values, weights)
    return shift, summaries.spread(values, weights) or abs(shift) or 1.0
