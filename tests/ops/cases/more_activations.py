"""Activations with parameters, the tanh form of gelu, and the sigmoid's family."""

import math
from dataclasses import replace

import numpy as np

from .activations import activation, extremes, logistic, times
from .common import bad_scalar, not_real


def gelu_argument(X):
    """2 u, since (1 + tanh(u)) / 2 is the logistic of 2 u."""
    return 2 * math.sqrt(2 / math.pi) * (X + 0.044715 * X**3)


def d_gelu_approx(X):
    z, dz = gelu_argument(X), 2 * math.sqrt(2 / math.pi) * (1 + 3 * 0.044715 * X**2)
    return logistic(z) + times(X * dz, logistic(z) * logistic(-z))


def elu(X, alpha=1.0, scale=1.0, input_scale=1.0):
    return scale * np.where(X > 0, X, alpha * np.expm1(input_scale * X))


def d_elu(X, alpha=1.0, scale=1.0, input_scale=1.0):
    return scale * np.where(X > 0, 1.0, alpha * input_scale * np.exp(input_scale * X))


def softplus(X, beta=1.0, threshold=20.0):
    return np.where(beta * X > threshold, X, np.logaddexp(0, beta * X) / beta)


def d_softplus(X, beta=1.0, threshold=20.0):
    return np.where(beta * X > threshold, 1.0, logistic(beta * X))


def d_shrink(X, lambd=0.5):
    return np.abs(X) > lambd


sigmoid, backprop_sigmoid = activation(
    "sigmoid",
    lambda X: logistic(np.clip(X, -20, 20)),
    lambda Y: Y * (1 - Y),
    reads=("Y",),
    in_torch=lambda torch, X: torch.sigmoid(X),
)


def slope_from_output(name, function, slope, in_torch):
    return replace(
        sigmoid,
        name=name,
        make=lambda rng, shape: {"Y": function(rng.normal(scale=3, size=shape))},
        reference=slope,
        edges={"extremes": lambda dtype: {"Y": extremes(dtype)}},
        bad=[not_real("Y")],
        inplace="Y",
        in_torch=lambda torch, Y: in_torch(torch.ops.aten)(torch.ones_like(Y), Y),
    )


CASES = [
    sigmoid,
    replace(backprop_sigmoid, inplace="Y"),
    slope_from_output("dsigmoid", logistic, lambda Y: Y * (1 - Y), lambda aten: aten.sigmoid_backward),
    slope_from_output("dtanh", np.tanh, lambda Y: 1 - Y**2, lambda aten: aten.tanh_backward),
    *activation(
        "gelu_approx",
        lambda X: times(X, logistic(gelu_argument(X))),
        d_gelu_approx,
        in_torch=lambda torch, X: torch.nn.functional.gelu(X, approximate="tanh"),
    ),
    *activation(
        "leaky_relu",
        lambda X, slope=0.01: np.where(X > 0, X, slope * X),
        lambda X, slope=0.01: np.where(X > 0, 1.0, slope),
        [{"slope": 0.0}, {"slope": -1.5}],
        {"slope": 2},
        in_torch=lambda torch, X, slope=0.01: torch.nn.functional.leaky_relu(X, slope),
    ),
    *activation(
        "elu",
        elu,
        d_elu,
        [{"alpha": 1.67, "scale": 1.05, "input_scale": 0.5}, {"alpha": -0.5}],
        {"alpha": 2, "scale": 3, "input_scale": 2},
        in_torch=lambda torch, X, **scalars: torch.ops.aten.elu(X, **scalars),
    ),
    *activation(
        "softplus",
        softplus,
        d_softplus,
        [{"beta": 2.0, "threshold": 1.5}, {"beta": -0.5}, {"beta": 32.0, "threshold": 600.0}],
        {"beta": 2, "threshold": 3},
        bad=[bad_scalar("beta", 0)],
        in_torch=lambda torch, X, **scalars: torch.nn.functional.softplus(X, **scalars),
    ),
    *activation(
        "hard_shrink",
        lambda X, lambd=0.5: np.where(np.abs(X) <= lambd, 0.0, X),
        d_shrink,
        [{"lambd": 1.5}, {"lambd": 0.0}, {"lambd": -1.0}],
        {"lambd": 2},
        in_torch=lambda torch, X, **scalars: torch.nn.functional.hardshrink(X, **scalars),
        has_flat_parts=True,
    ),
    *activation(
        "soft_shrink",
        lambda X, lambd=0.5: np.sign(X) * np.maximum(np.abs(X) - lambd, 0),
        d_shrink,
        [{"lambd": 1.5}, {"lambd": 0.0}],
        {"lambd": 2},
        bad=[bad_scalar("lambd", -0.5)],
        in_torch=lambda torch, X, **scalars: torch.nn.functional.softshrink(X, **scalars),
        has_flat_parts=True,
    ),
    *activation(
        "threshold",
        lambda X, threshold, value: np.where(threshold >= X, value, X),
        lambda X, threshold, value: threshold < X,
        [{"threshold": -2.0, "value": 7.25}],
        {"threshold": 2, "value": -3},
        required={"threshold": 0.5, "value": -1.5},
        in_torch=lambda torch, X, threshold, value: torch.nn.functional.threshold(X, threshold, value),
        has_flat_parts=True,
    ),
]
