"""Linear and Softmax layers."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from thinc.model import Model

from ...device.arrays import Array
from ...ops.fused.dense import add_bias, backprop_bias
from ...ops.gemm import matmul
from ...ops.softmax import launch_softmax
from ...ops.support.slices import Slicing
from ..batch import as_matrix, gradient_rows
from ..parameters import gradient, parameter
from ..plan import Result, Step, device_of, uses_tf32
from .stack import match_stack


def match_linear(nodes: Sequence[Model], i: int) -> Step:
    stack = match_stack(nodes, i)
    return Step(nodes[i : i + 1], partial(_linear, nodes[i])) if isinstance(stack, str) else stack


def match_softmax(nodes: Sequence[Model], i: int) -> Step:
    return Step(nodes[i : i + 1], partial(_softmax, nodes[i]))


def _linear(node: Model, X: Any, is_train: bool, temperature: float = 1.0) -> Result | None:
    device, tf32 = device_of(node), uses_tf32(node)
    X, W, b = as_matrix(device, X), parameter(device, node, "W"), parameter(device, node, "b")
    if X is None or W is None or b is None or not b.size or W.shape != (b.size, X.shape[1]):
        return None
    shape = len(X), b.size

    def backprop(dY: Any) -> Array:
        dY = gradient_rows(device, dY, shape)
        if temperature != 1:
            dY = dY / temperature
        backprop_bias(device, gradient(device, node, "b"), dY)
        matmul(device, dY, X, trans_a=True, out=gradient(device, node, "W"), accumulate=True, tf32=tf32)
        return matmul(device, dY, W, tf32=tf32)

    return add_bias(device, matmul(device, X, W, trans_b=True, tf32=tf32), b), backprop


def _softmax(node: Model, X: Any, is_train: bool) -> Result | None:
    """As in thinc, the gradient that comes back is already that of the logits."""
    temperature = float(node.attrs["softmax_temperature"])
    result = _linear(node, X, is_train, temperature) if temperature > 0 else None
    if result and (is_train or node.attrs["softmax_normalize"]):
        Y = result[0]
        launch_softmax(
            device_of(node), "softmax", Slicing(len(Y), 1, 1, Y.shape[1]), Y, Y, 1 / temperature, math.inf
        )
    return result
