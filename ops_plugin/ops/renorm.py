"""Limits the norm of each slice along an axis."""

import math

from ..device.array_types import Array
from ..device.base import Device
from .support.checks import axis_of, floats, matching_floats, non_negative, positive
from .support.elementwise import output_for, write_back
from .support.mixin import KernelMethods
from .support.slices import Slicing, hold_or_stream, split_at

_POWERS = {1.0: "Power::ONE", 2.0: "Power::TWO", math.inf: "Power::INFINITE"}


def _n_reductions(name: str, p: float) -> int:
    """The norm takes two. Its gradient takes a third, and the max norm's a fourth to find its value."""
    if name == "renorm":
        return 2
    return 4 if p == math.inf else 3


def _launch(
    device: Device, name: str, out: Array, inputs: tuple[Array, ...], max_norm: float, p: float, axis: int
) -> None:
    max_norm, p = non_negative("max_norm", max_norm), positive("p", p)
    outer, count, inner = split_at(out.shape, axis_of(out, axis))
    if out.size:
        slicing = Slicing(1, outer, count, inner)
        kernel = ("renorm", name, out.dtype, _POWERS.get(p, "Power::ANY"))
        hold_or_stream(device, kernel, slicing, out, _n_reductions(name, p), out, *inputs, max_norm, p)


class RenormMethods(KernelMethods):
    def renorm(
        self, X: Array, max_norm: float, *, p: float = 2.0, axis: int = 0, inplace: bool = False
    ) -> Array:
        device = self._device
        x = floats(device, "X", X)
        Y = output_for(device, "X", X, x) if inplace else device.empty(x.shape, x.dtype)
        _launch(device, "renorm", Y, (x,), max_norm, p, axis)
        return write_back(device, X, Y) if inplace else Y

    def backprop_renorm(
        self, dY: Array, X: Array, max_norm: float, *, p: float = 2.0, axis: int = 0, inplace: bool = False
    ) -> Array:
        device = self._device
        x, dy = matching_floats(device, X=X, dY=dY)
        dX = output_for(device, "dY", dY, dy, x) if inplace else device.empty(x.shape, x.dtype)
        _launch(device, "backprop_renorm", dX, (dy, x), max_norm, p, axis)
        return write_back(device, dY, dX) if inplace else dX
