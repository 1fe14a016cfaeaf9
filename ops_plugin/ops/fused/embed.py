"""Embeddings: one table's rows by id, and hash embeddings for several tables of one width."""

import math
from collections.abc import Sequence

import numpy

from ...device.array_types import Array
from ...device.base import Device
from ...device.recorder import Mirrored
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
        ids: list[numpy.ndarray] | Array | Mirrored,
        dropout: tuple[int, int, float],
    ) -> None:
        """Each table has a seed and a column of `ids`. Those are uint64, in parts if they are on the host."""
        described, first_row = [], 0
        for table, seed, column in tables:
            described.append((device.address(table), len(table), seed, column, first_row))
            first_row += len(table)
        if isinstance(ids, list):
            buffer, (self._described, self._ids) = upload_together(device, numpy.array(described, I64), ids)
            self._buffers, id_shape = [buffer], ids[0].shape
        elif isinstance(ids, Mirrored):
            self._buffers, id_shape = [device.upload(numpy.array(described, I64))], ids.on_host.shape
            self._described, self._ids = device.address(self._buffers[0]), ids.address
        else:
            self._buffers, id_shape = [device.upload(numpy.array(described, I64)), ids], ids.shape
            self._described, self._ids = map(device.address, self._buffers)
        self._keys: Array | None = None
        self._device, self._tables, self._dropout = device, tables, dropout
        self._n_columns, self._width = math.prod(id_shape[1:]), tables[0][0].shape[1]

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

    def find_keys(self, rows: int) -> Array:
        """The stacked tables' rows that each embedding comes from. Only the first call reads the ids."""
        if self._keys is None:
            n_tables = len(self._tables)
            keys = self._device.empty(rows * n_tables * _ROWS_PER_ID, I32)
            arguments = keys, self._described, self._ids, rows, self._n_columns, n_tables
            self._device.launch(("embed", "embedding_keys"), *flat_launch(rows * n_tables), *arguments)
            self._keys = keys
        return self._keys

    def backprop(self, d_tables: Array, dY: Array) -> None:
        """Adds to `d_tables`, the tables' gradients stacked."""
        backprop_rows(self._device, d_tables, dY, self.find_keys(len(dY)), self._dropout, _ROWS_PER_ID)


def look_up_rows(
    device: Device,
    E: Array,
    ids: Array | numpy.ndarray,
    column: int,
    dropout: tuple[int, int, float],
    picked: Array | None,
) -> Array:
    """The vectors for a column of ids, which it waits to check. `picked` gets the numbers of their rows."""
    ids = device.dense(ids) if isinstance(ids, device.array_type) else device.upload(numpy.asarray(ids))
    rows, (table_rows, width), report = len(ids), E.shape, device.report()
    Y, V = device.empty((rows, width), F32), pack_size(width, E)
    arguments = Y, picked, report.address, E, ids, rows, ids.size // rows, column, table_rows, width, *dropout
    device.launch(("embed", "embed", V, ids.dtype), *matrix_launch(rows, width // V), *arguments)
    if (stray := report.rejected(ids.dtype)) is not None:
        raise IndexError(f"the ids hold {stray}, out of range for a table of {table_rows} rows")
    return Y


def backprop_rows(
    device: Device, dE: Array, dY: Array, keys: Array, dropout: tuple[int, int, float], keys_each: int = 1
) -> None:
    add_rows(device, dE, mask_columns(device, dY, dropout) if dropout[1] else dY, keys, keys_each)


def mask_columns(
    device: Device, X: Array, dropout: tuple[int, int, float], kept_rows: Array | int | None = None
) -> Array:
    """`kept_rows` has a byte per row."""
    Y, V = device.empty(X.shape, F32), pack_size(X.shape[1], X)
    launch = matrix_launch(len(X), X.shape[1] // V)
    device.launch(("embed", "mask_columns", V), *launch, Y, X, kept_rows, *X.shape, *dropout)
    return Y
