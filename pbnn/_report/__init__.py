"""One self-contained HTML page about a fit."""

import base64
import io
import math
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from pandas.util import hash_pandas_object

from pbnn import ConvergenceWarning, InputWarning, Posterior, Predictive, Stack, plot
from pbnn._data.qualifiers import Qualifiers
from pbnn._workflow.schema import training_qualifiers

# So that the page stays short, and quick to make:
_MAX_TARGETS = 4  # or classes, that get pictures
_MAX_EFFECTS, _MAX_EFFECTS_OF_SEVERAL = 6, 3  # columns shown for a lone target, or for each of more
_MAX_RANKED = 12  # columns in the picture of importance
_MAX_TRAINING_ROWS = 5_000  # that are scored, if there are no test rows

_SCORES = {
    "log_likelihood": ("Log-likelihood", "mean per row; higher is better"),
    "rmse": ("RMSE", "error of the mean; lower is better"),
    "crps": ("CRPS", "error of the whole distribution; lower is better"),
    "coverage": ("Coverage", "share inside the 90% intervals; 0.9 is ideal"),
    "concordance": ("Concordance", "share of pairs put in their known order; 0.5 is a guess"),
    "accuracy": ("Accuracy", "share of right labels"),
    "auc": ("AUC", "chance of ranking two rows of different classes rightly; 0.5 is a guess"),
    "brier": ("Brier score", "squared error of the probabilities; lower is better"),
    "calibration_error": ("Calibration error", "gap between confidence and accuracy; 0 is ideal"),
}

_CHECKS = {
    "zeros": "share of targets that are zero",
    "at bounds": "share tied at an end of their range",
    "out of bounds": "share that are negative, or over 1 or 100",
    "total per row": "mean of the targets, or the share of the class that is predicted worst",
    "calibration": "largest gap between a predicted quantile and the share of targets below it",
    "far tails": "share outside the 99% intervals",
    "against a constant": "RMSE over that of a constant",
    "against a linear model": "RMSE over that of ridge regression",
}

# The scores of the network and of the baselines, and a sentence if it does not beat them.
Judge = Callable[..., tuple[pd.DataFrame, str | None]]


@dataclass(frozen=True)
class Picture:
    """An image in the page: its alternative text, and the PNG in base 64."""

    description: str
    png: str


def _figure(draw: Callable[..., Any]) -> Figure:
    figure = Figure(figsize=(4.4, 3.2), layout="constrained")
    draw(ax=figure.subplots())
    return figure


def _encoded(description: str, figure: Figure) -> Picture:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # the page's own text shows such names in full
        figure.savefig(buffer, format="png", dpi=150)
    return Picture(description, base64.b64encode(buffer.getvalue()).decode())


def _picture(description: str, draw: Callable[..., Any]) -> Picture:
    return _encoded(description, _figure(draw))


def _calibration(
    predictive: Predictive, y: Any, given: Qualifiers, targets: Sequence[Any]
) -> list[Picture]:
    options: dict[str, Any] = {"sample_weight": given.sample_weight, "censored": given.censored}
    if hasattr(predictive, "classes"):
        draw = partial(plot.reliability, predictive, y, **options)
        if predictive.classes.ndim == 1:
            return [_picture("Accuracy against confidence", draw)]
        return [_picture(f"Accuracy: {one}", partial(draw, target=one)) for one in targets]
    kinds = {} if given.censored is None else {"Survival, over all the rows": plot.survival}
    kinds |= {
        "Predicted against observed": plot.predicted_vs_observed,
        "Where the targets fell": plot.pit,
        "Coverage against level": plot.reliability,
    }
    return [
        _picture(f"{title}: {target}", partial(kind, predictive, y, target=target, **options))
        for target in targets
        for title, kind in kinds.items()
    ]


def _effects(posterior: Posterior | Stack, columns: Sequence[str], target: Any) -> list[Picture]:
    """On one scale, so that a small effect looks small."""
    drawn = []
    for column in columns:
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", InputWarning)
            figure = _figure(partial(plot.effect, posterior, column, average=True, target=target))
        sentences = [f"Effect of {column} on {target}", figure.axes[0].get_title()]
        if any("poor overlap" in str(one.message) for one in caught):
            sentences.append("Poor overlap: some rows are unlike any that had these values")
        drawn.append((". ".join(filter(None, sentences)), figure))
    limits = [end for _, figure in drawn for end in figure.axes[0].get_ylim()]
    for _, figure in drawn:
        figure.axes[0].set_ylim(min(limits), max(limits))
    return [_encoded(*one) for one in drawn]


def _inputs(posterior: Posterior | Stack) -> set[str]:
    """The columns that every member reads as an input."""
    members = posterior.members if isinstance(posterior, Stack) else [posterior]
    each = [X for member in members if isinstance(X := member.training_data[0], pd.DataFrame)]
    others = (X.attrs.get("groups", []) + list(X.attrs.get("roles", {}).values()) for X in each)
    return set(each[0]).difference(*others)


def _spreads(posterior: Posterior | Stack, X: pd.DataFrame, targets: Sequence[Any]) -> list[Any]:
    """For each random effect and target: their names, the levels, and the spread and bounds."""
    if "groups" not in X.attrs:
        return []
    table = posterior.group_spread()
    each = {name: table[name] if table.columns.nlevels > 1 else table for name in targets}
    return [
        (column, target, X[column].nunique(), own.loc[column].tolist())
        for column in table.index
        for target, own in each.items()
    ]


def _checks(table: pd.DataFrame) -> list[dict[str, Any]]:
    """With as many digits as tell the ends of each range apart."""
    shown = []
    for name, row in table.iterrows():
        digits = max(0, 1 - math.floor(math.log10((row["upper"] - row["lower"]) / 2)))
        figures = {key: f"{row[key]:,.{digits}f}" for key in ("observed", "lower", "upper")}
        meaning = _CHECKS[str(name).partition("[")[0]]
        shown.append(figures | {"name": name, "ok": row["ok"], "meaning": meaning})
    return shown


def _rows_seen(posterior: Posterior | Stack, predictive: Predictive, y: Any) -> int:
    """How many of the rows were in the fit, inputs and targets alike."""

    def keys(*parts: Any) -> pd.Series:
        flat = [one.reshape(len(one), -1) if isinstance(one, np.ndarray) else one for one in parts]
        tables = [pd.DataFrame(one).reset_index(drop=True) for one in flat]
        return hash_pandas_object(pd.concat(tables, axis=1), index=False)

    training, scored = posterior.training_data, (predictive.inputs, predictive.observed(y))
    return int(keys(*scored).isin(keys(*training)).sum())


def render(posterior: Posterior | Stack, test: tuple[Any, ...] | None, judge: Judge) -> str:
    """`test` is X and y, and then any of their qualifiers in a dictionary."""
    X, fitted_y = posterior.training_data
    fitted_y, some = pd.DataFrame(fitted_y), slice(None, None, 1 + len(X) // _MAX_TRAINING_ROWS)
    if test:
        rows, y, qualifiers = test[0], test[1], dict(*test[2:])
    else:
        rows, y = X[some], fitted_y[some]
        qualifiers = {name: one[some] for name, one in training_qualifiers(posterior).items()}
    # The fit has already warned of anything odd in the training rows.
    with warnings.catch_warnings(action=None if test else "ignore", category=InputWarning):
        predictive = posterior.predict(rows)
        scores, shortfall = judge(posterior, rows, y, **qualifiers)
    given = Qualifiers.read(predictive.observed(y), **qualifiers)
    names = fitted_y.columns.tolist()
    if hasattr(predictive, "classes") and len(names) == 1:
        names = predictive.classes.tolist()
        names = names[1:] if len(names) == 2 else names  # one of two classes tells all
    targets = names[:_MAX_TARGETS]
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # the page says so
        diagnostics = posterior.diagnostics()

    importance, effects, spreads = [], [], []
    if isinstance(X, pd.DataFrame):
        importance = [_picture("Importance", partial(plot.importance, posterior, most=_MAX_RANKED))]
        inputs = _inputs(posterior)
        ranked = [name for name in posterior.importance().index if name in inputs]
        spreads = _spreads(posterior, X, targets)
        most = _MAX_EFFECTS if len(targets) == 1 else _MAX_EFFECTS_OF_SEVERAL
        for target in targets:
            effects += _effects(posterior, ranked[:most], target)
    traced = [] if diagnostics.max_rhat is None else [0, len(fitted_y) // 2, len(fitted_y) - 1]
    traces = [
        _picture("Trace of a prediction", partial(plot.traces, posterior, row=row))
        for row in traced
    ]

    environment = jinja2.Environment(loader=jinja2.PackageLoader(__name__, "."), autoescape=True)
    return environment.get_template("report.html.jinja").render(
        title=f"{type(posterior).__name__} of {', '.join(fitted_y.columns)}",
        is_stack=isinstance(posterior, Stack),
        posterior=posterior,
        diagnostics=diagnostics,
        checks=_checks(posterior.check()) if diagnostics.model_fit else [],
        is_held_out=test is not None,
        rows=len(predictive),
        seen=_rows_seen(posterior, predictive, y),
        outside=int(predictive.outside.sum()),
        given=given.arrays(),
        bounds=0 if given.censored is None else int(given.censored.any(1).sum()),
        scores=[(*words, scores[name]) for name, words in _SCORES.items() if name in scores],
        shortfall=shortfall,
        calibration=_calibration(predictive, y, given, targets),
        importance=importance,
        effects=effects,
        spreads=spreads,
        traces=traces,
    )
