"""One Adam step for many tensors, in an upload and two launches, or three if a tensor is very large."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy

from ...arrays import offsets_of
from ...device.base import Device
from ..support.checks import F64
from ..support.grid import THREADS
from ..support.packing import upload_together

# Five arrays of this many values wait in registers while a block adds up its tensor's norm.
_PER_THREAD = 8
# With more chunks than this, a block would load more sums for the norm than it loads weights.
MOST_CHUNKS = THREADS * _PER_THREAD
# `Tensor` in kernels/optimizer.cu: the addresses of the weights, gradient, two moments and averages (or 0),
# then the size, the learning rate with its bias correction, and the rate of the averages.
Tensor = tuple[int, int, int, int, int, int, float, float]
_TENSOR = numpy.dtype("i8,i8,i8,i8,i8,i8,f8,f8")


class Settings(NamedTuple):
    l2: float
    max_norm: float  # 0 for no clipping
    rate1: float  # 1 - beta1
    rate2: float
    eps: float
    decay: float


def adam_step(device: Device, tensors: Sequence[Tensor], settings: Settings) -> None:
    table = numpy.array(tensors, _TENSOR)
    n_chunks = -(-table["f5"] // (THREADS * _PER_THREAD))
    first_chunks = offsets_of(n_chunks)
    _buffer, addresses = upload_together(device, table, first_chunks)
    launch, squares = ((int(first_chunks[-1]),), (THREADS,)), None
    if settings.max_norm:
        squares = device.empty(launch[0], F64)
        kernel = ("optimizer", "gradient_squares", THREADS, _PER_THREAD)
        device.launch(kernel, *launch, squares, *addresses, len(table), settings.l2)
        if n_chunks.max() > MOST_CHUNKS:
            block_per_tensor = (len(table),), (THREADS,)
            device.launch(
                ("optimizer", "total_squares", THREADS), *block_per_tensor, squares, addresses[1], MOST_CHUNKS
            )
    kernel = ("optimizer", "adam_step", THREADS, _PER_THREAD)
    device.launch(kernel, *launch, squares, *addresses, len(table), MOST_CHUNKS, *settings)
