"""Predictions at the rows of a Dask frame, which its own scheduler works out by partition."""

import sys
import uuid
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any, Literal

import numpy as np
import pandas as pd
from pandas.api.types import is_string_dtype

from pbnn import _checks
from pbnn._data.inputs import InputEncoder
from pbnn._data.new_rows import NewRows
from pbnn._display import Summarised
from pbnn._errors import InputError, InputWarning, NotApplicable, counted
from pbnn._findings import Finding, gathered
from pbnn._results.predictive import Predictive
from pbnn._settings import located

Member = Callable[[Predictive], Any]

_ROW_WISE = (
    *("mean", "median", "std", "epistemic_std", "aleatoric_std", "outside"),
    *("probs", "labels", "entropy", "mutual_information"),
)
_CONVERSIONS = {"number": "astype(float) or read_csv's decimal=", "date": "dd.to_datetime"}


class _Sent:
    """A fit in a task graph. It leaves its training rows behind when it leaves the process."""

    def __init__(self, fit: Any) -> None:
        self.fit, self.told = fit, dict[str, Finding]()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Sent, (self.fit._without_rows(),)


class LazyPredictive(Summarised):
    """What `predict` returns for a Dask frame. Nothing is worked out until Dask is asked to.

    Its members are those of `Predictive` that take each row by itself. Each is a Dask series with
    the rows' index and partitions, or a Dask frame where there are several targets or classes.
    """

    def __init__(self, fit: Any, X: Any) -> None:
        import dask
        from dask.base import get_scheduler

        outline, self._X = fit._outline, X
        if outline.inputs.columns:
            empty = X._meta if X.ndim == 2 else X._meta.to_frame(X.name or "x0")
            _check_columns(outline.inputs, empty)
        if get_scheduler(collections=[X]) not in (dask.get, dask.threaded.get):
            fit = fit._without_rows()  # which says now if it cannot be sent
        # One key of the graph, which every partition's task depends on.
        self._sent = dask.delayed(_Sent(fit), f"pbnn-fit-{uuid.uuid4().hex}", traverse=False)
        # Predictions at a made-up row give each member's columns and types, or its error.
        known = {one.role: np.ones((1, 1)) for one in outline.inputs.needed if one.role}
        self._example = fit._predictive(
            NewRows.encoded(fit._outline, outline.blends[:1], [0], known)
        )

    def _lazily(self, member: Member) -> Any:
        meta = member(self._example).iloc[:0].set_axis(self._X._meta.index)
        return self._X.map_partitions(_predicted, self._sent, member, _Empty(meta), meta=meta)

    def to_frame(self, level: float = 0.9) -> Any:
        """As `Predictive.to_frame`. It predicts each row once for all its columns."""
        return self._lazily(methodcaller("to_frame", level))

    def quantile(self, q: float) -> Any:
        """As `Predictive.quantile`, for one q."""
        q = _checks.between("q", q, 0.0, 1.0)
        return self._lazily(partial(_labelled, "quantile", methodcaller("quantile", q)))

    def interval(self, level: float = 0.9, of: Literal["target", "mean"] = "target") -> Any:
        """As `Predictive.interval`: the lower bounds and the upper."""
        return tuple(
            self._lazily(partial(_labelled, name, partial(_bound, at, level, of)))
            for at, name in enumerate(("lower", "upper"))
        )

    def __array__(self, *_: Any, **__: Any) -> None:
        raise NotApplicable("These predictions are lazy. Use to_frame().compute().")

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *(name for name in _ROW_WISE if hasattr(self._example, name))]

    def __getattr__(self, name: str) -> Any:
        if name in _ROW_WISE:
            return self._lazily(partial(_labelled, name, attrgetter(name)))
        if name == "classes":
            return self._example.classes
        if name.startswith("_") or not (hasattr(Predictive, name) or name == "compute"):
            return super().__getattribute__(name)
        raise NotApplicable(
            f"{name} needs all the rows in memory, and these are a Dask frame's. Predict at "
            "X.compute(), or use to_frame() or a member such as mean, and compute that."
        )

    def _summary(self) -> tuple[str, Mapping[str, str]]:
        names = ", ".join(self._example._targets.names)
        return f"Lazy predictive of {names} at {counted(self._X.npartitions, 'partition')}", {}


def _check_columns(inputs: InputEncoder, empty: pd.DataFrame) -> None:
    """What 1,234 or 01/02/2024 means may show only in another partition, so text will not do."""
    positions = inputs.positions(empty.rename(columns=str), True)
    for column, dtype in zip(inputs.needed, empty.dtypes.iloc[positions], strict=True):
        is_text = is_string_dtype(dtype) or isinstance(dtype, pd.CategoricalDtype)
        if is_text and column.kind in _CONVERSIONS:
            raise InputError(
                f"Column {column.name!r} is text, which each partition could read in its own way. "
                f"Give it a type, as by {_CONVERSIONS[column.kind]}, or predict at X.compute()."
            )


class _Empty:
    """The result for no rows, which Dask would otherwise take for a frame to partition."""

    def __init__(self, result: Any) -> None:
        self.result = result


def _predicted(
    rows: Any, sent: _Sent, member: Member, empty: _Empty, partition_info: Any = None
) -> Any:
    if not len(rows):
        return empty.result.set_axis(rows.index)
    # Errors name the partition, since an index may start again in each, as `read_csv`'s does.
    with gathered() as findings, located(f"Partition {partition_info['number']}"):
        found = member(sent.fit.predict(rows))
    # No partition knows the whole count, so each process gives a warning once, with none.
    warn = getattr(sys.modules.get("distributed"), "warn", warnings.warn)  # which tells the client
    for topic, finding in findings.items():
        if sent.told.setdefault(topic, finding) is finding:  # true in one thread only
            warn(topic, InputWarning)
    return found


def _bound(at: int, level: float, of: Any, predictive: Predictive) -> np.ndarray:
    return predictive.interval(level, of)[at]


def _labelled(name: str, member: Member, predictive: Predictive) -> pd.Series | pd.DataFrame:
    values, index, targets = member(predictive), predictive._rows.index, predictive._targets
    if values.ndim == 1:
        return pd.Series(values, index, name=name)
    return pd.DataFrame(values, index, targets.labels if targets.kind == "class" else targets.names)
