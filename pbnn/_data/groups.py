"""A column that says which group a row is in, for a random effect. Its one feature is a code."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from pbnn import _limits
from pbnn._data.columns import Column
from pbnn._data.frames import as_text, as_written
from pbnn._data.names import find_columns, identifier_key
from pbnn._data.reading.spellings import GAPS
from pbnn._errors import InputError, counted
from pbnn._settings import located

# A code from zero up is a level's position. One from −1 down is a new level's, so rows that share
# a new label share a code. Below the first of these, each row with no label has its own.
_UNLABELLED = -(2**48)
NO_GROUP = -0.5  # the code of a row that is to have no effect at all
_MAX_WHOLE = 2**53  # from which floats skip whole numbers
_DIGEST_BYTES = 10
_CODE_DIGITS = 11  # of a digest, in a new level's code


def _digest(text: str) -> str:
    return hashlib.blake2b(ascii(text).encode(), digest_size=_DIGEST_BYTES).hexdigest()


def _labels(cells: pd.Series, verbatim: bool = False) -> pd.Series:
    if cells.dtype.kind == "f" and (is_rounded := cells.abs() >= _MAX_WHOLE).any():
        raise InputError(
            f"Column {cells.name!r}, row {is_rounded.idxmax()}: a float cannot hold so long an "
            "identifier, so different groups would merge. Read the column as text."
        )
    return as_text(as_written(cells)).labels(verbatim)


@dataclass(frozen=True)
class GroupColumn(Column):
    """Its labels may be people's, so a saved fit holds digests of them, and its rows the labels."""

    unlabelled: int = 0  # training rows with a gap. Each is a group, numbered after the levels.
    is_hidden: bool = False  # whether `levels` are those digests

    @classmethod
    def of(cls, cells: pd.Series) -> Self:
        labels = _labels(cells)
        # Whole numbers come in their own order, and before any text.
        keyed = ((len(one) if one.isdigit() else np.inf, one) for one in labels.dropna().unique())
        levels = tuple(label for _, label in sorted(keyed))
        if not 1 < len(levels) <= _limits.GROUPS:
            raise InputError(
                f"Column {cells.name!r} has {counted(len(levels), 'level')}, and a random effect "
                f"takes from 2 to {_limits.GROUPS:,}."
            )
        return cls(str(cells.name), "category", levels, unlabelled=int(labels.isna().sum()))

    @property
    def width(self) -> int:
        return 1

    @property
    def count(self) -> int:
        """Of the groups that have an effect to learn."""
        return len(self.levels) + self.unlabelled

    @cached_property
    def _positions(self) -> dict[str, int]:
        """By digest: of a level's loose spelling, or its exact one if another level shares that."""
        digests: Sequence[str] = self.levels
        if not self.is_hidden:
            shared = Counter(keys := list(map(identifier_key, self.levels)))
            pairs = zip(self.levels, keys, strict=True)
            digests = [_digest(f"={one}" if shared[key] > 1 else f"~{key}") for one, key in pairs]
        return {digest: at for at, digest in enumerate(digests)}

    def hidden(self) -> Self:
        return replace(self, levels=tuple(self._positions), is_hidden=True)

    def shown(self, cells: pd.Series) -> Self:
        """With its labels again, from the cells that it was made of."""
        labels = _labels(cells).dropna().unique()
        found = {self._code(label): label for label in labels[::-1]}
        return replace(
            self, levels=tuple(map(found.__getitem__, range(len(self.levels)))), is_hidden=False
        )

    def _code(self, label: str) -> float:
        loose = _digest(f"~{identifier_key(label)}")
        at = self._positions.get(loose, None)
        if at is not None or (at := self._positions.get(_digest(f"={label}"))) is not None:
            return at
        return -1 - int(loose[:_CODE_DIGITS], 16)

    def read(self, column: pd.Series, outcome: str = "") -> np.ndarray:
        """The fit's levels, and not the other rows, say whether a label such as "-" is a gap."""
        codes, labels = pd.factorize(_labels(column, verbatim=True))
        pairs = zip(map(self._code, labels), labels, strict=True)
        found = [np.nan if at < 0 and label.casefold() in GAPS else at for at, label in pairs]
        return np.array([*found, np.nan])[codes]

    def respelt(self, cells: pd.Series) -> pd.Series:
        """As the fit spells its levels. A new level is spelt as it first appears."""
        labels, codes = _labels(cells), self.read(cells)
        first = labels.groupby(codes).transform("first")
        return first.mask(codes >= 0, self.typed(codes).astype(object)).reset_index(drop=True)

    def read_with_gaps(self, column: pd.Series, averages: bool | None) -> np.ndarray:
        if gaps := int(np.isnan(values := self.read(column)).sum()):
            self._report_gaps(gaps, "so each such row is a group of its own")
        return values

    def is_unseen(self, values: np.ndarray) -> np.ndarray:
        """Never: the model knows what a new level is like."""
        return np.zeros(len(values), bool)

    def features(self, values: np.ndarray) -> np.ndarray:
        return np.where(np.isnan(values), _UNLABELLED - np.arange(len(values)), values)[:, None]

    def numbered(self, codes: np.ndarray) -> np.ndarray:
        """Of the training rows, with those that have no label as the last groups."""
        return np.where(codes < 0, len(self.levels) - 1 + np.cumsum(codes < 0), codes)

    def values(self, features: np.ndarray) -> np.ndarray:
        codes = features[:, 0]
        return np.where((codes > _UNLABELLED) & (codes < len(self.levels)), codes, np.nan)

    def typed(self, values: np.ndarray) -> Any:
        return super().typed(np.where(values >= 0, values, np.nan))


def renewed(codes: Any) -> Any:
    """Of levels that a fit knows, as if it did not."""
    return -1 - codes


def group_columns(names: Sequence[str], X: Any) -> dict[str, Column]:
    """The encoding of each, by its name in X."""
    if names and not isinstance(X, pd.DataFrame):
        raise InputError("random_effects names columns of X, so X must be a table.")
    with located("random_effects"):
        found = X.columns[find_columns(names, list(X.columns))] if names else ()
    return {name: GroupColumn.of(X[name]) for name in found}
