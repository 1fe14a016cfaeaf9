"""A layer's weights and gradients, in the form that kernels take."""

from thinc.model import Model

from ...device.base import Array, Device
from ...ops.checks import F32


def parameter(device: Device, node: Model, name: str) -> Array:
    """None unless it is float32 and on the device. Read on every call, since thinc swaps the arrays."""
    value = node.get_param(name)
    return device.dense(value) if isinstance(value, device.array_type) and value.dtype == F32 else None


def gradient(device: Device, node: Model, name: str) -> Array:
    """The array that holds the parameter's gradient, for kernels to add to."""
    shape, stored = node.get_param(name).shape, node._params._grads.get((node.id, name))
    if (
        isinstance(stored, device.array_type)
        and stored.shape == shape
        and stored.dtype == F32
        and device.dense(stored) is stored
    ):
        return stored
    usable = device.zeros(shape, F32)
    if stored is not None:
        usable += device.xp.asarray(stored)
    node.set_grad(name, usable)
    return usable
