"""A leaky relu with learned slopes."""

from ..device.arrays import Array
from ..device.base import Device
from .reduce import column_sums
from .support.base import KernelMethods
from .support.checks import floats, matching_floats, promote, wide
from .support.elementwise import output_for, write_back
from .support.grid import THREADS, ceil_div, flat_launch, pack_size

# IN_FLIGHT in kernels/prelu.cu.
_IN_FLIGHT = 2
# The backward pass leaves a partial sum per thread, so it uses just enough to fill the memory bus.
_BLOCKS_PER_MULTIPROCESSOR = 4
# One shared slope's partial sums are added as a matrix this wide first.
_SHARED_WIDTH = 256


def check_slopes(W_shape: tuple[int, ...], X_shape: tuple[int, ...]) -> None:
    if W_shape not in ((), (1,), X_shape[-1:]):
        raise ValueError(
            f"W must have 1 entry or one per column of X, which is {X_shape}, got shape {W_shape}"
        )


def _slopes(device: Device, W: Array, X: Array) -> Array:
    W = floats(device, "W", W)
    check_slopes(W.shape, X.shape)
    return W


def _layout(X: Array, W: Array, values_wanted: int) -> tuple[int, int, int]:
    """The pack size, the width of the partial sums, and a stride that is a multiple of both."""
    V, width = (pack_size(X.size, X), _SHARED_WIDTH) if W.size == 1 else (pack_size(W.size, X), W.size)
    return V, width, width * ceil_div(values_wanted, width)


class PreluMethods(KernelMethods):
    def prelu(self, X: Array, W: Array, inplace: bool = False) -> Array:
        device = self._device
        x = floats(device, "X", X)
        x, W = promote(device, x, _slopes(device, W, x))
        W = device.cast(W, wide(x.dtype))
        Y = output_for(device, "X", X, x, W) if inplace else device.empty(x.shape, x.dtype)
        if x.size:
            V, _, stride = _layout(x, W, ceil_div(x.size, _IN_FLIGHT))
            device.launch(
                ("prelu", "prelu", x.dtype, V), *flat_launch(stride // V), Y, x, W, W.size, x.size, stride
            )
        return write_back(device, X, Y) if inplace else Y

    def backprop_prelu(self, dY: Array, X: Array, W: Array, inplace: bool = False) -> tuple[Array, Array]:
        device = self._device
        x, dy = matching_floats(device, X=X, dY=dY)
        x, dy, W = promote(device, x, dy, _slopes(device, W, x))
        W = device.cast(W, wide(x.dtype))
        dX = output_for(device, "dY", dY, dy, x, W) if inplace else device.empty(x.shape, x.dtype)
        if x.size == 0:
            return dY if inplace else dX, device.zeros(W.shape, x.dtype)
        resident = device.multiprocessors * _BLOCKS_PER_MULTIPROCESSOR * THREADS * pack_size(0, x)
        V, width, stride = _layout(x, W, min(x.size, resident))
        partials = device.empty((stride // width, width), W.dtype)
        kernel = ("prelu", "backprop_prelu", x.dtype, V)
        device.launch(kernel, *flat_launch(stride // V), dX, partials, dy, x, W, W.size, x.size, stride)
        dW = column_sums(device, partials)
        if W.size == 1:
            dW = column_sums(device, dW.reshape(-1, 1))
        return write_back(device, dY, dX) if inplace else dX, device.cast(dW, x.dtype).reshape(W.shape)
