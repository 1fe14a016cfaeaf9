"""The border of fused code, where thinc's own types become a `Batch`, and a `Batch` becomes them again."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, TypeGuard

import numpy
from thinc.types import Ragged

from ..arrays import split_on_host
from ..device.array_types import Array
from ..device.base import Device
from ..device.recorder import refuse_to_record
from ..ops.support.array_lists import lengths_if_alike
from ..ops.support.checks import F32, F64, I64, host_array, require_floats, require_shape
from .batch import Batch, Form, Layout, Lengths, Ownership, RaggedIds

# Whatever passes between layers: a `Batch`, one of thinc's types, docs, or whatever a custom layer gives.
Value = Any


class StandIn:
    """Passes between fused steps in place of a list of objects, such as docs."""

    def export(self) -> Value:
        """The objects themselves, for a layer that may do anything to them."""
        raise NotImplementedError


def is_batch(value: Value, form: Form) -> TypeGuard[Batch]:
    return type(value) is Batch and value.form is form


def is_float_matrix(device: Device, value: Value) -> bool:
    return isinstance(value, device.array_type) and value.ndim == 2 and value.dtype == F32 and value.size > 0


def are_ids(device: Device, value: Value) -> bool:
    """Whether this is an array of integers, on either side."""
    return type(value) in (device.array_type, numpy.ndarray) and value.dtype.kind in "iu" and value.ndim > 0


def is_list_of_ids(device: Device, value: Value) -> bool:
    """Judges by the first array. `flatten` deals with the others as it does in thinc."""
    return type(value) is list and len(value) > 0 and are_ids(device, value[0]) and any(map(len, value))


def is_ids_input(device: Device, value: Value) -> bool:
    """Whether these are ids in any container. They have no gradient."""
    if type(value) is Ragged:
        return are_ids(device, value.data)
    return type(value) is RaggedIds or are_ids(device, value) or is_list_of_ids(device, value)


def adopt(device: Device, value: Value) -> Value:
    """A `Batch` if the value holds float32 rows on the device, and otherwise the value. Launches nothing."""
    if type(value) is Batch:
        return value if value.device is device else export(value)
    batch: Batch | None = None
    if type(value) is list:
        batch = _adopt_list(device, value)
    elif is_float_matrix(device, value):
        batch = Batch(device, value, value.shape, None, Ownership.SHARED)
    elif type(value) is Ragged and len(value.data_shape) == 2 and is_float_matrix(device, value.data):
        ragged: Any = value
        layout = Layout(Form.RAGGED, Lengths(device, None, ragged.lengths))
        batch = Batch(device, ragged.data, ragged.data.shape, layout, Ownership.SHARED)
    if batch is None:
        return value
    batch.original = value
    return batch


def _adopt_list(device: Device, arrays: list[Any]) -> Batch | None:
    if not arrays or type(arrays[0]) is not device.array_type or arrays[0].dtype != F32:
        return None
    if len(arrays) == 1:
        return _adopt_only_array(device, arrays[0])
    if arrays[0].ndim != 2 or not (listed := lengths_if_alike(device, arrays)):
        return None
    lengths = numpy.array(listed, I64)
    shape = int(lengths.sum()), arrays[0].shape[1]
    if 0 in shape:
        return None
    layout = Layout(Form.LIST, Lengths(device, lengths))
    filled = arrays if lengths.all() else [array for array in arrays if array.size]
    whole = adjacent_rows(device, filled, shape)
    if whole is None:
        return Batch(device, filled, shape, layout)
    return Batch(device, whole, shape, layout, Ownership.SHARED)


def _adopt_only_array(device: Device, array: Array) -> Batch | None:
    if not is_float_matrix(device, array):
        return None
    layout = Layout(Form.LIST, Lengths(device, numpy.array([len(array)], I64)))
    return Batch(device, array, array.shape, layout, Ownership.SHARED)


def adjacent_rows(device: Device, arrays: Sequence[Array], shape: tuple[int, ...]) -> Array | None:
    """One view of all these arrays, if each starts where the last one ends. None of them may be empty."""
    if len(arrays) == 1:
        return arrays[0]
    # A list that is not one run of rows nearly always shows it at once.
    if device.address(arrays[0]) + arrays[0].nbytes != device.address(arrays[1]):
        return None
    addresses = list(map(device.address, arrays))
    if addresses != list(accumulate([array.nbytes for array in arrays[:-1]], initial=addresses[0])):
        return None
    if not all(map(device.is_contiguous, arrays)):
        return None
    return device.spanning_view(arrays[0], arrays[-1], shape)


def export(value: Value) -> Value:
    """The value in thinc's own types, safe to give to a layer that may overwrite it."""
    if type(value) is tuple:
        return tuple(map(export, value))
    if type(value) is RaggedIds:
        return Ragged(value.ids, value.layout.lengths.for_thinc)  # type: ignore[arg-type]
    if isinstance(value, StandIn):
        return value.export()
    if type(value) is not Batch:
        return value
    if value.original is not None:
        return value.original
    refuse_to_record()
    device = value.device
    rows: Any = device.copy(value.matrix) if value.ownership is Ownership.BORROWED else value.matrix
    if value.form is Form.MATRIX:
        return rows
    if value.form is Form.RAGGED:
        lengths: Any = value.layout.lengths.for_thinc
        return Ragged(rows, lengths)
    return device.split(rows, value.lengths.cumsum().tolist())


def gradient_rows(device: Device, dY: Value, shape: tuple[int, ...]) -> Array:
    """The float32 gradient of an output of this shape, from any of the forms that the output may take."""
    if isinstance(dY, list | tuple):
        dY = _joined_gradients(device, dY, shape)
    if type(dY) is Batch:
        dY = dY.matrix
    elif isinstance(dY, Ragged):
        dY = dY.data
    require_floats(device, "the gradient", dY)
    require_shape("the gradient", dY, "the output", shape)
    return device.dense(device.cast(dY, F32))


def _joined_gradients(device: Device, gradients: Sequence[Array], shape: tuple[int, ...]) -> Batch:
    batch = _adopt_list(device, list(gradients))
    if batch is None:
        for array in gradients:
            require_floats(device, "each gradient", array, 2)
        batch = _adopt_list(device, [device.cast(array, F32) for array in gradients if array.size])
    if batch is None:
        shapes = [array.shape for array in gradients]
        raise ValueError(f"the gradients, of shapes {shapes}, do not fit an output of shape {shape}")
    return batch


def input_gradient(device: Device, dX: Array, layout: Layout | None, dY: Value) -> Value:
    """What a backward pass gives for `dY`. Kernels work in float32, but in thinc float64 stays float64."""
    if type(dY) is Batch or _first_array(dY).dtype != F64:
        return Batch.of(device, dX, layout)
    return export(Batch.of(device, device.cast(dX, F64), layout))


def _first_array(value: Value) -> Array:
    if isinstance(value, list | tuple):
        return value[0]
    return value.data if isinstance(value, Ragged) else value  # type: ignore[return-value]


def to_host(device: Device, arrays: Sequence[Array | numpy.ndarray]) -> list[numpy.ndarray]:
    """Those on the device come in one download, if they are float32 matrices of one width."""
    places = [i for i, array in enumerate(arrays) if isinstance(array, device.array_type) and array.size]
    batch, fetched = _adopt_list(device, [arrays[i] for i in places]), {}
    if batch:
        fetched = dict(zip(places, split_on_host(device.download(batch.rows), batch.lengths), strict=True))
    return [fetched[i] if i in fetched else _one_to_host(device, array) for i, array in enumerate(arrays)]


def _one_to_host(device: Device, array: Array | numpy.ndarray) -> numpy.ndarray:
    is_empty = isinstance(array, device.array_type) and not array.size
    return numpy.empty(array.shape, array.dtype) if is_empty else host_array(device, array)
