"""The rules by which `BNN.for_data` chooses a model. docs/choosing.md lists them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pbnn._data import summaries
from pbnn._data.frames import as_frame, as_numbers, as_text, dimensions, is_plain_number
from pbnn._data.target_values import has_order
from pbnn._data.transforms import Power
from pbnn._errors import InputError, counted
from pbnn.models.likelihoods import (
    Bernoulli,
    Categorical,
    Gaussian,
    Heteroscedastic,
    NegativeBinomial,
    Ordinal,
    StudentT,
)
from pbnn.models.mlp import MLP

FOR_NUMBERS, FOR_CLASSES = MLP([16, 16], skip=True), MLP([16, 16])
LEAST_SKEWNESS = 0.5
FEWEST_ROWS = 100  # from which to learn how the noise varies


class Choice(NamedTuple):
    settings: dict[str, Any]  # the arguments of `BNN`
    reasons: list[str]


def choose(X: Any, y: Any, simple_noise: bool = False, counts: bool = True) -> Choice:
    """With `simple_noise`, real targets get `Gaussian()`. Without `counts`, counts are real."""
    if dimensions(X, "X") > 2:
        raise InputError("for_data is for tables. For images and the like, use a torch module.")
    targets = as_frame(y, "y")
    if (rows := len(as_frame(X, "X"))) != len(targets):
        raise InputError(f"X has {counted(rows, 'row')}, but y has {len(targets):,}.")
    columns = [_typed(column) for _, column in targets.items()]
    if all(map(is_plain_number, columns)):
        values = [as_numbers(column.dropna()) for column in columns]
        network, (settings, reasons) = FOR_NUMBERS, _for_numbers(values, simple_noise, counts)
    else:
        network, (settings, reasons) = FOR_CLASSES, _for_classes(columns[0])
    return Choice(settings | {"network": network, "standardize": "robust"}, reasons)


def _typed(column: pd.Series) -> pd.Series:
    if column.isna().all():
        raise InputError(f"No row has a value for the target {column.name!r}.")
    if column.dtype.kind == "M":
        raise InputError(
            f"The target {column.name!r} holds dates. Predict a number of days instead."
        )
    if column.dtype.kind == "m":
        return pd.Series(as_numbers(column), column.index, name=column.name)
    is_declared = isinstance(column.dtype, pd.CategoricalDtype) or column.dtype.kind == "b"
    return column if is_declared or is_plain_number(column) else as_text(column).interpret()


def _for_classes(column: pd.Series) -> Choice:
    count = column.nunique()
    if count > 2 and has_order(column):
        return Choice({"likelihood": Ordinal()}, [f"has {count} ordered levels"])
    likelihood = Bernoulli() if count == 2 else Categorical()
    return Choice({"likelihood": likelihood}, [f"has {count} classes"])


def _are_counts(values: np.ndarray) -> bool:
    """Ratings and codes are whole numbers too, but they scatter less than counts of their size."""
    return values.min() == 0 and not (values % 1).any() and values.var() > values.mean()


def _is_skewed(values: np.ndarray) -> bool:
    """Judged without its wild values, or one of those would pass for a long tail."""
    tame = values[~summaries.is_wild(values)]
    return values.min() >= 0 and summaries.skewness(tame) > LEAST_SKEWNESS


def _for_numbers(columns: list[np.ndarray], simple_noise: bool, counts: bool) -> Choice:
    if counts and all(_are_counts(values) and _is_skewed(values) for values in columns):
        reason = "holds counts: whole numbers from zero, with a long tail"
        return Choice({"likelihood": NegativeBinomial()}, [reason])
    transform, reasons = None, []
    if all(values.min() >= 0 for values in columns) and any(map(_is_skewed, columns)):
        transform, reasons = "power", ["is never negative and has a long tail"]
        columns = [Power.learn(values, None).forward(values) for values in columns]
    likelihood: Any = Gaussian()
    if simple_noise:
        reasons.append("holds measurements")
    elif any(summaries.is_wild(values).any() for values in columns):
        likelihood, reasons = StudentT(), [*reasons, "has values far from the rest"]
    elif min(map(len, columns)) < FEWEST_ROWS:
        reasons.append("has too few rows to show how its noise varies")
    else:
        likelihood, reasons = (
            Heteroscedastic(),
            [*reasons, "has enough rows to show how its noise varies"],
        )
    return Choice({"likelihood": likelihood, "transform": transform}, reasons)
