"""Reads spaCy's transition-based model, and says when ours cannot stand in for its loop."""

from typing import NamedTuple

import numpy
import spacy.about
from packaging.version import Version
from spacy.ml import _precomputable_affine, tb_framework
from thinc.api import Model

from ...device.arrays import Array
from ...fusion.parameters import parameter
from ...fusion.plan import device_of, kind_of, original_of
from ...fusion.steps.stack import LINEAR
from ...ops.fused.decode import MAX_HIDDEN

TRANSITION_MODEL, FEATURE_TABLE = tb_framework.forward, _precomputable_affine.forward
# The kernels restate spaCy's transition rules, which a release may change. The tests compare the two.
CHECKED_SPACY = "3.8.13", "3.8.21"
_is_checked = Version(CHECKED_SPACY[0]) <= Version(spacy.about.__version__) <= Version(CHECKED_SPACY[1])


class Weights(NamedTuple):
    W: Array  # (features, hidden, pieces, width)
    no_token: Array
    bias: Array
    upper: numpy.ndarray | None  # on the host; None if the hidden units are the scores
    upper_bias: numpy.ndarray | None

    @property
    def n_classes(self) -> int:
        return self.W.shape[1] if self.upper is None else len(self.upper)


def model_obstacle(model: Model) -> str | None:
    if not _is_checked:
        return f"spaCy is {spacy.about.__version__}, and we have checked only {' to '.join(CHECKED_SPACY)}"
    if original_of(model) is not TRANSITION_MODEL or original_of(model.layers[1]) is not FEATURE_TABLE:
        return "its model is not spaCy's TransitionBasedParser"
    if not kind_of(model):
        return f"its backend is {model.ops.name}"
    if model.attrs["has_upper"] and original_of(model.layers[-1]) is not LINEAR:
        return "its upper layer is not Linear"
    if (model.layers[1].maybe_get_dim("nO") or 0) > MAX_HIDDEN:
        return f"its hidden layer is wider than {MAX_HIDDEN}"
    return None


def read_weights(model: Model) -> Weights | None:
    """None if they are not float32 or do not fit each other, which spaCy's own loop reports."""
    W, no_token, bias = (parameter(device_of(model), model.layers[1], name) for name in ("W", "pad", "b"))
    if W is None or no_token is None or bias is None or not W.size:
        return None
    if W.ndim != 4 or no_token.shape != (1, *W.shape[:3]) or bias.shape != W.shape[1:3]:
        return None
    if not model.attrs["has_upper"]:
        return Weights(W, no_token, bias, None, None)
    upper, upper_bias = (model.layers[-1].get_param(name) for name in "Wb")
    if (
        not isinstance(upper, numpy.ndarray)
        or upper.dtype != W.dtype
        or upper.shape != (upper_bias.size, W.shape[1])
    ):
        return None
    return Weights(W, no_token, bias, upper, upper_bias)  # type: ignore[arg-type]
