"""Checks a list of arrays, and describes it to the kernels that copy from it.

Lists may be long, so each array is read as few times as can be.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

import numpy

from ...device.array_types import Array, Shape
from ...device.base import ALIGNMENT, TABLE_WORDS, Device
from .checks import require_array

dtype_of, shape_of = attrgetter("dtype"), attrgetter("shape")
_strides_of = attrgetter("strides")
# The widest integer.
_MAX_UNIT_BYTES = 8
# Packs of more units would take too many registers.
_MAX_PACK = 4


def lengths_if_alike(device: Device, arrays: Sequence[Array]) -> list[int] | None:
    """The usual case in one pass: device arrays that share their dtype and the shape of their rows."""
    kind, first = device.array_type, arrays[0]
    if type(first) is not kind:
        return None
    dtype, row_shape = first.dtype, first.shape[1:]
    if len(row_shape) == 1:
        # CuPy builds a shape afresh on each read, which would make a list of matrices take a third longer.
        width = row_shape[0]
        lengths = [
            length
            for x in arrays
            if type(x) is kind
            and (x.dtype is dtype or x.dtype == dtype)
            and x.ndim == 2
            and x.size == (length := len(x)) * width
            and (length or x.shape[1] == width)
        ]
    else:
        lengths = [
            shape[0]
            for x in arrays
            if type(x) is kind
            and (x.dtype is dtype or x.dtype == dtype)
            and (shape := x.shape)
            and shape[1:] == row_shape
        ]
    return lengths if len(lengths) == len(arrays) else None


def require_alike(device: Device, verb: str, name: str, arrays: Sequence[Array]) -> None:
    """Requires device arrays that differ in no dimension but the first."""
    if set(map(type, arrays)) != {device.array_type}:
        for array in arrays:
            require_array(device, f"each of {name}", array)
    shapes = set(map(shape_of, arrays))
    row_shapes = {shape[1:] for shape in shapes}
    if len(row_shapes) == 1 and () not in shapes:
        return
    if len(ndims := set(map(len, shapes))) > 1:
        raise _unlike(verb, name, "with different ndims", ndims)
    if () in shapes:
        raise ValueError(f"Cannot {verb} scalars: each of {name} needs at least one dimension")
    raise _unlike(verb, name, "that differ on other dimensions", row_shapes)


def checked_lengths(device: Device, verb: str, name: str, arrays: Sequence[Array]) -> list[int]:
    """Requires arrays that are alike and of one dtype."""
    if lengths := lengths_if_alike(device, arrays):
        return lengths
    require_alike(device, verb, name, arrays)
    if len(dtypes := set(map(dtype_of, arrays))) > 1:
        raise _unlike(verb, name, "with different dtypes", dtypes)
    return list(map(len, arrays))


def _unlike(
    verb: str, name: str, difference: str, values: set[int] | set[Shape] | set[numpy.dtype]
) -> ValueError:
    return ValueError(f"Cannot {verb} sequences {difference}: {name} has {sorted(map(str, values))}")


class Units(NamedTuple):
    """How the kernels move a row."""

    type: str
    pack: int
    width: int


@lru_cache(maxsize=1024)
def row_units(row_shape: Shape, itemsize: int) -> Units:
    """A unit is an item, unless no integer has that size."""
    unit = math.gcd(itemsize, _MAX_UNIT_BYTES)
    row_bytes = itemsize * math.prod(row_shape)
    return Units(f"u{8 * unit}", min(math.gcd(row_bytes, ALIGNMENT) // unit, _MAX_PACK), row_bytes // unit)


def _needs_copies(array: Array) -> bool:
    """Whether views like this are beyond two strides, which describe any layout of a matrix of units."""
    return array.ndim > 2 or _MAX_UNIT_BYTES % array.itemsize != 0


def describe(
    device: Device, arrays: Sequence[Array], starts: list[int]
) -> Iterator[tuple[int, int, int, list[int]]]:
    """`Sources` of kernels/batching.cu, for each part of the list that fits in a launch.

    Yields where the part starts and stops in the list, whether it has strides, and its table.
    """
    strides: list[int] = []
    if not all(map(device.is_contiguous, arrays)):
        if _needs_copies(arrays[0]):
            arrays = [array if device.is_contiguous(array) else device.dense(array) for array in arrays]
        elif arrays[0].ndim == 2:
            strides = list(chain.from_iterable(map(_strides_of, arrays)))
        else:
            strides = [step for array in arrays for step in (*array.strides, 0)]
    n, most = len(arrays), (TABLE_WORDS - 1) // (4 if strides else 2)
    for first in range(0, n, most):
        stop = min(first + most, n)
        table = list(map(device.address, arrays[first:stop]))
        table += starts[first : stop + 1]
        table += strides[2 * first : 2 * stop]
        yield first, stop, 1 if strides else 0, table
