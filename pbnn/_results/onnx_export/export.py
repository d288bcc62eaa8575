"""Refuse what cannot be exported; build the rest, measure it against `predict`, and write it."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pandas as pd

from pbnn import _checks
from pbnn._data.new_rows import NewRows
from pbnn._data.outline import Outline, StoredOutline
from pbnn._data.training import with_rows
from pbnn._errors import InputError, InputWarning
from pbnn._files import FilePath, check_writable, write_atomically
from pbnn._results.draws import WeightSamples
from pbnn._results.onnx_export import inputs
from pbnn._results.onnx_export.columns import columns
from pbnn._results.onnx_export.graph import Graph
from pbnn._results.onnx_export.thinning import thinned
from pbnn._results.parts import Part
from pbnn._results.predictive import Predictive
from pbnn._version import __version__
from pbnn.models.mlp import MLPNetwork

_PROVIDERS = ["CPUExecutionProvider"]
_ROWS = 1_000  # training rows, and as many made-up ones
_SIZES = (1.0, 10.0, 100.0)  # exposures or trials, for a fit that has lost its own
_WITHIN = 0.99  # the largest error of all would be little but chance
_NO_COUNT = 1e-9  # a mean or a spread this small, as at no exposure, is rounding
_MAX_WEIGHTS = 400_000_000  # in float32, with room to spare in the format's 2 GB


def export(
    parts: list[Part],
    outline: Outline,
    predict: Callable[[NewRows], Predictive],
    path: FilePath,
    draws: int,
    level: float,
) -> float:
    draws, level = _checks.whole("draws", draws, 2), _checks.between("level", level, 0.0, 1.0)
    _check_exportable(parts, draws)
    check_writable(path)
    choosing, measuring = _probes(outline)
    expected = predict(measuring).to_frame(level)

    graph = Graph(set(outline.inputs.names))
    table = inputs.read(graph, [outline.inputs, *(part.outline.inputs for part in parts)])
    found = columns(table, outline, thinned(parts, choosing, draws), level)
    names = [*expected.columns, "outside"]
    while set(names) & set(outline.inputs.names):  # ONNX allows no name twice
        names = [f"predicted_{name}" for name in names]
    model = graph.model(dict(zip(names, [*found, inputs.outside(table, outline)], strict=True)))

    error = _error(_run(model, measuring)[:-1], expected, outline)
    model.producer_name, model.producer_version = "pbnn", __version__
    onnx.helper.set_model_props(model, {"level": repr(level), "error": f"{error:.3g}"})
    write_atomically(path, model.SerializeToString())
    return error


def _check_exportable(parts: list[Part], draws: int) -> None:
    for part in parts:
        approximation, model = part.approximation, part.approximation.model
        if not (approximation.gaussians or isinstance(approximation, WeightSamples)):
            raise InputError(
                "The GP limit predicts from its training rows, which an ONNX file must not hold. "
                "Fit by a sampler, Laplace, Dropout or SVI."
            )
        if not isinstance(model.network, MLPNetwork) or not model.inputs.columns:
            raise InputError(
                "Only an MLP can be exported to ONNX, since a module of your own is Python code."
            )
        if model.likelihood.kernel() is None:
            raise InputError(
                f"Only a built-in likelihood can be exported to ONNX. {model.likelihood!r} is "
                "Python code of your own."
            )
        for column in (one for one in model.inputs.groups if one.is_hidden):
            raise InputError(
                f"An ONNX file looks up the labels of {column.name!r}, which are kept with the "
                f"fit's rows. {getattr(part.outline, 'absence', '')}".strip()
            )
        kept = min(draws, getattr(approximation, "count", model.network.size))
        if (weights := kept * model.network.size) > _MAX_WEIGHTS / len(parts):
            raise InputError(
                f"{kept:,} draws have {weights:,} weights, too many for an ONNX file. "
                "Ask for fewer draws."
            )


def _probes(outline: Outline) -> tuple[NewRows, NewRows]:
    """Rows to choose the draws at, and others to measure them at.

    Made-up rows stand for new ones, whose predictions are less sure than the training rows'.
    """
    encoder, rng = outline.inputs, np.random.default_rng(0)
    known: Any = {one.role: np.array(_SIZES)[:, None] for one in encoder.needed if one.role}
    tables = []
    if not isinstance(outline, StoredOutline):
        own = NewRows.of(with_rows(outline))
        own = own[rng.permutation(len(own))[:_ROWS]]
        tables, known = [own.decoded()], own.known
    sizes = {role: rng.choice(values, _ROWS) for role, values in known.items()}
    made_up = encoder.decode(outline.donors[:_ROWS], pd.RangeIndex(_ROWS))
    tables.append(encoder.with_known(made_up, sizes))
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        first, *others = (NewRows.read(outline, table) for table in tables)
    rows = sum(others, first)
    order = rng.permutation(len(rows))
    return rows[order[len(rows) // 3 :]], rows[order[: len(rows) // 3]]


def _run(model: onnx.ModelProto, rows: NewRows) -> list[np.ndarray]:
    cells = rows.cells()
    for column in (one for one in rows.outline.inputs.needed if one.kind == "category"):
        codes = np.nan_to_num(cells[column.name], nan=-1).astype(int)
        cells[column.name] = np.array([*column.levels, ""], object)[codes]
    session = onnxruntime.InferenceSession(model.SerializeToString(), providers=_PROVIDERS)
    return session.run(None, {name: np.ascontiguousarray(one) for name, one in cells.items()})


def _error(found: list[np.ndarray], expected: pd.DataFrame, outline: Outline) -> float:
    """What 99 rows in 100 are within, in every column: in standard deviations, or probability."""
    if (targets := outline.targets).has_labels:
        at = range(1, len(found), 4) if targets.binary_labels else range(1, len(found) - 2)
        errors = np.abs(np.array([found[one] - expected.iloc[:, one] for one in at]))
    else:
        truth = expected.to_numpy().T.reshape(-1, 5, len(expected))
        errors = np.abs(np.reshape(found, truth.shape) - truth)
        # The least error can move an interval's end to the next count.
        if targets.kind == "count":
            errors -= np.array([_NO_COUNT] * 3 + [1, 1])[:, None]
        errors = (errors.clip(min=0) / truth[:, 1:2].clip(min=1e-300)).reshape(-1, len(expected))
    if not np.isfinite(errors).all():
        raise InputError("The fit's predictions overflow the float32 that the file's layers use.")
    return float(np.quantile(errors.max(0), _WITHIN, method="higher"))
