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
from torch import Tensor, nn

from pbnn._errors import InputError
from pbnn._files import FilePath, reading, write_atomically
from pbnn._posterior._belief import Belief, under
from pbnn._posterior._diagnostics import Diagnostics
from pbnn._posterior._draws import Draws
from pbnn._posterior._masked import Masked
from pbnn._posterior._modes import Modes
from pbnn._posterior._process import Process
from pbnn._posterior._result import Result
from pbnn._settings import located
from pbnn._tables import InputEncoder, TargetEncoder
from pbnn._tables._training import TrainingData
from pbnn._version import __version__
from pbnn.models import BNN
from pbnn.models._program import Program

VERSION = 1

_BELIEFS: dict[str, type[Belief]] = {kind.kind: kind for kind in (Draws, Masked, Modes, Process)}


def _checksum(header: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(header.encode())
    for name in sorted(arrays):
        array = arrays[name]
        digest.update(f"{name} {array.dtype.name} {list(array.shape)}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def _sites(program: Program) -> list[list[Any]]:
    return [[site.name, list(site.shape)] for site in program.network.sites]


def _probe(program: Program, weights: Tensor) -> Tensor:
    """A module's outputs at fixed weights: they betray any change to its code or frozen parts."""
    with torch.no_grad():
        return program.network(weights, program.x[:: max(1, len(program) // 8)])


def write(path: FilePath, result: Result, method: Mapping[str, Any]) -> None:
    program = result.belief.program
    data, model = program.data, program.model._to_dict()
    arrays = {
        "data/features": data.features,
        "data/observed": data.observed,
        "data/rows": data.rows,
    }
    arrays |= {f"belief/{name}": value.numpy() for name, value in result.belief.tensors().items()}
    arrays |= {f"stats/{name}": value for name, value in result.stats.items()}
    if model["network"] is None:
        weights = program.network.initial(torch.Generator().manual_seed(0), run=1)
        arrays |= {
            "probe/weights": weights.numpy(),
            "probe/outputs": _probe(program, weights).numpy(),
        }
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    header = json.dumps(
        {
            "written_by": __version__,
            "model": model,
            "method": method,
            "inputs": data.inputs.to_dict(),
            "targets": data.targets.to_dict(),
            "sites": _sites(program),
            "belief": result.belief.kind,
            "log_evidence": result.log_evidence,
            "diagnostics": result.diagnostics and asdict(result.diagnostics),
        }
    )
    metadata = {"format": "pbnn", "version": str(VERSION), "header": header}
    metadata["sha256"] = _checksum(header, arrays)
    write_atomically(path, safetensors.numpy.save(arrays, metadata))


def read(path: FilePath, network: nn.Module | None) -> tuple[Result, dict[str, Any]]:
    with reading(path), located(path):
        header, arrays = _verified(Path(path).expanduser())
        try:
            stored = json.loads(header)
            return _restore(stored, arrays, network), dict(stored["method"])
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
            if (version := metadata.get("version")) != str(VERSION):
                raise InputError(
                    f"the archive has format version {version}, and this pbnn reads version "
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
    stored: dict[str, Any], arrays: dict[str, np.ndarray], network: nn.Module | None
) -> Result:
    has_module = stored["model"]["network"] is None
    if has_module and not isinstance(network, nn.Module):
        raise InputError(
            "the fit used your own torch module, and archives hold no code. "
            "Pass it: pbnn.load(path, network=module)."
        )
    if network is not None and not has_module:
        raise InputError("the fit used an MLP, which the archive describes. Leave network out.")
    model = BNN._from_dict(stored["model"] | ({"network": network} if has_module else {}))
    data = TrainingData(
        InputEncoder.from_dict(stored["inputs"]),
        TargetEncoder.from_dict(stored["targets"]),
        *(arrays[f"data/{name}"] for name in ("features", "observed", "rows")),
    )
    program = Program(model, data)
    tensors = {name: torch.from_numpy(array) for name, array in arrays.items()}
    if has_module:
        _check_same_network(program, stored["sites"], under("probe/", tensors))
    return Result(
        _BELIEFS[stored["belief"]].restore(program, under("belief/", tensors)),
        stored["log_evidence"],
        stored["diagnostics"] and Diagnostics(**stored["diagnostics"]),
        {name: value.numpy() for name, value in under("stats/", tensors).items()},
    )


def _check_same_network(program: Program, sites: list[Any], probe: Mapping[str, Tensor]) -> None:
    given = _sites(program)
    if given != sites:
        name, shape = next((site for site in sites if site not in given), None) or given[-1]
        raise InputError(
            "this is not the network that was fitted: their trainable parameters differ, "
            f"as at {name} of shape {tuple(shape)}."
        )
    if not torch.allclose(_probe(program, probe["weights"]), probe["outputs"], 1e-6, 1e-8):
        raise InputError(
            "this is not the network that was fitted: with the same trainable weights it gives "
            "other outputs. Check its activations, frozen parameters and buffers."
        )
