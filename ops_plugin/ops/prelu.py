"""A leaky relu with learned slopes."""

import math

from ..device.array_types import Array, EitherArray
from ..device.base import Device
from .support.checks import axis_of, floats, matching_floats, promote, whole_number, wide
from .support.elementwise import output_for, write_back
from .support.grid import THREADS, ceil_div, flat_launch, pack_size
from .support.mixin import KernelMethods

# IN_FLIGHT in kernels/prelu.cu.
_IN_FLIGHT = 2
# The backward pass leaves a partial sum per thread, so it uses just enough to fill the memory bus.
_BLOCKS_PER_MULTIPROCESSOR = 4
# From this length on a run fills whole lines of the cache, so a block can keep to one slope's runs.
_LONG_RUN = 32
# Such blocks are many, so that the last to run leave little of the card idle, but each thread gets enough
# packs to outweigh its block's sum.
_LONG_RUN_BLOCKS, _LEAST_PACKS = 8192, 8
# One thread adds up to this many of a slope's partial sums. More take a block, and many more a larger one.
_FEW_PARTIALS, _MANY_PARTIALS, _LARGEST_BLOCK = 64, 4096, 1024


def check_slopes(X: EitherArray, W: EitherArray, axis: int) -> int:
    """Gives the length of a run: the adjacent values of X that take each slope in turn."""
    shape, w_shape = X.shape, W.shape
    # The default axis also suits an array of no dimensions.
    axis = len(shape) - 1 if whole_number("axis", axis) == -1 else axis_of(X, axis)
    if w_shape in ((1,), ()):
        return 1
    if w_shape != shape[axis : axis + 1]:
        raise ValueError(
            f"W must have 1 entry or one per index along axis {axis} of X, which is {shape}, "
            f"got shape {w_shape}"
        )
    return math.prod(shape[axis + 1 :])


def _backprop_short_runs(device: Device, dX: Array, dY: Array, X: Array, W: Array, run: int) -> Array:
    """Fills dX and gives the partial sums of dW, as (any, slopes, run)."""
    size, n_slopes, width = X.size, W.size, W.size * run
    resident = device.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR * THREADS * pack_size(0, X)
    V, rows = pack_size(width, X), ceil_div(min(size, resident), width)
    partials, stride = device.empty((rows, n_slopes, run), W.dtype), rows * width
    kernel = ("prelu", "backprop_prelu", X.dtype, V)
    device.launch(kernel, *flat_launch(stride // V), dX, partials, dY, X, W, n_slopes, run, size, stride)
    return partials


def _backprop_long_runs(device: Device, dX: Array, dY: Array, X: Array, W: Array, run: int) -> Array:
    """Fills dX and gives the partial sums of dW, as (any, slopes, 1)."""
    size, n_slopes, V = X.size, W.size, pack_size(run, X)
    shares = min(ceil_div(_LONG_RUN_BLOCKS, n_slopes), ceil_div(size // n_slopes, THREADS * V * _LEAST_PACKS))
    partials = device.empty((shares, n_slopes, 1), W.dtype)
    kernel = ("prelu", "backprop_prelu_runs", X.dtype, V, THREADS)
    device.launch(kernel, (partials.size,), (THREADS,), dX, partials, dY, X, W, n_slopes, run, size, shares)
    return partials


def _sum_partials(device: Device, dW: Array, partials: Array) -> Array:
    rows, n_slopes, run = partials.shape
    team = 1 if rows * run <= _FEW_PARTIALS else THREADS if rows * run <= _MANY_PARTIALS else _LARGEST_BLOCK
    launch = flat_launch(n_slopes) if team == 1 else ((n_slopes,), (team,))
    device.launch(("prelu", "sum_partials", dW.dtype, team), *launch, dW, partials, rows, n_slopes, run)
    return dW


class PreluMethods(KernelMethods):
    def prelu(self, X: Array, W: Array, inplace: bool = False, *, axis: int = -1) -> Array:
        device = self._device
        x, W = floats(device, "X", X), floats(device, "W", W)
        if x.dtype != W.dtype:
            x, W = promote(device, x, W)
        run, size, dtype, n_slopes = check_slopes(x, W, axis), x.size, x.dtype, W.size
        W = device.cast(W, wide(dtype))
        Y = output_for(device, "X", X, x, W) if inplace else device.empty(x.shape, dtype)
        if size:
            # A stride is a whole number of packs, and of turns through the slopes.
            V = pack_size(size if n_slopes == 1 else n_slopes * run, dtype)
            width = V if n_slopes == 1 else n_slopes * run
            stride = width * ceil_div(size, _IN_FLIGHT * width)
            numbers = device.address(Y), device.address(x), device.address(W), n_slopes, run, size, stride
            grid, block = flat_launch(stride // V)
            device.launch_numbers(("prelu", "prelu", dtype, V), grid, block, numbers)
        return write_back(device, X, Y) if inplace else Y

    def backprop_prelu(
        self, dY: Array, X: Array, W: Array, inplace: bool = False, *, axis: int = -1
    ) -> tuple[Array, Array]:
        device = self._device
        (x, dy), W = matching_floats(device, X=X, dY=dY), floats(device, "W", W)
        if x.dtype != W.dtype:
            x, dy, W = promote(device, x, dy, W)
        run, W = check_slopes(x, W, axis), device.cast(W, wide(x.dtype))
        dX = output_for(device, "dY", dY, dy, x, W) if inplace else device.empty(x.shape, x.dtype)
        if x.size == 0:
            return dY if inplace else dX, device.zeros(W.shape, x.dtype)
        if W.size == 1 or run >= _LONG_RUN:
            partials = _backprop_long_runs(device, dX, dy, x, W, x.size if W.size == 1 else run)
        else:
            partials = _backprop_short_runs(device, dX, dy, x, W, run)
        dW = _sum_partials(device, device.empty(W.shape, x.dtype), partials)
        return write_back(device, dY, dX) if inplace else dX, dW
