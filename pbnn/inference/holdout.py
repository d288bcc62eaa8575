"""The one way in which rows are held out: by the methods, and by cross-validation."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor


class Split(NamedTuple):
    training: Tensor
    held_out: Tensor


def splits(order: Tensor, folds: int, held_out: int | None = None) -> Iterator[Split]:
    """Hold out one stretch of the rows in `order` after another, and train on the rest.

    Each stretch has `held_out` rows, or by default together they have all the rows.
    """
    covered = order if held_out is None else order[: folds * held_out]
    start = 0
    for stretch in covered.tensor_split(folds):
        yield Split(order.roll(-start)[len(stretch) :], stretch)
        start += len(stretch)


def shuffled(rows: int, generator: torch.Generator) -> Tensor:
    return torch.randperm(rows, generator=generator)


def stratified(classes: np.ndarray, folds: int, rng: np.random.Generator) -> Tensor:
    """A shuffle in which each of `folds` equal stretches has its share of every class."""
    order = rng.permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    return torch.from_numpy(np.concatenate([order[fold::folds] for fold in range(folds)]))
