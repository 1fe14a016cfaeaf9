"""Sizes grids and vector loads."""

from ...device.arrays import Array, Shape
from ...device.base import ALIGNMENT

WARP = 32
# Small enough that several blocks share a multiprocessor on every card.
THREADS = 256


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def pack_size(width: int, array: Array) -> int:
    """The values per load for rows of this width: 16 bytes' worth if every row starts on such a boundary."""
    full = ALIGNMENT // array.itemsize
    return 1 if width % full else full


def flat_launch(n_threads: int) -> tuple[Shape, Shape]:
    return (-(-n_threads // THREADS),), (THREADS,)


def matrix_launch(rows: int, packs_per_row: int) -> tuple[Shape, Shape]:
    """For kernels that use `thread_row` and `for_thread_columns`."""
    if packs_per_row == 0:
        return (0,), (1,)
    across = ceil_div(packs_per_row, ceil_div(packs_per_row, THREADS))
    down = THREADS // across
    return (ceil_div(rows, down),), (across, down)
