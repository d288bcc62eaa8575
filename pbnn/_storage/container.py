"""The file that holds a fit or its rows: safetensors, with a JSON header and a checksum."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import safetensors
import safetensors.numpy

from pbnn._errors import InputError

VERSION = 3
_READABLE = [str(version) for version in range(1, VERSION + 1)]
FIT, ROWS = "pbnn", "pbnn rows"  # the two formats


class Contents(NamedTuple):
    """What one stored file holds."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]
    checksum: str


def checksum(header: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(header.encode())
    for name in sorted(arrays):
        array = np.ascontiguousarray(arrays[name])
        digest.update(f"{name} {array.dtype.name} {list(array.shape)}".encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()


def packed(kind: str, header: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> bytes:
    text = json.dumps(header)
    metadata = {"format": kind, "version": str(VERSION), "header": text}
    arrays = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
    return safetensors.numpy.save(arrays, metadata | {"sha256": checksum(text, arrays)})


def header_of(path: Path, kind: str) -> dict[str, Any] | None:
    """Without reading the arrays. None unless the file is of this format."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
        return json.loads(metadata["header"]) if metadata["format"] == kind else None
    except (safetensors.SafetensorError, OSError, KeyError, ValueError):
        return None


def unpacked(path: Path, kind: str) -> Contents:
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") == ROWS != kind:
                raise InputError(f"this file holds only a fit's rows. Load {path.stem}.")
            if metadata.get("format") != kind:
                raise InputError("this safetensors file is not a pbnn archive.")
            if (version := metadata.get("version")) not in _READABLE:
                raise InputError(
                    f"the archive has format version {version}, and this pbnn reads up to "
                    f"{VERSION}. Install a newer pbnn."
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError):
        raise InputError("this is not a pbnn archive, or it is truncated or damaged.") from None
    header = metadata.get("header", "")
    if metadata.get("sha256") != checksum(header, arrays):
        raise InputError("the archive is damaged: its checksum does not match its contents.")
    return Contents(json.loads(header), arrays, metadata["sha256"])
