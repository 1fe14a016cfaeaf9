"""`threshold` and its gradient for arrays of integers, with no rounding through floats."""

import math
import operator

import numpy

from ..device.array_types import Array
from ..device.base import Device
from .support.checks import bits_of, real_number, require_array, require_numbers, require_shape
from .support.elementwise import output_for, write_back
from .support.grid import flat_launch


def holds_integers(array: object) -> bool:
    return getattr(getattr(array, "dtype", None), "kind", None) in ("i", "u")


def _exactly(name: str, number: float) -> float:
    return operator.index(number) if isinstance(number, int | numpy.integer) else real_number(name, number)


def integer_limit(dtype: numpy.dtype, threshold: float) -> int | None:
    """The largest integer of this dtype that is at most the threshold, if there is one."""
    threshold, limits = _exactly("threshold", threshold), numpy.iinfo(dtype)
    return math.floor(min(threshold, limits.max)) if threshold >= limits.min else None


def integer_value(dtype: numpy.dtype, value: float) -> int:
    value, limits = _exactly("value", value), numpy.iinfo(dtype)
    if not (limits.min <= value <= limits.max and value % 1 == 0):
        raise ValueError(f"value must be a whole number that {dtype} can hold, got {value}")
    return int(value)


def _as_signed(number: int) -> int:
    """The i64 with the same bits, since kernels take no unsigned scalars."""
    return number - 2**64 if number >= 2**63 else number


def _replace(
    device: Device, name: str, kept: Array, X: Array, threshold: float, replacement: int, inplace: bool
) -> Array:
    limit, source = integer_limit(X.dtype, threshold), device.dense(kept)
    x = source if X is kept else device.dense(X)
    Y = output_for(device, name, kept, source, x) if inplace else device.empty(x.shape, source.dtype)
    if limit is None:
        return kept if inplace else write_back(device, Y, source)
    kernel = ("thresholds", "replace_up_to", bits_of(Y.dtype), x.dtype)
    arrays = device.address(Y), device.address(source), x
    device.launch(kernel, *flat_launch(x.size), *arrays, x.size, _as_signed(limit), _as_signed(replacement))
    return write_back(device, kept, Y) if inplace else Y


def threshold_integers(device: Device, X: Array, threshold: float, value: float, inplace: bool) -> Array:
    require_array(device, "X", X)
    return _replace(device, "X", X, X, threshold, integer_value(X.dtype, value), inplace)


def backprop_threshold_integers(
    device: Device, dY: Array, X: Array, threshold: float, inplace: bool
) -> Array:
    """The result has the dtype of dY."""
    require_array(device, "X", X)
    require_numbers(device, "dY", dY)
    require_shape("dY", dY, "X", X.shape)
    return _replace(device, "dY", dY, X, threshold, 0, inplace)
