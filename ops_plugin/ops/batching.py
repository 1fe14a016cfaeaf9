"""Joins lists of arrays in one launch."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy

from ..device.base import ALIGNMENT, Array, Device
from .base import KernelMethods
from .checks import I64, require_array, whole_number
from .grid import matrix_launch


class _Sources(NamedTuple):
    table: numpy.ndarray  # a `Source` of kernels/batching.cu per array
    arrays: list[Array]  # keeps any copies alive until the launch
    unit: str
    pack: int
    width: int  # in units


def _describe(device: Device, arrays: Sequence[Array]) -> _Sources:
    itemsize, row_bytes = arrays[0].itemsize, arrays[0].itemsize * math.prod(arrays[0].shape[1:])
    address = device.address
    # Two strides describe any layout of one or two axes. Others need a copy.
    arrays = [
        a if a.flags.c_contiguous or (a.ndim <= 2 and itemsize <= 8) else device.dense(a) for a in arrays
    ]
    table = numpy.array(
        [
            (address(a), len(a), row_bytes, itemsize)
            if a.flags.c_contiguous
            else (address(a), len(a), a.strides[0], a.strides[1] if row_bytes > itemsize else itemsize)
            for a in arrays
        ],
        I64,
    )
    if (table[:, 3] != itemsize).any():
        step = itemsize
    else:
        bits = int(numpy.bitwise_or.reduce(table[:, ::2], axis=None)) | row_bytes | ALIGNMENT
        step = table[:, 3] = bits & -bits
    unit = min(step, 8)
    return _Sources(table, arrays, f"u{8 * unit}", step // unit, row_bytes // unit)


def _require_alike(device: Device, verb: str, name: str, arrays: Sequence[Array]) -> None:
    for array in arrays:
        require_array(device, f"each of {name}", array)
    for difference, values in (
        ("with different ndims", {a.ndim for a in arrays}),
        ("with different dtypes", {a.dtype for a in arrays}),
        ("that differ on other dimensions", {a.shape[1:] for a in arrays}),
    ):
        if len(values) > 1:
            raise ValueError(f"Cannot {verb} sequences {difference}: {name} has {sorted(map(str, values))}")
    if arrays[0].ndim == 0:
        raise ValueError(f"Cannot {verb} scalars: each of {name} needs at least one dimension")


class BatchingMethods(KernelMethods):
    def pad(self, seqs: Sequence[Array], round_to: int = 1) -> Array:
        device = self._device
        round_to = whole_number("round_to", round_to)
        if round_to < 1:
            raise ValueError(f"Rounding for padding must at least be 1, but round_to is {round_to}")
        if len(seqs) == 0:
            raise ValueError("Cannot pad empty sequence: seqs has no arrays")
        _require_alike(device, "pad", "seqs", seqs)
        steps = max(map(len, seqs))
        steps += -steps % round_to
        Y = device.empty((len(seqs), steps, *seqs[0].shape[1:]), seqs[0].dtype)
        sources = _describe(device, seqs)
        launch = matrix_launch(len(seqs) * steps, sources.width // sources.pack)
        kernel = ("batching", "pad", sources.unit, sources.pack)
        device.launch(
            kernel, *launch, device.address(Y), device.upload(sources.table), len(seqs), steps, sources.width
        )
        return Y
