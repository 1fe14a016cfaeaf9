"""Softmax along an axis, or down the rows of each sequence."""

import math
from functools import lru_cache

import numpy

from ..device.array_types import Array, Integers, Shape
from ..device.base import Argument, Device
from .support.checks import are_plain, as_floats, axis_in, matching_floats, positive, whole_number
from .support.mixin import KernelMethods
from .support.sequences import check_lengths
from .support.slices import HeldLaunch, Slicing, held_launch, hold_or_stream, split_at, teamwork_for

# thinc's softmax_sequences clips its input, and trained models have seen the result.
SEQUENCE_LIMIT = 20.0
# How many times each kernel reduces a slice.
_REDUCTIONS = {"softmax": 2, "backprop_softmax": 1}


@lru_cache(maxsize=1024)
def _plan(name: str, dtype: numpy.dtype, shape: Shape, axis: int) -> tuple[Slicing, HeldLaunch | None]:
    """Working this out takes as long as the rest of a small call's Python."""
    outer, length, inner = split_at(shape, axis_in(shape, axis))
    slicing = Slicing(outer, 1, 1, length) if inner == 1 else Slicing(outer, length, inner, 1)
    teamwork = 0 not in shape and teamwork_for(slicing, dtype)
    return slicing, held_launch(("softmax", name, dtype), slicing, teamwork) if teamwork else None


def _along_axis(device: Device, name: str, axis: int, X: Array, others: tuple[float, ...]) -> Array:
    """`others` are the kernel's arguments after X, with an address for an array."""
    shape, dtype = X.shape, X.dtype
    slicing, held = _plan(name, dtype, shape, whole_number("axis", axis))
    out = device.empty(shape, dtype)
    if not held:
        return launch_softmax(device, name, slicing, out, X, *others)
    kernel, grid, block, slices = held
    device.launch_numbers(kernel, grid, block, (device.address(out), device.address(X), *others, *slices))
    return out


def _down_sequences(device: Device, name: str, X: Array, lengths: Integers) -> Slicing:
    if X.ndim not in (1, 2):
        raise ValueError(f"{name} must have 1 or 2 dimensions, got shape {X.shape}")
    return Slicing.ragged(check_lengths(device, lengths, len(X)), math.prod(X.shape[1:]), 1)


def _output_and_gradient(device: Device, Y: Array, dY: Array) -> list[Array]:
    if are_plain(device, Y, dY):
        return [Y, dY]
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
        return _along_axis(device, "softmax", axis, X, (sharpness, math.inf))

    def backprop_softmax(self, Y: Array, dY: Array, *, axis: int = -1, temperature: float = 1.0) -> Array:
        device = self._device
        Y, dY = _output_and_gradient(device, Y, dY)
        sharpness = 1 / positive("temperature", temperature)
        return _along_axis(device, "backprop_softmax", axis, dY, (device.address(Y), sharpness))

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
