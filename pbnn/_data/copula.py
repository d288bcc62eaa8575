"""How the input columns vary together, in a form that holds no row: a Gaussian copula."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, special

from pbnn._data.blurring import blurred
from pbnn._data.columns import Column
from pbnn._data.inputs import InputEncoder
from pbnn._data.seasons import in_season

_MAX_ROWS, _MAX_AXES = 5_000, 200
_MAX_BINS, _MIN_BIN_ROWS = 64, 5  # a number's distribution is kept as the means of sorted values
_KNOT_LEVELS = (np.arange(_MAX_BINS) + 0.5) / _MAX_BINS
_SHRINKAGE = 3.0  # in squared standard errors: a slope that is smaller is taken for chance
_MIN_RIDGE = 1e-6  # a column's indicators add up to one, so their correlations are singular


@dataclass(frozen=True, eq=False)
class Copula:
    """Its variables are each level's indicator, and then each number's normal score.

    Dates with seasons come before those: their normal scores, and then their first harmonics.
    """

    axes: np.ndarray  # whose products are the variables' correlations
    rows: np.ndarray  # of one value: how many gave them
    quantiles: np.ndarray  # (those dates and then the numbers, knots)

    @classmethod
    def of(cls, inputs: InputEncoder, features: np.ndarray) -> Self:
        values = inputs.values(features[:: 1 + len(features) // _MAX_ROWS])
        cells = dict(zip(inputs.used, values.T, strict=True))
        dates, labels, numbers = _by_kind(inputs)
        blocks = [_normal_scores(cells[one]) for one in dates]
        blocks += [_phases(one, cells[one]) for one in dates]
        blocks += [_indicators(one, cells[one]) for one in labels]
        x = blurred(np.column_stack([*blocks, *(_normal_scores(cells[one]) for one in numbers)]))
        z = (x - x.mean(0)) / np.where(x.std(0) > 0, x.std(0), 1.0) / len(x) ** 0.5
        _, sizes, directions = np.linalg.svd(z, full_matrices=False)
        quantiles = np.reshape([_quantiles(cells[one]) for one in dates + numbers], (-1, _MAX_BINS))
        return cls((sizes[:, None] * directions)[:_MAX_AXES], np.array([len(x)]), quantiles)

    def _factor(self) -> np.ndarray:
        """The correlations' Cholesky factor, less what chance alone would put in it."""
        rows, size = int(self.rows[0]), self.axes.shape[1]
        correlations = self.axes.T @ self.axes / (1 + _MIN_RIDGE + (size / rows / 2) ** 2)
        np.fill_diagonal(correlations, 1.0)
        factor = np.linalg.cholesky(correlations)
        # Each entry is a regression slope, whose error is that of the rest of its row.
        squares = np.square(np.tril(factor, -1))
        errors = (1 - squares.cumsum(1)).clip(min=0) / rows
        slopes = np.sign(factor) * np.sqrt((squares - _SHRINKAGE * errors).clip(min=0))
        return slopes + np.diag(np.sqrt(1 - np.square(slopes).sum(1)))

    def sample(self, inputs: InputEncoder, count: int) -> np.ndarray:
        """The features of made-up rows. Each column is drawn given those before it."""
        factor, rng = self._factor(), np.random.default_rng(0)
        errors = rng.standard_normal((count, len(factor)))
        dates, labels, numbers = _by_kind(inputs)
        knots = dict(zip(dates + numbers, self.quantiles, strict=True))

        def drawn(columns: list[Column], start: int) -> dict[Column, np.ndarray]:
            levels = special.ndtr(factor[start : start + len(columns)] @ errors.T)
            pairs = zip(columns, levels, strict=True)
            return {one: np.interp(own, _KNOT_LEVELS, knots[one]) for one, own in pairs}

        values, start = drawn(dates, 0), len(dates)
        for column in dates:
            values[column] = in_season(values[column], column.seasons, rng)
            for phase in _phases(column, values[column]).T:  # it follows from the date
                z = (phase - phase.mean()) / (phase.std() or 1.0)
                rest = z - errors[:, :start] @ factor[start, :start]
                errors[:, start], start = rest / (rest.std() or 1.0), start + 1
        for column in labels:
            own, shares = slice(start, start + len(column.levels)), np.array(column.means)
            spread = np.sqrt(shares * (1 - shares))
            expected = errors[:, :start] @ factor[own, :start].T
            odds = (shares + spread * expected).clip(min=0).cumsum(1)
            levels = (odds < rng.random((count, 1)) * odds[:, -1:]).sum(1).astype(float)
            z = (_indicators(column, levels) - shares) / np.where(spread > 0, spread, 1.0)
            errors[:, own] = linalg.solve_triangular(
                factor[own, own], (z - expected).T, lower=True
            ).T
            values[column], start = levels, own.stop
        values |= drawn(numbers, start) | dict.fromkeys(inputs.groups, np.full(count, np.nan))
        return np.hstack([column.features(values[column]) for column in inputs.used])


def _by_kind(inputs: InputEncoder) -> tuple[list[Column], list[Column], list[Column]]:
    """Dates with seasons, labels, and all other numbers. A made-up row is a group of its own."""
    dates = [one for one in inputs.used if one.seasons]
    labels = [one for one in inputs.used if one.kind == "category" and one.means]
    return dates, labels, [one for one in inputs.used if not (one.seasons or one.levels)]


def _phases(column: Column, days: np.ndarray) -> np.ndarray:
    return np.hstack([season.waves(days)[:, :2] for season in column.seasons])


def _indicators(column: Column, values: np.ndarray) -> np.ndarray:
    found = values[:, None] == np.arange(len(column.levels))
    return np.where(np.isnan(values[:, None]), column.means, found)


def _normal_scores(values: np.ndarray) -> np.ndarray:
    """Ties share their middle rank, and a gap is average."""
    known = np.sort(values[~np.isnan(values)])
    ranks = (np.searchsorted(known, values, "left") + np.searchsorted(known, values, "right")) / 2
    return np.where(np.isnan(values), 0.0, special.ndtri(ranks / max(1, len(known))))


def _quantiles(values: np.ndarray) -> np.ndarray:
    """Through the means of bins, and on to the ends of the range."""
    known = np.sort(values[~np.isnan(values)])
    if not len(known):
        return np.full(_MAX_BINS, np.nan)
    bins = np.array_split(known, np.clip(len(known) // _MIN_BIN_ROWS, 1, _MAX_BINS))
    sizes = np.array([len(one) for one in bins])
    levels = (sizes.cumsum() - sizes / 2) / len(known)
    means = [one.mean() for one in bins]
    return np.interp(_KNOT_LEVELS, [0, *levels, 1], [known[0], *means, known[-1]])
