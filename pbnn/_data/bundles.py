"""A module's inputs that are no single array of reals: integers, or a dict or tuple of tensors.

They are held side by side as one row of features, which the module gets back in its own form.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from torch import Tensor

from pbnn._data.frames import as_array
from pbnn._data.inputs import InputEncoder, Scaling, as_block
from pbnn._errors import InputError, counted, listing
from pbnn._settings import located

Form = Literal["dict", "tuple", "single"]
_LARGEST_INTEGER = 2**24  # some engines hold the rows in float32


@dataclass(frozen=True)
class Part:
    """One tensor of a row. Only reals are ever standardised."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    centre: float = 0.0
    gain: float = 1.0

    @property
    def is_real(self) -> bool:
        return self.dtype == "float64"

    def features(self, given: Any) -> np.ndarray:
        array = as_block(given)
        if array.shape[1:] != self.shape:
            raise InputError(
                f"each row has shape {array.shape[1:]}, but had {self.shape} at the fit."
            )
        rows = array.reshape(len(array), -1)
        is_lost = (rows.astype(self.dtype) != rows) | (np.abs(rows) > _LARGEST_INTEGER)
        if not self.is_real and is_lost.any():
            raise InputError(
                f"row {is_lost.any(1).argmax()} holds {rows[is_lost][0]:g}, but the module takes "
                f"{self.dtype} here, up to {_LARGEST_INTEGER:,}."
            )
        return (rows - self.centre) * self.gain

    def values(self, features: np.ndarray) -> np.ndarray:
        return (features / self.gain + self.centre).astype(self.dtype).reshape(-1, *self.shape)


@dataclass(frozen=True, eq=False)
class Bundle:
    """A module's inputs as named arrays, and the form in which its `forward` takes them."""

    arrays: dict[str, np.ndarray]
    form: Form

    @classmethod
    def of(cls, X: Any) -> Self:
        form: Form = "dict" if isinstance(X, Mapping) else "tuple" if _is_tuple(X) else "single"
        named = X.items() if form == "dict" else enumerate(X if form == "tuple" else [X])
        arrays = {str(name): as_array(part, "X") for name, part in named}
        if len(lengths := sorted({len(array) for array in arrays.values()})) > 1:
            raise InputError(f"The tensors of X differ in their rows: {listing(lengths)}.")
        return cls(arrays, form)

    def __len__(self) -> int:
        return len(next(iter(self.arrays.values())))

    def __getitem__(self, rows: Any) -> Self:
        return replace(self, arrays={name: array[rows] for name, array in self.arrays.items()})


def in_form(parts: dict[str, Any], form: Form) -> Any:
    return parts if form == "dict" else tuple(parts.values()) if form == "tuple" else parts["0"]


def _is_tuple(X: Any) -> bool:
    is_sequence = isinstance(X, tuple | list) and len(X) > 0
    return is_sequence and all(isinstance(one, Tensor | np.ndarray) and one.ndim for one in X)


def is_bundle(X: Any, rows: int) -> bool:
    """A dict of lists is a table, and a list with an entry for each target is a list of rows."""
    if isinstance(X, Mapping):
        return _is_tuple(list(X.values()))
    return _is_tuple(X) and len(X) != rows and len(X[0]) == rows


@dataclass(frozen=True)
class BundleEncoder(InputEncoder):
    """Lays a bundle's arrays side by side as one matrix of features, and parts them again."""

    parts: tuple[Part, ...] = ()
    form: Form = "single"

    @classmethod
    def of(cls, bundle: Bundle, scaling: Scaling, weights: np.ndarray | None) -> Self:
        parts = []
        for name, array in bundle.arrays.items():
            part = Part(name, array.shape[1:], _dtype(array))
            with located(_place(name, bundle.form)):
                own = InputEncoder._of_array(as_block(array), part.is_real and scaling, weights)
            parts.append(replace(part, centre=own.centre, gain=own.gain))
        width = sum(math.prod(part.shape) for part in parts)
        return cls((width,), parts=tuple(parts), form=bundle.form)

    @property
    def tensors(self) -> int:
        return len(self.parts)

    @cached_property
    def placed(self) -> list[tuple[Part, slice]]:
        ends = np.cumsum([0, *(math.prod(part.shape) for part in self.parts)]).tolist()
        return list(zip(self.parts, map(slice, ends, ends[1:]), strict=True))

    def bundle(self, features: np.ndarray) -> Bundle:
        arrays = {part.name: part.values(features[:, span]) for part, span in self.placed}
        return Bundle(arrays, self.form)

    def _read(self, X: Any, averaged: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        names = [part.name for part in self.parts]
        if self.form == "dict" and isinstance(X, Mapping):
            X = {name: part for name, part in X.items() if str(name) in names}
        given = X if isinstance(X, Bundle) else Bundle.of((X,) if self.form == "single" else X)
        if given.arrays.keys() != set(names):
            wanted = listing(names) if self.form == "dict" else counted(len(names), "tensor")
            raise InputError(f"X must be a {self.form} of {wanted}, as it was at the fit.")
        blocks = []
        for part in self.parts:
            with located(_place(part.name, self.form)):
                blocks.append(part.features(given.arrays[part.name]))
        features = np.hstack(blocks)
        return features, self.values(features)

    def relearnt(
        self, features: np.ndarray, rows: np.ndarray, scaling: Scaling, weights: np.ndarray | None
    ) -> tuple[Self, np.ndarray]:
        bundle = self.bundle(features)
        encoder = self.of(bundle[rows], scaling, weights)
        return encoder, encoder.encode(bundle)

    def reals(self, features: np.ndarray) -> np.ndarray:
        """An identifier has no size, and no range to be outside of."""
        blocks = [features[:, span] for part, span in self.placed if part.is_real]
        return np.hstack(blocks or [np.zeros((len(features), 1))])

    def values(self, features: np.ndarray) -> np.ndarray:
        return super().values(self.reals(features))

    def decode(self, features: np.ndarray, index: pd.Index) -> Any:
        return in_form(self.bundle(features).arrays, self.form)


def _dtype(array: np.ndarray) -> str:
    if array.dtype.name in ("bool", "uint8"):  # masks and pixels, which modules tell by their type
        return array.dtype.name
    return "int64" if array.dtype.kind in "iu" else "float64"


def _place(name: str, form: Form) -> str:
    return {"dict": f"X[{name!r}]", "tuple": f"X[{name}]", "single": "X"}[form]


def restored_encoder(stored: dict[str, Any]) -> InputEncoder:
    if "parts" not in stored:
        return InputEncoder.from_dict(stored)
    parts = tuple(Part(**part | {"shape": tuple(part["shape"])}) for part in stored["parts"])
    return BundleEncoder.from_dict(stored | {"parts": parts})
