"""Rows that repeat: copies among them, and tables of frequencies."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from pbnn._data.bundles import Bundle
from pbnn._data.qualifiers import Qualifiers
from pbnn._data.reading.spellings import is_value
from pbnn._data.summaries import row_keys

MAX_MEAN_COUNT = 5  # whole weights that average more are counts only in a frequency table
_MIN_DISTINCT_ROWS = 8  # that must all repeat alike, for the whole table to be a copy
_MAX_TIE_CHANCE = 0.1  # of two measurements, for a tie between them to be telling
_MIN_EXCESS, _SIGNIFICANCE = 5, 0.01  # of the ties over those that chance would give


def input_keys(X: Any) -> np.ndarray:
    """Equal for rows with equal inputs, whatever identifiers they have."""
    if not isinstance(X, pd.DataFrame):
        arrays = X.arrays.values() if isinstance(X, Bundle) else [X]
        return row_keys(np.hstack([one.reshape(len(one), -1) for one in arrays]).astype(float))
    columns = {"": np.zeros(len(X))}
    for name, column in X.items():
        if column.dtype.kind == "O" and not isinstance(column.dtype, pd.CategoricalDtype):
            column = column.astype(str)
            if column.is_unique and not is_value(str(column.iloc[0])):
                continue
        is_real = column.dtype == float  # and may have been through an encoder
        columns[f"X[{name}]"] = row_keys(column.to_numpy()[:, None]) if is_real else column.array
    return pd.util.hash_pandas_object(pd.DataFrame(columns), index=False).to_numpy()


def _group_sizes(table: pd.DataFrame, *keys: str) -> np.ndarray:
    return table.groupby(list(keys))[keys[0]].transform("size").to_numpy()


def find_copies(X: Any, y: np.ndarray, qualifiers: Qualifiers, tables: bool = True) -> np.ndarray:
    """For each row, whether it repeats an earlier one more exactly than a measurement would.

    With `tables`, a table that is given several times over is a copy, however coarse its target.
    """
    target_keys = row_keys(np.hstack([y, *qualifiers.arrays().values()]))
    if len(np.unique(target_keys)) == len(y):
        return np.zeros(len(y), bool)
    table = pd.DataFrame({"x": input_keys(X), "y": target_keys})
    turns, counts = table.groupby(["x", "y"]).cumcount().to_numpy(), _group_sizes(table, "x", "y")
    factor = np.gcd.reduce(counts) if tables and (turns == 0).sum() >= _MIN_DISTINCT_ROWS else 1
    is_copy = turns >= counts // factor
    if turns[left := ~is_copy].any():
        chances = _tie_chances(table[left], y[left], qualifiers[left])
        is_copy[left] = _beyond_chance(table[left], turns[left], chances)
    return is_copy


def _tie_chances(table: pd.DataFrame, y: np.ndarray, qualifiers: Qualifiers) -> np.ndarray:
    """For each row, that another measurement at its inputs would give its very value."""
    is_first = ~table.duplicated().to_numpy()
    by_rounding = np.prod([_rounding_tie(table["x"][is_first], own) for own in y[is_first].T])
    as_common_value = (_group_sizes(table, "y") - 2) / len(y)
    # Values pile up at a zero, a floor, a ceiling or a limit of detection.
    is_inside = (np.nanmin(y, 0) < y) & (y < np.nanmax(y, 0)) & (y != 0) & qualifiers.is_exact(y)
    return np.where(is_inside.any(1), np.maximum(by_rounding, as_common_value), 1.0)


def _beyond_chance(table: pd.DataFrame, turns: np.ndarray, chances: np.ndarray) -> np.ndarray:
    """`turns` counts each row's earlier twins."""
    is_telling, is_repeat = chances < _MAX_TIE_CHANCE, turns > 0
    ties = turns[is_telling].sum()
    expected = (chances * (_group_sizes(table, "x") - 1) / 2)[is_telling].sum()
    if ties <= _MIN_EXCESS * expected or special.pdtrc(ties - 1, expected) > _SIGNIFICANCE:
        return np.zeros(len(turns), bool)
    # The other repeats go too, unless they are so many more that chance must be at work.
    as_many = is_repeat[is_telling].mean() * (~is_telling).sum()
    return is_repeat & (is_telling | (is_repeat[~is_telling].sum() <= 2 * (as_many + 1)))


def _rounding_tie(inputs: pd.Series, y: np.ndarray) -> float:
    """The chance that two Gaussian measurements at the same inputs round to the same value."""
    steps = np.diff(np.unique(y[~np.isnan(y)]))
    if not len(steps):
        return 1.0
    scatter = pd.Series(y).groupby(inputs.to_numpy()).std().dropna().median()
    scatter = scatter if scatter > 0 else np.nanstd(y)
    return min(1.0, float(steps.min() / (2 * np.sqrt(np.pi) * scatter)))


def is_frequency_table(X: Any, y: pd.DataFrame, weights: np.ndarray) -> bool:
    """It lists each row once, has few outcomes, and has several of them for the same inputs."""
    targets = pd.util.hash_pandas_object(y.astype(str), index=False).to_numpy()
    table = pd.DataFrame({"x": input_keys(X), "y": targets})
    has_other_outcomes = _group_sizes(table, "x") > _group_sizes(table, "x", "y")
    return bool(
        table.duplicated().mean() < 0.1
        and table["y"].nunique() <= len(table) / 2
        and np.average(has_other_outcomes, weights=weights.max(1)) > 0.5
    )
