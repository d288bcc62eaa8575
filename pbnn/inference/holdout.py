"""The one way in which methods hold rows out."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from pbnn._data.clusters import whole_parts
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
        data: Rows,
        generator: torch.Generator,
        *,
        affordable: int | None = None,
        row_worth: float = 1.0,
    ) -> list[Partition]:
        """The folds of a table that it `can_split`: at least one, with no row held out twice.

        The rows of a cluster are held out together.
        `affordable` is the most folds that there is time for. `row_worth` is what a held-out row
        counts towards `enough_rows`.
        """
        size, folds = min(len(data) // self.max_folds, self.max_fold_rows), self.max_folds
        if self.enough_rows is not None:
            folds = min(folds, math.ceil(self.enough_rows / (size * row_worth)))
        if affordable is not None:
            folds = max(1, min(folds, affordable))
        order, count = shuffled(len(data), generator).numpy(), -(-len(data) // size)
        parts = list(map(torch.from_numpy, whole_parts(data.clusters, order, size, count)))
        return [
            Partition(torch.cat(parts[at + 1 :] + parts[:at]), held_out)
            for at, held_out in enumerate(parts[:folds])
        ]


def all_held_out(folds: list[Partition]) -> Tensor:
    """The positions of the held-out rows, fold after fold."""
    return torch.cat([fold.held_out for fold in folds])


def shuffled(rows: int, generator: torch.Generator) -> Tensor:
    return torch.randperm(rows, generator=generator)


def subsample(data: Rows, most: int, generator: torch.Generator) -> Rows:
    """Up to `most` of the rows, at random."""
    return data[shuffled(len(data), generator)[:most]]
