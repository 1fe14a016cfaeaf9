"""A linear layer over hashed keys."""

from typing import Any

import numpy

from ...arrays import offsets_of
from ...device.array_types import Array, EitherArray
from ...device.base import Argument, Device
from ..support.checks import F32, I64
from ..support.grid import flat_launch
from ..support.packing import upload_together
from ..support.sequences import Sequences
from ..tables import add_rows

_THREADS = 128
_WEIGHTS_PER_KEY = 2


def sparse_product(device: Device, W: Array, b: Array, shape: tuple[int, int], *inputs: Argument) -> Array:
    """`inputs` are the rest of the arguments of `sparse_linear` in kernels/sparse.cu."""
    Y = device.empty(shape, F32)
    device.launch(("sparse", "sparse_linear", _THREADS), (Y.size,), (_THREADS,), Y, W, b, *inputs)
    return Y


class SparseInput:
    """Sequences of uint64 keys, with float32 values or None, on the device for a layer of the given shape."""

    def __init__(
        self,
        device: Device,
        keys: EitherArray,
        values: EitherArray | None,
        lengths: numpy.ndarray | Sequences,
        shape: tuple[int, int, bool],
    ) -> None:
        """`shape` is the classes, the weights per class, and whether those overlap.

        With `Sequences`, the keys and values are dense arrays on the device. Otherwise all are uploaded.
        """
        inputs: tuple[Any, ...]
        if isinstance(lengths, Sequences):
            inputs, n_sequences, self._n_keys = (keys, values, lengths.offsets), lengths.n, lengths.rows
        else:
            parts: list[Any] = [keys, offsets_of(lengths), *([] if values is None else [values])]
            self._buffer, (at_keys, offsets, *at_values) = upload_together(device, *parts)
            inputs = at_keys, at_values[0] if at_values else None, offsets
            n_sequences, self._n_keys = len(lengths), len(keys)
        self._arguments = *inputs, *map(int, shape)
        self._device, self._shape = device, (n_sequences, shape[0])

    def multiply(self, W: Array, b: Array) -> Array:
        return sparse_product(self._device, W, b, self._shape, *self._arguments)

    def backprop(self, dW: Array, dY: Array) -> None:
        device, n_terms = self._device, self._n_keys * dY.shape[1]
        terms, indices = device.empty(n_terms, F32), device.empty(n_terms * _WEIGHTS_PER_KEY, I64)
        device.launch(
            ("sparse", "sparse_terms"), *flat_launch(n_terms), terms, indices, dY, *self._arguments, len(dY)
        )
        add_rows(device, dW, terms, indices, _WEIGHTS_PER_KEY)
