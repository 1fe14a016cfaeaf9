"""The best of several pieces."""

from typing import Any

from ..device.base import ALIGNMENT, Array
from .base import KernelMethods
from .checks import I32, floats, integers, require_shape, whole_number
from .grid import ceil_div, flat_launch

# More pieces than this would not fit in registers, and take a loop.
MAX_UNROLLED_PIECES = 8
# Each store waits on loads of a third of its size, so several must be in flight.
_BACKPROP_PACKS = 4


def _unrolled(pieces: int) -> int:
    return pieces if pieces <= MAX_UNROLLED_PIECES else 0


class MaxoutMethods(KernelMethods):
    def maxout(self, X: Array) -> tuple[Array, Array]:
        device = self._device
        X = floats(device, "X", X, 3)
        shape, pieces = X.shape[:2], X.shape[2]
        if pieces == 0 and 0 not in shape:
            raise ValueError(f"X must have at least one piece, got shape {X.shape}")
        Y, which = device.empty(shape, X.dtype), device.empty(shape, I32)
        launch = flat_launch(ceil_div(Y.nbytes, ALIGNMENT))
        device.launch(("maxout", "maxout", X.dtype, _unrolled(pieces)), *launch, Y, which, X, Y.size, pieces)
        return Y, which

    def backprop_maxout(self, dY: Array, which: Any, P: int) -> Array:
        device = self._device
        dY, which = floats(device, "dY", dY, 2), integers(device, "which", which)
        require_shape("which", which, "dY", dY.shape)
        pieces = whole_number("P", P, 1 if dY.size else 0)
        dX = device.empty((*dY.shape, pieces), dY.dtype)
        if dX.size == 0:
            return dX
        report = device.report()
        kernel = ("maxout", "backprop_maxout", dY.dtype, which.dtype, _unrolled(pieces), _BACKPROP_PACKS)
        launch = flat_launch(ceil_div(dX.nbytes, ALIGNMENT * _BACKPROP_PACKS))
        device.launch(kernel, *launch, dX, report.address, dY, which, dY.size, pieces)
        if report.read().has_bad_index:
            raise IndexError(f"which holds {report.read().bad_index}, out of range for {pieces} pieces")
        return dX
