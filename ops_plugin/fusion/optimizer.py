"""One Adam step for all of a model's tensors, with the settings and state of the user's own optimizer."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise
from typing import Any, NamedTuple

from thinc.model import Model
from thinc.optimizers import Optimizer
from thinc.shims import Shim

from ..device.array_types import Array, Shape
from ..device.base import Device
from ..ops.fused.optimizer import Settings, Tensor, adam_step
from ..ops.support.checks import F32
from ..ops.support.mixin import KernelMethods
from ..ops.support.views import memory_bounds
from ..ops.updates import average_rate
from ..upstream.thinc_internals import (
    has_proxy,
    layers_with_state,
    stored_gradient,
    stored_parameter,
    with_only_parameters,
)
from .parameters import is_usable, resident
from .record import device_of, on_card_of, own_forward
from .residence import SPARSE_LINEAR, bring_state_along
from .shims import Extent, ShimParameters, in_one_stream, parameters_of

Key = tuple[int, str]


class _Due(NamedTuple):
    """A parameter that has a gradient."""

    node: Model
    key: Key
    weights: Array
    gradient: Array


class FusedUpdateModel(Model):
    """The class of an accelerated root. It adds no state, so a `Model` can change to it and back."""

    __slots__ = ()

    def copy(self) -> Model:  # type: ignore[override]
        copied = super().copy()
        copied.__class__ = FusedUpdateModel
        return copied

    def finish_update(self, optimizer: Optimizer) -> None:
        finish_update(self, optimizer)


def finish_update(model: Model, optimizer: Optimizer) -> None:
    """`Model.finish_update` for a model of any class, in one launch where the model and optimizer allow."""
    nodes = layers_with_state(model)
    with on_card_of(model):
        # `to_cpu` moves a sparse linear layer, but not the optimizer's state for it.
        for node in nodes:
            if own_forward(node) is SPARSE_LINEAR and isinstance(optimizer, Optimizer):
                bring_state_along(node, optimizer)
        is_local = isinstance(model.ops, KernelMethods) and not any(map(has_proxy, nodes))
        if is_local and _is_plain_adam(optimizer):
            _update(device_of(model), nodes, optimizer)
        else:
            Model.finish_update(model, optimizer)


def _is_plain_adam(optimizer: Optimizer) -> bool:
    return type(optimizer) is Optimizer and not optimizer.use_radam and optimizer.b1 > 0 and optimizer.b2 > 0


def _update(device: Device, nodes: Sequence[Model], optimizer: Optimizer) -> None:
    shims: list[tuple[Shim, ShimParameters]] = []
    for node in nodes:
        for shim in node.shims:
            if parameters := parameters_of(device, shim):
                shims.append((shim, parameters))
            else:
                shim.finish_update(optimizer)
    due = [
        _Due(node, (node.id, name), stored_parameter(node, name), gradient)
        for node in nodes
        for name in node.param_names
        if (gradient := stored_gradient(node, name)) is not None
    ]
    extents = [extent for _, parameters in shims for extent in parameters.extents]
    with in_one_stream(device) if shims else nullcontext():
        # Tied weights are stepped one after another in thinc. In one launch they would race.
        if _share_memory(device, due, extents, optimizer):
            for shim, _ in shims:
                shim.finish_update(optimizer)
            for each in due:
                _step_in_thinc(optimizer, *each)
        else:
            _step_together(device, shims, due, optimizer)


def _step_together(
    device: Device, shims: Sequence[tuple[Shim, ShimParameters]], due: Sequence[_Due], optimizer: Optimizer
) -> None:
    tensors = []
    for shim, parameters in shims:
        with_only_parameters(shim, parameters.thincs).finish_update(optimizer)
        tensors += [_count_and_describe(device, optimizer, *each) for each in parameters.ours]
    for each in due:
        if _suits_the_kernel(device, each):
            _, key, weights, gradient = each
            addresses = device.address(weights), device.address(gradient)
            tensors.append(
                _count_and_describe(device, optimizer, key, *addresses, weights.shape, weights.size)
            )
        else:
            _step_in_thinc(optimizer, *each)
    if tensors:
        adam_step(device, tensors, _settings(optimizer))


def _step_in_thinc(optimizer: Optimizer, node: Model, key: Key, weights: Any, gradient: Any) -> None:
    node.set_param(key[1], optimizer(key, weights, gradient)[0])


def _share_memory(device: Device, due: Sequence[_Due], in_shims: list[Extent], optimizer: Optimizer) -> bool:
    """Whether any two weights or gradients overlap. Under `use_params`, weights are their own averages."""
    averages = optimizer.averages or {}
    if any(each.weights is averages.get(each.key) for each in due):
        return True
    arrays = [array for each in due for array in each[2:] if isinstance(array, device.array_type)]
    extents = sorted([memory_bounds(device, array) for array in arrays] + in_shims)
    return any(start < end for (_, end), (start, _) in pairwise(extents))


def _is_flat(device: Device, array: Array, size: int) -> bool:
    return is_usable(device, array) and device.is_contiguous(array) and array.size == size


def _suits_the_kernel(device: Device, due: _Due) -> bool:
    node, _, weights, gradient = due
    size = weights.size
    is_ours = isinstance(node.ops, KernelMethods)
    return is_ours and size > 0 and _is_flat(device, weights, size) and _is_flat(device, gradient, size)


def _state_address(device: Device, store: dict[Key, Any], key: Key, shape: Shape, size: int) -> int:
    """Makes the optimizer's array for a parameter if there is none, or none that the kernel can use."""
    if key not in store:
        store[key] = device.zeros(tuple(shape), F32)
    elif not _is_flat(device, store[key], size):
        store[key] = resident(device, store[key]).reshape(tuple(shape))
    return device.address(store[key])


def _count_and_describe(
    device: Device, optimizer: Optimizer, key: Key, weights: int, gradient: int, shape: Shape, size: int
) -> Tensor:
    """Counts one more step for the parameter at these addresses, and gives what the kernel needs for it."""
    averages = optimizer.averages
    t = optimizer.nr_update[key] = optimizer.nr_update[key] + 1
    return (
        weights,
        gradient,
        _state_address(device, optimizer.mom1, key, (size,), size),
        _state_address(device, optimizer.mom2, key, (size,), size),
        0 if averages is None else _state_address(device, averages, key, shape, size),
        size,
        optimizer.learn_rate * (1 - optimizer.b2**t) ** 0.5 / (1 - optimizer.b1**t),
        average_rate(t),
    )


def _settings(optimizer: Optimizer) -> Settings:
    is_decay = optimizer.L2_is_weight_decay
    return Settings(
        l2=0.0 if is_decay else float(optimizer.L2),
        max_norm=float(optimizer.grad_clip or 0),
        rate1=float(1 - optimizer.b1),
        rate2=float(1 - optimizer.b2),
        eps=float(optimizer.eps),
        decay=float(optimizer.learn_rate * optimizer.L2) if is_decay else 0.0,
    )
