"""The table as the user gave it, so that an update can encode all the rows afresh."""

import json
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from pbnn._data.columns import Column
from pbnn._data.frames import as_text
from pbnn._data.inputs import InputEncoder
from pbnn._data.qualifiers import Qualifiers

_DIGITS = 13  # that a number keeps through the encoder and back


@dataclass(frozen=True, eq=False)
class Source:
    """Its rows are those that have a target. It keeps the copies and columns that a fit leaves."""

    X: pd.DataFrame | None  # None for arrays, which their features give back
    observed: np.ndarray
    qualifiers: Qualifiers  # with the weights unscaled
    rows: np.ndarray  # the position of each in the user's table
    ends: list[int]  # of the first table and of each update's, in those positions
    forced: np.ndarray  # the positions of rows that count even if they repeat others
    weight_kind: str
    # The qualifiers that were given, each with its columns if those were a file's.
    given: dict[str, list[str]]

    @classmethod
    def decoded(
        cls,
        inputs: InputEncoder,
        features: np.ndarray,
        observed: np.ndarray,
        qualifiers: Qualifiers,
        rows: np.ndarray,
    ) -> Self:
        """For an archive that has only the encoded rows. Columns that it left out are gaps."""
        X = None
        if inputs.columns:
            X = pd.DataFrame(inputs.decode(features, pd.Index(rows)))
            for name, column in X.select_dtypes(float).items():  # so that ties with new rows hold
                X[name] = column.round(_DIGITS - int(np.log10(column.abs().max() or 1.0)))
            X = X.reindex(columns=[column.name for column in inputs.columns])
        given: dict[str, list[str]] = {name: [] for name in qualifiers.arrays()}
        kind = "counts" if "sample_weight" in given else "auto"
        return cls(X, observed, qualifiers, rows, [int(rows[-1]) + 1], rows[:0], kind, given)

    def table(self, inputs: InputEncoder) -> pd.DataFrame:
        """X as numbers, dates and text. Text is categorical only where the user made it so."""
        assert self.X is not None
        columns = {one.name: plain_cells(one, self.X[one.name]) for one in inputs.columns}
        return pd.DataFrame(columns)

    def arrays(self, inputs: InputEncoder) -> dict[str, np.ndarray]:
        found = {name: getattr(self, name) for name in ("observed", "rows", "forced")}
        found |= self.qualifiers.arrays()
        texts: list[dict[str, Any] | None] = []
        for at, (_, column) in enumerate(() if self.X is None else self.table(inputs).items()):
            if column.dtype.kind == "O":
                found[f"column/{at}"], labels = pd.factorize(column)
                texts.append({"labels": list(labels), "is_declared": is_declared(column)})
            else:
                found[f"column/{at}"] = column.to_numpy().view(_stored_type(column.dtype))
                texts.append(None)
        header = {name: getattr(self, name) for name in ("ends", "weight_kind", "given")}
        content = json.dumps(header | {"texts": texts}).encode()
        return found | {"header": np.frombuffer(content, np.uint8)}

    @classmethod
    def restore(cls, inputs: InputEncoder, arrays: dict[str, np.ndarray]) -> Self:
        header, columns = json.loads(arrays["header"].tobytes()), {}
        for at, (column, text) in enumerate(zip(inputs.columns, header.pop("texts"), strict=True)):
            cells = arrays[f"column/{at}"]
            if text is None:
                columns[column.name] = cells.view("M8[us]") if column.kind == "date" else cells
            else:
                labels = pd.Series(pd.Categorical.from_codes(cells, text["labels"]))
                columns[column.name] = labels if text["is_declared"] else labels.astype(object)
        qualifiers = Qualifiers(**{name: arrays.get(name) for name in vars(Qualifiers())})
        X = pd.DataFrame(columns) if columns else None
        return cls(
            X, arrays["observed"], qualifiers, arrays["rows"], forced=arrays["forced"], **header
        )


def is_declared(cells: pd.Series) -> bool:
    return isinstance(cells.dtype, pd.CategoricalDtype)


def plain_cells(column: Column, cells: pd.Series) -> pd.Series:
    if column.kind in ("number", "date"):
        return pd.Series(column.typed(column.read(cells)))
    labels = as_text(cells).labels(verbatim=True)
    return labels.astype("category") if is_declared(cells) else labels


def _stored_type(dtype: np.dtype) -> type:
    return np.int64 if dtype.kind == "M" else np.float64
