"""The first and last row of each sequence."""

import math

import numpy

from ..device.array_types import Array, EitherArray, Integers
from ..device.base import ALIGNMENT, Device
from .support.checks import I32, I64, bits_of, host_integers, integers, require_array
from .support.grid import flat_launch, matrix_launch, pack_size
from .support.mixin import KernelMethods
from .support.sequences import TOO_LONG, check_lengths


def _move_rows(
    device: Device, target: Array, source: Array, marks: Array | int, n: int, to_short: bool
) -> None:
    """Reads the source where it lies, since a copy of a view could cost far more than the few marked rows."""
    unit, width, itemsize = bits_of(source.dtype), source.shape[1], source.itemsize
    address, (row_stride, column_stride) = device.address(source), source.strides
    if (address | row_stride | column_stride) % itemsize:
        source = device.dense(source)
        address, row_stride, column_stride = device.address(source), width * itemsize, itemsize
    has_packs = column_stride == itemsize and (address | row_stride) % ALIGNMENT == 0
    V = pack_size(width, source) if has_packs else 1
    kernel, launch = ("ends", "move_rows", unit, V, to_short), matrix_launch(n, width // V)
    strides = row_stride // itemsize, column_stride // itemsize
    device.launch(kernel, *launch, device.address(target), address, marks, n, width, *strides)


def take_rows(device: Device, X: Array, marks: Array | int, count: int | None = None) -> Array:
    """With a count, `marks` may be an address."""
    if count is None:
        assert not isinstance(marks, int)
        count = len(marks)
    Y = device.empty((count, X.shape[1]), X.dtype)
    _move_rows(device, Y, X, marks, count, True)
    return Y


def put_rows(device: Device, Y: Array, marks: Array, rows: int) -> Array:
    """Zeros, with Y's rows at the marks."""
    X = device.zeros((rows, Y.shape[1]), Y.dtype)
    _move_rows(device, X, Y, marks, len(Y), False)
    return X


def _take_ends(device: Device, X: Array, marks: Array) -> Array:
    """As `take_rows`, for rows of any shape."""
    if X.ndim == 2:
        return take_rows(device, X, marks)
    matrix = device.dense(X).reshape(len(X), math.prod(X.shape[1:]))
    return take_rows(device, matrix, marks).reshape(len(marks), *X.shape[1:])


def _offsets(device: Device, X: Array, lengths: Integers) -> Array:
    require_array(device, "X", X)
    if X.ndim == 0:
        raise ValueError("X must have rows, got shape ()")
    offsets = check_lengths(device, lengths, len(X), allow_empty=False).offsets
    assert offsets is not None
    return offsets


def _require_count(name: str, marks: EitherArray, count: int) -> None:
    if len(marks) != count:
        raise ValueError(f"{name} must have size {count} for this gradient, got {len(marks)}")


def _not_rising(name: str, mark: int) -> ValueError:
    return ValueError(f"{name} must be rising row numbers, but {mark} is out of place")


def _check_host_marks(device: Device, name: str, marks: numpy.ndarray) -> tuple[Array, int]:
    # The upload goes first, so that a long one travels during the check.
    uploaded = device.upload(marks)
    first, last, falls = int(marks[0]), int(marks[-1]), marks[1:] <= marks[:-1]
    if first < 0 or last >= TOO_LONG:
        raise _not_rising(name, first if first < 0 else last)
    if falls.any():
        raise _not_rising(name, int(marks[falls.argmax() + 1]))
    return device.cast(uploaded, I64), last


def _check_device_marks(device: Device, name: str, marks: Array) -> tuple[Array, int]:
    n = len(marks)
    widened, report = device.empty(n, I64), device.report()
    device.launch(("ends", "check_marks", marks.dtype), *flat_launch(n), widened, report.address, marks, n)
    if (stray := report.rejected(marks.dtype)) is not None:
        raise _not_rising(name, stray)
    return widened, report.read().total


def _rising_marks(device: Device, name: str, marks: Integers, count: int) -> tuple[Array, int]:
    """The marks as int64 on the device, and the last of them, or -1. They are checked where they are."""
    if isinstance(marks, device.array_type):
        on_device = integers(device, name, marks, 1)
        _require_count(name, on_device, count)
        return _check_device_marks(device, name, on_device) if count else (on_device, -1)
    on_host = host_integers(name, marks, 1)
    _require_count(name, on_host, count)
    return _check_host_marks(device, name, on_host) if count else (device.empty(0, I64), -1)


class EndMethods(KernelMethods):
    def reduce_first(self, X: Array, lengths: Integers) -> tuple[Array, Array]:
        device = self._device
        offsets = _offsets(device, X, lengths)
        starts_ends = device.cast(offsets if len(X) else offsets[:0], I32 if len(X) < 2**31 else I64)
        return _take_ends(device, X, offsets[:-1]), starts_ends

    def reduce_last(self, X: Array, lengths: Integers) -> tuple[Array, Array]:
        device = self._device
        lasts = device.compute("subtract", _offsets(device, X, lengths)[1:], 1)
        return _take_ends(device, X, lasts), lasts

    def backprop_reduce_first(self, d_firsts: Array, starts_ends: Integers) -> Array:
        device = self._device
        require_array(device, "d_firsts", d_firsts, 2)
        n = len(d_firsts)
        marks, end = _rising_marks(device, "starts_ends", starts_ends, n + 1 if n else 0)
        return put_rows(device, d_firsts, marks, end if n else 0)

    def backprop_reduce_last(self, d_lasts: Array, lasts: Integers) -> Array:
        device = self._device
        require_array(device, "d_lasts", d_lasts, 2)
        marks, last = _rising_marks(device, "lasts", lasts, len(d_lasts))
        return put_rows(device, d_lasts, marks, last + 1)
