"""Checks a list of arrays, and describes it to the kernels that copy from it.

Lists may be long, so arrays are read in maps that run in C, and as few times as can be.
"""

import math
from collections.abc import Sequence
from itertools import accumulate, chain
from operator import attrgetter
from typing import NamedTuple

import numpy

from ...device.array_types import Array, Shape
from ...device.base import ALIGNMENT, Device
from .checks import I64, require_array

dtype_of, size_of = attrgetter("dtype"), attrgetter("size")
_shape_of, _strides_of = attrgetter("shape"), attrgetter("strides")
# The widest integer. A pack of 16 bytes is two of them.
_MAX_UNIT_BYTES = 8


class Sources(NamedTuple):
    """`Sources` in kernels/batching.cu."""

    table: Array
    arrays: Sequence[Array]  # keeps any copies alive until the launch
    is_strided: bool
    rows: int  # of the arrays and their gaps, joined
    unit: str
    pack: int
    width: int  # in units

    @property
    def arguments(self) -> tuple[Array, int, int, int]:
        return self.table, len(self.arrays), int(self.is_strided), self.width


def require_alike(device: Device, verb: str, name: str, arrays: Sequence[Array]) -> None:
    """Requires device arrays that differ in no dimension but the first."""
    if set(map(type, arrays)) != {device.array_type}:
        for array in arrays:
            require_array(device, f"each of {name}", array)
    shapes = set(map(_shape_of, arrays))
    row_shapes = {shape[1:] for shape in shapes}
    if len(row_shapes) == 1 and () not in shapes:
        return
    if len(ndims := set(map(len, shapes))) > 1:
        raise _unlike(verb, name, "with different ndims", ndims)
    if () in shapes:
        raise ValueError(f"Cannot {verb} scalars: each of {name} needs at least one dimension")
    raise _unlike(verb, name, "that differ on other dimensions", row_shapes)


def require_one_dtype(verb: str, name: str, arrays: Sequence[Array]) -> None:
    if len(dtypes := set(map(dtype_of, arrays))) > 1:
        raise _unlike(verb, name, "with different dtypes", dtypes)


def _unlike(
    verb: str, name: str, difference: str, values: set[int] | set[Shape] | set[numpy.dtype]
) -> ValueError:
    return ValueError(f"Cannot {verb} sequences {difference}: {name} has {sorted(map(str, values))}")


def _strides(arrays: Sequence[Array], row_bytes: int) -> numpy.ndarray:
    """Each array's bytes from row to row and from item to item. The arrays have one or two axes."""
    n, ndim, itemsize = len(arrays), arrays[0].ndim, arrays[0].itemsize
    strides = numpy.empty((n, 2), I64)
    stored = numpy.fromiter(chain.from_iterable(map(_strides_of, arrays)), I64, n * ndim)
    strides[:, :ndim] = stored.reshape(n, ndim)
    if row_bytes <= itemsize:
        strides[:, 1] = itemsize
    return strides


def _common_alignment(numbers: numpy.ndarray, row_bytes: int) -> int:
    """The largest power of two, up to a full pack, that divides all these numbers of bytes."""
    bits = int(numpy.bitwise_or.reduce(numbers)) | row_bytes | ALIGNMENT
    return bits & -bits


def describe(device: Device, arrays: Sequence[Array], row_shape: Shape, gap: int = 0) -> Sources:
    """For arrays of one dtype, whose rows all have this shape. Uploads one table."""
    n, itemsize = len(arrays), arrays[0].itemsize
    row_bytes = itemsize * math.prod(row_shape)
    is_strided = not all(map(device.is_contiguous, arrays))
    # Two strides describe any layout of one or two axes. Others need a copy.
    if is_strided and (len(row_shape) > 1 or itemsize > _MAX_UNIT_BYTES):
        return describe(device, list(map(device.dense, arrays)), row_shape, gap)

    starts = accumulate(map(len, arrays), initial=0)
    table = numpy.fromiter(chain(map(device.address, arrays), starts), I64, 2 * n + 1)
    if gap:
        table[n:] += numpy.arange(gap, gap * (n + 2), gap)
    step = _common_alignment(table[:n], row_bytes)
    if is_strided:
        strides = _strides(arrays, row_bytes)
        step = min(step, _common_alignment(strides[:, 0], row_bytes))
        if (strides[:, 1] == itemsize).all():
            strides[:, 1] = step
        elif min(step, _common_alignment(strides[:, 1], row_bytes)) >= itemsize:
            step = itemsize
        else:
            return describe(device, list(map(device.dense, arrays)), row_shape, gap)
        table = numpy.concatenate([table, strides.ravel()])
    unit, rows = min(step, _MAX_UNIT_BYTES), int(table[2 * n])
    return Sources(
        device.upload(table), arrays, is_strided, rows, f"u{8 * unit}", step // unit, row_bytes // unit
    )
