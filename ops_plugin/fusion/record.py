"""The one record that an accelerated model keeps, and what it says about each of the model's layers."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

from thinc.model import Model

from ..device.base import Device
from ..device.recorder import CURRENT
from ..ops.support.mixin import KernelMethods
from ..upstream.thinc_internals import Forward, forward_of, has_proxy, layers_with_state, stored_parameter

RuleT = TypeVar("RuleT")
_STAY_ON_THIS_CARD = nullcontext()


class Record:
    """A model's options and plans. It lives as long as the model's fused forward functions do."""

    def __init__(self, precision: str) -> None:
        self.precision = precision
        # Only transformers have narrow forms. The other fused layers take TF32 in their place.
        self.tf32 = precision != "float32"
        # By the `weak_key_of` the layer that each is for, since `Model.copy` shares forward functions.
        self.plans: WeakKeyDictionary[object, Any] = WeakKeyDictionary()
        # By the same keys, what the optimizer's last step can pass on to its next.
        self.updates: WeakKeyDictionary[object, Any] = WeakKeyDictionary()

    def __reduce__(self) -> tuple[Callable[..., "Record"], tuple[str]]:
        return Record, (self.precision,)


class Replacement(Generic[RuleT]):
    """What stands in for the forward function of a layer that we know."""

    original: Forward
    rule: RuleT
    record: Record


def replacement_of(node: Model) -> Replacement | None:
    forward: object = forward_of(node)
    return forward if isinstance(forward, Replacement) else None


def own_forward(node: Model) -> Forward:
    """The layer's forward function as it was before `accelerate`."""
    forward = forward_of(node)
    return forward.original if isinstance(forward, Replacement) else forward


def kind_of(node: Model) -> Forward | None:
    """The layer's own forward function, if the layer can be fused where it is now."""
    forward = forward_of(node)
    if isinstance(forward, Replacement) and isinstance(node.ops, KernelMethods) and not has_proxy(node):
        return forward.original
    return None


def is_fusable(node: Model) -> bool:
    return kind_of(node) is not None


def record_of(node: Model) -> Record:
    """A layer whose replacement is hidden under a wrapper gets the default options."""
    replacement = replacement_of(node)
    return replacement.record if replacement else Record("float32")


def device_of(node: Model) -> Device:
    """The calling thread's card or its recorder, for a layer on one of our backends."""
    ops: Any = node.ops
    return CURRENT.recorder or ops._device


def on_card_of(model: Model) -> AbstractContextManager[object]:
    """Moves the calling thread to the model's card for a while.

    The weights say which card that is. The backend cannot, since `to_gpu` gives every model one for card 0.
    """
    ops = model.ops
    if not (isinstance(ops, KernelMethods) and ops._has_several_cards):
        return _STAY_ON_THIS_CARD
    nodes = [node for node in layers_with_state(model) if isinstance(node.ops, KernelMethods)]
    weights = (stored_parameter(n, name) for n in nodes for name in n.param_names if n.has_param(name))
    array_type = ops._device.array_type
    return ops._on_card_of(next((array for array in weights if isinstance(array, array_type)), None))
