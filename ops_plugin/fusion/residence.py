"""Moves a sparse linear layer between host and device, with the state that optimizers keep for it.

spaCy puts that layer under `with_cpu` only because thinc has no kernel for it. While its model is fused,
its weights are kept on the device.
"""

from itertools import product
from weakref import WeakSet

from thinc.backends import NumpyOps, Ops
from thinc.model import Model
from thinc.optimizers import Optimizer

from ..ops.support.mixin import KernelMethods
from ..upstream.thinc_internals import move_to_backend, thinc_forward
from .record import own_forward

SPARSE_LINEAR, WITH_CPU = map(thinc_forward, ("sparselinear", "with_cpu"))


class _State:
    """An optimizer's dicts of arrays. It dies with the optimizer, which cannot be weakly referenced."""

    def __init__(self, optimizer: Optimizer) -> None:
        self.stores = [
            optimizer.mom1,
            optimizer.mom2,
            {} if optimizer.averages is None else optimizer.averages,
        ]

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """A pickle of the optimizer names nothing of ours."""
        return int, ()

    def bring_to(self, node: Model) -> None:
        for store, name in product(self.stores, node.param_names):
            if (node.id, name) in store:
                store[node.id, name] = node.ops.asarray_f(store[node.id, name])


_STATES = WeakSet[_State]()


def move_with_state(node: Model, ops: Ops) -> None:
    """After `restore` no code of ours sees the next step, so the optimizers' state has to move now."""
    move_to_backend(node, ops)
    for state in list(_STATES):
        state.bring_to(node)


def bring_state_along(node: Model, optimizer: Optimizer) -> None:
    """Puts the optimizer's state for a layer where the layer is, now and whenever that moves."""
    state = _State(optimizer)
    state.bring_to(node)
    # thinc makes this dict for each optimizer, and never reads it.
    optimizer.last_seen[0, __name__] = state  # type: ignore[assignment]
    _STATES.add(state)


def return_sparse_layers_to_host(model: Model) -> None:
    for holder in model.walk():
        if own_forward(holder) is WITH_CPU:
            for node in holder.layers[0].walk():
                if own_forward(node) is SPARSE_LINEAR and isinstance(node.ops, KernelMethods):
                    move_with_state(node, NumpyOps())
