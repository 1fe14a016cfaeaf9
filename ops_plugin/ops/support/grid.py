"""Sizes grids and vector loads."""

import numpy

from ...device.array_types import Array, Shape
from ...device.base import ALIGNMENT

WARP = 32
# Small enough that several blocks share a multiprocessor on every card.
THREADS = 256
# This many such blocks fill the largest card about twice over.
ENOUGH_BLOCKS = 2048


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def pack_size(width: int, array: Array | numpy.dtype) -> int:
    """The values per load for rows of this width: 16 bytes' worth if every row starts on such a boundary."""
    full = ALIGNMENT // array.itemsize
    return 1 if width % full else full


def flat_launch(n_threads: int) -> tuple[Shape, Shape]:
    return (-(-n_threads // THREADS),), (THREADS,)


def matrix_launch(rows: int, packs_per_row: int) -> tuple[Shape, Shape]:
    """For kernels that use `thread_row` and `for_thread_columns`. Blocks share rows that are few and wide."""
    if packs_per_row == 0:
        return (0,), (1,)
    passes = -(-packs_per_row // THREADS)
    across = -(-packs_per_row // passes)
    down = THREADS // across
    blocks = -(-rows // down)
    if passes == 1 or not 0 < blocks < ENOUGH_BLOCKS:
        return (blocks,), (across, down)
    return (blocks, min(passes, ceil_div(ENOUGH_BLOCKS, blocks))), (across, down)
