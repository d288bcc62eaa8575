"""What is predicted as a weighted pool of approximations. A single fit is a pool of one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from pbnn._data import TargetEncoder, roles
from pbnn._data.new_rows import NewRows
from pbnn._data.outline import Outline
from pbnn._data.training import TrainingData, with_rows
from pbnn._results import joint
from pbnn._results.approximation import Approximation
from pbnn.models.bnn import BNN
from pbnn.models.rows import Rows


@dataclass(frozen=True, eq=False)
class Part:
    """One fit's share of a prediction. It has encoders of its own, and may order classes so too."""

    weight: float
    model: BNN
    approximation: Approximation
    outline: Outline
    order: np.ndarray | slice  # which puts its classes, along an axis, as the pool has them

    @property
    def training(self) -> TrainingData:
        return with_rows(self.outline)


def class_order(own: TargetEncoder, wanted: TargetEncoder) -> np.ndarray | slice:
    if own.classes == wanted.classes:
        return slice(None)
    return np.array([own.classes.index(label) for label in wanted.classes])


def heaviest(parts: Sequence[Part]) -> Part:
    return max(parts, key=lambda part: part.weight)


def allotted(parts: Sequence[Part], count: int) -> list[tuple[Part, int]]:
    """The parts that get any of so many equally likely draws, each to within one of its share."""
    ends = np.rint(count * np.cumsum([0, *(part.weight for part in parts)])).astype(int)
    return [(part, own) for part, own in zip(parts, np.diff(ends).tolist(), strict=True) if own]


class MeanFunctions:
    """Equally likely functions from rows to the targets' means, or the classes' probabilities."""

    def __init__(self, parts: Sequence[Part], count: int, seed: int) -> None:
        generator, self._seed = torch.Generator().manual_seed(seed), seed
        self._samples = [
            (part, part.approximation.sample(own, generator))
            for part, own in allotted(parts, count)
        ]

    def __call__(self, rows: NewRows, per_unit: bool = False) -> tuple[Tensor, Tensor]:
        """The means and the noise's variances, (draws, rows, outputs), jointly over the rows.

        With `per_unit`, counts are for one unit of their exposure or trials.
        """
        means, variances = [], []
        for part, sample in self._samples:
            model, own = part.approximation.model, rows.as_read_by(part.outline)
            f = joint.functions(model, sample, own, self._seed)
            own = replace(own, known=roles.of_unit_size(own.known)) if per_unit else own
            found = model.likelihood.restored_moments(f, sample.beta[:, None], Rows.new(own))
            means.append(found[0][..., part.order])
            variances.append(found[1].expand_as(found[0])[..., part.order])
        return torch.cat(means), torch.cat(variances)
