"""What a linear layer needs beside its matrix products."""

from ...device.arrays import Array
from ...device.base import Device
from ..support.grid import ceil_div, matrix_launch, pack_size

# Eight columns fill a memory sector, and narrow blocks spread few columns over many multiprocessors.
_SUM_BLOCK = (8, 64)


def add_bias(device: Device, Y: Array, bias: Array) -> Array:
    rows, width = Y.shape
    V = pack_size(width, Y)
    device.launch(("dense", "add_bias", V), *matrix_launch(rows, width // V), Y, bias, rows, width)
    return Y


def add_column_sums(device: Device, X: Array, targets: tuple[Array | None, ...], run: int) -> None:
    """The first two targets take `run` columns each, and the third the rest. Any may be None."""
    grid = (ceil_div(X.shape[1], _SUM_BLOCK[0]),)
    device.launch(("dense", "add_column_sums", *_SUM_BLOCK), grid, _SUM_BLOCK, *targets, X, *X.shape, run)


def backprop_bias(device: Device, d_bias: Array, dY: Array) -> None:
    add_column_sums(device, dY, (None, None, d_bias), 0)
