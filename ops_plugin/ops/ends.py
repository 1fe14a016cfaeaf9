"""The first and last row of each sequence."""

import numpy

from ..device.arrays import Array, Integers
from ..device.base import Device
from .support.base import KernelMethods
from .support.checks import I32, I64, bits_of, host_integers, on_host, require_array
from .support.grid import matrix_launch, pack_size
from .support.sequences import check_lengths


def _move_rows(device: Device, short: Array, tall: Array, marks: Array | int, to_short: bool) -> None:
    n, width = short.shape
    V = pack_size(width, short)
    kernel = ("ends", "move_rows", bits_of(short.dtype), V, to_short)
    device.launch(
        kernel, *matrix_launch(n, width // V), device.address(short), device.address(tall), marks, n, width
    )


def take_rows(device: Device, X: Array, marks: Array | int, count: int | None = None) -> Array:
    """With a count, `marks` may be an address."""
    if count is None:
        assert not isinstance(marks, int)
        count = len(marks)
    Y = device.empty((count, X.shape[1]), X.dtype)
    _move_rows(device, Y, X, marks, True)
    return Y


def put_rows(device: Device, Y: Array, marks: Array, rows: int) -> Array:
    """Zeros, with Y's rows at the marks."""
    X = device.zeros((rows, Y.shape[1]), Y.dtype)
    _move_rows(device, Y, X, marks, False)
    return X


def _matrix(device: Device, name: str, X: Array) -> Array:
    require_array(device, name, X, 2)
    return device.dense(X)


def _offsets(device: Device, lengths: Integers, rows: int) -> Array:
    offsets = check_lengths(device, lengths, rows, allow_empty=False).offsets
    assert offsets is not None
    return offsets


def _rising_marks(device: Device, name: str, marks: Integers, count: int) -> numpy.ndarray:
    marks = host_integers(name, on_host(device, marks), 1).astype(I64)
    if len(marks) != count:
        raise ValueError(f"{name} must have size {count} for this gradient, got {len(marks)}")
    if count and (marks[0] < 0 or (marks[1:] <= marks[:-1]).any()):
        raise ValueError(f"{name} must be rising row numbers, got {marks}")
    return marks


class EndMethods(KernelMethods):
    def reduce_first(self, X: Array, lengths: Integers) -> tuple[Array, Array]:
        device = self._device
        X = _matrix(device, "X", X)
        offsets = _offsets(device, lengths, len(X))
        starts_ends = device.cast(offsets if len(X) else offsets[:0], I32 if len(X) < 2**31 else I64)
        return take_rows(device, X, offsets[:-1]), starts_ends

    def reduce_last(self, X: Array, lengths: Integers) -> tuple[Array, Array]:
        device = self._device
        X = _matrix(device, "X", X)
        lasts = device.compute("subtract", _offsets(device, lengths, len(X))[1:], 1)
        return take_rows(device, X, lasts), lasts

    def backprop_reduce_first(self, d_firsts: Array, starts_ends: Integers) -> Array:
        device = self._device
        dY = _matrix(device, "d_firsts", d_firsts)
        marks = _rising_marks(device, "starts_ends", starts_ends, len(dY) + 1 if len(dY) else 0)
        return put_rows(device, dY, device.upload(marks), int(marks.max(initial=0)))

    def backprop_reduce_last(self, d_lasts: Array, lasts: Integers) -> Array:
        device = self._device
        dY = _matrix(device, "d_lasts", d_lasts)
        marks = _rising_marks(device, "lasts", lasts, len(dY))
        return put_rows(device, dY, device.upload(marks), int(marks.max(initial=-1)) + 1)
