"""Layers without weights: one op and its backprop, with the op's options as attributes."""

from collections.abc import Callable

from thinc.model import Model
from thinc.types import FloatsXd

from ..ops.support.checks import non_negative, positive, real_number, whole_number
from .portable import op

Layer = Model[FloatsXd, FloatsXd]


def LeakyReLU(slope: float = 0.01) -> Layer:
    return _layer("leaky_relu", slope=number("slope", slope))


def ELU(alpha: float = 1.0, scale: float = 1.0, input_scale: float = 1.0) -> Layer:
    alpha, scale = number("alpha", alpha), number("scale", scale)
    return _layer("elu", alpha=alpha, scale=scale, input_scale=number("input_scale", input_scale))


def Softplus(beta: float = 1.0, threshold: float = 20.0) -> Layer:
    if number("beta", beta) == 0:
        raise ValueError(f"beta must not be zero, got {beta}")
    return _layer("softplus", beta=float(beta), threshold=number("threshold", threshold))


def HardShrink(lambd: float = 0.5) -> Layer:
    return _layer("hard_shrink", lambd=number("lambd", lambd))


def SoftShrink(lambd: float = 0.5) -> Layer:
    return _layer("soft_shrink", lambd=non_negative("lambd", lambd))


def Threshold(threshold: float, value: float) -> Layer:
    return _layer("threshold", threshold=number("threshold", threshold), value=number("value", value))


def Renorm(max_norm: float, *, p: float = 2.0, axis: int = 0) -> Layer:
    """Scales down each slice along `axis` whose p-norm is above `max_norm`. By default, each row."""
    max_norm = non_negative("max_norm", max_norm)
    return _layer("renorm", max_norm=max_norm, p=positive("p", p), axis=whole_number("axis", axis))


def number(name: str, value: float) -> float:
    result = real_number(name, value)
    if result != result:
        raise ValueError(f"{name} must be a number, got {result}")
    return result


def _layer(name: str, **options: float) -> Layer:
    return Model(name, forward, attrs={"op": name, "options": options})


def forward(model: Layer, X: FloatsXd, is_train: bool) -> tuple[FloatsXd, Callable]:
    name, options = model.attrs["op"], model.attrs["options"]

    def backprop(dY: FloatsXd) -> FloatsXd:
        return op(model.ops, f"backprop_{name}")(dY, X, **options)

    return op(model.ops, name)(X, **options), backprop
