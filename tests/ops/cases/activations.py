"""Elementwise activations. A row is a name, its value, its derivative, and the scalars to try."""

import math

import numpy as np
from hypothesis import strategies as st
from thinc.api import Ops

from ..case import WITH_BFLOAT16, Bad, Case, backprop, numpy_ops
from .common import not_real

erfc = np.vectorize(math.erfc, otypes=["float64"])


def times(X, factor):
    """X * factor, where a vanishing factor wins over an infinite X, as it does in every limit here."""
    return np.where(factor == 0, 0.0, X * factor)


def logistic(X):
    return np.exp(-np.logaddexp(0, -X))


def normal_cdf(X):
    return erfc(-X / math.sqrt(2)) / 2


def d_gelu(X):
    return normal_cdf(X) + times(X, np.exp(-X * X / 2) / math.sqrt(2 * math.pi))


def d_swish(X):
    return logistic(X) + times(X, logistic(X) * logistic(-X))


def mish(X, threshold=20.0):
    return np.where(threshold <= X, X, times(X, np.tanh(np.logaddexp(0, X))))


def d_mish(X, threshold=20.0):
    softplus = np.logaddexp(0, X)
    return np.where(threshold <= X, 1.0, np.tanh(softplus) + times(X, logistic(X) / np.cosh(softplus) ** 2))


def dish_gate(X):
    """(1 + x / sqrt(1 + x^2)) / 2. That ratio is tanh(asinh(x)), so this form does not cancel."""
    return logistic(2 * np.arcsinh(X))


def dish(X):
    return np.where(X > 1e10, X, times(X, dish_gate(X)))


def d_dish(X):
    return dish_gate(X) + times(X, 0.5 / np.hypot(1, X) ** 3)


def clipped_linear(X, slope=1.0, offset=0.0, min_val=0.0, max_val=1.0):
    return np.clip(X * slope + offset, min_val, max_val)


def d_clipped_linear(X, slope=1.0, offset=0.0, min_val=0.0, max_val=1.0):
    line = X * slope + offset
    return np.where((min_val < line) & (line < max_val), slope, 0.0)


def clipped(**fixed):
    return (lambda X: clipped_linear(X, **fixed)), (lambda X: d_clipped_linear(X, **fixed))


def hard_swish(kink):
    def value(X):
        return times(X, np.clip(X / (2 * kink) + 0.5, 0, 1))

    def derivative(X):
        return np.select([-kink > X, kink < X], [0.0, 1.0], X / kink + 0.5)

    return value, derivative


def extremes(dtype):
    largest = float(np.nextafter(np.array(np.inf, dtype), np.array(0, dtype)))
    # Where x^2, x^3, exp(x), exp(2x) and exp(3x) overflow, in each dtype.
    values = [np.inf, largest, largest / 3, 2 * largest**0.5, 2 * largest ** (1 / 3), 1e4, 710, 356, 238]
    values += [104, 89, 45, 30, 20, 19.5, 12, 1e-4, 0.0]
    return np.array([np.nan, *values, *np.negative(values)], dtype)


def kinks(dtype):
    return np.array([-6, -3, -2.5, -1, -0.5, -0.0, 0, 0.5, 1, 2.5, 3, 6], dtype)


def make(rng, shape, **scalars):
    return {"X": rng.normal(scale=3, size=shape), **scalars}


def value_scale(case, args):
    return np.maximum(np.abs(case.expected(args)[0]), 1)


def gradient_scale(case, args):
    return np.maximum(np.abs(case.expected(args)[0]), np.abs(args["dY"].astype("float64")))


def activation(
    name,
    value,
    derivative,
    variants=(),
    scalars=None,
    reads=("X",),
    required=None,
    bad=(),
    in_torch=None,
    has_flat_parts=False,
):
    """The forward and backward cases.

    `reads` names what the backprop takes after dY. `required` holds the scalars that have no default.
    With `has_flat_parts`, a slope of 0 gives 0 whatever dY holds.
    """
    required = required or {}
    forward = Case(
        name,
        lambda rng, **size: make(rng, **{**required, **size}),
        value,
        # The second fills a block in every dtype, so that it takes the vector loads.
        sizes=[{"shape": (7, 24)}, {"shape": (3, 5, 281)}, *({"shape": (5, 33), **v} for v in variants)],
        # Around a vector, and around what one block covers in each dtype.
        sweep=[{"shape": (n + d,)} for n in (2, 8, 1024, 2048, 4096, 8192) for d in (-1, 0, 1)]
        + [{"shape": (2, 3, 2, 3, 2)}],
        empty=[{"shape": (0,)}, {"shape": (0, 4)}, {"shape": (4, 0)}],
        strategies={"shape": st.lists(st.integers(1, 9), min_size=1, max_size=4).map(tuple)},
        edges={
            "extremes": lambda dtype: {"X": extremes(dtype), **required},
            "kinks": lambda dtype: {"X": kinks(dtype), **required},
        },
        bad=[not_real("X"), *bad],
        dtypes=WITH_BFLOAT16,
        error_scale=value_scale,
        scalars=scalars or {},
        inplace="X",
        peers={"NumpyOps": numpy_ops} if hasattr(Ops, name) else {},
        in_torch=in_torch,
    )
    point = reads[0]

    def link(args, results, dY):
        arrays = {"X": args["X"], "Y": results[0]}
        return {"dY": dY, **{n: arrays[n] for n in reads}, **{n: v for n, v in args.items() if n != "X"}}

    def reference(dY, **args):
        at = args[point]
        slopes = derivative(at, **{n: v for n, v in args.items() if n not in reads})
        return np.where(np.isnan(at), np.nan, times(dY, slopes) if has_flat_parts else dY * slopes)

    def edge(points, dY=1.5):
        def build(dtype):
            args = {"X": points(dtype), **required}
            return link(args, [forward.expected(args)[0].astype(dtype)], np.full_like(args["X"], dY))

        return build

    backward = backprop(
        forward,
        reference,
        link,
        edges={
            "extremes": edge(extremes),
            "kinks": edge(kinks),
            "nan_dY": edge(lambda dtype: np.full(9, 0.5, dtype), np.nan),
            **({"infinite_dY": edge(kinks, np.inf)} if has_flat_parts else {}),
        },
        bad=[
            not_real("dY"),
            not_real(point),
            *bad,
            Bad("fewer_rows", lambda args: {"dY": args["dY"][1:]}, ValueError, [r"\(6, 24\)", r"\(7, 24\)"]),
            Bad("same_size", lambda args: {"dY": args["dY"].T}, ValueError, [r"\(24, 7\)"]),
            Bad("broadcastable", lambda args: {point: args[point][:1]}, ValueError, [r"\(1, 24\)"]),
        ],
        error_scale=gradient_scale,
        nonfinite=point,
        inplace="dY",
    )
    return [forward, backward]


CASES = [
    *activation("relu", lambda X: np.maximum(X, 0), lambda Y: Y > 0, reads=("Y",), has_flat_parts=True),
    *activation("gelu", lambda X: times(X, normal_cdf(X)), d_gelu),
    *activation("swish", lambda X: times(X, logistic(X)), d_swish, reads=("X", "Y")),
    *activation("mish", mish, d_mish, [{"threshold": 1.5}, {"threshold": 1000.0}], {"threshold": 2}),
    *activation("dish", dish, d_dish),
    *activation(
        "clipped_linear",
        clipped_linear,
        d_clipped_linear,
        [
            {"slope": 0.3, "offset": 0.1, "min_val": -0.7, "max_val": 1.1},
            {"slope": -0.5, "offset": 0.25, "min_val": -1.0, "max_val": 2.0},
            {"slope": 0.0, "offset": 0.5},
            {"min_val": -np.inf, "max_val": np.inf},
        ],
        {"slope": 2, "offset": 1, "min_val": -3, "max_val": 4},
        has_flat_parts=True,
    ),
    *activation(
        "relu_k",
        lambda X, n=6.0: clipped_linear(X, max_val=n),
        lambda X, n=6.0: d_clipped_linear(X, max_val=n),
        [{"n": 1.5}],
        {"n": 6},
        has_flat_parts=True,
    ),
    *activation("hard_sigmoid", *clipped(slope=0.2, offset=0.5), has_flat_parts=True),
    *activation("hard_tanh", *clipped(min_val=-1.0), has_flat_parts=True),
    *activation("hard_swish", *hard_swish(2.5), has_flat_parts=True),
    *activation("hard_swish_mobilenet", *hard_swish(3.0), has_flat_parts=True),
]
