"""floret's word vectors, straight from the bytes of the words."""

from typing import NamedTuple

from ...device.array_types import Array
from ...device.base import Device
from ..support.checks import F32
from ..support.grid import matrix_launch, pack_size


class Hashing(NamedTuple):
    """The sizes of the n-grams in characters, and how many rows of the table each of them picks."""

    shortest: int
    longest: int
    n_hashes: int
    seed: int


def floret_vectors(
    device: Device, table: Array, hashing: Hashing, text: int, bounds: int, rows: int
) -> Array:
    """Takes the addresses of UTF-8 text, and of an int64 start and end within it for each row."""
    table_rows, width = table.shape
    Y, V = device.empty((rows, width), F32), pack_size(width, table)
    arguments = Y, table, text, bounds, rows, table_rows, width, *hashing
    device.launch(("floret", "floret_vectors", V), *matrix_launch(rows, width // V), *arguments)
    return Y
