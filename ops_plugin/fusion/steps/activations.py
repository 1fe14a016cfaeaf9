"""Which activation of kernels/activations.cuh a layer applies."""

from collections.abc import Callable, Mapping
from typing import Any

from thinc.model import Model

from ...layers import stateless
from ...ops.activations import HARD_SWISH, HARD_SWISH_MOBILENET, softplus_parameters
from ...ops.fused.dense import Activation
from ...ops.support.checks import non_negative, real_number
from ...upstream.thinc_internals import Forward, thinc_forward
from ..record import kind_of

_Reader = Callable[[Mapping[str, Any]], Activation]
# thinc's Mish layer leaves this at the op's default.
_MISH_THRESHOLD = 20.0


def _fixed(struct: str, *parameters: float) -> _Reader:
    activation = Activation(struct, parameters)
    return lambda settings: activation


def _with(struct: str, *names: str) -> _Reader:
    return lambda settings: Activation(struct, tuple([real_number(name, settings[name]) for name in names]))


# The layers that are a matrix product and an activation, whose settings are the layer's attributes.
DENSE_LAYERS: Mapping[Forward, _Reader] = {
    thinc_forward(module): reader
    for module, reader in {
        "clipped_linear": _with("ClippedLinear", "slope", "offset", "min_val", "max_val"),
        "dish": _fixed("Dish"),
        "gelu": _fixed("Gelu"),
        "hard_swish": _fixed("HardSwish", *HARD_SWISH),
        "hard_swish_mobilenet": _fixed("HardSwish", *HARD_SWISH_MOBILENET),
        "mish": _fixed("Mish", _MISH_THRESHOLD),
        "relu": _fixed("Relu"),
        "sigmoid": _fixed("Sigmoid"),
        "swish": _fixed("Swish"),
    }.items()
}
_SIGMOIDS = thinc_forward("sigmoid_activation"), thinc_forward("logistic")
# Our own layers without weights, by their op. Their settings are its options.
_OPS: Mapping[str, _Reader] = {
    "elu": _with("Elu", "alpha", "scale", "input_scale"),
    "hard_shrink": _with("HardShrink", "lambd"),
    "leaky_relu": _with("LeakyRelu", "slope"),
    "soft_shrink": lambda options: Activation("SoftShrink", (non_negative("lambd", options["lambd"]),)),
    "softplus": lambda options: Activation("Softplus", softplus_parameters(**options)),
    "threshold": _with("Threshold", "threshold", "value"),
}


def is_activation_layer(node: Model) -> bool:
    """Whether the layer applies an activation and does nothing else."""
    kind = kind_of(node)
    return kind in _SIGMOIDS or (kind is stateless.forward and node.attrs["op"] in _OPS)


def activation_reader(node: Model) -> Callable[[], Activation]:
    """For a dense layer or an activation layer. Its settings may be edited in place between calls."""
    kind, attrs = kind_of(node), node.attrs
    if kind is stateless.forward:
        return lambda: _OPS[attrs["op"]](attrs["options"])
    assert kind
    read = DENSE_LAYERS.get(kind) or _fixed("Sigmoid")
    return lambda: read(attrs)
