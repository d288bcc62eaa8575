"""What a fit knows of its table without any row of it. It is all that a prediction needs."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

from pbnn._data.bins import Binning
from pbnn._data.bundles import restored_encoder
from pbnn._data.copula import Copula
from pbnn._data.coverage import Coverage
from pbnn._data.imputation import DONORS, Imputer
from pbnn._data.inputs import InputEncoder
from pbnn._data.targets import TargetEncoder

_ROUNDING_ERROR = 12**-0.5  # the standard deviation of rounding to whole numbers


@dataclass(frozen=True, eq=False)
class TargetSizes:
    """What a likelihood reads off the training targets, in the model's units: one for each."""

    rows: np.ndarray  # their number; behind a hurdle, and then that of the positive ones
    spread: np.ndarray
    rounding: np.ndarray  # the error that a target has by being whole; zero if it is not
    rounding_at_mode: np.ndarray  # the same at its commonest value, since a transform makes it vary

    @classmethod
    def of(cls, targets: TargetEncoder, observed: np.ndarray) -> Self:
        units, values = targets.modelled(observed.reshape(len(observed), -1))
        rows = [len(values)] + [np.isfinite(values).sum(0).min()] * (units is not targets)
        y = units.standardise(values)
        values, y = (np.where(np.isfinite(y), one, np.nan) for one in (values, y))
        is_whole = ~(np.abs(values - values.round()) >= 1e-6).any(0) & (np.abs(values) > 0.5).any(0)
        log_slopes = np.where(np.isnan(values), np.nan, units.log_slope(values))
        rounding = is_whole * _ROUNDING_ERROR * np.exp(np.nanmedian(log_slopes, 0))
        at_mode = [_mode(slopes) for slopes in np.exp(log_slopes).T]
        return cls(np.array(rows), np.nanstd(y, 0), rounding, is_whole * _ROUNDING_ERROR * at_mode)


def _mode(values: np.ndarray) -> float:
    found, times = np.unique(values[np.isfinite(values)], return_counts=True)
    return float(found[times.argmax()])


_ARRAYS = ("blends", "feature_spreads")
_PARTS: dict[str, Any] = {"target_sizes": TargetSizes, "coverage": Coverage, "copula": Copula}


class Outline:
    """`TrainingData` works these out from its rows, and `StoredOutline` has them from a file."""

    inputs: InputEncoder
    targets: TargetEncoder
    target_sizes: TargetSizes
    coverage: Coverage
    copula: Copula | None  # None if the inputs are no table
    blends: np.ndarray  # made-up features, for a module to run on
    feature_spreads: np.ndarray

    @property
    def row_count(self) -> int:
        return int(self.target_sizes.rows[0])

    @cached_property
    def donors(self) -> np.ndarray:
        """The features of the rows from which a missing input is filled."""
        assert self.copula is not None
        return self.copula.sample(self.inputs, DONORS)

    @cached_property
    def imputer(self) -> Imputer:
        return Imputer(self.inputs, self.donors)

    @cached_property
    def averages_gaps(self) -> np.ndarray:
        """For each used column, whether a prediction averages over what a gap could be."""
        found = np.array([one.has_few_gaps or not one.flagged for one in self.inputs.used], bool)
        found[len(found) - len(self.inputs.groups) :] = False  # such a row is a new group
        return found

    @cached_property
    def binnings(self) -> dict[int, Binning]:
        """Those that are known so far, by the number of bins that was asked for."""
        return {}

    def binning(self, bins: int) -> Binning:
        return self.binnings[bins]

    def arrays(self, bins: int = 0) -> dict[str, np.ndarray]:
        """`bins` is the number that the fit's network asks for."""
        found = {name: getattr(self, name) for name in _ARRAYS}
        parts = {name: getattr(self, name) for name in _PARTS}
        for name, part in (parts | {f"bins/{bins}": self.binning(bins) if bins else None}).items():
            if part is not None:
                found |= {f"{name}/{one.name}": getattr(part, one.name) for one in fields(part)}
        return found

    def without_rows(self, bins: int = 0) -> "StoredOutline":
        """What a saved fit's first file has of it."""
        inputs, absence = restored_encoder(self.inputs.to_dict()), "the fit's training rows"
        return StoredOutline(inputs, self.targets, self.arrays(bins), "", absence)

    def adopt(self, arrays: dict[str, np.ndarray]) -> None:
        """Take the summaries that `arrays` gave, so that they are the same with or without rows."""
        vars(self).update({name: arrays[name] for name in _ARRAYS}, copula=None)
        for name, kind in _PARTS.items():
            if kind is not Copula or self.inputs.columns:
                vars(self)[name] = kind(*(arrays[f"{name}/{one.name}"] for one in fields(kind)))
        for bins in {name.split("/")[1] for name in arrays if name.startswith("bins/")}:
            stored = (arrays[f"bins/{bins}/{one.name}"] for one in fields(Binning))
            self.binnings[int(bins)] = Binning(*stored)


class StoredOutline(Outline):
    """Of a fit that was loaded without its rows. `absence` says where they should be."""

    def __init__(
        self,
        inputs: InputEncoder,
        targets: TargetEncoder,
        arrays: dict[str, np.ndarray],
        rows_key: str,
        absence: str,
    ) -> None:
        self.inputs, self.targets, self.rows_key, self.absence = inputs, targets, rows_key, absence
        self.adopt(arrays)
