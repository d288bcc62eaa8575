"""scikit-learn estimators, with any network and any inference method."""

import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.utils import Tags, check_array, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from pbnn import (
    BNN,
    MLP,
    Categorical,
    Gaussian,
    InputError,
    InputWarning,
    Likelihood,
    Method,
    Posterior,
    Predictive,
    Stack,
    auto_fit,
    fit,
)
from pbnn._data.frames import as_frame, computed, is_labelled
from pbnn._data.target_values import typed_targets
from pbnn._workflow.choosing import chosen_model

__all__ = ["BNNClassifier", "BNNRegressor"]


class _Estimator(BaseEstimator):
    """What the regressor and the classifier share: their arguments, and the call of `fit`."""

    _default_likelihood: Likelihood

    def __init__(
        self,
        model: BNN | Literal["auto", "stack"] | None = None,
        method: Method | None = None,
        *,
        hidden: Sequence[int] | None = None,
        effort: float = 1.0,
        weight_kind: Literal["auto", "counts", "relative"] = "auto",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.model = model
        self.method = method
        self.hidden = hidden
        self.effort = effort
        self.weight_kind = weight_kind
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _inputs(self, X: Any, reset: bool) -> Any:
        """Frames keep their text, dates and categories. Arrays follow scikit-learn's rules."""
        if is_labelled(X) and getattr(X, "ndim", 2) == 2:
            # At prediction, pbnn matches the columns by name, in any order.
            return validate_data(self, X, skip_check_array=True) if reset else X
        options = {"ensure_all_finite": "allow-nan", "allow_nd": True}
        return validate_data(self, X, reset=reset, dtype=np.float64, **options)

    def _is_model(self, name: str) -> bool:
        return isinstance(self.model, str) and self.model == name

    def _typed(self, y: Any) -> Any:
        """The estimator, not the target's type, decides between classes and numbers."""
        if isinstance(self, BNNClassifier):
            return pd.Series(y).astype("category")
        frame = as_frame(y, "y")
        numbers = pd.DataFrame(typed_targets(frame, "real"), frame.index, frame.columns)
        return numbers.iloc[:, 0] if np.ndim(y) == 1 else numbers

    def _model(self, X: Any, y: Any, sample_weight: Any, **columns: Any) -> BNN:
        if self._is_model("auto"):
            y = self._typed(y)
            model, _ = chosen_model(X, y, [self.method], sample_weight=sample_weight, **columns)
            assert isinstance(model.network, MLP)
            hidden = model.network.hidden if self.hidden is None else self.hidden
            return replace(model, network=replace(model.network, hidden=hidden))
        for role in (role for role, name in columns.items() if name is not None):
            raise InputError(
                f'{role} is for model="auto" or "stack". Or give it to the likelihood of a BNN.'
            )
        if self.model is None:
            return BNN(MLP() if self.hidden is None else MLP(self.hidden), self._default_likelihood)
        if not isinstance(self.model, BNN):
            raise InputError(
                f'model must be a BNN, "auto" or "stack", not {repr(self.model)[:60]}.'
            )
        if self.hidden is not None:
            raise InputError("Give model or hidden, not both.")
        return self.model

    def _fit(self, X: Any, y: Any, sample_weight: Any, **columns: Any) -> None:
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        given: dict[str, Any] = {"sample_weight": sample_weight, "weight_kind": self.weight_kind}
        given |= {"seed": int(seed), "progress": False}
        self.posterior_: Posterior | Stack
        if self._is_model("stack"):
            if self.method is not None or self.hidden is not None:
                raise InputError('model="stack" chooses its own method and hidden layers.')
            self.posterior_ = auto_fit(X, self._typed(y), effort=self.effort, **given, **columns)
            return
        if self.effort != 1:
            raise InputError('effort is for model="stack".')
        model = self._model(X, y, sample_weight, **columns)
        if (model.likelihood.target_kind == "class") != isinstance(self, BNNClassifier):
            raise InputError(f"{type(self).__name__} cannot use {model.likelihood!r}.")
        self.posterior_ = fit(model, X, y, "auto" if self.method is None else self.method, **given)

    def _require_targets(self, y: Any) -> None:
        if y is None:
            name = type(self).__name__
            raise InputError(f"{name} requires y to be passed, but the target y is None.")

    def _predictive(self, X: Any) -> Predictive:
        check_is_fitted(self, "posterior_")
        return self.posterior_.predict(self._inputs(computed(X), reset=False))


class BNNRegressor(RegressorMixin, _Estimator):
    """Regression with error bars.

    It passes scikit-learn's estimator checks, except that a weight and a repeated row give a
    sampler the same posterior but other draws. Frames keep their text and dates, and X may have
    gaps.

    Args:
        model: a `BNN`; "auto" for `BNN.for_data`; or "stack" for `auto_fit`, which predicts best.
            By default it is an `MLP` with Gaussian noise.
        method: an inference method; by default that of `pbnn.fit`.
        hidden: the layer widths of the default or "auto" model, for grid searches.
        effort: for "stack", as in `auto_fit`.
        exposure: for "auto" and "stack", the column of X that counts are proportional to.
        trials: for "auto" and "stack", the column of X out of which y counts the successes.
        weight_kind: what `sample_weight` means, as for `pbnn.fit`.
        random_state: the seed of the fit.

    Attributes:
        posterior_: the fitted `Posterior`, or `Stack`.

    Examples:
        >>> import pbnn
        >>> X, y = pbnn.datasets.toy()
        >>> estimator = pbnn.sklearn.BNNRegressor(method=pbnn.GPLimit()).fit(X, y)
        >>> mean, std = estimator.predict(X, return_std=True)
        >>> std.shape
        (16,)
    """

    _default_likelihood = Gaussian()

    def __init__(
        self,
        model: BNN | Literal["auto", "stack"] | None = None,
        method: Method | None = None,
        *,
        hidden: Sequence[int] | None = None,
        effort: float = 1.0,
        exposure: str | None = None,
        trials: str | None = None,
        weight_kind: Literal["auto", "counts", "relative"] = "auto",
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        super().__init__(
            model,
            method,
            hidden=hidden,
            effort=effort,
            weight_kind=weight_kind,
            random_state=random_state,
        )
        self.exposure = exposure
        self.trials = trials

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._require_targets(y)
        X = self._inputs(X, reset=True)
        y = y if is_labelled(y) else check_array(y, ensure_2d=False, input_name="y")
        self._fit(X, y, sample_weight, exposure=self.exposure, trials=self.trials)
        return self

    def predict(
        self, X: Any, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The predictive mean and, on request, the standard deviation of a new observation."""
        predictive = self._predictive(X)
        return (predictive.mean, predictive.std) if return_std else predictive.mean


class BNNClassifier(ClassifierMixin, _Estimator):
    """Classification, by default with `Categorical()`.

    The arguments are `BNNRegressor`'s, but for `exposure` and `trials`. `classes_` is sorted, even
    for `Ordinal`.

    Examples:
        >>> from sklearn.datasets import load_iris
        >>> import pbnn
        >>> X, y = load_iris(return_X_y=True)
        >>> estimator = pbnn.sklearn.BNNClassifier(method=pbnn.Laplace(), hidden=[]).fit(X, y)
        >>> estimator.predict(X[[0, 60, 120]]).tolist()
        [0, 1, 2]
    """

    _default_likelihood = Categorical()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self._require_targets(y)
        X = self._inputs(X, reset=True)
        if not isinstance(y, pd.Series):
            y = check_array(column_or_1d(y, warn=True), ensure_2d=False, dtype=None, input_name="y")
            check_classification_targets(y)
        self._fit(X, y, sample_weight)
        classes = self._classes()
        # scikit-learn's scores take the classes to be sorted, whatever order they have.
        is_sortable = classes.dtype != object
        self._order = classes.argsort() if is_sortable else np.arange(len(classes))
        self.classes_ = classes[self._order]
        return self

    def _classes(self) -> np.ndarray:
        with warnings.catch_warnings(action="ignore", category=InputWarning):  # as fit has warned
            return self.posterior_.predict(self.posterior_.training_data[0][:1]).classes

    def predict_proba(self, X: Any) -> np.ndarray:
        return self._predictive(X).probs[:, self._order]

    def predict(self, X: Any) -> np.ndarray:
        return self._predictive(X).labels
