"""A leaky relu with learned slopes."""

import math

from ..device.array_types import Array, EitherArray
from ..device.base import Device
from .reduce import column_sums
from .support.checks import axis_of, floats, matching_floats, promote, whole_number, wide
from .support.elementwise import output_for, write_back
from .support.grid import THREADS, ceil_div, flat_launch, pack_size
from .support.mixin import KernelMethods
from .transforms import sum_repeats

# IN_FLIGHT in kernels/prelu.cu.
_IN_FLIGHT = 2
# The backward pass leaves a partial sum per thread, so it uses just enough to fill the memory bus.
_BLOCKS_PER_MULTIPROCESSOR = 4
# One shared slope's partial sums are added as a matrix this wide first.
_SHARED_WIDTH = 256
# From this length on a run fills whole lines of the cache, so a block can keep to one slope's runs.
_LONG_RUN = 32
# Such blocks are many, so that the last to run leave little of the card idle, but each thread gets enough
# packs to outweigh its block's sum.
_LONG_RUN_BLOCKS, _LEAST_PACKS = 8192, 8


def check_slopes(X: EitherArray, W: EitherArray, axis: int) -> int:
    """Gives the length of a run: the adjacent values of X that take each slope in turn."""
    # The default axis also suits an array of no dimensions.
    axis = X.ndim - 1 if whole_number("axis", axis) == -1 else axis_of(X, axis)
    if W.shape not in ((), (1,), X.shape[axis : axis + 1]):
        raise ValueError(
            f"W must have 1 entry or one per index along axis {axis} of X, which is {X.shape}, "
            f"got shape {W.shape}"
        )
    return 1 if W.size == 1 else math.prod(X.shape[axis + 1 :])


def _layout(X: Array, W: Array, run: int, values_wanted: int) -> tuple[int, int, int]:
    """The pack size, the width of the partial sums, and a stride that is a multiple of both."""
    width = _SHARED_WIDTH if W.size == 1 else W.size * run
    return pack_size(X.size if W.size == 1 else width, X), width, width * ceil_div(values_wanted, width)


def _backprop_short_runs(device: Device, dX: Array, dY: Array, X: Array, W: Array, run: int) -> Array:
    """Fills dX and gives dW."""
    resident = device.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR * THREADS * pack_size(0, X)
    V, width, stride = _layout(X, W, run, min(X.size, resident))
    partials = device.empty((stride // width, width), W.dtype)
    kernel = ("prelu", "backprop_prelu", X.dtype, V)
    device.launch(kernel, *flat_launch(stride // V), dX, partials, dY, X, W, W.size, run, X.size, stride)
    dW = column_sums(device, partials)
    if W.size == 1:
        return column_sums(device, dW.reshape(-1, 1))
    return dW if run == 1 else sum_repeats(device, dW.reshape(-1, run), 1, run)


def _backprop_long_runs(device: Device, dX: Array, dY: Array, X: Array, W: Array, run: int) -> Array:
    """Fills dX and gives dW."""
    V = pack_size(run, X)
    shares = min(ceil_div(_LONG_RUN_BLOCKS, W.size), ceil_div(X.size // W.size, THREADS * V * _LEAST_PACKS))
    partials = device.empty((shares, W.size), W.dtype)
    kernel = ("prelu", "backprop_prelu_runs", X.dtype, V, THREADS)
    device.launch(kernel, (partials.size,), (THREADS,), dX, partials, dY, X, W, W.size, run, X.size, shares)
    return partials if shares == 1 else column_sums(device, partials)


class PreluMethods(KernelMethods):
    def prelu(self, X: Array, W: Array, inplace: bool = False, *, axis: int = -1) -> Array:
        device = self._device
        x, W = promote(device, floats(device, "X", X), floats(device, "W", W))
        run, W = check_slopes(x, W, axis), device.cast(W, wide(x.dtype))
        Y = output_for(device, "X", X, x, W) if inplace else device.empty(x.shape, x.dtype)
        if x.size:
            V, _, stride = _layout(x, W, run, ceil_div(x.size, _IN_FLIGHT))
            kernel = ("prelu", "prelu", x.dtype, V)
            device.launch(kernel, *flat_launch(stride // V), Y, x, W, W.size, run, x.size, stride)
        return write_back(device, X, Y) if inplace else Y

    def backprop_prelu(
        self, dY: Array, X: Array, W: Array, inplace: bool = False, *, axis: int = -1
    ) -> tuple[Array, Array]:
        device = self._device
        x, dy = matching_floats(device, X=X, dY=dY)
        x, dy, W = promote(device, x, dy, floats(device, "W", W))
        run, W = check_slopes(x, W, axis), device.cast(W, wide(x.dtype))
        dX = output_for(device, "dY", dY, dy, x, W) if inplace else device.empty(x.shape, x.dtype)
        if x.size == 0:
            return dY if inplace else dX, device.zeros(W.shape, x.dtype)
        dW = (_backprop_long_runs if run >= _LONG_RUN else _backprop_short_runs)(device, dX, dy, x, W, run)
        return write_back(device, dY, dX) if inplace else dX, device.cast(dW, x.dtype).reshape(W.shape)
