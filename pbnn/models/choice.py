"""The rules by which `BNN.for_data` chooses a model. docs/choosing.md outlines them."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pbnn import _checks
from pbnn._data import roles
from pbnn._data.columns import labels_of
from pbnn._data.frames import as_frame, as_numbers, as_text, dimensions, is_plain_number
from pbnn._data.groups import group_columns
from pbnn._data.qualifiers import Qualifiers
from pbnn._data.repeats import find_copies
from pbnn._data.source import is_declared
from pbnn._data.target_values import has_order, typed_targets
from pbnn._data.transforms import Power
from pbnn._errors import InputError, InputWarning, counted
from pbnn.models import target_shapes as shapes
from pbnn.models.likelihoods import (
    Bernoulli,
    Binomial,
    Categorical,
    Gaussian,
    Hurdle,
    Likelihood,
    Mixture,
    NegativeBinomial,
    Ordinal,
    Proportion,
    StudentT,
)
from pbnn.models.mlp import MLP
from pbnn.models.priors import Learned, Prior

# From these many rows, bins pay in a single model, and then wide layers do. With far more weights
# than rows, the noise would collapse onto any rows that repeat.
MEDIUM_TABLE, LONG_TABLE = 3_000, 10_000
BINS = 16  # 8 missed thresholds, and 32 gained nothing
FIRST_LAYER = Prior(scales={"weight_1": Learned(0.1)})  # a low floor, to switch columns off
MIN_ROWS = 100  # from which to learn the shape of the noise
# A column's levels are inputs up to the first number, or up to the second if each has under the
# third's rows. Past that it gets a random effect, unless it repeats by little more than accident.
_MAX_LEVELS, _MAX_THIN_LEVELS, _THIN, _MIN_ROWS_PER_GROUP = 100, 20, 10, 1.25


class Choice(NamedTuple):
    """The model that suits a table, and why."""

    settings: dict[str, Any]  # the arguments of `BNN`
    reasons: list[str]


class Needs(NamedTuple):
    """What a method or an option rules out."""

    simple_noise: bool = False  # real targets get `Gaussian()`
    additive_noise: bool = False  # all numbers are measurements, as known errors need
    transformed: bool = False  # they are measurements or a hurdle's amounts


def choose(
    X: Any,
    y: Any,
    *,
    sample_weight: Any = None,
    censored: Any = None,
    exposure: str | None = None,
    trials: str | None = None,
    random_effects: Sequence[str] | None = None,
    **needs: bool,
) -> Choice:
    """The last arguments are the fields of `Needs`."""
    if dimensions(X, "X") > 2:
        raise InputError("for_data is for tables. For images and the like, use a torch module.")
    targets = as_frame(y, "y")
    if (rows := len(as_frame(X, "X"))) != len(targets):
        raise InputError(f"X has {counted(rows, 'row')}, but y has {len(targets):,}.")
    typed = [_typed(column).set_axis(targets.index) for _, column in targets.items()]
    targets = pd.concat(typed, axis=1, keys=targets.columns)
    given = Qualifiers.read(targets, sample_weight=sample_weight, censored=censored)
    weights = np.ones(targets.shape) if given.sample_weight is None else given.sample_weight
    if exposure is not None or trials is not None:
        choice = _for_sized_counts(X, targets, exposure, trials)
    elif targets.shape[1] == 1 and not is_plain_number(targets.iloc[:, 0]):
        choice = _for_classes(targets.iloc[weights[:, 0] > 0, 0])
    elif _are_yes_or_no([one.dropna() for _, one in targets.items()]):
        choice = Choice({"likelihood": Bernoulli()}, ["is yes or no in each"])
    else:
        cells = np.where(weights > 0, typed_targets(targets, "real"), np.nan)
        choice = _for_numbers(as_frame(X, "X"), cells, given, Needs(**needs))
    has_skip = choice.settings["likelihood"].target_kind != "class"
    settings = _network(int((weights > 0).any(1).sum()), has_skip) | {"standardize": "robust"}
    inputs = as_frame(X, "X").iloc[weights.any(1) & targets.notna().any(axis=1).to_numpy()]
    groups = _groups(inputs, {exposure, trials}) if random_effects is None else random_effects
    group_columns(groups := _checks.columns("random_effects", groups), inputs)
    return Choice(choice.settings | settings | {"random_effects": groups}, choice.reasons)


def _groups(X: pd.DataFrame, others: set[str | None]) -> list[str]:
    """The text columns that repeat, but have too many levels to be inputs, if any input is left."""
    inputs = [str(name) for name in X if name not in others]
    found = [name for name in inputs if _is_group(X[name])]
    return found if found != inputs else []


def _is_group(column: pd.Series) -> bool:
    if column.dtype.kind != "O" or column.nunique() <= _MAX_THIN_LEVELS:
        return False
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # the fit will tell
        if not is_declared(column) and as_text(column).interpret().dtype.kind != "O":
            return False
    labels = labels_of(column)
    levels, rows = labels.nunique(), labels.count()
    most = _MAX_THIN_LEVELS if rows < _THIN * levels else _MAX_LEVELS
    return bool(most < levels <= rows / _MIN_ROWS_PER_GROUP)


def _network(rows: int, has_skip: bool) -> dict[str, Any]:
    if rows <= MEDIUM_TABLE:
        return {"network": MLP([16, 16], skip=has_skip)}
    hidden = [48, 24] if rows > LONG_TABLE else [32, 16]
    return {"network": MLP(hidden, skip=has_skip, bins=BINS), "prior": FIRST_LAYER}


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


def _for_numbers(X: pd.DataFrame, y: np.ndarray, given: Qualifiers, needs: Needs) -> Choice:
    """y is (rows, targets), with NaN where a cell does not count."""
    kept = np.flatnonzero(~np.isnan(y).all(1))
    kept = kept[~find_copies(X.iloc[kept], y[kept], given[kept])]
    X, y, given = X.iloc[kept], y[kept], given[kept]
    if given.censored is not None:
        needs = needs._replace(additive_noise=True)
    if not needs.additive_noise and not needs.transformed:
        if all(map(shapes.are_counts, columns := _columns(y))):
            return _for_counts(columns, needs)
        if not needs.simple_noise and all(map(shapes.are_shares, columns)):
            return Choice({"likelihood": Proportion()}, ["holds shares from 0 to 1"])
    return _for_measurements(X, y, given, needs)


def _columns(y: np.ndarray) -> list[np.ndarray]:
    return [values[~np.isnan(values)] for values in y.T]


def _for_counts(columns: list[np.ndarray], needs: Needs) -> Choice:
    if not needs.simple_noise and any(map(shapes.has_excess_zeros, columns)):
        reason = "holds counts, with more zeros than the others would lead one to expect"
        return Choice({"likelihood": Hurdle(NegativeBinomial())}, [reason])
    reason = "holds counts: whole numbers from zero, with a long tail"
    return Choice({"likelihood": NegativeBinomial()}, [reason])


def _for_measurements(X: pd.DataFrame, y: np.ndarray, given: Qualifiers, needs: Needs) -> Choice:
    columns = _columns(y)
    are_amounts = all(values.min() >= 0 and values.any() for values in columns)
    may_have_hurdle = are_amounts and not needs.additive_noise and not needs.simple_noise
    if has_hurdle := may_have_hurdle and any(map(shapes.has_atom_at_zero, columns)):
        y, reasons = np.where(y > 0, y, np.nan), ["is often zero and otherwise positive"]
    else:
        reasons = _reasons_to_transform(X, y, given.censored)
    noise: Likelihood = Gaussian()
    reason = "holds measurements"
    if not needs.simple_noise:
        noise, reason = _noise(_exact_values(y, given.censored, bool(reasons)), given.sample_weight)
    likelihood, transform = Hurdle(noise) if has_hurdle else noise, "power" if reasons else None
    return Choice({"likelihood": likelihood, "transform": transform}, [*reasons, reason])


def _reasons_to_transform(X: pd.DataFrame, y: np.ndarray, sides: np.ndarray | None) -> list[str]:
    if np.nanmin(y) < 0:
        return []
    if sides is None:
        return ["is never negative and has a long tail"] * any(map(shapes.is_skewed, _columns(y)))
    is_needed = not (sides < 0).any() or shapes.needs_power_below_limit(X, y, sides)
    return ["is censored and never negative"] * is_needed


def _exact_values(y: np.ndarray, sides: np.ndarray | None, transformed: bool) -> list[np.ndarray]:
    """Of each target, as the noise will see them."""
    exact = []
    for values, own in zip(y.T, 0 * y.T if sides is None else sides.T, strict=True):
        values, own = values[~np.isnan(values)], own[~np.isnan(values)]
        if transformed and len(values):
            values = Power.learn(values, None, own).forward(values)
        exact.append(values[own == 0])
    return exact


def _noise(columns: list[np.ndarray], weights: np.ndarray | None) -> tuple[Likelihood, str]:
    """A heavy-tailed noise collapses onto ties, and a varying one onto ties or repeated rows."""
    if any(map(shapes.has_ties, columns)):
        return Gaussian(), "often has the same value"
    if any(map(shapes.is_swamped, columns)):
        return StudentT(), "has values so far from the rest that they look like mistakes"
    # Unequal weights that are scaled to average one are over one too.
    if weights is not None and (weights.max() > 1 or np.ptp(weights[weights > 0])):
        return Gaussian(), "has weights over one, which hide the shape of its noise"
    if min(map(len, columns)) < MIN_ROWS:
        return Gaussian(), "has too few rows to show the shape of its noise"
    return Mixture(), "has enough rows to show the shape of its noise"
