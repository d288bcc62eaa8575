"""The rows of a torch `DataLoader` or `Dataset`, read once into memory."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils import data

from pbnn import _limits
from pbnn._errors import InputError, listing
from pbnn._isolation import seeded

_TARGET_KEYS = ("labels", "label", "target", "y")
_BATCH = 256  # rows at a time from a bare data set
_TORCH_SAMPLERS = (
    data.SequentialSampler,
    data.RandomSampler,
    data.SubsetRandomSampler,
    data.WeightedRandomSampler,
    data.DistributedSampler,
)


def is_loader(X: Any) -> bool:
    return isinstance(X, data.DataLoader | data.Dataset)


def paired(X: Any, y: Any) -> tuple[Any, Any]:
    """X and y, of which a loader holds both: the targets are last, or under a usual key."""
    if not is_loader(X):
        if y is None:
            raise InputError("Give the targets, y. Only a DataLoader brings its own.")
        return X, y
    if y is not None:
        raise InputError(
            "A DataLoader brings its own targets, so leave y out, and name the arguments after "
            "it: fit(model, loader, method=Laplace())."
        )
    parts = _read(X)
    if isinstance(parts, dict):
        if (key := next((key for key in _TARGET_KEYS if key in parts), None)) is None:
            raise InputError(
                f"The loader's batches hold {listing(parts)}, and none is called "
                f"{listing(_TARGET_KEYS)}. Give the targets one of those names."
            )
        inputs = {name: part for name, part in parts.items() if not isinstance(part, list)}
        return {name: part for name, part in inputs.items() if name != key}, parts[key]
    if not isinstance(parts, tuple) or len(parts) < 2:
        raise InputError("The loader's batches hold no targets. Each must be (inputs, targets).")
    return parts[0] if len(parts) == 2 else parts[:-1], parts[-1]


def inputs_of(X: Any, count: int) -> Any:
    """A loader's first `count` tensors, with or without targets after them. All else passes."""
    parts = _read(X) if is_loader(X) else None
    if not isinstance(parts, tuple):
        return X if parts is None else parts
    return parts[0] if count == 1 or isinstance(parts[0], dict | tuple) else parts[:count]


def _in_order(source: Any) -> Any:
    """Every row once and in the data set's order, so that results and weights line up with it."""
    if isinstance(source, data.Dataset):
        return data.DataLoader(source, _BATCH)
    if isinstance(source.dataset, data.IterableDataset) or source.batch_sampler is None:
        return source
    sampler = getattr(source.batch_sampler, "sampler", None)
    rows = getattr(sampler, "indices", range(len(source.dataset)))
    if not isinstance(sampler, _TORCH_SAMPLERS):
        one, other = ([int(row) for batch in source.batch_sampler for row in batch] for _ in "12")
        rows = one if one == other else sorted({*one, *other})
    options = {name: getattr(source, name) for name in ("collate_fn", "num_workers")}
    return data.DataLoader(source.dataset, source.batch_size or _BATCH, sampler=rows, **options)


def _read(source: Any) -> Any:
    batches, values = [], 0
    with seeded(0):  # a loader draws from the global generator
        for batch in _in_order(source):
            batches.append(batch)
            values += _size(batch)
            if values > _limits.CELLS:
                raise InputError(
                    f"The loader holds more than the limit of {_limits.CELLS:,} values. Give a "
                    "Subset, or run a frozen trunk yourself and fit its head to the features."
                )
    if not batches:
        raise InputError("The loader has no rows.")
    return _joined(batches)


def _size(batch: Any) -> int:
    if isinstance(batch, Mapping | tuple | list):
        return sum(map(_size, batch.values() if isinstance(batch, Mapping) else batch))
    return batch.numel() if isinstance(batch, torch.Tensor) else 1


def _joined(batches: list[Any]) -> Any:
    first = batches[0]
    if isinstance(first, Mapping):
        return {key: _joined([batch[key] for batch in batches]) for key in first}
    if not isinstance(first, tuple | list):
        batches = [torch.as_tensor(batch) for batch in batches]
        if len(shapes := sorted({tuple(batch.shape[1:]) for batch in batches})) > 1:
            raise InputError(
                f"The loader's rows differ in shape: {listing(shapes, 2)}. Pad every batch to "
                "one length."
            )
        return torch.cat(batches)
    if isinstance(first[0], str):
        return [label for batch in batches for label in batch]
    if len({len(batch) for batch in batches}) > 1:
        raise InputError("The loader's batches hold lists of rows. Stack them in its collate_fn.")
    return tuple(_joined(list(parts)) for parts in zip(*batches, strict=True))
