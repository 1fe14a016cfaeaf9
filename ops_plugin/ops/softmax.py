"""Softmax along an axis, or down the rows of each sequence."""

import inspect
import math

from ..device.arrays import Array, Integers
from ..device.base import Argument, Device
from .support.base import KernelMethods
from .support.checks import axis_of, floats, matching_floats, positive
from .support.elementwise import output_for, write_back
from .support.sequences import check_lengths
from .support.slices import Slicing, hold_or_stream, split_at

# thinc's softmax_sequences clips its input, and trained models have seen the result.
SEQUENCE_LIMIT = 20.0
# How many times each kernel reduces a slice.
_REDUCTIONS = {"softmax": 2, "backprop_softmax": 1}

# From `softmax` up to the layer that called it, with room for a wrapper and for a subclass's override.
_FRAMES_TO_SEARCH = 6


def _is_called_by_multisoftmax() -> bool:
    """thinc's MultiSoftmax asks for `inplace`, which thinc's backends ignore, and drops the result.

    So it gives logits, and models are trained on those. A model holds the layer's function from when it was
    built, and can reach this backend in many ways, so only the call itself can tell.
    """
    frame = inspect.currentframe()
    for _ in range(_FRAMES_TO_SEARCH):
        if frame is None:
            break
        if frame.f_globals.get("__name__") == "thinc.layers.multisoftmax":
            return True
        frame = frame.f_back
    return False


def _along(X: Array, axis: int) -> Slicing:
    outer, length, inner = split_at(X.shape, axis_of(X, axis))
    return Slicing(outer, 1, 1, length) if inner == 1 else Slicing(outer, length, inner, 1)


def _down_sequences(device: Device, name: str, X: Array, lengths: Integers) -> Slicing:
    if X.ndim not in (1, 2):
        raise ValueError(f"{name} must have 1 or 2 dimensions, got shape {X.shape}")
    return Slicing.ragged(check_lengths(device, lengths, len(X)), math.prod(X.shape[1:]), 1)


def launch_softmax(device: Device, name: str, slicing: Slicing, out: Array, *arguments: Argument) -> Array:
    if out.size:
        hold_or_stream(device, ("softmax", name, out.dtype), slicing, out, _REDUCTIONS[name], out, *arguments)
    return out


class SoftmaxMethods(KernelMethods):
    def softmax(self, x: Array, *, inplace: bool = False, axis: int = -1, temperature: float = 1.0) -> Array:
        device = self._device
        inplace = inplace and not _is_called_by_multisoftmax()
        X, sharpness = floats(device, "x", x), 1 / positive("temperature", temperature)
        Y = output_for(device, "x", x, X) if inplace else device.empty(X.shape, X.dtype)
        launch_softmax(device, "softmax", _along(X, axis), Y, X, sharpness, math.inf)
        return write_back(device, x, Y) if inplace else Y

    def backprop_softmax(self, Y: Array, dY: Array, *, axis: int = -1, temperature: float = 1.0) -> Array:
        device = self._device
        Y, dY = matching_floats(device, Y=Y, dY=dY)
        dX, sharpness = device.empty(Y.shape, Y.dtype), 1 / positive("temperature", temperature)
        return launch_softmax(device, "backprop_softmax", _along(Y, axis), dX, dY, Y, sharpness)

    def softmax_sequences(
        self, Xs: Array, lengths: Integers, *, inplace: bool = False, axis: int = -1
    ) -> Array:
        """Always down the rows: thinc ignores `axis` too."""
        device = self._device
        X = floats(device, "Xs", Xs)
        slicing = _down_sequences(device, "Xs", X, lengths)
        Y = output_for(device, "Xs", Xs, X) if inplace else device.empty(X.shape, X.dtype)
        launch_softmax(device, "softmax", slicing, Y, X, 1.0, SEQUENCE_LIMIT)
        return write_back(device, Xs, Y) if inplace else Y

    def backprop_softmax_sequences(self, dY: Array, Y: Array, lengths: Integers) -> Array:
        device = self._device
        Y, dY = matching_floats(device, Y=Y, dY=dY)
        slicing = _down_sequences(device, "Y", Y, lengths)
        return launch_softmax(device, "backprop_softmax", slicing, device.empty(Y.shape, Y.dtype), dY, Y, 1.0)
