"""Reading and updating the rows of a table by id."""

import math

import numpy

from ..device.arrays import Array, Integers
from ..device.base import Device
from .support.base import KernelMethods
from .support.checks import (
    I32,
    I64,
    floats,
    host_integers,
    integers,
    outside,
    overlap,
    require_floats,
    require_writable,
    wide,
)
from .support.elementwise import write_back
from .support.grid import ceil_div, flat_launch, matrix_launch, pack_size

# Each launch shortens the list of terms by a factor of its cube root.
_LEVELS = 3


def add_rows(device: Device, table: Array, values: Array, keys: Array, keys_each: int = 1) -> None:
    """table[keys[i]] += values[i // keys_each], in a fixed order."""
    n = len(keys)
    if n == 0 or table.size == 0:
        return
    order: Array | None = device.argsort(keys)
    width = table.size // len(table)
    V = pack_size(width, table)
    kernel = ("tables", "add_sorted", table.dtype, V, keys.dtype)
    span = int(n ** (1 / _LEVELS)) + 1
    for level in range(_LEVELS):
        tiles, is_last = ceil_div(n, span), level == _LEVELS - 1
        carries = None if is_last else device.empty((tiles, width), table.dtype)
        carry_keys = None if is_last else device.empty(tiles, keys.dtype)
        launch = matrix_launch(tiles, width // V)
        device.launch(
            kernel, *launch, table, carries, carry_keys, values, keys, order, n, span, keys_each, width
        )
        if carries is None or carry_keys is None:
            return
        values, keys, order, n, keys_each = carries, carry_keys, None, tiles, 1


def _refuse(stray: int | None, rows: int) -> None:
    if stray is not None:
        raise IndexError(f"indices holds {stray}, out of range for a table of {rows} rows")


def _key_dtype(rows: int) -> numpy.dtype:
    return I32 if rows < 2**31 else I64


def _rows_of_host_ids(device: Device, ids: numpy.ndarray, rows: int) -> Array:
    """Flat row numbers on the device, checked before anything is written."""
    _refuse(outside(ids, -rows, rows), rows)
    return device.upload((ids.astype(I64).ravel() % max(rows, 1)).astype(_key_dtype(rows)))


def _rows_of_device_ids(device: Device, ids: Array, rows: int) -> Array:
    """The same, with one wait."""
    dtype = _key_dtype(rows)
    keys, report = device.empty(ids.size, dtype), device.report()
    kernel = ("tables", "wrap_ids", dtype, ids.dtype)
    device.launch(kernel, *flat_launch(ids.size), keys, report.address, ids, ids.size, rows)
    if ids.size:
        _refuse(report.rejected(ids.dtype), rows)
    else:
        report.dismiss()
    return keys


class TableMethods(KernelMethods):
    def gather_add(self, table: Array, indices: Integers) -> Array:
        device = self._device
        table, ids = floats(device, "table", table, 2), integers(device, "indices", indices, 2)
        table_rows, width = table.shape
        on_device = isinstance(indices, device.array_type)
        if not on_device or width == 0:
            _refuse(outside(device.download(ids) if on_device else indices, 0, table_rows), table_rows)
        Y, report = device.empty((len(ids), width), table.dtype), device.report()
        V = pack_size(width, table)
        kernel = ("tables", "gather_add", table.dtype, V, ids.dtype)
        launch = matrix_launch(len(ids), width // V)
        device.launch(kernel, *launch, Y, report.address, table, ids, *ids.shape, table_rows, width)
        if on_device and Y.size:
            _refuse(report.rejected(ids.dtype), table_rows)
        else:
            report.dismiss()
        return Y

    def scatter_add(self, table: Array, indices: Integers, values: Array) -> Array:
        device = self._device
        dense_table = floats(device, "table", table)
        require_writable("table", table)
        if isinstance(values, int | float | numpy.number):
            values = device.upload(numpy.array(values, wide(table.dtype)))
        require_floats(device, "values", values)
        if table.ndim == 0:
            raise ValueError("table must have rows, got shape ()")
        if isinstance(indices, tuple) and any(numpy.ndim(part) for part in indices):
            raise TypeError("indices must be one array of row numbers, got a tuple of arrays")
        if isinstance(indices, device.array_type):
            ids = integers(device, "indices", indices)
            shape, keys = ids.shape + table.shape[1:], _rows_of_device_ids(device, ids, len(table))
        else:
            host_ids = host_integers("indices", indices)
            shape, keys = host_ids.shape + table.shape[1:], _rows_of_host_ids(device, host_ids, len(table))
        if values.shape != shape:
            try:
                values = device.compute("broadcast_to", values, shape)
            except ValueError:
                raise ValueError(
                    f"values has shape {values.shape}, but indices and table need {shape}"
                ) from None
        if math.prod(shape) == 0:
            return table
        dtype = numpy.promote_types(wide(table.dtype), wide(values.dtype))
        sums, values = device.cast(dense_table, dtype), device.cast(device.dense(values), dtype)
        if overlap(device, sums, values):
            values = device.copy(values)
        add_rows(device, sums, values, keys)
        return write_back(device, table, sums)
