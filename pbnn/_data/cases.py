"""The rows that a user gives to a fit: checked, and cleared of those that should not count."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from pbnn._data import repeats
from pbnn._data.bundles import Bundle
from pbnn._data.frames import as_array, as_frame, check_same_order, is_labelled
from pbnn._data.inputs import as_inputs, take_rows
from pbnn._data.qualifiers import Qualifiers
from pbnn._data.target_values import typed_targets
from pbnn._data.targets import TargetSettings
from pbnn._errors import InputError, counted, listing, warn

WEIGHT_KINDS = ("auto", "counts", "relative")


class Weighting(NamedTuple):
    """How much each row counts: what the user said, and what the model can bear."""

    kind: str = "counts"  # as `fit` takes `weight_kind`
    is_forced: np.ndarray | None = None  # for each row, whether it counts even as a copy
    largest: float = math.inf  # that relative weights may be scaled to
    is_flexible: bool = True  # whether the network can bend to a row that counts a few times


@dataclass(frozen=True, eq=False)
class Cases:
    """Rows that have a target, in the user's units and labels."""

    X: Any  # a frame, an array or a bundle
    y: pd.DataFrame
    qualifiers: Qualifiers
    positions: np.ndarray  # in the user's table
    are_numbers: bool  # whether the targets are, rather than labels

    @classmethod
    def read(cls, X: Any, y: Any, settings: TargetSettings, given: dict[str, Any]) -> Self:
        """`given` holds the arguments of `Qualifiers.read`."""
        inputs: Any = X if isinstance(X, Bundle) else as_inputs(X)
        frame = as_frame(y, "y")
        if len(inputs) != len(frame):
            raise InputError(f"X has {counted(len(inputs), 'row')}, but y has {len(frame):,}.")
        if is_labelled(X) and is_labelled(y):
            _check_pairing(inputs, frame)
        frame = typed_targets(frame, settings.kind, settings.is_ordered)
        require_every_target(frame)
        qualifiers = Qualifiers.read(frame, **given)
        # In a frame NaN marks a gap. In a bare array it is as likely to be a sum gone wrong.
        if not (is_labelled(X) or is_labelled(y) or as_array(y, "y").dtype == object):
            _refuse_gaps(frame)
        frame, rows = _counted_cells(frame, qualifiers.sample_weight, settings.is_cellwise)
        inputs = inputs if len(rows) == len(inputs) else take_rows(inputs, rows)
        return cls(inputs, frame, qualifiers[rows], rows, settings.kind in ("real", "count"))

    def __getitem__(self, rows: np.ndarray) -> Self:
        parts = take_rows(self.X, rows), self.y.iloc[rows], self.qualifiers[rows]
        return type(self)(*parts, self.positions[rows], self.are_numbers)

    def copies(self, tables: bool = True) -> np.ndarray:
        if not self.are_numbers:  # labels repeat by chance, however the inputs came to
            return np.zeros(len(self.y), bool)
        return repeats.find_copies(self.X, self.y.to_numpy(float), self.qualifiers, tables)

    def without_copies(self, is_forced: np.ndarray | None) -> Self:
        """A copy would pass for proof that there is no noise. A forced row is never one."""
        is_copy = self.copies()
        if is_forced is not None:
            is_copy &= ~is_forced[self.positions]
        if not is_copy.any():
            return self
        warn(
            f"{counted(is_copy.sum(), 'row')} left out as copies, first row "
            f"{self.y.index[is_copy.argmax()]}: each has an earlier row's inputs and target, more "
            'exactly than chance allows. To count them all, give weight_kind="counts".'
        )
        return self[np.flatnonzero(~is_copy)]

    def weighted(self, weighting: Weighting) -> Self:
        """Relative weights are scaled to average one, or less if one would be too large."""
        if (weights := self.qualifiers.sample_weight) is None or weighting.kind == "counts":
            return self
        used = weights[(weights > 0) & self.y.notna().to_numpy()]
        if weighting.kind == "auto" and not (used % 1).any():
            self._check_counts(weights, used, weighting.is_flexible)
            return self
        unit = max(used.mean(), used.max() / weighting.largest) if np.ptp(used) else used[0]
        return replace(self, qualifiers=replace(self.qualifiers, sample_weight=weights / unit)[:])

    def _check_counts(self, weights: np.ndarray, used: np.ndarray, is_flexible: bool) -> None:
        """Rows that were seen so many times must not be what would be taken for copies."""
        if used.max() == 1 or repeats.is_frequency_table(self.X, self.y, weights):
            return
        if used.mean() <= repeats.MAX_MEAN_COUNT:
            repeated = self[np.arange(len(weights)).repeat(weights.max(1).astype(int))]
            if not (is_flexible and repeated.copies(tables=False).any()):
                return
        raise InputError(
            f"sample_weight holds whole numbers, up to {used.max():,.0f}, but these rows would "
            "hardly repeat exactly so often. For survey or importance weights, or the sizes of "
            'averaged groups, give weight_kind="relative" (--weight-kind relative). If each row '
            'really was seen that many times, give weight_kind="counts".'
        )


def _refuse_gaps(frame: pd.DataFrame) -> None:
    gaps = frame.isna().to_numpy().any(axis=1)
    if gaps.any() and not gaps.all():
        raise InputError(
            f"y is NaN in {counted(gaps.sum(), 'row')}, first in row {gaps.argmax()}. If these "
            "are gaps, pass y as a pandas Series and the rows are left out."
        )


def require_every_target(frame: pd.DataFrame) -> None:
    if len(empty := frame.columns[frame.isna().all()]):
        raise InputError(f"No row has a value for the target {listing(empty)}.")


def _counted_cells(
    frame: pd.DataFrame, weights: np.ndarray | None, is_cellwise: bool
) -> tuple[pd.DataFrame, np.ndarray]:
    """The rows that have a target with some weight, and their positions."""
    gaps = frame.isna().to_numpy()
    is_empty = gaps.all(axis=1) if is_cellwise else gaps.any(axis=1)
    if gaps.any():
        outcomes = []
        if count := int(is_empty.sum()):
            outcomes.append(f"{counted(count, 'row')} with no value, left out of the fit")
        if count := int(gaps[~is_empty].sum()):
            outcomes.append(f"{counted(count, 'cell')} not measured, in rows whose others are used")
        warn(f"Target {listing(frame.columns[gaps.any(axis=0)])}: {'; '.join(outcomes)}.")
    if weights is not None:
        is_empty = is_empty | ~(weights * ~gaps).any(axis=1)
        if is_cellwise and frame.shape[1] > 1:
            frame = frame.mask(weights == 0)
    rows = np.flatnonzero(~is_empty)
    require_every_target(frame.iloc[rows])
    return frame.iloc[rows], rows


def _check_pairing(inputs: pd.DataFrame, targets: pd.DataFrame) -> None:
    for name in targets.columns.intersection(inputs.columns):
        if inputs[name].equals(targets[name]):
            raise InputError(f"The target {name!r} is also a column of X. Drop it from X.")
    check_same_order(inputs.index, targets.index, "X and y", "y.loc[X.index]")
