"""One Adam step for all of a model's tensors, with the settings and state of the user's own optimizer."""

from typing import Any
from weakref import WeakKeyDictionary

from thinc.model import Model
from thinc.optimizers import Optimizer

from ..device.arrays import Array
from ..device.base import Device
from ..ops.fused.optimizer import Settings, Tensor, adam_step
from ..ops.support.base import KernelMethods
from ..ops.support.checks import F32
from ..ops.updates import average_rate
from .plan import SPARSE_LINEAR, device_of, original_of

# Sparse linear layers move to the device and back, and the state of their last optimizer has to follow.
_optimizers: WeakKeyDictionary[Any, Optimizer] = WeakKeyDictionary()


class FusedStepModel(Model):
    """The class of an accelerated root. It adds no state, so a `Model` can change to it and back."""

    __slots__ = ()

    def copy(self) -> Model:  # type: ignore[override]
        copied = super().copy()
        copied.__class__ = FusedStepModel
        return copied

    def finish_update(self, optimizer: Optimizer) -> None:
        nodes = _holders(self)
        for node in nodes:
            _follow(node, optimizer)
        if not _is_plain_adam(optimizer) or not isinstance(self.ops, KernelMethods):
            return super().finish_update(optimizer)
        device, tensors = device_of(self), []
        for node in nodes:
            for shim in node._shims:
                shim.finish_update(optimizer)
        for node in nodes:
            for name in node._has_params:
                key = node.id, name
                if (gradient := node._params._grads.get(key)) is None:
                    continue
                weights = node.get_param(name)
                if (
                    node.ops.name == self.ops.name
                    and node._params.proxy is None
                    and _fit(device, weights, gradient)
                ):
                    tensors.append(_describe(device, optimizer, key, weights, gradient))
                else:
                    node.set_param(name, optimizer(key, weights, gradient)[0])
        if tensors:
            adam_step(device, tensors, _settings(optimizer))


def _holders(model: Model) -> list[Model]:
    """The layers with parameters or shims, in the order of `walk`, which is slower."""
    nodes = [model]
    for node in nodes:
        nodes += node._layers
    return list(dict.fromkeys([node for node in nodes if node._has_params or node._shims]))


def _is_plain_adam(optimizer: Any) -> bool:
    return type(optimizer) is Optimizer and not optimizer.use_radam and optimizer.b1 > 0 and optimizer.b2 > 0


def _is_flat(device: Device, array: Array, size: int) -> bool:
    return (
        isinstance(array, device.array_type)
        and array.dtype == F32
        and device.is_contiguous(array)
        and array.size == size
    )


def _fit(device: Device, weights: Array, gradient: Array) -> bool:
    return (
        weights.size and _is_flat(device, weights, weights.size) and _is_flat(device, gradient, weights.size)
    )


def _describe(device: Device, optimizer: Optimizer, key: Any, weights: Array, gradient: Array) -> Tensor:
    def state(store: Any, shape: Any) -> int:
        if key not in store:
            store[key] = device.zeros(shape, F32)
        elif not _is_flat(device, store[key], weights.size):
            store[key] = device.xp.ascontiguousarray(device.xp.asarray(store[key], F32)).reshape(shape)
        return device.address(store[key])

    moments = state(optimizer.mom1, weights.size), state(optimizer.mom2, weights.size)
    averages = 0 if optimizer.averages is None else state(optimizer.averages, weights.shape)
    t = optimizer.nr_update[key] = optimizer.nr_update[key] + 1
    learn_rate = optimizer.learn_rate * (1 - optimizer.b2**t) ** 0.5 / (1 - optimizer.b1**t)
    addresses = device.address(weights), device.address(gradient), *moments, averages
    return *addresses, weights.size, learn_rate, average_rate(t)


def _settings(optimizer: Optimizer) -> Settings:
    l2, decay = (
        (0, optimizer.learn_rate * optimizer.L2) if optimizer.L2_is_weight_decay else (optimizer.L2, 0)
    )
    values = l2, optimizer.grad_clip or 0, 1 - optimizer.b1, 1 - optimizer.b2, optimizer.eps, decay
    return Settings(*map(float, values))


def _follow(node: Model, optimizer: Any) -> None:
    """Brings the optimizer's state for a sparse linear layer to where the layer is now."""
    if original_of(node) is not SPARSE_LINEAR or not isinstance(optimizer, Optimizer):
        return
    _optimizers[node._params] = optimizer
    for store in (optimizer.mom1, optimizer.mom2, optimizer.averages or {}):
        for name in node.param_names:
            if (key := (node.id, name)) in store:
                store[key] = node.ops.asarray_f(store[key])


def move_to_host(node: Model) -> None:
    """Moves a sparse linear layer, and its optimizer's state, so that training can go on there."""
    node.to_cpu()
    _follow(node, _optimizers.get(node._params))
    _optimizers.pop(node._params, None)
