"""One Adam step for all of a model's tensors, with the settings and state of the user's own optimizer."""

from collections.abc import Sequence
from contextlib import nullcontext
from itertools import pairwise
from operator import is_
from typing import Any, NamedTuple
from weakref import ref

from thinc.model import Model
from thinc.optimizers import Optimizer
from thinc.shims import Shim

from ..device.array_types import Array, Shape
from ..device.base import Device
from ..ops.fused.optimizer import Rates, Settings, Tensor, TensorTable
from ..ops.support.checks import F32
from ..ops.support.mixin import KernelMethods
from ..ops.support.views import memory_bounds
from ..ops.updates import average_rate
from ..upstream.thinc_internals import (
    has_proxy,
    layers_with_state,
    stored_gradients,
    weak_key_of,
    with_only_parameters,
)
from .parameters import is_usable, resident
from .record import device_of, on_card_of, own_forward, record_of, replacement_of
from .residence import SPARSE_LINEAR, bring_state_along
from .shims import ShimParameters, in_one_stream, parameters_of

Key = tuple[int, str]
# A parameter that has a gradient: its layer, its key, its weights and that gradient.
_Due = tuple[Model, Key, Array, Array]


class _LastStep(NamedTuple):
    """A step that our kernel took alone. It holds no array, so `to_cpu` or the optimizer can free them."""

    table: TensorTable
    arrays: list[ref[Array]]

    def fits(self, device: Device, arrays: list[Array]) -> bool:
        is_alike = self.table.device is device and len(arrays) == len(self.arrays)
        return is_alike and all(map(is_, [old() for old in self.arrays], arrays))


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
            _update(model, nodes, optimizer)
        else:
            Model.finish_update(model, optimizer)


def _is_plain_adam(optimizer: Optimizer) -> bool:
    return type(optimizer) is Optimizer and not optimizer.use_radam and optimizer.b1 > 0 and optimizer.b2 > 0


def _update(model: Model, nodes: Sequence[Model], optimizer: Optimizer) -> None:
    device, shims = device_of(model), []
    for node in nodes:
        for shim in node.shims:
            if parameters := parameters_of(device, shim):
                shims.append((shim, parameters))
            else:
                shim.finish_update(optimizer)
    # A root that we do not know has no record, but the layers beneath it may.
    record = record_of(next(filter(replacement_of, (model, *nodes)), model))
    due, last_steps, model_key = stored_gradients(nodes), record.updates, weak_key_of(model)
    last = None if shims else last_steps.get(model_key)
    if last and last.fits(device, _arrays_of(due, optimizer)):
        return _take_step(last.table, [key for _, key, _, _ in due], optimizer)
    with in_one_stream(device) if shims else nullcontext():
        # Tied weights are stepped one after another in thinc. In one launch they would race.
        if _share_memory(device, [parameters for _, parameters in shims], due, optimizer):
            for shim, _ in shims:
                shim.finish_update(optimizer)
            for each in due:
                _step_in_thinc(optimizer, *each)
        elif tensors := _step_or_describe(device, shims, due, optimizer):
            table = TensorTable(device, list(tensors.values()))
            _take_step(table, list(tensors), optimizer)
            if not shims and len(tensors) == len(due):
                last_steps[model_key] = _LastStep(table, list(map(ref, _arrays_of(due, optimizer))))


def _arrays_of(due: Sequence[_Due], optimizer: Optimizer) -> list[Any]:
    """All that a step reads or writes. State that the optimizer lacks is a value that no array can be."""
    arrays: list[Any] = [array for each in due for array in each[2:]]
    for store in (optimizer.mom1, optimizer.mom2, optimizer.averages):
        if store is not None:
            arrays += [store.get(key, key) for _, key, _, _ in due]
    return arrays


def _step_or_describe(
    device: Device, shims: Sequence[tuple[Shim, ShimParameters]], due: Sequence[_Due], optimizer: Optimizer
) -> dict[Key, Tensor]:
    """Describes the parameters that suit our kernel, and has thinc step the others."""
    tensors = {}
    for shim, parameters in shims:
        with_only_parameters(shim, parameters.thincs).finish_update(optimizer)
        tensors.update({each.key: _describe(device, optimizer, *each) for each in parameters.ours})
    for each in due:
        if _suits_the_kernel(device, each):
            _, key, weights, gradient = each
            addresses = device.address(weights), device.address(gradient)
            tensors[key] = _describe(device, optimizer, key, *addresses, weights.shape, weights.size)
        else:
            _step_in_thinc(optimizer, *each)
    return tensors


def _take_step(table: TensorTable, keys: Sequence[Key], optimizer: Optimizer) -> None:
    counts = [optimizer.nr_update[key] + 1 for key in keys]
    optimizer.nr_update.update(zip(keys, counts, strict=True))
    rates = [_rates(optimizer, count) for count in (counts if len(set(counts)) > 1 else counts[:1])]
    table.adam_step(rates, _settings(optimizer))


def _step_in_thinc(optimizer: Optimizer, node: Model, key: Key, weights: Any, gradient: Any) -> None:
    node.set_param(key[1], optimizer(key, weights, gradient)[0])


def _share_memory(
    device: Device, shims: Sequence[ShimParameters], due: Sequence[_Due], optimizer: Optimizer
) -> bool:
    """Whether any two weights, gradients, moments or averages overlap."""
    # A deep copy of a layer keeps its id, and so has the same state in the optimizer.
    keys = [key for _, key, _, _ in due] + [each.key for shim in shims for each in shim.ours]
    if len(set(keys)) < len(keys):
        return True
    # Under `use_params`, weights are their own averages, or views of them once thinc has taken a step.
    averages = optimizer.averages or {}
    arrays = [array for _, key, *own in due for array in (*own, averages.get(key))]
    bounds = [memory_bounds(device, array) for array in arrays if isinstance(array, device.array_type)]
    extents = sorted(bounds + [extent for shim in shims for extent in shim.extents])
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


def _describe(
    device: Device, optimizer: Optimizer, key: Key, weights: int, gradient: int, shape: Shape, size: int
) -> Tensor:
    """Takes the addresses of the weights and the gradient."""
    averages = optimizer.averages
    return (
        weights,
        gradient,
        _state_address(device, optimizer.mom1, key, (size,), size),
        _state_address(device, optimizer.mom2, key, (size,), size),
        0 if averages is None else _state_address(device, averages, key, shape, size),
        size,
    )


def _rates(optimizer: Optimizer, count: int) -> Rates:
    """For a parameter's step of this number, from 1 on."""
    corrected = optimizer.learn_rate * (1 - optimizer.b2**count) ** 0.5 / (1 - optimizer.b1**count)
    return float(corrected), float(average_rate(count))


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
