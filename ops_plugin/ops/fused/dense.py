"""What layers of dense rows need beside their matrix products."""

from collections.abc import Sequence
from typing import NamedTuple

from ...device.array_types import Array
from ...device.base import Device
from ...device.source import Kernel
from ..reduce import column_sums
from ..support.checks import F32
from ..support.elementwise import launch_map, map_dense
from ..support.grid import ceil_div, flat_launch, matrix_launch, pack_size

# Eight columns fill a memory sector, and narrow blocks spread few columns over many multiprocessors.
SUMS_ACROSS, _SUMS_DOWN = 8, 64
# Past this many rows, such a block's walk down them takes longer than sharing them among blocks does.
_MOST_ROWS_PER_BLOCK = 16384


class Activation(NamedTuple):
    """A struct of kernels/activations.cuh, and its fields."""

    struct: str
    parameters: tuple[float, ...] = ()

    @property
    def template_arguments(self) -> tuple[str, ...]:
        return (self.struct, *("double",) * len(self.parameters))


IDENTITY = Activation("Identity")


def apply_activation(device: Device, activation: Activation, Z: Array) -> Array:
    struct, *doubles = activation.template_arguments
    kernel: Kernel = ("activations", "activate", struct, F32, *doubles)
    return map_dense(device, kernel, device.empty(Z.shape, F32), (Z,), activation.parameters)


def backprop_activation(device: Device, activation: Activation, dY: Array, Z: Array) -> Array:
    struct, *doubles = activation.template_arguments
    kernel: Kernel = ("activations", "backprop_activate", struct, F32, *doubles)
    return map_dense(device, kernel, device.empty(Z.shape, F32), (dY, Z), activation.parameters)


def add_arrays(device: Device, first: Array, second: Array) -> Array:
    total = device.empty(first.shape, F32)
    return launch_map(device, ("dense", "add_arrays"), total, first, second, total.size)


def drop_out(device: Device, X: Array, dropout: tuple[int, int, float]) -> Array:
    Y = device.empty(X.shape, F32)
    device.launch(("dense", "drop_out"), *flat_launch(ceil_div(X.size, 4)), Y, X, X.size, *dropout)
    return Y


def add_bias(device: Device, Y: Array, bias: Array) -> Array:
    rows, width = Y.shape
    V = pack_size(width, Y)
    device.launch(("dense", "add_bias", V), *matrix_launch(rows, width // V), Y, bias, rows, width)
    return Y


def place_columns(device: Device, Y: Array | int, X: Array, y_width: int, first_column: int) -> None:
    """X becomes some of the columns of Y."""
    device.launch(("dense", "place_columns"), *matrix_launch(*X.shape), Y, X, *X.shape, y_width, first_column)


def side_by_side(device: Device, parts: Sequence[Array]) -> Array:
    """The parts are contiguous, but need not be aligned."""
    Y, first_column = device.empty((len(parts[0]), sum(part.shape[1] for part in parts)), F32), 0
    for X in parts:
        place_columns(device, Y, X, Y.shape[1], first_column)
        first_column += X.shape[1]
    return Y


class ColumnSums(NamedTuple):
    """The fields of the struct in kernels/column_sums.cuh."""

    first: Array | None
    second: Array | None
    third: Array | None
    X: Array
    rows: int
    width: int
    run: int


def add_column_sums(device: Device, sums: ColumnSums) -> None:
    launch = (ceil_div(sums.width, SUMS_ACROSS),), (SUMS_ACROSS * _SUMS_DOWN,)
    device.launch(("dense", "add_column_sums", SUMS_ACROSS, _SUMS_DOWN), *launch, *sums)


def bias_sums(device: Device, d_bias: Array, dY: Array) -> ColumnSums:
    if len(dY) > _MOST_ROWS_PER_BLOCK:
        dY = column_sums(device, dY).reshape(1, -1)
    rows, width = dY.shape
    return ColumnSums(None, None, d_bias, dY, rows, width, 0)


def backprop_bias(device: Device, d_bias: Array, dY: Array) -> None:
    add_column_sums(device, bias_sums(device, d_bias, dY))
