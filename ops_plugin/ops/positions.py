"""Sinusoidal position encodings."""

from ..device.array_types import Array
from .support.checks import F32, floats, positive, require_shape, whole_number
from .support.elementwise import output_for, write_back
from .support.grid import ceil_div, matrix_launch
from .support.mixin import KernelMethods

# Rows that share one call to pow.
_ROWS = 8


class PositionMethods(KernelMethods):
    def position_encode(self, N: int, D: int, period: int = 10000, out: Array | None = None) -> Array:
        device = self._device
        rows, width, base = whole_number("N", N, 0), whole_number("D", D, 0), positive("period", period)
        if out is None:
            out = Y = device.empty((rows, width), F32)
        else:
            Y = output_for(device, "out", out, floats(device, "out", out))
            require_shape("out", out, "(N, D)", (rows, width))
        launch = matrix_launch(ceil_div(rows, _ROWS), width)
        device.launch(("positions", "position_encode", Y.dtype, _ROWS), *launch, Y, rows, width, base)
        return write_back(device, out, Y)
