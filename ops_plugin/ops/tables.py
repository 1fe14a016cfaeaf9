"""Reading and updating the rows of a table by id."""

import numpy

from ..device.array_types import Array, Integers, Shape
from ..device.base import Device
from .scatter import scatter, scatter_integers
from .support.checks import (
    as_floats,
    host_array,
    host_integers,
    integers,
    is_float,
    outside,
    promote,
    require_floats,
    require_real,
    require_writable,
    wide,
)
from .support.elementwise import write_back
from .support.grid import matrix_launch, pack_size
from .support.mixin import KernelMethods
from .support.views import as_matrices, may_overlap

_NUMBERS = int, float, numpy.number


def add_rows(device: Device, table: Array, values: Array, keys: Array, keys_each: int = 1) -> None:
    """table[keys[i]] += values[i // keys_each], with the same bits every time. Nothing is checked."""
    if keys.size and table.size:
        scatter(device, table, values, keys, keys_each, None)


def _refuse(stray: int | None, rows: int) -> None:
    if stray is not None:
        raise IndexError(f"indices holds {stray}, out of range for a table of {rows} rows")


def _broadcast(device: Device, values: Array, shape: Shape) -> Array:
    try:
        return device.compute("broadcast_to", values, shape)
    except ValueError:
        raise ValueError(f"values has shape {values.shape}, but indices and table need {shape}") from None


def _is_mask(indices: object, table: Array) -> bool:
    return getattr(indices, "shape", None) == table.shape[:1] and getattr(indices, "dtype", None) == "bool"


def _add_on_host(device: Device, table: Array, ids: Array, values: Array) -> Array:
    """NumPy narrows each sum to the table's dtype before it adds the next term, so these must go in order."""
    sums, rows, terms = (device.download(device.dense(array)) for array in (table, ids, values))
    _refuse(outside(rows, -len(table), len(table)), len(table))
    numpy.add.at(sums, rows, terms)
    return write_back(device, table, device.upload(sums))


class TableMethods(KernelMethods):
    def gather_add(self, table: Array, indices: Integers) -> Array:
        device = self._device
        require_floats(device, "table", table, 2)
        ids = integers(device, "indices", indices, 2)
        table_rows, width = table.shape
        on_device = isinstance(indices, device.array_type)
        if not on_device or width == 0:
            _refuse(outside(device.download(ids) if on_device else indices, 0, table_rows), table_rows)
        Y, report = device.empty((len(ids), width), table.dtype), device.report()
        if not device.is_dense(table) and not as_matrices(device, table):
            table = device.dense(table)
        V = pack_size(width, table) if device.is_dense(table) else 1
        view = (device.address(table), *table.strides)
        kernel = ("tables", "gather_add", table.dtype, V, ids.dtype)
        launch = matrix_launch(len(ids), width // V)
        device.launch(kernel, *launch, Y, report.address, *view, ids, *ids.shape, table_rows, width)
        if on_device and Y.size:
            _refuse(report.rejected(ids.dtype), table_rows)
        else:
            report.dismiss()
        return Y

    def scatter_add(self, table: Array, indices: Integers, values: Array) -> Array:
        device = self._device
        require_real(device, "table", table)
        require_writable("table", table)
        holds_floats = is_float(table.dtype)
        if isinstance(values, _NUMBERS):
            values = device.upload(numpy.array(values, wide(table.dtype) if holds_floats else None))
        if holds_floats:
            values = as_floats(device, "values", values, wide(table.dtype))
        else:
            require_real(device, "values", values)
        if table.ndim == 0:
            raise ValueError("table must have rows, got shape ()")
        if isinstance(indices, tuple) and any(numpy.ndim(part) for part in indices):
            raise TypeError("indices must be one array of row numbers, got a tuple of arrays")
        if _is_mask(indices, table):
            indices = numpy.flatnonzero(host_array(device, indices))
        on_device, rows = isinstance(indices, device.array_type), len(table)
        if not on_device:
            indices = host_integers("indices", indices)
            _refuse(outside(indices, -rows, rows), rows)
        ids = integers(device, "indices", indices)
        shape = ids.shape + table.shape[1:]
        values = device.dense(values if values.shape == shape else _broadcast(device, values, shape))
        if values.size == 0 or rows == 0:
            if on_device and ids.size:
                _refuse(outside(device.download(ids), -rows, rows), rows)
            return table
        if not holds_floats and (table.dtype.kind == "b" or is_float(values.dtype)):
            return _add_on_host(device, table, ids, values)
        sums = table
        if holds_floats and values.dtype != table.dtype:
            sums, values = promote(device, device.dense(table), values)
        if may_overlap(device, sums, values):
            values = device.copy(values)
        report = device.report()
        if not on_device:
            report.dismiss()
        if holds_floats:
            scatter(device, sums, values, ids, 1, report)
        else:
            scatter_integers(device, sums, values, ids, report)
        if on_device:
            _refuse(report.rejected(ids.dtype), rows)
        return write_back(device, table, sums)
