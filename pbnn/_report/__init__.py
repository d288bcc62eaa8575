"""One self-contained HTML page about a fit."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jinja2
import pandas as pd
from matplotlib.figure import Figure

from pbnn import ConvergenceWarning, InputError, InputWarning, Posterior, Predictive, plot

_MOST_EFFECTS, _MOST_TARGETS, _MOST_TRAINING_ROWS = 6, 4, 5_000
_SCORES = {
    "log_likelihood": ("Log-likelihood", "mean per row; higher is better"),
    "rmse": ("RMSE", "error of the mean; lower is better"),
    "crps": ("CRPS", "error of the whole distribution; lower is better"),
    "coverage": ("Coverage", "share inside the 90% intervals; 0.9 is ideal"),
    "accuracy": ("Accuracy", "share of right labels"),
    "brier": ("Brier score", "squared error of the probabilities; lower is better"),
    "calibration_error": ("Calibration error", "gap between confidence and accuracy; 0 is ideal"),
}


@dataclass(frozen=True)
class Picture:
    description: str
    png: str


def _picture(description: str, draw: Callable[..., Any]) -> Picture:
    figure, buffer = Figure(figsize=(4.4, 3.2), layout="constrained"), io.BytesIO()
    draw(ax=figure.subplots())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the page's own text shows such names in full
        figure.savefig(buffer, format="png", dpi=150)
    return Picture(description, base64.b64encode(buffer.getvalue()).decode())


def _calibration(predictive: Predictive, y: Any, targets: Sequence[Any]) -> list[Picture]:
    if hasattr(predictive, "classes"):
        return [_picture("Accuracy against confidence", partial(plot.reliability, predictive, y))]
    kinds = {
        "Predicted against observed": plot.predicted_vs_observed,
        "Where the targets fell": plot.pit,
        "Coverage against level": plot.reliability,
    }
    return [
        _picture(f"{title}: {target}", partial(draw, predictive, y, target=target))
        for target in targets
        for title, draw in kinds.items()
    ]


def _training_rows(
    posterior: Posterior, X: Any, y: pd.DataFrame
) -> tuple[Predictive, pd.DataFrame]:
    some = slice(None, None, 1 + len(y) // _MOST_TRAINING_ROWS)
    with warnings.catch_warnings(action="ignore", category=InputWarning):  # as the fit has warned
        return posterior.predict(X[some]), y[some]


def _by_relevance(posterior: Posterior, columns: list[str]) -> tuple[list[str], list[Picture]]:
    try:
        ranked = posterior.relevance()[columns].sort_values(ascending=False)
    except InputError:  # the fit learnt none
        return columns, []
    picture = _picture("Relevance of each input", partial(plot.relevance, posterior, most=12))
    return ranked.index.tolist(), [picture]


def render(posterior: Posterior, test: tuple[Any, Any] | None = None) -> str:
    X, fitted_y = posterior.training_data
    fitted_y = pd.DataFrame(fitted_y)
    predictive, y = (
        _training_rows(posterior, X, fitted_y)
        if test is None
        else (posterior.predict(test[0]), test[1])
    )
    names = fitted_y.columns.tolist()
    if hasattr(predictive, "classes"):
        names = predictive.classes.tolist()
        names = names[1:] if len(names) == 2 else names  # one of two classes tells all
    targets = names[:_MOST_TARGETS]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the page says so
        diagnostics = posterior.diagnostics()

    columns, relevance = _by_relevance(posterior, list(getattr(X, "columns", [])))
    effects = [
        _picture(
            f"Effect of {column} on {target}",
            partial(plot.effect, posterior, column, target=target),
        )
        for target in targets
        for column in columns[: _MOST_EFFECTS if len(targets) == 1 else 3]
    ]
    traced = [] if diagnostics.max_rhat is None else [0, len(fitted_y) // 2, len(fitted_y) - 1]
    traces = [
        _picture("Trace of a prediction", partial(plot.traces, posterior, row=row))
        for row in traced
    ]

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__name__, "."), autoescape=True)
    return environment.get_template("report.html.jinja").render(
        title=f"Posterior of {', '.join(fitted_y.columns)}",
        posterior=posterior,
        diagnostics=diagnostics,
        is_held_out=test is not None,
        rows=len(predictive),
        scores=[(*_SCORES[name], value) for name, value in predictive.score(y).items()],
        calibration=_calibration(predictive, y, targets),
        relevance=relevance,
        effects=effects,
        traces=traces,
    )
