"""The places where thinc is wrong and the fused layers are right."""

from importlib import import_module

import numpy as np

from ops_plugin.ops.support.mixin import KernelMethods

_concatenate = import_module("thinc.layers.concatenate").forward
_layer_norm, _dish = (import_module(f"thinc.layers.{name}").forward for name in ("layernorm", "dish"))
_READING_THEIR_OUTPUT = [
    import_module(f"thinc.layers.{name}").forward
    for name in ("relu", "sigmoid", "sigmoid_activation", "logistic", "softmax_activation")
]


def _replace_forward(model, original, replacement):
    for node in model.walk():
        if node._func is original:
            node.replace_callbacks(replacement, init=node.init)


def sum_concatenated_gradients(model):
    """Given a list, thinc's `concatenate` joins its branches' lists of gradients. This adds them up."""

    def forward(node, X, is_train):
        n_items = len(X)
        Y, backprop = _concatenate(node, X, is_train)

        def summing_backprop(dY):
            joined = backprop(dY)
            return [sum(joined[i + n_items :: n_items], joined[i]) for i in range(n_items)]

        return Y, summing_backprop if isinstance(X, list) else backprop

    _replace_forward(model, _concatenate, forward)


def in_the_weights_dtype(gradient):
    """thinc may give float32 weights a gradient in the dtype of `dY`, which NumpyOps then refuses."""
    return gradient.astype("float32")


def mend_dish(model):
    """thinc takes the slope of Dish at the layer's input, and not at the product."""

    def forward(node, X, is_train):
        # Nothing is accelerated under `with_cpu`.
        if not isinstance(node.ops, KernelMethods):
            return _dish(node, X, is_train)
        ops, W = node.ops, node.get_param("W")
        Z = ops.affine(X, W, node.get_param("b"))

        def backprop(dY):
            dZ = ops.backprop_dish(dY, Z)
            node.inc_grad("b", dZ.sum(axis=0))
            node.inc_grad("W", ops.gemm(dZ, X, trans1=True))
            return ops.gemm(dZ, W)

        return ops.dish(Z), backprop

    _replace_forward(model, _dish, forward)


def watch_for_overwriting(model):
    """thinc's LayerNorm reads its input again in the backward pass, and some activations their output. The
    gradient is garbage if that was overwritten. The list that this gives gains each layer where it happens.
    """
    overwritten = []

    def watching(original):
        def forward(node, X, is_train):
            Y, backprop = original(node, X, is_train)
            watched = X if original is _layer_norm else Y
            before = node.ops.to_numpy(watched).copy()

            def watching_backprop(dY):
                if not np.array_equal(node.ops.to_numpy(watched), before):
                    overwritten.append(node)
                return backprop(dY)

            return Y, watching_backprop

        return forward

    for original in (_layer_norm, *_READING_THEIR_OUTPUT):
        _replace_forward(model, original, watching(original))
    return overwritten
