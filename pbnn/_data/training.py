"""Training data: checked, cleared of rows with no target, and encoded."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from pbnn._data.bundles import Bundle, BundleEncoder
from pbnn._data.coverage import Coverage
from pbnn._data.frames import as_array, as_frame, check_same_order, dimensions, is_labelled
from pbnn._data.imputation import Imputer
from pbnn._data.inputs import InputEncoder, Scaling, as_inputs, take_rows
from pbnn._data.qualifiers import NONE, Qualifiers
from pbnn._data.summaries import is_wild
from pbnn._data.target_values import typed_targets
from pbnn._data.targets import TargetEncoder, TargetSettings
from pbnn._errors import InputError, counted, listing, warn

_MOST_NAMED_CELLS = 6


@dataclass(frozen=True, eq=False)
class TrainingData:
    inputs: InputEncoder
    targets: TargetEncoder
    features: np.ndarray
    observed: np.ndarray  # in the user's units with NaN where not measured, or class positions
    rows: np.ndarray  # the position of each in the user's table
    qualifiers: Qualifiers = NONE

    @classmethod
    def encode(
        cls, X: Any, y: Any, scaling: Scaling, settings: TargetSettings, **given: Any
    ) -> Self:
        """`given` holds the arguments of `Qualifiers.read`."""
        inputs: Any = X if isinstance(X, Bundle) else as_inputs(X)
        frame = as_frame(y, "y")
        if len(inputs) != len(frame):
            raise InputError(f"X has {counted(len(inputs), 'row')}, but y has {len(frame):,}.")
        if is_labelled(X) and is_labelled(y):
            _check_pairing(inputs, frame)
        settings = settings.for_columns(frame.shape[1])
        frame = typed_targets(frame, settings.kind, settings.is_ordered)
        _require_every_target(frame)
        qualifiers = Qualifiers.read(frame, **given)
        # In a frame NaN marks a gap. In a bare array it is as likely to be a sum gone wrong.
        if not (is_labelled(X) or is_labelled(y) or as_array(y, "y").dtype == object):
            _refuse_gaps(frame)
        frame, rows = _counted_cells(frame, qualifiers.sample_weight, settings.is_cellwise)
        inputs = inputs if len(rows) == len(inputs) else take_rows(inputs, rows)
        qualifiers, flat = qualifiers[rows], dimensions(y, "y") == 1

        targets = TargetEncoder.learn(frame, flat, settings, qualifiers.sample_weight)
        observed = targets.read(frame, len(rows))
        weights = qualifiers.row_weights(observed)
        encoder = (
            BundleEncoder.of(inputs, scaling, weights)
            if isinstance(inputs, Bundle)
            else InputEncoder.learn(inputs, is_labelled(X), scaling, weights)
        )
        data = cls(encoder, targets, encoder.encode(inputs), observed, rows, qualifiers)
        data._warn_of_wild_cells(getattr(inputs, "index", frame.index), scaling, settings)
        return data

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(*self.inputs.numeric(self.inputs.values(self.features), self.features))

    @cached_property
    def imputer(self) -> Imputer:
        return Imputer(self.inputs, self.features)

    @cached_property
    def averages_gaps(self) -> np.ndarray:
        """For each used column, whether a prediction averages over what a gap could be."""
        return np.array([one.has_few_gaps or not one.flagged for one in self.inputs.used], bool)

    def _warn_of_wild_cells(
        self, index: pd.Index, scaling: Scaling, settings: TargetSettings
    ) -> None:
        found: list[str] = []
        remedies: dict[str, None] = {}  # a set that keeps its order

        def look(name: str, values: np.ndarray, judged: np.ndarray, remedy: str) -> None:
            if len(rows := np.flatnonzero(is_wild(judged))):
                found.extend(_cells(name, index[rows], values[rows]))
                remedies[remedy] = None

        squashed = "Robust scaling limits their pull."
        advice = 'If an input is right, use standardize="robust", or its other values will blur.'
        for column, span in zip(self.inputs.used, self.inputs.spans, strict=True):
            if column.kind == "number":
                values = column.values(self.features[:, span])
                look(column.name, values, values, squashed if scaling == "robust" else advice)
        if settings.kind == "real" and not settings.has_outliers:
            columns = self.observed.T, self.targets.standardise(self.observed).T
            for name, values, judged in zip(self.targets.names, *columns, strict=True):
                look(name, values, judged, "If a target is right, use StudentT() or a transform.")
        if found:
            warn(
                f"{counted(len(found), 'cell')} far from the rest of the column: "
                f"{_named(found)}. Make a mistake, or a code for a "
                f"missing value, into a gap. {' '.join(remedies)}"
            )

    def only(
        self, kept: np.ndarray, scaling: Scaling, settings: TargetSettings
    ) -> tuple[Self, np.ndarray]:
        """These rows, standardised by themselves alone, and every row's features under that.

        Column types, levels and classes stay those of the whole table.
        """
        targets, observed, qualifiers = self.targets, self.observed[kept], self.qualifiers[kept]
        if not targets.has_labels:
            frame = pd.DataFrame(observed, columns=list(targets.names))
            _require_every_target(frame)
            targets = TargetEncoder.learn(frame, targets.flat, settings, qualifiers.sample_weight)
        weights = qualifiers.row_weights(observed)
        inputs, features = self.inputs.relearnt(self.features, kept, scaling, weights)
        training = type(self)(
            inputs, targets, features[kept], observed, self.rows[kept], qualifiers
        )
        return training, features

    @property
    def log_jacobian(self) -> np.ndarray:
        return self.targets.log_jacobian(self.observed, self.qualifiers)

    def decoded(self) -> tuple[pd.DataFrame | np.ndarray, pd.DataFrame | pd.Series]:
        """X and y in the user's units and labels, indexed by position in the user's table."""
        index = pd.Index(self.rows)
        y = self.targets.as_table(self.observed, index)
        return self.inputs.decode(self.features, index), y.iloc[:, 0] if self.targets.flat else y


def _cells(name: str, rows: Any, values: np.ndarray) -> list[str]:
    return [f"{name!r}, row {row} ({value:g})" for row, value in zip(rows, values, strict=True)]


def _named(cells: list[str]) -> str:
    more = len(cells) - _MOST_NAMED_CELLS
    return "; ".join(cells[:_MOST_NAMED_CELLS]) + f" and {more:,} more" * (more > 0)


def _refuse_gaps(frame: pd.DataFrame) -> None:
    gaps = frame.isna().to_numpy().any(axis=1)
    if gaps.any() and not gaps.all():
        raise InputError(
            f"y is NaN in {counted(gaps.sum(), 'row')}, first in row {gaps.argmax()}. If these "
            "are gaps, pass y as a pandas Series and the rows are left out."
        )


def _require_every_target(frame: pd.DataFrame) -> None:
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
    _require_every_target(frame.iloc[rows])
    return frame.iloc[rows], rows


def _check_pairing(inputs: pd.DataFrame, targets: pd.DataFrame) -> None:
    for name in targets.columns.intersection(inputs.columns):
        if inputs[name].equals(targets[name]):
            raise InputError(f"The target {name!r} is also a column of X. Drop it from X.")
    check_same_order(inputs.index, targets.index, "X and y", "y.loc[X.index]")
