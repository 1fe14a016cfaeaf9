"""The best of several pieces."""

from ..device.array_types import Array, Integers
from ..device.base import ALIGNMENT, Device
from ..device.report import Report
from ..device.source import Kernel
from .support.checks import I32, floats, integers, outside, require_floats, require_shape, whole_number
from .support.grid import THREADS, ceil_div, flat_launch
from .support.mixin import KernelMethods

# More pieces than this would not fit in registers, and take a loop.
MAX_UNROLLED_PIECES = 8
# Each store waits on loads of a third of its size, so several must be in flight.
_BACKPROP_PACKS = 4
# Where threads share an output's pieces, each has at least this many, so that merging is a small part.
_PIECES_PER_THREAD = 8
# From this many pieces on, the gradient is so nearly all zeros that it is quickest to clear it first.
MIN_SPARSE_PIECES = 128


def _share_pieces(device: Device, Y: Array, which: Array, X: Array, pieces: int) -> None:
    wanted = min(max(pieces // _PIECES_PER_THREAD, 1), THREADS)
    across = 1 << (wanted.bit_length() - 1)
    down = THREADS // across
    kernel, grid = ("maxout", "maxout_shared", X.dtype, THREADS), (ceil_div(Y.size, down),)
    device.launch(kernel, grid, (across, down), Y, which, device.address(X), Y.size, pieces)


def _spread_winners(device: Device, dY: Array, which: Array, pieces: int, report: Report) -> Array:
    shape = *dY.shape, pieces
    if pieces >= MIN_SPARSE_PIECES:
        dX, launch = device.zeros(shape, dY.dtype), flat_launch(dY.size)
        kernel: Kernel = ("maxout", "place_winners", dY.dtype, which.dtype)
    else:
        dX = device.empty(shape, dY.dtype)
        launch = flat_launch(ceil_div(dX.nbytes, ALIGNMENT * _BACKPROP_PACKS))
        unrolled = pieces if pieces <= MAX_UNROLLED_PIECES else 0
        kernel = ("maxout", "backprop_maxout", dY.dtype, which.dtype, unrolled, _BACKPROP_PACKS)
    device.launch(kernel, *launch, dX, report.address, dY, which, dY.size, pieces)
    return dX


def _out_of_range(stray: int, pieces: int) -> IndexError:
    return IndexError(f"which holds {stray}, out of range for {pieces} pieces")


class MaxoutMethods(KernelMethods):
    def maxout(self, X: Array) -> tuple[Array, Array]:
        device = self._device
        require_floats(device, "X", X, 3)
        rows, width, pieces = X.shape
        shape = rows, width
        if pieces == 0 and 0 not in shape:
            raise ValueError(f"X must have at least one piece, got shape {X.shape}")
        Y, which = device.empty(shape, X.dtype), device.empty(shape, I32)
        if pieces == 0:
            return Y, which
        if not device.is_contiguous(X) or device.address(X) % X.itemsize:
            X = device.dense(X)
        if pieces <= MAX_UNROLLED_PIECES and device.address(X) % ALIGNMENT == 0:
            launch = flat_launch(ceil_div(Y.nbytes, ALIGNMENT))
            device.launch(("maxout", "maxout", X.dtype, pieces), *launch, Y, which, X, Y.size)
        else:
            _share_pieces(device, Y, which, X, pieces)
        return Y, which

    def backprop_maxout(self, dY: Array, which: Integers, P: int) -> Array:
        device = self._device
        dY, winners = floats(device, "dY", dY, 2), integers(device, "which", which)
        require_shape("which", winners, "dY", dY.shape)
        pieces = whole_number("P", P, 1 if dY.size else 0)
        if dY.size == 0:
            return device.empty((*dY.shape, pieces), dY.dtype)
        on_device = isinstance(which, device.array_type)
        if not on_device and (stray := outside(which, 0, pieces)) is not None:
            raise _out_of_range(stray, pieces)
        report = device.report()
        dX = _spread_winners(device, dY, winners, pieces, report)
        if not on_device:
            report.dismiss()
        elif (stray := report.rejected(winners.dtype)) is not None:
            raise _out_of_range(stray, pieces)
        return dX
