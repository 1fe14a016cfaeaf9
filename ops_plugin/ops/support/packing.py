"""Sends several host arrays to the device in one upload."""

from operator import attrgetter

import numpy

from ...device.array_types import Array
from ...device.base import ALIGNMENT, Device

_n_bytes = attrgetter("nbytes")


def upload_together(device: Device, *parts: numpy.ndarray | list[numpy.ndarray]) -> tuple[Array, list[int]]:
    """Returns the buffer, which must outlive the launches that read it, and each part's address.

    A part is an array, or a list of arrays to concatenate.
    """
    starts, size = [], 0
    for part in parts:
        starts.append(size)
        size += sum(map(_n_bytes, part)) if isinstance(part, list) else part.nbytes
        size += -size % ALIGNMENT
    packed = device.staging(size)
    for start, part in zip(starts, parts, strict=True):
        if isinstance(part, list):
            shape = sum(map(len, part)), *part[0].shape[1:]
            numpy.concatenate(part, out=numpy.ndarray(shape, part[0].dtype, packed, start))
        else:
            numpy.ndarray(part.shape, part.dtype, packed, start)[...] = part
    buffer = device.upload(packed)
    first = device.address(buffer)
    return buffer, [first + start for start in starts]
