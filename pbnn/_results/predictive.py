"""The predictive distribution at new rows: the one interface, whatever made the predictions."""

import math
from collections.abc import Mapping, Sized
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from pbnn import _checks
from pbnn._data import TargetEncoder
from pbnn._data.frames import as_array, dimensions, is_labelled
from pbnn._data.qualifiers import NONE
from pbnn._display import Summarised
from pbnn._errors import InputError, NotApplicable, counted
from pbnn._results import scores, scoring
from pbnn._results.row_distributions import RowDistributions

_SHOWN_ROWS = 5  # in the printed summary


def entropy_of(probs: torch.Tensor, targets: TargetEncoder) -> torch.Tensor:
    """In nats: over the classes, or for each of several yes-or-no targets."""
    if targets.binary_labels:
        probs = torch.stack([1 - probs, probs], -1)
    return torch.special.entr(probs.clamp(min=0)).sum(-1)


class Predictive(Summarised, RowDistributions):
    """What `Posterior.predict` returns: NumPy arrays in the user's units and labels.

    Numbers have the shape of y: (rows,) or (rows, targets). Members are computed when first
    asked for, in chunks of rows. Those from `median` to `quantile` are for numbers, and those from
    `probs` on for classes; one that does not apply raises an error that names those that do.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy(100)
        >>> posterior = pbnn.fit(pbnn.BNN(), X, y, pbnn.GPLimit())
        >>> predictive = posterior.predict([0.25])
        >>> lower, upper = predictive.interval(0.9)
        >>> predictive.cdf(upper).round(2)
        array([0.95])
        >>> list(predictive.to_frame())
        ['mean', 'std', 'epistemic_std', 'lower', 'upper']
    """

    # Numbers and classes alike

    def take(self, rows: Any) -> "Predictive":
        """The predictions at some of the rows, given by position, by a slice or by a mask."""
        try:
            chosen = np.arange(len(self))[rows].reshape(-1)
        except IndexError as error:
            raise InputError(f"rows must pick among {counted(len(self), 'row')}: {error}") from None
        if not len(chosen):
            raise InputError("rows picks no row.")
        return self._at(chosen)

    @property
    def inputs(self) -> pd.DataFrame | np.ndarray:
        """The rows as the fit read them, in the form of `Posterior.training_data`."""
        return self._rows.decoded()

    @property
    def outside(self) -> np.ndarray:
        """For each row, whether it is beyond what the training rows cover.

        That is a number past its column's range, an unheard-of combination of numbers, or a new
        level. The error bars there may be far too narrow.
        """
        return self._rows.outside

    def observed(self, y: Any) -> pd.DataFrame:
        """y as the scores read it: matched to the fit's targets and classes, with NaN for gaps."""
        return self._targets.as_table(self._rows.observed(y), self._rows.index)

    def _without_gaps(self, y: Any) -> np.ndarray:
        values = self._rows.observed(y)
        if not (known := ~np.isnan(values).reshape(len(self), -1).any(axis=1)).all():
            raise InputError(
                f"y is missing in {counted((~known).sum(), 'row')}, first in row "
                f"{self._rows.index[known.argmin()]}. Predict the other rows, or use score(), "
                "which leaves gaps out."
            )
        return values

    def log_prob(self, y: Any) -> np.ndarray:
        """The log density, or log probability, of each row's target."""
        found = self._log_prob(self._without_gaps(y), NONE)
        scoring.warn_of_impossible(self, found, "There it is minus infinity.")
        return found

    def sample(self, n: int, *, seed: int = 0, joint: bool = False) -> np.ndarray:
        """n simulated targets for each row: (n, rows[, targets]).

        With `joint`, each of the n uses one function for all the rows, so that a total or a
        difference over rows has the right spread. Otherwise the rows are independent.
        """
        n, seed = _checks.whole("n", n), _checks.seed(seed)
        return self._targets.shaped(self._sample(n, seed, _checks.flag("joint", joint)))

    def score(self, y: Any, *, sample_weight: Any = None, censored: Any = None) -> dict[str, float]:
        """Mean scores over the rows that have a target. The other arguments are as for `fit`.

        Numbers get `log_likelihood`, `rmse`, `crps` and `coverage` (of 90% intervals); classes
        get `log_likelihood`, `accuracy`, `brier` and `calibration_error`. A censored row is scored
        by its tail. If there is one, Harrell's `concordance` takes the place of `rmse` and `crps`.
        A bound then counts as covered by the share of its tail that the interval holds, which
        flatters a wrong model. After a censored fit, `censored=0` says that these rows are exact.

        With several targets, the log-likelihood is joint and the others are averages. Intervals of
        counts end on whole numbers, and so cover more than their level. A target that the fit
        rules out gives a warning, and a log-likelihood of minus infinity.
        """
        found = scoring.row_scores(self, y, sample_weight=sample_weight, censored=censored)
        return scores.summarise(found)

    def to_frame(self, level: float = 0.9) -> pd.DataFrame:
        """One row per input row, with the columns that `pbnn predict` writes."""
        if self._targets.kind == "class":
            columns = {"label": self.labels}
            columns |= {f"p_{name}": p for name, p in zip(self.classes, self.probs.T, strict=True)}
            columns |= {"entropy": self.entropy, "mutual_information": self.mutual_information}
            return pd.DataFrame(columns, index=self._rows.index)
        names = self._targets.names
        if self._targets.binary_labels:
            parts = {"label": self.labels, "p": self.probs, "entropy": self.entropy}
            parts |= {"mutual_information": self.mutual_information}
        else:
            lower, upper = self.interval(level)
            parts = {"mean": self._mean(), "std": self._std()}
            parts |= {"epistemic_std": self._std(aleatoric=False), "lower": lower, "upper": upper}
        columns = {
            f"{name}_{part}" if len(names) > 1 else part: values.reshape(len(self), -1)[:, index]
            for index, name in enumerate(names)
            for part, values in parts.items()
        }
        return pd.DataFrame(columns, index=self._rows.index)

    # Numbers

    def _require_numbers(self, member: str) -> None:
        if self._targets.has_labels:
            raise NotApplicable(
                f"{member} applies to numbers, and this fit predicts classes. Use probs, labels, "
                'entropy, mutual_information or interval(of="mean").'
            )

    @property
    def median(self) -> np.ndarray:
        """What a new observation is as likely to exceed as to fall short of."""
        self._require_numbers("median")
        return self.quantile(0.5)

    @property
    def mean(self) -> np.ndarray:
        """The expected value of a new observation."""
        self._require_numbers("mean")
        return self._targets.shaped(self._mean())

    @property
    def std(self) -> np.ndarray:
        """The whole spread of a new observation: std² = epistemic_std² + aleatoric_std²."""
        self._require_numbers("std")
        return self._targets.shaped(self._std())

    @property
    def epistemic_std(self) -> np.ndarray:
        """The uncertainty about the mean, which more data would shrink."""
        self._require_numbers("epistemic_std")
        return self._targets.shaped(self._std(aleatoric=False))

    @property
    def aleatoric_std(self) -> np.ndarray:
        """The noise about the mean, which more data would not."""
        self._require_numbers("aleatoric_std")
        return self._targets.shaped(self._std(epistemic=False))

    @property
    def cov(self) -> np.ndarray:
        """Of the mean, between rows: (rows, rows[, targets]). The noise is not in it."""
        self._require_numbers("cov")
        return self._targets.shaped(self._covariance())

    def cdf(self, y: Any) -> np.ndarray:
        """The probability that a new observation is at most y.

        y is one number for all, one for each of several targets, or one for each row and target.

        An array of shape (k, 1) gives a curve for each row: (k, rows[, targets]). A frame never
        does. Nor does an array of just the predictions' shape, as (rows, 1) is if the fit's y was
        a table of one column; (k, 1, 1) gives curves there too.
        """
        self._require_numbers("cdf")
        if (grid := self._grid(y)) is not None:
            shape = len(grid), len(self), len(self._targets.names)
            _checks.storable(
                f"{len(grid):,} values at {len(self):,} rows", math.prod(shape), "Ask for fewer."
            )
            return self._targets.shaped(self._cdf(np.broadcast_to(grid, shape)))
        names = self._targets.names
        if isinstance(y, Mapping | pd.Series) and set(names) <= set(y.keys()):
            y = np.transpose(np.broadcast_arrays(*(y[name] for name in names)))
        if isinstance(y, Real) or (dimensions(y, "y") == 1 and len(y) == len(names)):
            y = np.broadcast_to(y, (len(self), len(names)))
        return self._targets.shaped(self._cdf(self._without_gaps(y)))

    def _grid(self, y: Any) -> np.ndarray | None:
        """As (k, 1, 1), if y is values that all the rows share."""
        if is_labelled(y) or not isinstance(y, Sized) or dimensions(y, "y") < 2:
            return None
        values, targets = as_array(y, "y"), self._targets
        is_by_row = not targets.flat and values.shape == (len(self), len(targets.names))
        if is_by_row or values.shape[1:] not in ((1,), (1, 1)):
            return None
        grid = targets.read(values.reshape(-1, 1).repeat(len(targets.names), 1), len(values))[:, 0]
        if np.isnan(grid).any():
            raise InputError(f"y is missing in row {np.isnan(grid).argmax()}.")
        return grid[:, None, None]

    def quantile(self, q: Any) -> np.ndarray:
        """The q-quantile of a new observation. A list of q adds a first axis."""
        self._require_numbers("quantile")
        levels = [_checks.between("q", level, 0.0, 1.0) for level in np.ravel(q).tolist() or [q]]
        found = self._targets.shaped(self._quantiles(levels))
        return found if np.ndim(q) else found[0]

    def interval(
        self, level: float = 0.9, of: Literal["target", "mean"] = "target"
    ) -> tuple[np.ndarray, np.ndarray]:
        """The central interval that holds a new observation with probability `level`.

        With `of="mean"` it holds the mean instead, or each class's probability: (rows, classes).
        """
        tail = (1 - _checks.between("level", level, 0.0, 1.0)) / 2
        if _checks.one_of("of", of, ("target", "mean")) == "target":
            self._require_numbers("interval")
            lower, upper = self.quantile([tail, 1 - tail])
        else:
            lower, upper = self._targets.shaped(self._mean_quantiles([tail, 1 - tail]))
        return lower, upper

    # Classes

    def _require_classes(self, member: str) -> None:
        if not self._targets.has_labels:
            raise NotApplicable(
                f"{member} applies to classes, and this fit predicts numbers. Use mean, std, "
                "quantile or interval."
            )

    @property
    def probs(self) -> np.ndarray:
        """(rows, classes), in the order of `classes`.

        For several targets of yes or no it is (rows, targets): the probability of each one's second
        class. `classes` is then (targets, 2), and the other members are (rows, targets) too.
        """
        self._require_classes("probs")
        return self._probs.copy()

    @property
    def classes(self) -> np.ndarray:
        """The classes' labels: sorted, or under `Ordinal` lowest first."""
        self._require_classes("classes")
        return self._targets.labels

    @property
    def labels(self) -> np.ndarray:
        """The most probable class of each row."""
        self._require_classes("labels")
        if self._targets.binary_labels:
            return self._targets.answered(self._probs > 0.5)
        return self._targets.restore(self._probs.argmax(1))

    @property
    def entropy(self) -> np.ndarray:
        """The whole uncertainty about the class, in nats."""
        self._require_classes("entropy")
        return entropy_of(torch.from_numpy(self._probs), self._targets).numpy()

    @property
    def mutual_information(self) -> np.ndarray:
        """The part of the entropy that more data would remove."""
        self._require_classes("mutual_information")
        return np.minimum(self._mutual_information(), self.entropy)

    def _summary(self) -> tuple[str, Mapping[str, str]]:
        facts = {
            str(name): "  ".join(
                f"{value:.4g}" if isinstance(value, float) else str(value) for value in column
            )
            + ("  ..." if len(self) > _SHOWN_ROWS else "")
            for name, column in self.take(slice(_SHOWN_ROWS)).to_frame().items()
        }
        names = ", ".join(self._targets.names)
        return f"Predictive of {names} at {counted(len(self), 'row')}", facts
