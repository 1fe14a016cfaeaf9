"""Softmax along an axis, or down the rows of each sequence."""

import math
from functools import lru_cache

from ..device.array_types import Array, Integers, Shape
from ..device.base import Argument, Device
from .support.checks import as_floats, axis_of, matching_floats, positive
from .support.mixin import KernelMethods
from .support.sequences import check_lengths
from .support.slices import Slicing, hold_or_stream, split_at

# thinc's softmax_sequences clips its input, and trained models have seen the result.
SEQUENCE_LIMIT = 20.0
# How many times each kernel reduces a slice.
_REDUCTIONS = {"softmax": 2, "backprop_softmax": 1}


@lru_cache(maxsize=1024)
def _along(shape: Shape, axis: int) -> Slicing:
    outer, length, inner = split_at(shape, axis)
    return Slicing(outer, 1, 1, length) if inner == 1 else Slicing(outer, length, inner, 1)


def _down_sequences(device: Device, name: str, X: Array, lengths: Integers) -> Slicing:
    if X.ndim not in (1, 2):
        raise ValueError(f"{name} must have 1 or 2 dimensions, got shape {X.shape}")
    return Slicing.ragged(check_lengths(device, lengths, len(X)), math.prod(X.shape[1:]), 1)


def _output_and_gradient(device: Device, Y: Array, dY: Array) -> list[Array]:
    return matching_floats(device, Y=as_floats(device, "Y", Y), dY=as_floats(device, "dY", dY))


def launch_softmax(device: Device, name: str, slicing: Slicing, out: Array, *arguments: Argument) -> Array:
    if out.size:
        hold_or_stream(device, ("softmax", name, out.dtype), slicing, out, _REDUCTIONS[name], out, *arguments)
    return out


class SoftmaxMethods(KernelMethods):
    def softmax(self, x: Array, *, inplace: bool = False, axis: int = -1, temperature: float = 1.0) -> Array:
        """thinc's backends ignore `inplace`. Its MultiSoftmax gives logits for that reason."""
        device = self._device
        X, sharpness = device.dense(as_floats(device, "x", x)), 1 / positive("temperature", temperature)
        slicing, Y = _along(X.shape, axis_of(X, axis)), device.empty(X.shape, X.dtype)
        return launch_softmax(device, "softmax", slicing, Y, X, sharpness, math.inf)

    def backprop_softmax(self, Y: Array, dY: Array, *, axis: int = -1, temperature: float = 1.0) -> Array:
        device = self._device
        Y, dY = _output_and_gradient(device, Y, dY)
        dX, sharpness = device.empty(Y.shape, Y.dtype), 1 / positive("temperature", temperature)
        slicing = _along(Y.shape, axis_of(Y, axis))
        return launch_softmax(device, "backprop_softmax", slicing, dX, dY, Y, sharpness)

    def softmax_sequences(
        self, Xs: Array, lengths: Integers, *, inplace: bool = False, axis: int = -1
    ) -> Array:
        """Always down the rows: thinc's backends ignore both `axis` and `inplace`."""
        device = self._device
        X = device.dense(as_floats(device, "Xs", Xs))
        slicing = _down_sequences(device, "Xs", X, lengths)
        Y = device.empty(X.shape, X.dtype)
        return launch_softmax(device, "softmax", slicing, Y, X, 1.0, SEQUENCE_LIMIT)

    def backprop_softmax_sequences(self, dY: Array, Y: Array, lengths: Integers) -> Array:
        device = self._device
        Y, dY = _output_and_gradient(device, Y, dY)
        slicing = _down_sequences(device, "Y", Y, lengths)
        return launch_softmax(device, "backprop_softmax", slicing, device.empty(Y.shape, Y.dtype), dY, Y, 1.0)
