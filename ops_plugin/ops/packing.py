"""Sends several host arrays to the device in one upload."""

import numpy

from ..device.base import ALIGNMENT, Array, Device


def upload_together(device: Device, *arrays: numpy.ndarray) -> tuple[Array, list[int]]:
    """Returns the buffer, which must outlive the launches that read it, and each array's address."""
    starts, size = [], 0
    for array in arrays:
        starts.append(size)
        size += array.nbytes + -array.nbytes % ALIGNMENT
    packed = numpy.empty(size, numpy.uint8)
    for start, array in zip(starts, arrays, strict=True):
        numpy.ndarray(array.shape, array.dtype, packed, start)[...] = array
    buffer = device.upload(packed)
    first = device.address(buffer)
    return buffer, [first + start for start in starts]
