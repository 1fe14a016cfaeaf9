"""A layer's weights and gradients, in the form that kernels take."""

from typing import Any

from thinc.model import Model

from ..device.array_types import Array, Shape
from ..device.base import Device
from ..ops.support.checks import F32
from ..upstream.thinc_internals import stored_gradient, stored_parameter


def is_usable(device: Device, array: object) -> bool:
    return isinstance(array, device.array_type) and array.dtype == F32


def parameter_shape(device: Device, node: Model, name: str) -> Shape:
    """The shape of a parameter that kernels can use. Any other, and an empty one, gives no dimensions."""
    value = stored_parameter(node, name)
    return value.shape if type(value) is device.array_type and value.dtype == F32 and value.size else ()


def parameter(device: Device, node: Model, name: str) -> Array:
    """Read it in every call, and do not keep it: thinc swaps the arrays, and frees them in `to_cpu`."""
    return device.dense(stored_parameter(node, name))


def gradient(device: Device, node: Model, name: str) -> Array:
    """The array that holds the parameter's gradient, for kernels to add to."""
    shape, old = stored_parameter(node, name).shape, stored_gradient(node, name)
    if old is None:
        usable = device.zeros(shape, F32)
    elif is_usable(device, old) and old.shape == shape and device.dense(old) is old:
        return old
    else:
        usable = device.dense(device.compute("add", device.zeros(shape, F32), resident(device, old)))
    set_gradient(node, name, usable)
    return usable


def set_gradient(node: Model, name: str, value: Any) -> None:
    node.set_grad(name, value)


def resident(device: Device, array: Any) -> Array:
    """The values as a dense float32 array on the device, from either side."""
    on_device = array if isinstance(array, device.array_type) else device.upload(array)
    return device.dense(device.cast(on_device, F32))
