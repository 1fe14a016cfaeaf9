"""One Adam step for many tensors, in two launches, or three if a tensor is very large."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy

from ...arrays import offsets_of
from ...device.base import Device
from ...device.source import Kernel
from ..support.checks import F64, I64
from ..support.grid import THREADS
from ..support.packing import upload_together

# Five arrays of this many values wait in registers while a block adds up its tensor's norm.
_PER_THREAD = 8
# With more chunks than this, a block would load more sums for the norm than it loads weights.
MOST_CHUNKS = THREADS * _PER_THREAD
# `Tensor` in kernels/optimizer.cu: the addresses of the weights, gradient, two moments and averages (or 0),
# and then the size.
Tensor = tuple[int, int, int, int, int, int]
# The learning rate with its bias correction, and the rate of the averages.
Rates = tuple[float, float]


class Settings(NamedTuple):
    l2: float
    max_norm: float  # 0 for no clipping
    rate1: float  # 1 - beta1
    rate2: float
    eps: float
    decay: float


class TensorTable:
    """Tensors, described on the device. It serves for as many steps as they stay where they are."""

    def __init__(self, device: Device, tensors: Sequence[Tensor]) -> None:
        table = numpy.array(tensors, I64)
        n_chunks = -(-table[:, -1] // (THREADS * _PER_THREAD))
        first_chunks = offsets_of(n_chunks)
        self._buffer, self._addresses = upload_together(device, table, first_chunks)
        self._n_tensors, self._n_chunks, self._most_chunks = len(table), int(first_chunks[-1]), n_chunks.max()
        self.device = device

    def adam_step(self, rates: Sequence[Rates], settings: Settings) -> None:
        """Takes rates for each tensor, or one pair for them all."""
        device, tensors = self.device, (*self._addresses, self._n_tensors)
        launch, squares = ((self._n_chunks,), (THREADS,)), None
        if settings.max_norm:
            squares = device.empty(self._n_chunks, F64)
            kernel: Kernel = ("optimizer", "gradient_squares", THREADS, _PER_THREAD)
            device.launch(kernel, *launch, squares, *tensors, settings.l2)
            if self._most_chunks > MOST_CHUNKS:
                kernel, block_per_tensor = ("optimizer", "total_squares", THREADS), (self._n_tensors,)
                device.launch(kernel, block_per_tensor, (THREADS,), squares, self._addresses[1], MOST_CHUNKS)
        own_rates = device.upload(numpy.array(rates, F64)) if len(rates) > 1 else None
        kernel = ("optimizer", "adam_step", THREADS, _PER_THREAD)
        device.launch(kernel, *launch, squares, *tensors, MOST_CHUNKS, own_rates, *rates[0], *settings)
