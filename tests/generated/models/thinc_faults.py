"""The three places where thinc is wrong and the fused layers are right."""

from importlib import import_module

import numpy as np

_concatenate = import_module("thinc.layers.concatenate").forward
_layer_norm = import_module("thinc.layers.layernorm").forward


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


def watch_layer_norm_inputs(model):
    """thinc's LayerNorm reads its input again in the backward pass, so its gradient is garbage if that was
    overwritten. The list that this gives gains each layer to which that happens.
    """
    overwritten = []

    def forward(node, X, is_train):
        original = node.ops.to_numpy(X).copy()
        Y, backprop = _layer_norm(node, X, is_train)

        def watching_backprop(dY):
            if not np.array_equal(node.ops.to_numpy(X), original):
                overwritten.append(node)
            return backprop(dY)

        return Y, watching_backprop

    _replace_forward(model, _layer_norm, forward)
    return overwritten
