"""A linear layer over hashed keys."""

import numpy

from ...arrays import offsets_of
from ...device.array_types import Array
from ...device.base import Argument, Device
from ..support.checks import F32, I64
from ..support.grid import flat_launch
from ..support.packing import upload_together
from ..tables import add_rows

_THREADS = 128
_WEIGHTS_PER_KEY = 2


def sparse_product(device: Device, W: Array, b: Array, shape: tuple[int, int], *inputs: Argument) -> Array:
    """`inputs` are the rest of the arguments of `sparse_linear` in kernels/sparse.cu."""
    Y = device.empty(shape, F32)
    device.launch(("sparse", "sparse_linear", _THREADS), (Y.size,), (_THREADS,), Y, W, b, *inputs)
    return Y


class SparseInput:
    """Sequences of uint64 keys, with float32 values or None, uploaded for a layer of the given shape."""

    def __init__(
        self,
        device: Device,
        keys: numpy.ndarray,
        values: numpy.ndarray | None,
        lengths: numpy.ndarray,
        shape: tuple[int, int, bool],
    ) -> None:
        """`shape` is the classes, the weights per class, and whether those overlap."""
        given = [] if values is None else [values]
        self._buffer, (at_keys, offsets, *at_values) = upload_together(
            device, keys, offsets_of(lengths), *given
        )
        self._arguments = at_keys, at_values[0] if given else None, offsets, *map(int, shape)
        self._device, self._n_keys, self._shape = device, len(keys), (len(lengths), shape[0])

    def multiply(self, W: Array, b: Array) -> Array:
        return sparse_product(self._device, W, b, self._shape, *self._arguments)

    def backprop(self, dW: Array, dY: Array) -> None:
        device, n_terms = self._device, self._n_keys * dY.shape[1]
        terms, indices = device.empty(n_terms, F32), device.empty(n_terms * _WEIGHTS_PER_KEY, I64)
        device.launch(
            ("sparse", "sparse_terms"), *flat_launch(n_terms), terms, indices, dY, *self._arguments, len(dY)
        )
        add_rows(device, dW, terms, indices, _WEIGHTS_PER_KEY)
