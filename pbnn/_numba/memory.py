"""Arrays laid out for vectors."""

import numpy as np

from pbnn._numba.jit import inlined
from pbnn._numba.simd import BLOCK, LANES, load, load_doubles, store, store_doubles

_CACHE_LINE = 64  # bytes


def aligned_zeros(*shape: int) -> np.ndarray:
    """float32, starting on a cache line so that no vector straddles two.

    A line of zeros follows it, which a last vector may read into.
    """
    size = int(np.prod(shape))
    memory = np.zeros(size + 2 * _CACHE_LINE // 4, np.float32)
    start = -memory.ctypes.data % _CACHE_LINE // memory.itemsize
    return memory[start : start + size].reshape(shape)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned_zeros(*array.shape)
    copy[:] = array
    return copy


def blocked(table: np.ndarray, spare: int = 0) -> np.ndarray:
    """(rows, columns) as (blocks, columns × BLOCK), with `spare` more columns of zeros."""
    (rows, columns), whole = table.shape, len(table) // BLOCK
    blocks = aligned_zeros(-(-rows // BLOCK), columns + spare, BLOCK)
    blocks[:whole, :columns] = table[: whole * BLOCK].reshape(whole, BLOCK, columns).swapaxes(1, 2)
    blocks[whole:, :columns, : rows % BLOCK] = table[whole * BLOCK :].T
    return blocks.reshape(len(blocks), -1)


@inlined
def copy_narrowed(source: np.ndarray, at: int, target: np.ndarray, to: int, count: int) -> None:
    """From float64 to float32. LLVM's own vector loops take too long to start on so few values."""
    whole = count - count % LANES
    for index in range(0, whole, LANES):
        store(target, to + index, load_doubles(source, at + index))
    for index in range(whole, count):
        target[to + index] = source[at + index]


@inlined
def copy_widened(source: np.ndarray, at: int, target: np.ndarray, to: int, count: int) -> None:
    whole = count - count % LANES
    for index in range(0, whole, LANES):
        store_doubles(target, to + index, load(source, at + index))
    for index in range(whole, count):
        target[to + index] = source[at + index]
