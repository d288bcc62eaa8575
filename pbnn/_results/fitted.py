"""The operations that do not depend on whether predictions come from one fit or from several."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, Literal, cast

import numpy as np
import pandas as pd
import torch

from pbnn._data.frames import is_dask
from pbnn._data.new_rows import NewRows
from pbnn._data.outline import Outline
from pbnn._data.training import TrainingData, with_rows
from pbnn._display import Summarised
from pbnn._errors import ConvergenceWarning, InputError, counted, warn
from pbnn._files import FilePath
from pbnn._isolation import torch_defaults
from pbnn._progress import monitored
from pbnn._results import contrasts, effects
from pbnn._results.checking.outcome import Outcome
from pbnn._results.diagnostics import Diagnostics
from pbnn._results.effects import Gradient
from pbnn._results.explaining.explainer import Explainer
from pbnn._results.explaining.explanation import Explanation
from pbnn._results.group_spread import group_spread
from pbnn._results.lazy import LazyPredictive
from pbnn._results.parts import Part
from pbnn._results.pooled_mean import PooledMean
from pbnn._results.predictive import Predictive


class Fitted(Summarised, ABC):
    """Anything learnt from training rows that predicts at new ones.

    The public members check their arguments and give the warnings. A subclass does the sums.
    """

    _outline: Outline  # it has the training rows too, unless they were left behind on loading

    @property
    @abstractmethod
    def _parts(self) -> list[Part]:
        """What its predictions pool. Their weights are positive, and add up to one."""

    @abstractmethod
    def _predictive(self, rows: NewRows) -> Predictive:
        """`predict`, without its warnings."""

    @abstractmethod
    def _gradient(self, rows: NewRows) -> Gradient: ...

    @cached_property
    @torch_defaults()
    @torch.no_grad()
    def _importance(self) -> pd.DataFrame:
        return effects.importance(self._parts, self._training)

    @property
    @abstractmethod
    def _computation(self) -> Diagnostics:
        """The verdict on the method alone."""

    @property
    @abstractmethod
    def _checked(self) -> Outcome | None:
        """None if no target has been fitted."""

    @cached_property
    def _diagnostics(self) -> Diagnostics:
        """`diagnostics`, without its warning."""
        checked = self._checked
        return self._computation if checked is None else checked.verdict(self._computation)

    def _brief_verdict(self) -> str:
        verdict, checked = self._diagnostics.verdict, self._checked
        if checked is not None and checked.faults:
            return f"{verdict}: the model does not reproduce its data"
        if checked is None or not checked.figures or verdict == "failed":
            return verdict
        return f"{verdict}: the model reproduces its data"

    def _brief_data(self) -> str:
        inputs = self._outline.inputs
        columns = counted(len(inputs.used), "column") if inputs.columns else f"each {inputs.shape}"
        return f"{counted(self._outline.row_count, 'row')}, {columns}"

    @property
    def _has_chains(self) -> bool:
        """Whether the predictions come from Markov chains, and so aim at the exact posterior."""
        return all(part.approximation.has_chains for part in self._parts)

    @property
    def _training(self) -> TrainingData:
        return with_rows(self._outline)

    def _worked_out(self, *others: str) -> dict[str, Any]:
        """For a pickle to keep: the verdict and these cached properties, if they are known."""
        names = "_computation", "_checked", *others
        return {name: vars(self)[name] for name in names if name in vars(self)}

    def _read(self, X: Any) -> NewRows:
        return NewRows.read(self._outline, X)

    @property
    def training_data(self) -> tuple[pd.DataFrame | np.ndarray, pd.DataFrame | pd.Series]:
        """X and y as the fit read them: its columns and rows, with text as categoricals.

        The index is each row's position in the table given. An array of images stays an array.
        """
        return self._training.decoded()

    def predict(self, X: Any) -> Predictive:
        """The predictive distribution at each row of X, in order.

        It averages over what a missing input or an unseen level could be, and warns of rows that
        are `outside` the training data.

        For a Dask frame nothing is computed yet: `to_frame`, `interval`, `quantile` and members
        such as `mean` and `probs` are Dask's, with X's partitions. Workers get no training row.
        """
        if is_dask(X):
            return cast(Predictive, LazyPredictive(self, X))
        rows = self._read(X)
        rows.warn_of_outside()
        return self._predictive(rows)

    @torch_defaults()
    @torch.no_grad()
    def gradient(self, X: Any) -> Gradient:
        """The slopes of the predicted mean at each row, against each column of numbers.

        Its `mean` and `std` are frames, in units of y for one unit of the column. For two classes
        they are of the second one's probability. More classes, or several targets, add a level of
        columns.
        """
        rows = self._read(X)
        rows.warn_of_outside()
        return self._gradient(rows)

    def importance(self) -> pd.DataFrame:
        """The input columns, ranked by how far shuffling each one moves the predicted mean.

        `importance` is a root mean square over the training rows, in the units of y or of a
        probability; `lower` and `upper` are 90% bounds. Several targets count in their own
        standard deviations.
        """
        return self._importance.copy()

    @torch_defaults()
    @torch.no_grad()
    def contrast(
        self, X: Any, column: str | int, values: Any, *, level: float = 0.9
    ) -> pd.DataFrame:
        """The change in the predicted mean, averaged over X, if a column is set to each value.

        The frame has a row for each of `values`, with the `mean` change from the first one and its
        `lower` and `upper` bounds. For two classes it is of the second one's probability. More
        classes, or several targets, add a level of columns. It warns of a value that is out of
        range, or that training rows like these never had.

        It is the column's causal effect only if the inputs hold every common cause of the column
        and the target, and nothing that the column itself affects.

        Examples:
            >>> import pbnn
            >>> X, y = pbnn.datasets.diamonds()
            >>> posterior = pbnn.fit(pbnn.BNN(transform="log"), X[:80], y[:80], pbnn.GPLimit())
            >>> posterior.contrast(X[:80], "color", ["G", "J"])["upper"] < 0
            color
            G    False
            J     True
            Name: upper, dtype: bool
        """
        pooled = PooledMean(self._parts, self._outline, "contrast")
        return contrasts.contrast(pooled, X, column, values, level)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(PooledMean(self._parts, self._outline, "explain"))

    @torch_defaults()
    @torch.no_grad()
    def explain(self, X: Any, *, progress: bool | Literal["auto"] = "auto") -> Explanation:
        """Shapley values: how far each column moves each row's predicted mean from the base.

        The base is the mean prediction over the training rows, and a row's values add up to its
        own prediction less that. They describe the fit, not causes.
        """
        rows = self._read(X)
        with monitored(progress) as monitor:
            explainer, predictive = self._explainer, self._predictive(rows)
            rows.warn_of_outside()
            means = predictive.probs if self._outline.targets.has_labels else predictive.mean
            return explainer(rows, means.reshape(len(rows), -1), monitor)

    @torch_defaults()
    @torch.no_grad()
    def group_spread(self, *, level: float = 0.9) -> pd.DataFrame:
        """For each of the `random_effects`, the standard deviation of the mean between its levels.

        The frame has its `mean`, `lower` and `upper`, in the units of y, of a probability or of a
        rate. More than two classes, or several targets, add a level of columns. Laplace and the GP
        limit pick one value of the spread, and so have no bounds: those are NaN.

        Examples:
            >>> import numpy as np
            >>> import pbnn
            >>> rng = np.random.default_rng(0)
            >>> X = {"dose": rng.random(300), "site": np.arange(300) // 3}
            >>> y = X["dose"] + rng.normal(0, 2, 100)[X["site"]] + rng.normal(size=300)
            >>> model = pbnn.BNN(pbnn.MLP(()), random_effects=["site"])
            >>> pbnn.fit(model, X, y, pbnn.Laplace()).group_spread()["mean"].round().to_dict()
            {'site': 2.0}
        """
        return group_spread(self._parts, self._outline, level)

    @torch_defaults()
    @torch.no_grad()
    def to_onnx(self, path: FilePath, *, draws: int = 100, level: float = 0.9) -> float:
        """Write an ONNX file that predicts without Python, and return its error against `predict`.

        It has an input for each column, by name, and gives `to_frame(level)`'s columns and
        `outside`. 99 rows in 100 are within the error in every column; it is in predictive standard
        deviations, or for classes as it stands. More `draws` shrink it, and slow the file.

        Examples:
            >>> import pbnn
            >>> X, y = pbnn.datasets.toy(50)
            >>> pbnn.fit(pbnn.BNN(), X, y, pbnn.Laplace()).to_onnx("toy.onnx") < 0.15
            True
        """
        try:
            from pbnn._results.onnx_export.export import export
        except ImportError as error:
            raise InputError(f'{error}. To export, pip install "pbnn[onnx]".') from None
        return export(self._parts, self._outline, self._predictive, path, draws, level)

    def check(self) -> pd.DataFrame:
        """Whether the model reproduces its data, with each row predicted as if it were left out.

        There is a row for each check that applies to the targets. It is `ok` if `observed` lies
        from `lower` to `upper`, which take in both chance and any difference too small to matter.
        One that is not gives the verdict "misfit".

        Examples:
            >>> import pbnn
            >>> X, y = pbnn.datasets.toy(50)
            >>> checks = pbnn.fit(pbnn.BNN(), X, y, pbnn.GPLimit()).check()
            >>> checks.columns.tolist(), checks.loc["calibration", "ok"].item()
            (['observed', 'lower', 'upper', 'ok'], True)
        """
        if self._checked is None:
            raise InputError(
                "Draws from the prior have not been fitted. Fit the model to check it."
            )
        return self._checked.frame()

    def diagnostics(self) -> Diagnostics:
        """Whether the fit can be trusted. "misfit" and "failed" give a `ConvergenceWarning`."""
        if self._diagnostics.verdict == "misfit":
            warn(self._diagnostics.advice, ConvergenceWarning)
        if self._diagnostics.verdict == "failed":
            warn(f"The fit failed its diagnostics. {self._diagnostics.advice}", ConvergenceWarning)
        return self._diagnostics
