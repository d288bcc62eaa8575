"""The one way in which rows are held out: by the methods, and by cross-validation."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from pbnn.models.rows import Rows


class Partition(NamedTuple):
    """The positions of the rows that one fold trains on, and of those that it scores."""

    training: Tensor
    held_out: Tensor


@dataclass(frozen=True, kw_only=True)
class Planner:
    """How many folds a method holds out of a table, and how large. Each method tunes its own."""

    min_rows: int  # a shorter table gets no folds
    max_folds: int  # each fold holds out 1 / max_folds of the rows,
    max_fold_rows: int  # or this many if that is fewer
    enough_rows: int | None = None  # held out over all the folds; None takes every fold

    def can_split(self, rows: int) -> bool:
        return rows >= self.min_rows

    def plan(
        self,
        rows: int,
        generator: torch.Generator,
        *,
        affordable: int | None = None,
        row_worth: float = 1.0,
    ) -> list[Partition]:
        """The folds of a table that it `can_split`: at least one, with no row held out twice.

        `affordable` is the most folds that there is time for. `row_worth` is what a held-out row
        counts towards `enough_rows`.
        """
        size, folds = min(rows // self.max_folds, self.max_fold_rows), self.max_folds
        if self.enough_rows is not None:
            folds = min(folds, math.ceil(self.enough_rows / (size * row_worth)))
        if affordable is not None:
            folds = max(1, min(folds, affordable))
        return list(splits(shuffled(rows, generator), folds, size))


def splits(order: Tensor, folds: int, held_out: int | None = None) -> Iterator[Partition]:
    """Hold out one block of the rows in `order` after another, and train on the rest.

    Each block has `held_out` rows, or by default together they have all the rows.
    """
    covered = order if held_out is None else order[: folds * held_out]
    start = 0
    for block in covered.tensor_split(folds):
        yield Partition(order.roll(-start)[len(block) :], block)
        start += len(block)


def all_held_out(folds: list[Partition]) -> Tensor:
    """The positions of the held-out rows, fold after fold."""
    return torch.cat([fold.held_out for fold in folds])


def shuffled(rows: int, generator: torch.Generator) -> Tensor:
    return torch.randperm(rows, generator=generator)


def subsample(data: Rows, most: int, generator: torch.Generator) -> Rows:
    """Up to `most` of the rows, at random."""
    return data[shuffled(len(data), generator)[:most]]


def stratified(classes: np.ndarray, folds: int, rng: np.random.Generator) -> Tensor:
    """A shuffle in which each of `folds` equal blocks has its share of every class."""
    order = rng.permutation(len(classes))
    order = order[np.argsort(classes[order], kind="stable")]
    return torch.from_numpy(np.concatenate([order[fold::folds] for fold in range(folds)]))
