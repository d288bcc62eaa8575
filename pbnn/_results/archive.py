"""What a saved fit holds, and which of it is private. docs/archives.md gives the format."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from pbnn._data import InputEncoder, TargetEncoder
from pbnn._data.bundles import restored_encoder
from pbnn._data.outline import Outline, StoredOutline
from pbnn._data.qualifiers import Qualifiers
from pbnn._data.source import Source
from pbnn._data.training import TrainingData
from pbnn._data.transforms import Power
from pbnn._errors import InputError
from pbnn._files import FilePath, reading, resolved
from pbnn._results import probes
from pbnn._results.approximation import Approximation, under
from pbnn._results.checking.outcome import Outcome
from pbnn._results.diagnostics import Diagnostics
from pbnn._results.result import Result
from pbnn._settings import located
from pbnn._storage import container, pair
from pbnn._version import __version__
from pbnn.models.bnn import BNN

_TRAINING_ARRAYS = ("features", "observed", "rows")

Arrays = dict[str, np.ndarray]


class StoredFit(NamedTuple):
    """The parts of a `Posterior` that its files hold. Of the method, that is only its settings."""

    model: BNN
    outline: Outline
    settings: Mapping[str, Any]
    result: Result
    lineage: tuple[str, ...]


class Absent(NamedTuple):
    """Rows that could not be read."""

    key: str
    reason: str = ""  # as `StoredOutline.absence`


def _named(prefix: str, values: Mapping[str, Any]) -> Arrays:
    return {f"{prefix}/{name}": np.asarray(value) for name, value in values.items()}


def write(path: FilePath, fit: StoredFit, force: bool) -> None:
    header, arrays, rows = packed(fit)
    if isinstance(rows, Absent):
        pair.write(path, header | {"rows": rows.key}, arrays, None, force)
    else:
        pair.write(path, header | {"rows": pair.key_of(rows)}, arrays, rows, force)


def packed(fit: StoredFit) -> tuple[dict[str, Any], Arrays, Arrays | Absent]:
    """The header, but for the key of the rows; the arrays of the fit's file; and the other's."""
    outline, result, approximation = fit.outline, fit.result, fit.result.approximation
    arrays = _named("outline", outline.arrays(fit.model._bins)) | _named("stats", result.stats)
    arrays |= _named("state", result.state)
    arrays |= _named("probe", probes.record(approximation.model, torch.from_numpy(outline.blends)))
    # "belief" is the format's word for the approximation.
    learnt = _named("belief", approximation.tensors())
    rows: Arrays | Absent
    if isinstance(outline, StoredOutline):
        rows = Absent(outline.rows_key)
    else:
        assert isinstance(outline, TrainingData)
        rows = _rows(outline) | (learnt if approximation.holds_rows else {})
    header = {
        "written_by": __version__,
        "model": fit.model._to_dict(),
        "method": fit.settings,
        "inputs": outline.inputs.to_dict(),
        "targets": outline.targets.to_dict(),
        "sites": probes.sites(approximation.model),
        "belief": approximation.kind,
        "log_evidence": result.log_evidence,
        "diagnostics": result.diagnostics and asdict(result.diagnostics),
        "check": result.checked and asdict(result.checked),
        "lineage": list(fit.lineage),
    }
    return header, arrays if approximation.holds_rows else arrays | learnt, rows


def _rows(training: TrainingData) -> Arrays:
    assert training.source is not None
    arrays = _named("data", {name: getattr(training, name) for name in _TRAINING_ARRAYS})
    arrays |= _named("qualifiers", training.qualifiers.arrays()) | _named("known", training.known)
    return arrays | _named("source", training.source.arrays(training.inputs))


@contextmanager
def opened(path: FilePath) -> Iterator[tuple[dict[str, Any], Arrays, Arrays | Absent]]:
    """As `packed` gave them. Any fault in using them is reported as the archive's."""
    with reading(path), located(path):
        try:
            stored, arrays, checksum = container.unpacked(resolved(path), container.FIT)
            # Versions 1 and 2 have no lineage, so the file's checksum names the fit.
            stored = {"lineage": [checksum[:32]]} | stored
            yield stored, arrays, _read_rows(path, stored["rows"]) if "rows" in stored else arrays
        except InputError:
            raise
        except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"the archive's contents do not fit together ({error!r}).") from error


def _read_rows(path: FilePath, key: str) -> Arrays | Absent:
    try:
        return pair.read_rows(path, key)
    except InputError as error:
        return Absent(
            key, f"the fit's training rows, and their file, {pair.rows_path(path)}, {error}"
        )


def restored(
    stored: dict[str, Any],
    arrays: Arrays,
    rows: Arrays | Absent,
    approximations: Mapping[str, type[Approximation]],
    code: Mapping[str, Any],
) -> StoredFit:
    """`code` has the user's `network` and `likelihood`, or None for them."""
    model = BNN._from_dict(probes.with_users_code(stored["model"], **code))
    outline = _outline(stored, arrays, rows)
    arrays = arrays if isinstance(rows, Absent) else arrays | rows
    result = _result(stored, arrays, model, outline, approximations[stored["belief"]])
    return StoredFit(model, outline, dict(stored["method"]), result, tuple(stored["lineage"]))


def _outline(stored: dict[str, Any], arrays: Arrays, rows: Arrays | Absent) -> Outline:
    inputs, described = restored_encoder(stored["inputs"]), stored["targets"]
    if {} in described.get("transforms", ()):  # version 2's logarithm, which had no straight tail
        columns = (one[~np.isnan(one)] for one in arrays["data/observed"].T)
        described = described | {"transforms": [vars(Power.log(one)) for one in columns]}
    targets, summaries = TargetEncoder.from_dict(described), under("outline/", arrays)
    if isinstance(rows, Absent):
        return StoredOutline(inputs, targets, summaries, *rows)
    if not summaries:
        return _from_one_file(_training(inputs, targets, rows))
    source = Source.restore(inputs, under("source/", rows))
    training = replace(_training(inputs.with_labels(source.X), targets, rows), source=source)
    training.adopt(summaries)
    return training


def _training(inputs: InputEncoder, targets: TargetEncoder, arrays: Arrays) -> TrainingData:
    features, observed, rows = (arrays[f"data/{name}"] for name in _TRAINING_ARRAYS)
    qualifiers = Qualifiers(**under("qualifiers/", arrays))
    known = under("known/", arrays)
    return TrainingData(inputs, targets, features, observed, rows, qualifiers, known=known)


def _from_one_file(training: TrainingData) -> TrainingData:
    """Versions 1 and 2 hold the encoded rows alone, and filled gaps from those."""
    source = Source.decoded(
        training.inputs, training.features, training.observed, training.qualifiers, training.rows
    )
    training = replace(training, source=source)
    vars(training)["donors"] = training.features
    return training


def _result(
    stored: dict[str, Any],
    arrays: Arrays,
    model: BNN,
    outline: Outline,
    approximation: type[Approximation],
) -> Result:
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    if isinstance(outline, TrainingData):
        bound, data = model._bind(outline)
    elif approximation.holds_rows:
        assert isinstance(outline, StoredOutline)
        raise InputError(f"a {stored['method']['method']!r} fit predicts from {outline.absence}.")
    else:
        bound, data = model._bind_outline(outline)
    probes.check(bound, data, stored["sites"], under("probe/", tensors))
    return Result(
        approximation.restore(bound, data, under("belief/", tensors)),
        stored["log_evidence"],
        stored["diagnostics"] and Diagnostics(**stored["diagnostics"]),
        under("stats/", arrays),
        state=under("state/", arrays),
        checked=Outcome(**stored["check"]) if stored.get("check") else None,
    )
