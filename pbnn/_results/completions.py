"""New rows as a network's inputs. A row with unknown inputs is filled in several ways."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from pbnn import _limits
from pbnn._data.new_rows import COMPLETIONS, NewRows
from pbnn._isolation import torch_defaults


def completed(
    rows: NewRows, device: torch.device, rng: np.random.Generator | None = None
) -> list[tuple[torch.Tensor, slice]]:
    """Each completion of the rows, with the draws that take it."""
    every = torch.from_numpy(rows.completions(rng)).to(device)
    return [(x, slice(turn, None, len(every))) for turn, x in enumerate(every)]


def row_chunks(rows: NewRows, values_per_row: int) -> Iterator[np.ndarray]:
    """The rows' positions, in chunks that fit in memory.

    Rows with unknown inputs have chunks of their own, since each takes many times the room.
    """
    is_incomplete = rows.unknown.any(1)
    for chosen, copies in ((~is_incomplete, 1), (is_incomplete, COMPLETIONS)):
        at = np.flatnonzero(chosen)
        yield from (at[part] for part in _limits.chunks(len(at), copies * values_per_row))


def by_chunks(
    rows: NewRows, values_per_row: int, compute: Callable[[np.ndarray], Any]
) -> np.ndarray:
    """Join what `compute` gives for each of `row_chunks`, with the rows along its first axis."""
    result = None
    for chunk in row_chunks(rows, values_per_row):
        with torch_defaults(), torch.no_grad():
            part = np.asarray(compute(chunk))
        if result is None:  # filled in place: small parts among large ones fragment the heap
            result = np.empty((len(rows), *part.shape[1:]), part.dtype)
        result[chunk] = part
    assert result is not None
    return result
