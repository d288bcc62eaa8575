"""The rules by which `BNN.for_data` chooses a model. docs/choosing.md lists them."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pbnn._data import roles, summaries
from pbnn._data.frames import as_frame, as_numbers, as_text, dimensions, is_plain_number
from pbnn._data.qualifiers import Qualifiers
from pbnn._data.repeats import find_copies
from pbnn._data.target_values import has_order, typed_targets
from pbnn._data.transforms import Power
from pbnn._errors import InputError, counted
from pbnn.models.likelihoods import (
    Bernoulli,
    Binomial,
    Categorical,
    Gaussian,
    Heteroscedastic,
    NegativeBinomial,
    Ordinal,
    StudentT,
)
from pbnn.models.mlp import MLP

FOR_NUMBERS, FOR_CLASSES = MLP([16, 16], skip=True), MLP([16, 16])
MIN_SKEWNESS = 0.5
MIN_ROWS = 100  # from which to learn how the noise varies
MAX_TIED = 0.1  # the share of a target that one value may hold


class Choice(NamedTuple):
    """The model that suits a table, and why."""

    settings: dict[str, Any]  # the arguments of `BNN`
    reasons: list[str]


def choose(
    X: Any,
    y: Any,
    sample_weight: Any = None,
    simple_noise: bool = False,
    counts: bool = True,
    *,
    exposure: str | None = None,
    trials: str | None = None,
) -> Choice:
    """With `simple_noise`, real targets get `Gaussian()`. Without `counts`, counts are real."""
    if dimensions(X, "X") > 2:
        raise InputError("for_data is for tables. For images and the like, use a torch module.")
    targets = as_frame(y, "y")
    if (rows := len(as_frame(X, "X"))) != len(targets):
        raise InputError(f"X has {counted(rows, 'row')}, but y has {len(targets):,}.")
    typed = [_typed(column).set_axis(targets.index) for _, column in targets.items()]
    targets = pd.concat(typed, axis=1, keys=targets.columns)
    weights = Qualifiers.read(targets, sample_weight=sample_weight).sample_weight
    weights = np.ones(targets.shape) if weights is None else weights
    if exposure is not None or trials is not None:
        network, choice = FOR_NUMBERS, _for_sized_counts(X, targets, exposure, trials)
    elif targets.shape[1] == 1 and not is_plain_number(targets.iloc[:, 0]):
        network, choice = FOR_CLASSES, _for_classes(targets.iloc[weights[:, 0] > 0, 0])
    elif _are_yes_or_no([one.dropna() for _, one in targets.items()]):
        network, choice = FOR_CLASSES, Choice({"likelihood": Bernoulli()}, ["is yes or no in each"])
    else:
        cells = np.where(weights > 0, typed_targets(targets, "real"), np.nan)
        measured = np.flatnonzero(~np.isnan(cells).all(1))
        is_copy = find_copies(
            as_frame(X, "X").iloc[measured], cells[measured], Qualifiers(weights[measured])
        )
        columns = [values[~np.isnan(values)] for values in cells[measured[~is_copy]].T]
        # Unequal weights that are scaled to average one are over one too.
        has_repeats = bool(weights.max() > 1 or np.ptp(weights[weights > 0]))
        network, choice = FOR_NUMBERS, _for_numbers(columns, has_repeats, simple_noise, counts)
    return Choice(choice.settings | {"network": network, "standardize": "robust"}, choice.reasons)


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


def _are_yes_or_no(columns: list[pd.Series]) -> bool:
    """Zeros and ones count only beside labels, since numbers alone never become classes."""
    labelled = [one.nunique() == 2 for one in columns if not is_plain_number(one)]
    numbers = [one.isin([0, 1]).all() for one in columns if is_plain_number(one)]
    return bool(labelled) and all(labelled + numbers)


def _for_classes(column: pd.Series) -> Choice:
    count = column.nunique()
    if count > 2 and has_order(column):
        return Choice({"likelihood": Ordinal()}, [f"has {count} ordered levels"])
    likelihood = Bernoulli() if count == 2 else Categorical()
    return Choice({"likelihood": likelihood}, [f"has {count} classes"])


def _for_sized_counts(X: Any, y: pd.DataFrame, exposure: str | None, trials: str | None) -> Choice:
    if exposure is not None and trials is not None:
        raise InputError("Give exposure, for counts with no upper limit, or trials, but not both.")
    likelihood = NegativeBinomial(exposure=exposure) if trials is None else Binomial(trials)
    roles.columns_with(likelihood._roles, as_frame(X, "X"))
    typed_targets(y, "count")
    reason = "holds counts over an exposure" if trials is None else "holds successes out of trials"
    return Choice({"likelihood": likelihood}, [reason])


def _are_counts(values: np.ndarray) -> bool:
    """Ratings and codes are whole numbers too, but they scatter less than counts of their size."""
    return values.min() == 0 and not (values % 1).any() and values.var() > values.mean()


def _is_skewed(values: np.ndarray) -> bool:
    """Judged without its wild values, or one of those would pass for a long tail."""
    tame = values[~summaries.is_wild(values)]
    has_tail = len(np.unique(tame)) > 2 and summaries.skewness(tame) > MIN_SKEWNESS
    return values.min() >= 0 and has_tail


def _has_ties(values: np.ndarray) -> bool:
    return np.unique(values, return_counts=True)[1].max() > max(2, MAX_TIED * len(values))


def _for_numbers(
    columns: list[np.ndarray], has_repeats: bool, simple_noise: bool, counts: bool
) -> Choice:
    if counts and all(_are_counts(values) and _is_skewed(values) for values in columns):
        reason = "holds counts: whole numbers from zero, with a long tail"
        return Choice({"likelihood": NegativeBinomial()}, [reason])
    transform, reasons = None, []
    if all(values.min() >= 0 for values in columns) and any(map(_is_skewed, columns)):
        transform, reasons = "power", ["is never negative and has a long tail"]
        columns = [Power.learn(values, None).forward(values) for values in columns]
    likelihood: Any = Gaussian()
    # A heavy-tailed noise collapses onto ties, and a varying one onto ties or repeated rows.
    if simple_noise:
        reason = "holds measurements"
    elif any(map(_has_ties, columns)):
        reason = "often has the same value"
    elif any(summaries.is_wild(values).any() for values in columns):
        likelihood, reason = StudentT(), "has values far from the rest"
    elif has_repeats:
        reason = "has weights over one, which hide how its noise varies"
    elif min(map(len, columns)) < MIN_ROWS:
        reason = "has too few rows to show how its noise varies"
    else:
        likelihood, reason = Heteroscedastic(), "has enough rows to show how its noise varies"
    return Choice({"likelihood": likelihood, "transform": transform}, [*reasons, reason])
