"""Whatever holds a user's data, as a pandas frame with text for column names."""

from collections.abc import Mapping, Sequence
from datetime import timezone
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import types

from pbnn._data.names import label_text, match_names
from pbnn._data.reading import units
from pbnn._data.reading.cells import TextColumn
from pbnn._errors import InputError


def is_dask(data: Any) -> bool:
    """A frame or a series of Dask's, whose classes older versions keep in a package apart."""
    return type(data).__module__.startswith(("dask.dataframe", "dask_expr"))


def computed(data: Any) -> Any:
    """For a caller of `predict` that needs all the rows at once."""
    return data.compute() if is_dask(data) else data


def _is_foreign(data: Any) -> bool:
    """A frame or a series of another library than pandas, or a structured array."""
    if isinstance(data, np.ndarray | pd.DataFrame | pd.Series):
        return isinstance(data, np.ndarray) and data.dtype.names is not None
    kind = type(data)
    return kind.__module__.startswith("polars") or is_dask(data) or hasattr(kind, "columns")


def is_labelled(data: Any) -> bool:
    """Whether the data come with column names, as frames and series do."""
    return isinstance(data, pd.DataFrame | pd.Series) or _is_columns(data) or _is_foreign(data)


def _is_columns(data: Any) -> bool:
    """A dictionary of columns, or a list of rows that are dictionaries."""
    data = data[0] if isinstance(data, list) and data else data
    return isinstance(data, Mapping) and not hasattr(data, "toarray")  # as a sparse matrix can be


def dimensions(data: Any, role: str) -> int:
    if _is_columns(data) or _is_foreign(data):
        return 1 if type(data).__name__ == "Series" else 2
    return len(data.shape) if hasattr(data, "shape") else as_array(data, role).ndim


def as_array(data: Any, role: str) -> np.ndarray:
    if hasattr(data, "toarray"):
        raise InputError(f"{role} is a sparse matrix. Pass {role}.toarray().")
    if hasattr(data, "detach"):
        data = data.detach().cpu()
        data = data.double() if data.is_floating_point() else data
    if np.ma.isMaskedArray(data):
        data = data.tolist()  # masked cells become None
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError(f"The rows of {role} differ in length.") from None
    if array.ndim == 0:
        shown = repr(data)[:60]
        raise InputError(f"{role} must be an array, a list or a data frame, not {shown}.")
    # NumPy turns a list that mixes numbers and text into text.
    return np.asarray(data, dtype=object) if array.dtype.kind == "U" else array


def as_frame(data: Any, role: str) -> pd.DataFrame:
    """Columns without names are called x0, x1, ... (or y, when there is one target)."""
    stem = role.lower()
    if _is_foreign(data):
        data = _from_foreign(data)
    if _is_columns(data):
        data = _from_mapping(data, role)
    if isinstance(data, pd.Series):
        unnamed = "y" if stem == "y" else "x0"
        data = data.to_frame(unnamed if data.name in (None, "") else data.name)
    if not isinstance(data, pd.DataFrame):
        array = as_array(data, role)
        if array.ndim > 2:
            raise InputError(f"{role} has shape {array.shape}, but must be rows by columns.")
        array = array[:, None] if array.ndim == 1 else array
        names = [f"{stem}{index}" for index in range(array.shape[1])]
        data = pd.DataFrame(array, columns=["y"] if names == ["y0"] else names, copy=False)
    frame = data.copy(deep=False)  # before pandas 3, `set_axis` would copy the cells
    frame.columns = [str(name) for name in data.columns]
    if len(frame) == 0 or frame.shape[1] == 0:
        raise InputError(f"{role} has no {'rows' if len(frame) == 0 else 'columns'}.")
    if frame.columns.has_duplicates:
        name = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"{role} has more than one column called {name!r}. Rename or drop one.")
    for name in [name for name, dtype in frame.dtypes.items() if isinstance(dtype, pd.ArrowDtype)]:
        # Arrow's own conversion makes dictionaries categorical, and durations pandas' own.
        frame[name] = frame[name].array.__arrow_array__().to_pandas().array
    return frame


def as_row(data: Any, names: Sequence[str]) -> Any:
    """A series with these names in its index is one row of a frame. All else passes unchanged."""
    is_row = isinstance(data, pd.Series) and names and set(names) <= set(data.index)
    return data.to_frame().T.infer_objects() if is_row else data


def _from_mapping(data: Any, role: str) -> pd.DataFrame:
    if isinstance(data, Mapping):
        data = [dict(data)] if all(map(types.is_scalar, data.values())) else dict(data)
    try:
        return pd.DataFrame(data)
    except (ValueError, AttributeError):
        raise InputError(f"The columns of {role} must be lists of one length.") from None


def _from_foreign(data: Any) -> Any:
    if isinstance(data, np.ndarray):
        return pd.DataFrame(data.ravel())
    if type(data).__module__.startswith("polars"):
        return _from_polars(data)
    for conversion in ("to_pandas", "compute", "toPandas"):  # Arrow and cuDF, Dask, Spark
        if hasattr(type(data), conversion):
            return getattr(data, conversion)()
    return {name: np.asarray(data[name]) for name in data.columns}


def _from_polars(data: Any) -> pd.DataFrame | pd.Series:
    """Column by column, because Polars' own conversion needs pyarrow."""
    if hasattr(data, "collect"):
        data = data.collect()
    if hasattr(data, "get_columns"):
        return pd.DataFrame({column.name: _from_polars(column) for column in data.get_columns()})
    dtype: Any = "category" if str(data.dtype).startswith("Categorical") else None
    if str(data.dtype).startswith("Enum"):
        dtype = pd.CategoricalDtype(data.dtype.categories.to_list(), ordered=True)
    column = pd.Series(data.to_numpy(), name=data.name, dtype=dtype)
    zone = getattr(data.dtype, "time_zone", None)
    return column.dt.tz_localize("UTC").dt.tz_convert(zone) if zone else column


def check_same_order(left: pd.Index, right: pd.Index, names: str, remedy: str) -> None:
    is_reset = any(index.equals(pd.RangeIndex(len(index))) for index in (left, right))
    if not is_reset and not left.equals(right) and left.isin(right).all():
        raise InputError(
            f"{names} have the same index in different orders, and rows pair by position. "
            f"Pass {remedy}."
        )


def is_plain_number(column: pd.Series) -> bool:
    if types.is_complex_dtype(column):
        raise InputError(f"Column {column.name!r} holds complex numbers. Split it into two.")
    return types.is_numeric_dtype(column) and not types.is_bool_dtype(column)


def as_text(column: pd.Series) -> TextColumn:
    return TextColumn(str(column.name), column.to_numpy(dtype=object), column.index)


def _noted(column: pd.Series, topic: str) -> str:
    """What `read_table` left in the frame's attrs about this column."""
    notes = column.attrs.get(topic)
    if not isinstance(notes, Mapping):
        return ""
    [at] = match_names([str(column.name)], [str(name) for name in notes])
    return str(list(notes.values())[at]) if at >= 0 else ""


def unit_of(column: pd.Series) -> str:
    """Of a column of numbers, by its frame's attrs or by its cells."""
    return _noted(column, "units") if column.dtype.kind in "biufmM" else as_text(column).unit


def as_written(column: pd.Series) -> pd.Series:
    """With the unit or the digits again that `read_table` took for a number or a date."""
    if column.dtype.kind == "M" and (digits := _noted(column, "compact_dates")):
        return column.dt.strftime(digits)
    if column.dtype.kind in "iuf" and (unit := _noted(column, "units")):
        return column.map(lambda value: f"{label_text(value)} {unit}", na_action="ignore")
    return column


def check_unit(name: Any, found: str, expected: str) -> None:
    if not found or units.key(found) == units.key(expected):
        return
    if expected:
        raise InputError(
            f"Column {name!r} is in {found!r}, but was in {expected!r} at the fit. Convert it, "
            f"and write it in {expected!r} or as plain numbers."
        )
    if not units.is_currency(found):  # a sign alone is how a spreadsheet shows a plain number
        raise InputError(
            f"Column {name!r} is in {found!r}, where the fit takes plain numbers. If that is "
            "the right unit, write the numbers without it."
        )


def as_numbers(column: pd.Series, unit: str = "") -> np.ndarray:
    """Floats with NaN for gaps. Another unit, other text or an infinite value is an error."""
    if types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    if is_plain_number(column) or types.is_bool_dtype(column):
        values, found = column.to_numpy(dtype=float, na_value=np.nan), _noted(column, "units")
    else:
        text = as_text(as_written(column))
        values, found = text.numbers().to_numpy(), text.unit
    check_unit(column.name, found, unit)
    # Squares of anything larger overflow.
    if (too_large := np.abs(values) > 1e150).any():
        first = int(too_large.argmax())
        what = "infinite" if np.isinf(values[first]) else "too large to compute with"
        raise InputError(f"Column {column.name!r}, row {column.index[first]}: the value is {what}.")
    return values


def zone_of(column: pd.Series) -> str:
    """Of a column of dates, by its type, its frame's attrs or its cells; empty if it has none."""
    if column.isna().all():
        return ""
    if not isinstance(column.dtype, pd.DatetimeTZDtype):
        return _noted(column, "zones") if column.dtype.kind in "biufmM" else as_text(column).zone
    # The two kinds of zone that have a name. Any other keeps the offset of its first date.
    name = getattr(column.dtype.tz, "key", None) or getattr(column.dtype.tz, "zone", None)
    return str(name or timezone(column.dropna().iloc[0].utcoffset()))


def as_days(column: pd.Series, zone: str) -> np.ndarray:
    """Days since 1970 on that zone's clock, or UTC's, with NaN for gaps.

    Dates without a zone are taken to be on that clock already.
    """
    own, zone = zone_of(column), zone or "UTC"
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if not types.is_datetime64_any_dtype(column):
        column = as_text(column).dates()
    if column.dt.tz is None and own not in ("", zone):
        column = column.dt.tz_localize(own, np.ones(len(column), bool), "shift_forward")
    if column.dt.tz is not None:
        column = column.dt.tz_convert(zone).dt.tz_localize(None)
    elapsed = column - pd.Timestamp(0, unit="s")
    return (elapsed / pd.Timedelta(days=1)).to_numpy(dtype=float, na_value=np.nan)
