"""Hash embeddings for several tables of one width."""

import math
from collections.abc import Sequence

import numpy

from ...device.arrays import Array
from ...device.base import Device
from ..support.checks import F32, I32, I64
from ..support.grid import flat_launch, matrix_launch, pack_size
from ..support.packing import upload_together
from ..tables import add_rows

_ROWS_PER_ID = 4


class Lookup:
    """A batch's ids, uploaded with a description of the tables that they index."""

    def __init__(
        self,
        device: Device,
        tables: Sequence[tuple[Array, int, int]],
        ids: list[numpy.ndarray],
        dropout: tuple[int, int, float],
    ) -> None:
        """Each table comes with its seed and its column of `ids`, which has a uint64 array per sequence."""
        described, first_row = [], 0
        for table, seed, column in tables:
            described.append((device.address(table), len(table), seed, column, first_row))
            first_row += len(table)
        self._buffer, (self._described, self._ids) = upload_together(device, numpy.array(described, I64), ids)
        self._device, self._tables, self._dropout = device, tables, dropout
        self._n_columns, self._width = math.prod(ids[0].shape[1:]), tables[0][0].shape[1]

    def embed(self, start: int, stop: int) -> Array:
        rows, width, n_tables = stop - start, self._width, len(self._tables)
        Y = self._device.empty((rows, n_tables * width), F32)
        V = pack_size(width, Y)
        ids = self._ids + 8 * start * self._n_columns
        arguments = Y, self._described, ids, rows, self._n_columns, n_tables, width, *self._dropout
        self._device.launch(
            ("embed", "hash_embed", V), *matrix_launch(rows * n_tables, width // V), *arguments
        )
        return Y

    def backprop(self, d_tables: Array, dY: Array) -> None:
        """Adds to `d_tables`, the tables' gradients stacked."""
        device, n_tables = self._device, len(self._tables)
        if self._dropout[1]:
            dY = mask_columns(device, dY, self._dropout)
        keys = device.empty(len(dY) * n_tables * _ROWS_PER_ID, I32)
        arguments = keys, self._described, self._ids, len(dY), self._n_columns, n_tables
        device.launch(("embed", "embedding_keys"), *flat_launch(len(dY) * n_tables), *arguments)
        add_rows(device, d_tables, dY, keys, _ROWS_PER_ID)


def mask_columns(
    device: Device, X: Array, dropout: tuple[int, int, float], kept_rows: Array | None = None
) -> Array:
    """`kept_rows` has a byte per row."""
    Y, V = device.empty(X.shape, F32), pack_size(X.shape[1], X)
    launch = matrix_launch(len(X), X.shape[1] // V)
    device.launch(("embed", "mask_columns", V), *launch, Y, X, kept_rows, *X.shape, *dropout)
    return Y
