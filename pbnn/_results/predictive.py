"""The predictive distribution at new rows."""

from collections.abc import Mapping
from numbers import Real
from typing import Any, Literal

import numpy as np
import pandas as pd
import torch

from pbnn import _checks
from pbnn._data.frames import dimensions
from pbnn._display import Summarised
from pbnn._errors import InputError, counted
from pbnn._results import moments, scores
from pbnn._results.approximation import Approximation
from pbnn._results.joint import covariance, joint_sample
from pbnn._results.rowwise import Rowwise


class _NotApplicable(InputError, AttributeError):
    """Also an `AttributeError`, so that `hasattr` and tab completion see no such member."""


class Predictive(Summarised):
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

    def __init__(self, rows: Rowwise, approximation: Approximation | None = None) -> None:
        self._rows, self._targets = rows, rows.targets
        self._approximation = (
            approximation or rows.approximation
        )  # on the CPU, for what is joint over the rows

    def __len__(self) -> int:
        return len(self._rows)

    def take(self, rows: Any) -> "Predictive":
        """The predictions at some of the rows, given by position, by a slice or by a mask."""
        try:
            chosen = np.arange(len(self))[rows].reshape(-1)
        except IndexError as error:
            raise InputError(f"rows must pick among {counted(len(self), 'row')}: {error}") from None
        if not len(chosen):
            raise InputError("rows picks no row.")
        return Predictive(self._rows[chosen], self._approximation)

    @property
    def inputs(self) -> pd.DataFrame | np.ndarray:
        """The rows as the fit read them, in the form of `Posterior.training_data`."""
        return self._rows.rows.decoded()

    @property
    def outside(self) -> np.ndarray:
        """For each row, whether it is beyond what the training rows cover.

        That is a number past its column's range, an unheard-of combination of numbers, or a new
        level. The error bars there may be far too narrow.
        """
        return self._rows.rows.outside

    def observed(self, y: Any) -> pd.DataFrame:
        """y as the scores read it: matched to the fit's targets and classes, with NaN for gaps."""
        return self._targets.as_table(self._rows.rows.observed(y), self._rows.index)

    def _without_gaps(self, y: Any) -> np.ndarray:
        values = self._rows.rows.observed(y)
        if not (known := ~np.isnan(values).reshape(len(self), -1).any(axis=1)).all():
            raise InputError(
                f"y is missing in {counted((~known).sum(), 'row')}, first in row "
                f"{self._rows.index[known.argmin()]}. Predict the other rows, or use score(), "
                "which leaves gaps out."
            )
        return values

    def log_prob(self, y: Any) -> np.ndarray:
        """The log density, or log probability, of each row's target."""
        found = self._rows.log_prob(self._without_gaps(y))
        scores.warn_of_impossible(self._rows, found, "There it is minus infinity.")
        return found

    def sample(self, n: int, *, seed: int = 0, joint: bool = False) -> np.ndarray:
        """n simulated targets for each row: (n, rows[, targets]).

        With `joint`, each of the n uses one function for all the rows, so that a total or a
        difference over rows has the right spread. Otherwise the rows are independent.
        """
        n, seed = _checks.whole("n", n), _checks.seed(seed)
        values = n * len(self) * len(self._rows.likelihood.outputs)
        _checks.storable(f"{n:,} draws at {len(self):,} rows", values, "Ask for fewer.")
        if _checks.flag("joint", joint):
            return self._targets.shaped(joint_sample(self._approximation, self._rows.rows, n, seed))
        return self._targets.shaped(self._rows.sample(n, np.random.default_rng(seed)))

    def score(self, y: Any) -> dict[str, float]:
        """Mean scores over the rows that have a target.

        Numbers get `log_likelihood`, `rmse`, `crps` and `coverage` (of 90% intervals); classes
        get `log_likelihood`, `accuracy`, `brier` and `calibration_error`.
        """
        return scores.summarise(scores.per_row(self._rows, y))

    def to_frame(self, level: float = 0.9) -> pd.DataFrame:
        """One row per input row, with the columns that `pbnn predict` writes."""
        if self._targets.kind == "class":
            columns = {"label": self.labels}
            columns |= {f"p_{name}": p for name, p in zip(self.classes, self.probs.T, strict=True)}
            columns |= {"entropy": self.entropy, "mutual_information": self.mutual_information}
            return pd.DataFrame(columns, index=self._rows.index)
        rows, names = self._rows, self._targets.names
        if self._targets.binary_labels:
            parts = {"label": self.labels, "p": self.probs, "entropy": self.entropy}
            parts |= {"mutual_information": self.mutual_information}
        else:
            lower, upper = self.interval(level)
            parts = {"mean": rows.mean, "std": rows.std()}
            parts |= {"epistemic_std": rows.std(aleatoric=False), "lower": lower, "upper": upper}
        columns = {
            f"{name}_{part}" if len(names) > 1 else part: values.reshape(len(self), -1)[:, index]
            for index, name in enumerate(names)
            for part, values in parts.items()
        }
        return pd.DataFrame(columns, index=self._rows.index)

    # Numbers

    def _numbers(self, member: str) -> Rowwise:
        if self._targets.has_labels:
            raise _NotApplicable(
                f"{member} applies to numbers, and this fit predicts classes. Use probs, labels, "
                'entropy, mutual_information or interval(of="mean").'
            )
        return self._rows

    def _with_moments(self, member: str) -> Rowwise:
        model = self._numbers(member).approximation.model
        if not moments.has_mean(model):
            raise _NotApplicable(
                f"{moments.no_mean(model)} Use median, quantile or interval, or fit with "
                'transform="power", which has them.'
            )
        return self._rows

    @property
    def median(self) -> np.ndarray:
        """What a new observation is as likely to exceed as to fall short of."""
        self._numbers("median")
        return self.quantile(0.5)

    @property
    def mean(self) -> np.ndarray:
        """The expected value of a new observation."""
        return self._targets.shaped(self._with_moments("mean").mean)

    @property
    def std(self) -> np.ndarray:
        """The whole spread of a new observation: std² = epistemic_std² + aleatoric_std²."""
        return self._targets.shaped(self._with_moments("std").std())

    @property
    def epistemic_std(self) -> np.ndarray:
        """The uncertainty about the mean, which more data would shrink."""
        return self._targets.shaped(self._with_moments("epistemic_std").std(aleatoric=False))

    @property
    def aleatoric_std(self) -> np.ndarray:
        """The noise about the mean, which more data would not."""
        return self._targets.shaped(self._with_moments("aleatoric_std").std(epistemic=False))

    @property
    def cov(self) -> np.ndarray:
        """Of the mean, between rows: (rows, rows[, targets]). The noise is not in it."""
        return self._targets.shaped(covariance(self._approximation, self._with_moments("cov").rows))

    def cdf(self, y: Any) -> np.ndarray:
        """The probability that a new observation is at most y.

        y is one number for all, one for each of several targets, or one for each row and target.
        """
        rows, names = self._numbers("cdf"), self._targets.names
        if isinstance(y, Mapping | pd.Series) and set(names) <= set(y.keys()):
            y = np.transpose(np.broadcast_arrays(*(y[name] for name in names)))
        if isinstance(y, Real) or (dimensions(y, "y") == 1 and len(y) == len(names)):
            y = np.broadcast_to(y, (len(self), len(names)))
        return self._targets.shaped(rows.cdf(self._without_gaps(y)))

    def quantile(self, q: Any) -> np.ndarray:
        """The q-quantile of a new observation. A list of q adds a first axis."""
        rows = self._numbers("quantile")
        levels = [_checks.between("q", level, 0.0, 1.0) for level in np.ravel(q).tolist() or [q]]
        found = self._targets.shaped(rows.quantiles(levels))
        return found if np.ndim(q) else found[0]

    def interval(
        self, level: float = 0.9, of: Literal["target", "mean"] = "target"
    ) -> tuple[np.ndarray, np.ndarray]:
        """The central interval that holds a new observation with probability `level`.

        With `of="mean"` it holds the mean instead, or each class's probability: (rows, classes).
        """
        tail = (1 - _checks.between("level", level, 0.0, 1.0)) / 2
        if _checks.one_of("of", of, ("target", "mean")) == "target":
            self._numbers("interval")
            lower, upper = self.quantile([tail, 1 - tail])
        else:
            rows = self._rows if self._targets.has_labels else self._with_moments('of="mean"')
            lower, upper = self._targets.shaped(rows.mean_quantiles([tail, 1 - tail]))
        return lower, upper

    # Classes

    def _classes(self, member: str) -> Rowwise:
        if not self._targets.has_labels:
            raise _NotApplicable(
                f"{member} applies to classes, and this fit predicts numbers. Use mean, std, "
                "quantile or interval."
            )
        return self._rows

    @property
    def probs(self) -> np.ndarray:
        """(rows, classes), in the order of `classes`.

        For several targets of yes or no it is (rows, targets): the probability of each one's second
        class. `classes` is then (targets, 2), and the other members are (rows, targets) too.
        """
        return self._classes("probs").probs.copy()

    @property
    def classes(self) -> np.ndarray:
        """The classes' labels: sorted, or under `Ordinal` lowest first."""
        return self._classes("classes").targets.labels

    @property
    def labels(self) -> np.ndarray:
        """The most probable class of each row."""
        probs, targets = self._classes("labels").probs, self._targets
        return (
            targets.answered(probs > 0.5)
            if targets.binary_labels
            else targets.restore(probs.argmax(1))
        )

    @property
    def entropy(self) -> np.ndarray:
        """The whole uncertainty about the class, in nats."""
        return self._classes("entropy").entropy(torch.from_numpy(self._rows.probs)).numpy()

    @property
    def mutual_information(self) -> np.ndarray:
        """The part of the entropy that more data would remove."""
        return np.minimum(self._classes("mutual_information").mutual_information(), self.entropy)

    def _summary(self) -> tuple[str, Mapping[str, str]]:
        facts = {
            str(name): "  ".join(
                f"{value:.4g}" if isinstance(value, float) else str(value) for value in column
            )
            + ("  ..." if len(self) > 5 else "")
            for name, column in self.take(slice(5)).to_frame().items()
        }
        names = ", ".join(self._targets.names)
        return f"Predictive of {names} at {counted(len(self), 'row')}", facts
