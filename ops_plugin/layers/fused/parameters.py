"""A layer's weights and gradients, in the form that kernels take."""

from thinc.model import Model

from ...device.base import Array, Device
from ...ops.checks import F32, cast, require_shape


def parameter(device: Device, node: Model, name: str) -> Array:
    """None unless it is float32 and on the device. Read on every call, since thinc swaps the arrays."""
    value = node.get_param(name)
    return device.dense(value) if isinstance(value, device.array_type) and value.dtype == F32 else None


def gradient(device: Device, node: Model, name: str) -> Array:
    """The array that holds the parameter's gradient, for kernels to add to."""
    shape = node.get_param(name).shape
    if not node.has_grad(name):
        usable = device.zeros(shape, F32)
    else:
        stored: Array = node.get_grad(name)
        require_shape(f"the gradient of {name}", stored, name, shape)
        usable = device.dense(
            cast(stored if isinstance(stored, device.array_type) else device.upload(stored), F32)
        )
        if usable is stored:
            return usable
    node.set_grad(name, usable)
    return usable
