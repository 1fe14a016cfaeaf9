"""thinc's Dish takes its slope at the layer's input. An accelerated one takes it at the product."""

from collections.abc import Callable
from typing import Any

from thinc.model import Model

from ..upstream.thinc_internals import Forward, thinc_forward
from .record import own_forward

_DISH, _LINEAR = map(thinc_forward, ("dish", "linear"))


def unfused_forward(node: Model) -> Forward:
    """For an input that no step takes. With this, Dish has one gradient whatever its input's dtype."""
    forward = own_forward(node)
    return _dish if forward is _DISH else forward


def _dish(node: Model, X: Any, is_train: bool) -> tuple[Any, Callable[[Any], Any]]:
    Z, backprop_product = _LINEAR(node, X, is_train)
    return node.ops.dish(Z), lambda dY: backprop_product(node.ops.backprop_dish(dY, Z))
