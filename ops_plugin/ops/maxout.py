"""The best of several pieces."""

from ..device.arrays import Array, Integers
from ..device.base import ALIGNMENT
from .support.base import KernelMethods
from .support.checks import I32, floats, integers, outside, require_shape, whole_number
from .support.grid import ceil_div, flat_launch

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

    def backprop_maxout(self, dY: Array, which: Integers, P: int) -> Array:
        device = self._device
        dY, winners = floats(device, "dY", dY, 2), integers(device, "which", which)
        require_shape("which", winners, "dY", dY.shape)
        pieces = whole_number("P", P, 1 if dY.size else 0)
        dX = device.empty((*dY.shape, pieces), dY.dtype)
        if dX.size == 0:
            return dX
        on_device = isinstance(which, device.array_type)
        stray = None if on_device else outside(which, 0, pieces)
        if stray is None:
            report = device.report()
            kernel = (
                "maxout",
                "backprop_maxout",
                dY.dtype,
                winners.dtype,
                _unrolled(pieces),
                _BACKPROP_PACKS,
            )
            launch = flat_launch(ceil_div(dX.nbytes, ALIGNMENT * _BACKPROP_PACKS))
            device.launch(kernel, *launch, dX, report.address, dY, winners, dY.size, pieces)
            if on_device:
                stray = report.rejected(winners.dtype)
            else:
                report.dismiss()
        if stray is not None:
            raise IndexError(f"which holds {stray}, out of range for {pieces} pieces")
        return dX
