"""The saved encoder from a user's targets to the likelihood's values, and back."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, Self

import numpy as np
import pandas as pd

from pbnn import _limits
from pbnn._data.columns import level_positions, spread
from pbnn._data.frames import as_frame, as_numbers, as_text, is_plain_number
from pbnn._data.names import find_columns, match_names
from pbnn._errors import InputError, counted, listing

TargetKind = Literal["real", "count", "class"]


@dataclass(frozen=True)
class TargetEncoder:
    """Targets are read as floats in the user's units, (rows, targets), or as class positions."""

    kind: TargetKind
    names: tuple[str, ...]
    flat: bool  # y was one-dimensional, so results are too
    classes: tuple[Any, ...] = ()
    shift: tuple[float, ...] = (0.0,)
    scale: tuple[float, ...] = (1.0,)
    log_rate: tuple[float, ...] = (0.0,)  # Poisson's offset: the log of the mean count

    @classmethod
    def learn(cls, frame: pd.DataFrame, kind: TargetKind, flat: bool, standardize: bool) -> Self:
        """`frame` comes from `typed_targets`, less its rows with gaps."""
        names = tuple(frame.columns)
        if kind == "class":
            return cls(kind, names, True, _classes(frame.iloc[:, 0]))
        shift, scale = [0.0] * len(names), [1.0] * len(names)
        if standardize and kind == "real":
            for index, (_, column) in enumerate(frame.items()):
                values = column.to_numpy()
                shift[index] = float(values.mean())
                scale[index] = spread(values) or abs(shift[index]) or 1.0
        log_rate = [0.0] * len(names)
        if standardize and kind == "count":
            log_rate = np.log((frame.sum() + 0.5) / len(frame)).tolist()
        return cls(kind, names, flat, (), tuple(shift), tuple(scale), tuple(log_rate))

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
        frame = typed_targets(frame, self.kind)
        if self.kind != "class":
            return frame.to_numpy(dtype=float, copy=True)
        codes, found = pd.factorize(frame.iloc[:, 0].astype(object))
        exact = {label: position for position, label in enumerate(self.classes)}
        loose = level_positions(found, self.classes)[:-1]
        positions = [exact.get(label, at) for label, at in zip(found, loose, strict=True)]
        if -1 in positions:
            unknown = positions.index(-1)
            raise InputError(
                f"y, row {frame.index[(codes == unknown).argmax()]}: {found[unknown]!r} is not "
                f"among the classes of the fit, {listing(self.classes)}."
            )
        return np.array([*positions, np.nan], dtype=float)[codes]

    def standardise(self, values: np.ndarray) -> np.ndarray:
        return (values - np.array(self.shift)) / np.array(self.scale)

    def restore(self, values: Any) -> Any:
        """An array or a tensor, (..., targets), in the user's units, or positions as labels."""
        if self.kind == "class":
            return self.labels[values.astype(int)]
        like = getattr(values, "new_tensor", np.array)
        return values * like(self.scale) + like(self.shift)

    def as_table(self, observed: np.ndarray, index: pd.Index) -> pd.DataFrame:
        """What `read` returns, under the targets' names, with classes as a categorical."""
        if self.kind != "class":
            return pd.DataFrame(observed, index, list(self.names), copy=True)
        codes = np.nan_to_num(observed, nan=-1).astype(int)
        labels = pd.Categorical.from_codes(codes, pd.Index(self.labels))
        return pd.DataFrame({self.names[0]: labels}, index)

    def shaped(self, values: np.ndarray) -> np.ndarray:
        """Drop the last axis if the user's y had none."""
        return values[..., 0] if self.flat and self.kind != "class" else values

    @property
    def labels(self) -> np.ndarray:
        is_mixed = len({type(label) for label in self.classes}) > 1
        return np.array(self.classes, dtype=object if is_mixed else None)

    def log_jacobian(self, observed: np.ndarray) -> np.ndarray:
        """What to add to each row's log density to bring it into the user's units."""
        return np.full(len(observed), -np.log(self.scale).sum())

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> Self:
        tuples: dict[str, Any] = {k: tuple(v) for k, v in stored.items() if isinstance(v, list)}
        return cls(**{**stored, **tuples})


def typed_targets(frame: pd.DataFrame, kind: TargetKind) -> pd.DataFrame:
    """The targets as floats or as labels, with gaps marked and anything else refused."""
    if kind != "class":
        typed = {name: _measurements(column, kind) for name, column in frame.items()}
        return pd.DataFrame(typed, index=frame.index)
    if frame.shape[1] > 1:
        raise InputError(
            f"y has {frame.shape[1]} columns, but classification takes one column of labels."
        )
    column = frame.iloc[:, 0]
    if is_plain_number(column):
        _require_whole(column, as_numbers(column), "is no class. Use Gaussian() for measurements")
        return frame
    as_text(column)  # refuses cells that are not single values
    is_blank = column.astype(object).map(lambda label: isinstance(label, str) and not label.strip())
    return column.astype(object).mask(is_blank.to_numpy(dtype=bool)).to_frame()


def _measurements(column: pd.Series, kind: TargetKind) -> np.ndarray:
    is_numeric = column.dtype.kind in "biufcm"
    if not is_numeric and not is_plain_number(as_text(column).interpret()):
        raise InputError(
            f"The target {column.name!r} holds labels, such as {column.dropna().iloc[0]!r}, but "
            "the likelihood needs numbers. For classes, use Categorical() or Bernoulli()."
        )
    values = as_numbers(column)
    if kind == "count":
        negative_as_half = np.where(values < 0, 0.5, values)
        _require_whole(
            column, negative_as_half, "is not a count (0, 1, 2, ...), as the likelihood needs"
        )
    return values


def _require_whole(column: pd.Series, values: np.ndarray, reason: str) -> None:
    if (wrong := values % 1 > 0).any():
        row = int(wrong.argmax())
        raise InputError(
            f"The target {column.name!r}, row {column.index[row]}: {column.iloc[row]} {reason}."
        )


def _classes(column: pd.Series) -> tuple[Any, ...]:
    found = [label.item() if isinstance(label, np.generic) else label for label in column.unique()]
    if len(found) < 2:
        raise InputError(
            f"The target {column.name!r} has only one class, {found[0]!r}; it needs at least two."
        )
    if len(found) > _limits.LEVELS:
        raise InputError(
            f"The target {column.name!r} has {len(found):,} classes, and the limit is "
            f"{_limits.LEVELS:,}. Group the rare ones, or use Gaussian() if it is a measurement."
        )
    storable = [label if isinstance(label, str | int | float) else str(label) for label in found]
    return tuple(sorted(storable, key=lambda label: (isinstance(label, str), label)))
