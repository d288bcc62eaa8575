"""The predicted mean as a function of one matrix, whose columns can be set or swapped at will."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch

from pbnn import _limits
from pbnn._data import TargetEncoder
from pbnn._data.new_rows import NewRows
from pbnn._data.outline import Outline
from pbnn._errors import InputError
from pbnn._results import moments
from pbnn._results.approximation import Sample
from pbnn._results.parts import Part, allotted
from pbnn.models.rows import Rows

MeanPaths = Callable[[np.ndarray], np.ndarray]  # from a matrix to (draws, rows, outputs)

# What the likelihood adds to a network, and how much more if a transform has to be integrated over.
_WORK_PER_OUTPUT, _TRANSFORM_FACTOR = 150, 10


class _Block(NamedTuple):
    """Where a part's features lie in the matrix, and the value of each of its roles."""

    features: slice
    known: dict[str, int]

    def rows(self, matrix: np.ndarray) -> Rows:
        known = {role: matrix[:, [at]] for role, at in self.known.items()}
        return Rows.at(np.ascontiguousarray(matrix[:, self.features]), known)


class PooledMean:
    """Of each target, or each class's probability. The matrix has every part's encoding in turn.

    `inputs` names the user's columns that can be changed: those that have a role in no part.
    """

    def __init__(self, parts: Sequence[Part], outline: Outline, purpose: str) -> None:
        if not outline.inputs.columns:
            raise InputError(f"{purpose} needs a fit to a table, whose inputs are columns.")
        self.parts, self.outline, self._blocks = parts, outline, {}
        encoders = [outline.inputs, *(part.outline.inputs for part in parts)]
        self.roles = {one.name: one.role for own in encoders for one in own.needed if one.role}
        self.inputs = [one.name for one in outline.inputs.used if one.name not in self.roles]
        names: list[str] = []
        for part in parts:
            inputs, start = part.outline.inputs, len(names)
            names += [column.name for column in inputs.used for _ in range(column.width)]
            with_roles = [column for column in inputs.needed if column.role]
            known = {column.role: at for at, column in enumerate(with_roles, len(names))}
            self._blocks[part] = _Block(slice(start, len(names)), known)
            names += [column.name for column in with_roles]
        # For each column of the matrix, its input's position, or −1 if it comes from a role.
        self.owners: np.ndarray = pd.Index(self.inputs).get_indexer(names)
        self.outputs = len(outline.targets.classes or outline.targets.names)

    @property
    def work(self) -> float:
        """What one row costs a typical draw, in weights of a dense layer."""
        found = 0.0
        for part in self.parts:
            network, targets = part.approximation.model.network, part.outline.targets
            factor = _TRANSFORM_FACTOR if (targets.positive or targets).transforms else 1
            found += part.weight * (network.work + factor * _WORK_PER_OUTPUT * network.width)
        return found

    @property
    def stored_draws(self) -> int:
        return sum(int(np.prod(part.approximation.export_shape(None))) for part in self.parts)

    def matrix(self, rows: NewRows) -> np.ndarray:
        """With the training average for whatever is unknown, as the fit saw its own rows."""
        return self._joined(rows, lambda own: own.features)

    def completions(self, rows: NewRows) -> np.ndarray:
        """(completions, rows, columns), as `NewRows.completions`."""
        return self._joined(rows, NewRows.completions)

    def _joined(self, rows: NewRows, features_of: Callable[[NewRows], np.ndarray]) -> np.ndarray:
        found = []
        for part, block in self._blocks.items():
            features = features_of(own := rows.as_read_by(part.outline))
            shape = *features.shape[:-1], 1
            found += [features, *(np.broadcast_to(own.known[role], shape) for role in block.known)]
        return np.concatenate(found, -1)

    def __call__(self, matrix: np.ndarray) -> np.ndarray:
        """(rows, outputs), as `predict` gives it."""
        found = np.zeros((len(matrix), self.outputs))
        for part, block in self._blocks.items():
            approximation = part.approximation
            for some in _limits.chunks(len(matrix), approximation.values_per_row):
                rows = block.rows(matrix[some])
                mean = moments.expected(approximation.model, approximation.outputs(rows.x), rows)
                found[some] += part.weight * mean.numpy()[:, part.order]
        return found

    def paths(self, count: int) -> MeanPaths:
        """Equally likely draws of it. Each is one function, however many calls are made."""
        largest = max(part.approximation.model.network.size for part in self.parts)
        count = min(count, _limits.STORED_VALUES // largest)
        generator = torch.Generator().manual_seed(0)
        samples = [
            (part, part.approximation.paths(own, generator))
            for part, own in allotted(self.parts, count)
        ]
        return lambda matrix: np.concatenate([self._drawn(*one, matrix) for one in samples])

    def _drawn(self, part: Part, sample: Sample, matrix: np.ndarray) -> np.ndarray:
        model, draws = part.approximation.model, len(sample.beta)
        found = np.empty((draws, len(matrix), self.outputs))
        for some in _limits.chunks(len(matrix), draws * model.network.width):
            f = sample.functions((rows := self._blocks[part].rows(matrix[some])).x)
            for few in _limits.chunks(draws, len(rows) * self.outputs, _limits.CACHED_VALUES):
                mean, _ = model.likelihood.restored_moments(f[few], sample.beta[few, None], rows)
                found[few, some] = mean.numpy()[..., part.order]
        return found

    def chunks(self, rows: int, draws: int) -> list[slice]:
        """Of a matrix's rows, such that they and these draws at them keep the memory flat."""
        return _limits.chunks(rows, len(self.owners) + draws * self.outputs)


def shown_outputs(targets: TargetEncoder) -> list[Any]:
    """The last so many targets or classes. Of two classes, the second one tells all."""
    names = list(targets.classes or targets.names)
    return names[1:] if len(targets.classes) == 2 else names


def by_output(
    values: np.ndarray, index: pd.Index, columns: Sequence[str], targets: TargetEncoder
) -> pd.DataFrame:
    """From (index, outputs, columns). Several outputs add a level of columns."""
    names = shown_outputs(targets)
    header = pd.MultiIndex.from_product([names, columns]) if names[1:] else pd.Index(columns)
    return pd.DataFrame(values[:, -len(names) :].reshape(len(index), -1), index, header)
