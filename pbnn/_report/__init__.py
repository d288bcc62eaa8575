"""One self-contained HTML page about a fit."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jinja2
import numpy as np
from matplotlib.figure import Figure

from pbnn import plot
from pbnn._posterior import Posterior, Predictive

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
    if predictive._targets.kind == "class":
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


def _training_rows(posterior: Posterior) -> tuple[Predictive, np.ndarray]:
    data = posterior._program.data
    some = slice(None, None, 1 + len(data.rows) // _MOST_TRAINING_ROWS)
    observed = data.observed[some]
    y = data.targets.restore(observed) if data.targets.kind == "class" else observed
    return Predictive(posterior._predictor, data.features[some]), y


def render(posterior: Posterior, test: tuple[Any, Any] | None = None) -> str:
    data = posterior._program.data
    predictive, y = (
        _training_rows(posterior) if test is None else (posterior.predict(test[0]), test[1])
    )
    is_class = data.targets.kind == "class"
    names = (
        data.targets.classes[len(data.targets.classes) == 2 :] if is_class else data.targets.names
    )
    targets = names[:_MOST_TARGETS]

    columns, relevance = [column.name for column in data.inputs.used], []
    if posterior._has_relevance:
        columns = posterior.relevance()[columns].sort_values(ascending=False).index.tolist()
        relevance = [
            _picture("Relevance of each input", partial(plot.relevance, posterior, most=12))
        ]
    effects = [
        _picture(
            f"Effect of {column} on {target}",
            partial(plot.effect, posterior, column, target=target),
        )
        for target in targets
        for column in columns[: _MOST_EFFECTS if len(targets) == 1 else 3]
    ]
    traced = [0, len(data.rows) // 2, len(data.rows) - 1] if posterior._result.stats else []
    traces = [
        _picture("Trace of a prediction", partial(plot.traces, posterior, row=row))
        for row in traced
    ]

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__name__, "."), autoescape=True)
    title, facts = posterior._summary()
    return environment.get_template("report.html.jinja").render(
        title=title,
        facts=facts,
        diagnostics=posterior._diagnostics,
        figures=posterior._diagnostics._figures(),
        is_held_out=test is not None,
        rows=len(predictive),
        scores=[(*_SCORES[name], value) for name, value in predictive.score(y).items()],
        calibration=_calibration(predictive, y, targets),
        relevance=relevance,
        effects=effects,
        traces=traces,
    )
