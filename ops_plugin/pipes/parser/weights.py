"""Reads spaCy's transition-based model, and says when our code cannot stand in for it."""

from typing import Any, NamedTuple

import numpy
from spacy.ml.tb_framework import forward as transition_forward
from thinc.api import Model

from ...device.arrays import Array
from ...device.base import Device
from ...fusion.batch import Batch, Form
from ...fusion.exchange import Value, adopt, is_batch
from ...fusion.parameters import parameter, parameter_shape, resident
from ...fusion.record import is_fusable, own_forward
from ...fusion.steps.block_pattern import LINEAR
from ...ops.fused.decode import MAX_HIDDEN
from ...ops.support.checks import F32
from ..spacy_internals import feature_table_forward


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
    if (layer := upper_of(model)) is None:
        return True
    upper, upper_bias = (layer.get_param(name) for name in "Wb")
    return isinstance(upper, numpy.ndarray) and upper.dtype == F32 and upper.shape == (upper_bias.size, W[1])


def read_weights(device: Device, model: Model) -> Weights:
    W, no_token, bias = (parameter(device, lower_of(model), name) for name in ("W", "pad", "b"))
    layer: Any = upper_of(model)
    return Weights(W, no_token, bias, *([layer.get_param(name) for name in "Wb"] if layer else [None, None]))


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
