"""Axes, labels and legends that keep users' text as text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from pbnn import Posterior, Predictive, Stack
from pbnn._data.names import match_labels
from pbnn._display import printable
from pbnn._errors import InputError, suggestion

MAX_POINTS = 3_000  # more would only hide each other


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # only here, so that drawing on given axes needs no back end

        _, ax = pyplot.subplots(figsize=(6, 4), layout="constrained")
    ax.spines[["top", "right"]].set_visible(False)
    return ax


def check_fit(value: object) -> None:
    require(isinstance(value, Posterior | Stack), "a Posterior, from pbnn.fit, or a Stack", value)


def check_predictive(value: object) -> None:
    require(isinstance(value, Predictive), "a Predictive, from posterior.predict(X)", value)


def require(is_right: bool, wanted: str, value: object) -> None:
    if not is_right:
        raise InputError(f"This plot takes {wanted}, not a {type(value).__name__}.")


def literal(text: object) -> str:
    """matplotlib typesets whatever stands between two dollar signs."""
    shown = printable(str(text))
    return (shown if len(shown) <= 40 else shown[:39] + "…").replace("$", r"\$")


def legend(ax: Axes, handles: Sequence[Any], labels: Sequence[object], **options: Any) -> None:
    """The labels are set afterwards, because matplotlib hides those that begin with "_"."""
    drawn = ax.legend(handles, ["label"] * len(handles), fontsize="small", **options)
    for text, label in zip(drawn.get_texts(), labels, strict=True):
        text.set_text(literal(label))


def centre_of(predictive: Any) -> np.ndarray:
    """The probabilities, or for numbers the mean."""
    return predictive.probs if hasattr(predictive, "probs") else predictive.mean


def classes_of(y: pd.DataFrame) -> list[Any]:
    """Empty if the targets are numbers, or several of yes or no."""
    return y.iloc[:, 0].cat.categories.tolist() if has_labels(y) and y.shape[1] == 1 else []


def has_labels(y: pd.DataFrame) -> bool:
    return isinstance(y.dtypes.iloc[0], pd.CategoricalDtype)


def chosen_target(y: pd.DataFrame, target: Any) -> tuple[int, str]:
    """The position and axis label of a target (by default the first) or a class (the last)."""
    classes = classes_of(y)
    options = [str(option) for option in classes or y.columns]
    if target is None:
        position = len(options) - 1 if classes else 0
    elif (position := match_labels([target], options)[0]) < 0:
        kind = "class" if classes else "target"
        raise InputError(f"There is no {kind} {target!r}. {suggestion(str(target), options)}")
    name = options[position]
    if has_labels(y) and not classes:
        name = f"{name} = {y.iloc[:, position].cat.categories[1]}"
    return position, literal(f"P({name})" if has_labels(y) else name)
