"""Refuse what cannot be exported; build the rest, measure it against `predict`, and write it."""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pandas as pd

from pbnn import _checks
from pbnn._data.imputation import DONORS
from pbnn._data.new_rows import NewRows
from pbnn._data.outline import Outline, StoredOutline
from pbnn._data.training import with_rows
from pbnn._errors import ConvergenceWarning, InputError, InputWarning, warn
from pbnn._files import FilePath, check_writable, resolved, write_atomically
from pbnn._results.draws import WeightSamples
from pbnn._results.onnx_export import inputs
from pbnn._results.onnx_export.columns import NUMBERS, columns
from pbnn._results.onnx_export.graph import Graph
from pbnn._results.onnx_export.thinning import thinned
from pbnn._results.parts import Part
from pbnn._results.predictive import Predictive
from pbnn._storage import container
from pbnn._version import __version__
from pbnn.models.mlp import MLPNetwork

_PROVIDERS = ["CPUExecutionProvider"]
_ROWS = 1_000  # training rows, and as many made-up ones
_SIZES = (1.0, 10.0, 100.0)  # exposures or trials, for a fit that has lost its own
_WITHIN = 0.99  # the largest error of all would be little but chance
_NOTICEABLE = 0.2  # an error, about a tenth of an interval's half-width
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
    _check_path(path)
    # Not `outline.donors`, which for an archive of version 1 or 2 are the training rows.
    assert outline.copula is not None
    donors = outline.copula.sample(outline.inputs, DONORS)
    choosing, measuring = _probes(outline, donors)
    expected = predict(measuring).to_frame(level)

    graph = Graph(set(outline.inputs.names))
    table = inputs.read(graph, [outline.inputs, *(part.outline.inputs for part in parts)])
    found = columns(table, outline, donors, thinned(parts, predict(choosing), draws, level), level)
    names = [*expected.columns, "outside"]
    while set(names) & set(outline.inputs.names):  # ONNX allows no name twice
        names = [f"predicted_{name}" for name in names]
    model = graph.model(dict(zip(names, [*found, inputs.outside(table, outline)], strict=True)))

    error = _error(_run(model, measuring)[:-1], expected, outline)
    model.producer_name, model.producer_version = "pbnn", __version__
    onnx.helper.set_model_props(model, {"level": repr(level), "error": f"{error:.3g}"})
    write_atomically(path, model.SerializeToString())
    if error > _NOTICEABLE:
        warn(
            f"The file is {error:.2g} from predict. Give more draws than {draws}.",
            ConvergenceWarning,
        )
    return error


def _check_path(path: FilePath) -> None:
    check_writable(path)
    if resolved(path).is_file():
        for kind in (container.FIT, container.ROWS):
            if container.header_of(resolved(path), kind) is not None:
                raise InputError(f"{path} holds a saved fit, or its rows. Choose another name.")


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
        if "" in model.inputs.names:
            raise InputError("ONNX needs a name for every input, and one column has none.")
        if hidden := [one.name for one in model.inputs.groups if one.is_hidden]:
            raise InputError(
                f"An ONNX file looks up the labels of {hidden[0]!r}, which are kept with the fit's "
                "rows. Load the fit with its .rows file beside it."
            )
        kept = min(draws, getattr(approximation, "count", model.network.size))
        if (weights := kept * model.network.size) > _MAX_WEIGHTS / len(parts):
            raise InputError(
                f"{kept:,} draws have {weights:,} weights, too many for an ONNX file. "
                "Ask for fewer draws."
            )


def _probes(outline: Outline, donors: np.ndarray) -> tuple[NewRows, NewRows]:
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
    made_up = encoder.decode(donors[:_ROWS], pd.RangeIndex(_ROWS))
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
    """What 99 rows in 100 are within, in every column of numbers."""
    pairs = zip(found, expected.items(), strict=True)
    errors = np.abs([own - truth for own, (_, truth) in pairs if own.dtype.kind == "f"])
    if not outline.targets.has_labels:
        errors = errors.reshape(-1, len(NUMBERS), len(expected))  # target by target
        if outline.targets.kind == "count":  # the least error can move an end to the next count
            errors -= [[1 if name in ("lower", "upper") else _NO_COUNT] for name in NUMBERS]
        stds = expected.to_numpy().T[NUMBERS.index("std") :: len(NUMBERS), None]
        errors = (errors.clip(min=0) / stds.clip(min=1e-300)).reshape(-1, len(expected))
    if not np.isfinite(errors).all():
        raise InputError("The fit's predictions overflow the float32 that the file's layers use.")
    return float(np.quantile(errors.max(0), _WITHIN, method="higher"))
