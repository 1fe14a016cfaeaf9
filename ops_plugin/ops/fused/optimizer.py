"""One Adam step for many tensors, in an upload and two launches."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy

from ...device.base import Device
from ..support.checks import F64
from ..support.grid import THREADS
from ..support.packing import upload_together
from ..support.sequences import offsets_of

# Five arrays of this many values wait in registers while a block adds up its tensor's norm.
_PER_THREAD = 8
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
    first_chunks = offsets_of(-(-table["f5"] // (THREADS * _PER_THREAD)))
    _buffer, addresses = upload_together(device, table, first_chunks)
    launch, squares = ((int(first_chunks[-1]),), (THREADS,)), None
    if settings.max_norm:
        squares = device.empty(launch[0], F64)
        kernel = ("optimizer", "gradient_squares", THREADS, _PER_THREAD)
        device.launch(kernel, *launch, squares, *addresses, len(table), settings.l2)
    kernel = ("optimizer", "adam_step", THREADS, _PER_THREAD)
    device.launch(kernel, *launch, squares, *addresses, len(table), *settings)
