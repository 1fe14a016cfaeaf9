"""A layer's weights and gradients, in the form that kernels take."""

from thinc.model import Model

from ..device.arrays import Array
from ..device.base import Device
from ..ops.support.checks import F32


def parameter(device: Device, node: Model, name: str) -> Array:
    """None unless it is float32 and on the device. Read on every call, since thinc swaps the arrays."""
    value = stored(node, name)
    return device.dense(value) if isinstance(value, device.array_type) and value.dtype == F32 else None


def stored(node: Model, name: str) -> Array:
    """`get_param` in one call rather than three. A fused layer has no proxy."""
    value = node._params._params.get((node.id, name))
    return node.get_param(name) if value is None else value


def gradient(device: Device, node: Model, name: str) -> Array:
    """The array that holds the parameter's gradient, for kernels to add to."""
    shape, old = stored(node, name).shape, node._params._grads.get((node.id, name))
    if (
        isinstance(old, device.array_type)
        and old.shape == shape
        and old.dtype == F32
        and device.dense(old) is old
    ):
        return old
    usable = device.zeros(shape, F32)
    if old is not None:
        usable += device.xp.asarray(old)
    node.set_grad(name, usable)
    return usable
