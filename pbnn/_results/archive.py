"""Fits on disk: one safetensors file with a JSON header. docs/archives.md gives the format."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy
import torch
from torch import nn

from pbnn._data import TargetEncoder
from pbnn._data.bundles import restored_encoder
from pbnn._data.qualifiers import Qualifiers
from pbnn._data.training import TrainingData
from pbnn._errors import InputError
from pbnn._files import FilePath, reading, write_atomically
from pbnn._isolation import CPU
from pbnn._results import probes
from pbnn._results.belief import Belief, under
from pbnn._results.diagnostics import Diagnostics
from pbnn._results.result import Fit, Result
from pbnn._settings import located
from pbnn._version import __version__
from pbnn.models.bnn import BNN
from pbnn.models.likelihoods import Likelihood
from pbnn.models.observations import Observations

VERSION = 2  # which only adds to version 1, so that one reader serves both
_TRAINING_ARRAYS = ("features", "observed", "rows")


def _checksum(header: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(header.encode())
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(f"{name} {array.dtype.name} {list(array.shape)}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def write(path: FilePath, fit: Fit) -> None:
    training, result, belief = fit.training, fit.result, fit.result.belief
    probed = probes.record(belief.model, Observations.of(training, CPU))
    arrays = {f"data/{name}": getattr(training, name) for name in _TRAINING_ARRAYS}
    arrays |= {f"qualifiers/{name}": value for name, value in training.qualifiers.arrays().items()}
    arrays |= {f"belief/{name}": value.numpy() for name, value in belief.tensors().items()}
    arrays |= {f"stats/{name}": value for name, value in result.stats.items()}
    arrays |= {f"state/{name}": value for name, value in result.state.items()}
    arrays |= {f"probe/{name}": value.numpy() for name, value in probed.items()}
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    header = json.dumps(
        {
            "written_by": __version__,
            "model": fit.model._to_dict(),
            "method": fit.method,
            "inputs": training.inputs.to_dict(),
            "targets": training.targets.to_dict(),
            "sites": probes.sites(belief.model),
            "belief": belief.kind,
            "log_evidence": result.log_evidence,
            "diagnostics": result.diagnostics and asdict(result.diagnostics),
        }
    )
    metadata = {"format": "pbnn", "version": str(VERSION), "header": header}
    metadata["sha256"] = _checksum(header, arrays)
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def read(
    path: FilePath,
    beliefs: Mapping[str, type[Belief]],
    network: nn.Module | None,
    likelihood: Likelihood | None,
) -> Fit:
    with reading(path), located(path):
        header, arrays = _verified(Path(path).expanduser())
        try:
            stored = json.loads(header)
            model = BNN._from_dict(probes.with_users_code(stored["model"], network, likelihood))
            return _restore(stored, arrays, model, beliefs[stored["belief"]])
        except InputError:
            raise
        except (LookupError, TypeError, ValueError, RuntimeError) as error:
            raise InputError(f"the archive's contents do not fit together ({error!r}).") from error


def _verified(path: Path) -> tuple[str, dict[str, np.ndarray]]:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != "pbnn":
                raise InputError("this safetensors file is not a pbnn archive.")
            if (version := metadata.get("version")) not in ("1", str(VERSION)):
                raise InputError(
                    f"the archive has format version {version}, and this pbnn reads up to "
                    f"{VERSION}. Install a newer pbnn."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError):
        raise InputError("this is not a pbnn archive, or it is truncated or damaged.") from None
    header = metadata.get("header", "")
    if metadata.get("sha256") != _checksum(header, arrays):
        raise InputError("the archive is damaged: its checksum does not match its contents.")
    return header, arrays


def _restore(
    stored: dict[str, Any], arrays: dict[str, np.ndarray], model: BNN, belief: type[Belief]
) -> Fit:
    training = TrainingData(
        restored_encoder(stored["inputs"]),
        TargetEncoder.from_dict(stored["targets"]),
        **{name: arrays[f"data/{name}"] for name in _TRAINING_ARRAYS},
        qualifiers=Qualifiers(**under("qualifiers/", arrays)),
    )
    bound, data = model._bind(training)
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    probes.check(bound, data, stored["sites"], under("probe/", tensors))
    result = Result(
        belief.restore(bound, data, under("belief/", tensors)),
        stored["log_evidence"],
        stored["diagnostics"] and Diagnostics(**stored["diagnostics"]),
        under("stats/", arrays),
        state=under("state/", arrays),
    )
    return Fit(model, training, dict(stored["method"]), result)
