"""Training data: checked, cleared of rows with no target, and encoded."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from pbnn._data.frames import as_array, as_frame, dimensions, is_labelled
from pbnn._data.inputs import InputEncoder, as_inputs, take_rows
from pbnn._data.targets import TargetEncoder, TargetKind, typed_targets
from pbnn._errors import InputError, counted, listing, warn


@dataclass(frozen=True, eq=False)
class TrainingData:
    inputs: InputEncoder
    targets: TargetEncoder
    features: np.ndarray
    observed: np.ndarray  # in the user's units, or class positions
    rows: np.ndarray  # the position of each in the user's table

    @classmethod
    def encode(
        cls, X: Any, y: Any, kind: TargetKind, standardize: bool, standardize_y: bool
    ) -> Self:
        inputs, frame, rows = labelled_rows(X, y, kind)
        targets = TargetEncoder.learn(frame, kind, dimensions(y, "y") == 1, standardize_y)
        encoder = InputEncoder.learn(inputs, is_labelled(X), standardize)
        return cls(encoder, targets, encoder.encode(inputs), targets.read(frame, len(rows)), rows)

    def without(
        self, is_held_out: np.ndarray, standardize: bool, standardize_y: bool
    ) -> tuple[Self, np.ndarray]:
        """The other rows, standardised by themselves alone, and the held-out rows' features.

        Column types, levels and classes stay those of the whole table.
        """
        kept, targets = ~is_held_out, self.targets
        if targets.kind != "class":
            frame = pd.DataFrame(self.observed[kept], columns=list(targets.names))
            targets = TargetEncoder.learn(frame, targets.kind, targets.flat, standardize_y)
        inputs, features = self.inputs.relearnt(self.features, kept, standardize)
        training = type(self)(inputs, targets, features[kept], self.observed[kept], self.rows[kept])
        return training, features[is_held_out]

    def decoded(self) -> tuple[pd.DataFrame | np.ndarray, pd.DataFrame | pd.Series]:
        """X and y in the user's units and labels, indexed by position in the user's table."""
        index = pd.Index(self.rows)
        y = self.targets.as_table(self.observed, index)
        return self.inputs.decode(self.features, index), y.iloc[:, 0] if self.targets.flat else y


def labelled_rows(X: Any, y: Any, kind: TargetKind) -> tuple[Any, pd.DataFrame, np.ndarray]:
    """The inputs, the targets and the positions of the rows that have a target."""
    inputs, frame = as_inputs(X), as_frame(y, "y")
    if len(inputs) != len(frame):
        raise InputError(f"X has {counted(len(inputs), 'row')}, but y has {len(frame):,}.")
    if is_labelled(X) and is_labelled(y):
        _check_pairing(inputs, frame)
    frame = typed_targets(frame, kind)
    gaps = frame.isna().to_numpy().any(axis=1)
    rows = np.flatnonzero(~gaps)
    if not gaps.any():
        return inputs, frame, rows
    names = listing(frame.columns[frame.isna().any()])
    if gaps.all():
        raise InputError(f"No row has a value for the target {names}.")
    # In a frame NaN marks a gap. In a bare array it is as likely to be a sum gone wrong.
    if not (is_labelled(X) or is_labelled(y) or as_array(y, "y").dtype == object):
        raise InputError(
            f"y is NaN in {counted(gaps.sum(), 'row')}, first in row {gaps.argmax()}. If these "
            "are gaps, pass y as a pandas Series and the rows are left out."
        )
    warn(f"Target {names}: {counted(gaps.sum(), 'row')} with no value, left out of the fit.")
    return take_rows(inputs, rows), frame.iloc[rows], rows


def _check_pairing(inputs: pd.DataFrame, targets: pd.DataFrame) -> None:
    for name in targets.columns.intersection(inputs.columns):
        if inputs[name].equals(targets[name]):
            raise InputError(f"The target {name!r} is also a column of X. Drop it from X.")
    left, right = inputs.index, targets.index
    is_reset = any(index.equals(pd.RangeIndex(len(index))) for index in (left, right))
    if not is_reset and not left.equals(right) and left.isin(right).all():
        raise InputError(
            "X and y have the same index in different orders, and rows pair by position. "
            "Pass y.loc[X.index]."
        )
