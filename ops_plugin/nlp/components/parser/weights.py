"""Reads spaCy's transition-based model, adds to its gradients, and says when we cannot stand in for it."""

from typing import Any, NamedTuple

import numpy
from spacy.ml.tb_framework import forward as transition_forward
from thinc.api import Model

from ....device.array_types import Array
from ....device.base import Device
from ....fusion.batch import Batch, Form
from ....fusion.exchange import Value, adopt, is_batch
from ....fusion.parameters import gradient, parameter, parameter_shape, resident
from ....fusion.record import device_of, is_fusable, own_forward, record_of
from ....fusion.steps.block_pattern import LINEAR
from ....ops.fused.decode import MAX_HIDDEN, Network
from ....ops.fused.dense import backprop_bias
from ....ops.gemm import matmul
from ....ops.support.checks import F32
from ....ops.tables import add_rows
from ....upstream.spacy_internals import feature_table_forward

# The upper layer's weights and bias, on the host. They are None if the hidden units are the scores.
Upper = tuple[numpy.ndarray | None, numpy.ndarray | None]


class Weights(NamedTuple):
    W: Array  # (features, hidden, pieces, width)
    no_token: Array
    bias: Array
    upper: numpy.ndarray | None  # on the host; None if the hidden units are the scores
    upper_bias: numpy.ndarray | None

    @property
    def n_classes(self) -> int:
        return self.W.shape[1] if self.upper is None else len(self.upper)


def encoder_of(model: Model) -> Model:
    return model.layers[0]


def lower_of(model: Model) -> Model:
    return model.layers[1]


def upper_of(model: Model) -> Model | None:
    return model.layers[-1] if model.attrs["has_upper"] else None


def model_obstacle(model: Model) -> str | None:
    if (
        own_forward(model) is not transition_forward
        or own_forward(lower_of(model)) is not feature_table_forward
    ):
        return "its model is not spaCy's TransitionBasedParser"
    if not is_fusable(model):
        return f"its model is not fused, and its backend is {model.ops.name}"
    upper = upper_of(model)
    if upper and own_forward(upper) is not LINEAR:
        return "its upper layer is not Linear"
    if (lower_of(model).maybe_get_dim("nO") or 0) > MAX_HIDDEN:
        return f"its hidden layer is wider than {MAX_HIDDEN}"
    return None


def weights_fit(device: Device, model: Model) -> bool:
    """If they are not float32 or do not fit each other, spaCy's own loop will say so."""
    W, no_token, bias = (parameter_shape(device, lower_of(model), name) for name in ("W", "pad", "b"))
    if len(W) != 4 or no_token != (1, *W[:3]) or bias != W[1:3]:
        return False
    upper, upper_bias = read_upper(model)
    return upper_bias is None or upper_fits((upper, upper_bias), upper_bias.size, W[1])


def read_upper(model: Model) -> Upper:
    layer: Any = upper_of(model)
    return (layer.get_param("W"), layer.get_param("b")) if layer else (None, None)


def upper_fits(upper: Upper, n_classes: int, n_hidden: int) -> bool:
    W, bias = upper
    if W is None or bias is None:
        return n_classes == n_hidden
    is_usable = isinstance(W, numpy.ndarray) and W.dtype == F32
    return is_usable and W.shape == (n_classes, n_hidden) and bias.size == n_classes


def read_weights(device: Device, model: Model) -> Weights:
    W, no_token, bias = (parameter(device, lower_of(model), name) for name in ("W", "pad", "b"))
    return Weights(W, no_token, bias, *read_upper(model))


def token_vectors(device: Device, encoded: Value, n_tokens: int, weights: Weights) -> Array:
    """The encoder's output as float32, in which spaCy also scores the states."""
    encoded, needed = adopt(device, encoded), (n_tokens, weights.W.shape[3])
    shape = getattr(encoded, "shape", None)
    if shape != needed or (type(encoded) is Batch and not is_batch(encoded, Form.MATRIX)):
        found = encoded.form.value if type(encoded) is Batch else f"a {type(encoded).__name__}"
        raise ValueError(
            f"the tok2vec layer must give a matrix of shape {needed}, but gave {found} of shape {shape}"
        )
    return encoded.rows if type(encoded) is Batch else resident(device, encoded)


def network_of(weights: Weights, tf32: bool) -> Network:
    """Its `class_bias` is a new array."""
    W, no_token, bias, upper, upper_bias = weights
    class_bias = numpy.zeros(weights.n_classes, F32) if upper_bias is None else upper_bias.astype(F32)
    return Network(W, no_token, bias, numpy.empty(0, F32) if upper is None else upper, class_bias, tf32)


def backprop_table(model: Model, weights: Weights, vectors: Array, features: Array, d_sums: Array) -> Array:
    """Takes the table's rows that each state summed, with no token's first. Gives the vectors' gradient."""
    device, lower, tf32 = device_of(model), lower_of(model), record_of(model).tf32
    W = weights.W.reshape(-1, weights.W.shape[3])
    d_table = device.zeros((len(vectors) + 1, len(W)), F32)
    add_rows(device, d_table.reshape(-1, d_sums.shape[1]), d_sums, features, len(weights.W))
    backprop_bias(device, gradient(device, lower, "b"), d_sums)
    d_no_token, d_tokens, dW = d_table[:1], d_table[1:], gradient(device, lower, "W")
    backprop_bias(device, gradient(device, lower, "pad"), d_no_token)
    matmul(device, d_tokens, vectors, trans_a=True, out=dW, accumulate=True, tf32=tf32)
    # spaCy's gradient of W also counts each missing token as the batch's last one, and so does this.
    matmul(device, d_no_token, vectors[-1:], trans_a=True, out=dW, accumulate=True)
    return matmul(device, d_tokens, W, tf32=tf32)
