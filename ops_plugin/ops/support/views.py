"""Lets elementwise kernels walk sliced, transposed, broadcast and unaligned arrays where they lie.

Copying such a view first would cost a launch and a pass, which is as much again as the work itself.
"""

from ...device.array_types import Array, Shape
from ...device.base import Device


def _merge_axes(shape: Shape, strides: list[Shape]) -> tuple[Shape, list[Shape]]:
    """Joins each axis to the one before it, where every array steps evenly across the two."""
    # Two axes of length 1 stand in front, in case fewer than two are left.
    lengths, steps = [1, 1], [(0,) * len(strides)] * 2
    for length, step in zip(shape, zip(*strides, strict=True), strict=True):
        if length == 1:
            continue
        if steps[-1] == tuple([length * each for each in step]):
            lengths[-1] *= length
            steps[-1] = step
        else:
            lengths.append(length)
            steps.append(step)
    while len(lengths) > 2 and lengths[0] == 1:
        del lengths[0], steps[0]
    return tuple(lengths), list(zip(*steps, strict=True))


def as_matrices(device: Device, *arrays: Array, in_any_order: bool = False) -> list[int] | None:
    """Describes arrays of one shape and dtype as matrices, or gives None if they have to be copied.

    The list holds their width, and then the fields of a `View` of kernels/elementwise.cuh for each.
    With `in_any_order` they may all be transposed, so that the first is walked in the order of its memory.
    """
    shape, strides = arrays[0].shape, [array.strides for array in arrays]
    if len(shape) == 1:
        shape, strides = (1, *shape), [(0, *steps) for steps in strides]
    elif len(shape) != 2:
        shape, strides = _merge_axes(shape, strides)
    if len(shape) > 2:
        return None
    if in_any_order and abs(strides[0][0]) < abs(strides[0][1]):
        shape, strides = shape[::-1], [steps[::-1] for steps in strides]
    described, itemsize = [shape[1]], arrays[0].itemsize
    for array, (row_bytes, column_bytes) in zip(arrays, strides, strict=True):
        address = device.address(array)
        if (address | row_bytes | column_bytes) % itemsize:
            return None
        described += address, row_bytes, column_bytes
    return described


def memory_bounds(device: Device, array: Array) -> tuple[int, int]:
    """The address of the first byte under an array of any layout, and of the byte after the last."""
    low = high = device.address(array)
    if device.is_contiguous(array):
        return low, low + array.nbytes
    for length, step in zip(array.shape, array.strides, strict=True):
        if step < 0:
            low += (length - 1) * step
        else:
            high += (length - 1) * step
    return low, high + array.itemsize


def may_overlap(device: Device, a: Array, b: Array) -> bool:
    """Whether the stretches of memory under two arrays of any layout meet."""
    if device.is_contiguous(a) and device.is_contiguous(b):
        return -b.nbytes < device.address(b) - device.address(a) < a.nbytes
    (a_low, a_high), (b_low, b_high) = memory_bounds(device, a), memory_bounds(device, b)
    return a_low < b_high and b_low < a_high
