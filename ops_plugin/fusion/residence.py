"""Moves a sparse linear layer between host and device, with the state that optimizers keep for it.

spaCy puts that layer under `with_cpu` only because thinc has no kernel for it. While its model is fused,
its weights are kept on the device.
"""

import gc

from thinc.backends import NumpyOps, Ops
from thinc.model import Model
from thinc.optimizers import Optimizer

from ..ops.support.mixin import KernelMethods
from ..upstream.thinc_internals import move_to_backend, thinc_forward
from .record import own_forward

SPARSE_LINEAR, WITH_CPU = map(thinc_forward, ("sparselinear", "with_cpu"))


def move_with_state(node: Model, ops: Ops) -> None:
    move_to_backend(node, ops)
    if node.grad_names:
        for optimizer in _living_optimizers():
            bring_state_along(node, optimizer)


def _living_optimizers() -> list[Optimizer]:
    """After `restore` no code of ours sees the next step, so the state has to move now.

    An optimizer cannot be weakly referenced, and a strong reference would keep its memory in use.
    """
    return [each for each in gc.get_objects() if issubclass(type(each), Optimizer)]


def bring_state_along(node: Model, optimizer: Optimizer) -> None:
    """Puts the optimizer's state for a layer where the layer is now."""
    keys = [(node.id, name) for name in node.param_names]
    for kind in ("mom1", "mom2", "averages"):
        # Another thread may be half way through making an optimizer.
        store = getattr(optimizer, kind, None) or {}
        for key in keys:
            if key in store:
                store[key] = node.ops.asarray_f(store[key])


def return_sparse_layers_to_host(model: Model) -> None:
    for holder in model.walk():
        if own_forward(holder) is WITH_CPU:
            for node in holder.layers[0].walk():
                if own_forward(node) is SPARSE_LINEAR and isinstance(node.ops, KernelMethods):
                    move_with_state(node, NumpyOps())
