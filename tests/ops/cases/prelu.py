"""A leaky relu with learned slopes."""

import numpy as np
from hypothesis import strategies as st

from ..case import WITH_BFLOAT16, Case, backprop, cast
from .activations import extremes, kinks, times
from .common import other_shape, wrong_dtype


def make(rng, shape, shared=False):
    return {"X": rng.normal(scale=3, size=shape), "W": rng.normal(size=1 if shared else shape[-1])}


def prelu(X, W):
    return np.where(np.isnan(X) | (X > 0), X, times(X, W))


def per_slope(terms, W):
    return terms.sum(keepdims=True).ravel() if W.size == 1 else terms.sum(tuple(range(terms.ndim - 1)))


def backprop_prelu(dY, X, W):
    return np.where(np.isnan(X), np.nan, dY * np.where(X > 0, 1, W)), per_slope(np.where(X > 0, 0, dY * X), W)


def gradient_scale(case, args):
    wide = cast(args, "float64")
    return np.abs(case.expected(args)[0]), per_slope(np.abs(wide["dY"] * np.minimum(wide["X"], 0)), wide["W"])


def edge(points, slope, names):
    def build(dtype):
        X = points(dtype)
        args = {"X": X, "W": np.full_like(X, slope), "dY": np.full_like(X, 0.75)}
        return {name: args[name] for name in names}

    return build


def edges(*names):
    return {
        "extremes": edge(extremes, 0.25, names),
        "flat_extremes": edge(extremes, 0, names),
        "kinks": edge(kinks, -2, names),
    }


forward = Case(
    "prelu",
    make,
    prelu,
    sizes=[{"shape": (7, 24)}]
    + [{"shape": shape, "shared": shared} for shape in ((3, 5, 281), (9, 40)) for shared in (False, True)],
    # The tallest make each thread of the backward pass take several strides, on a large card too.
    sweep=[
        {"shape": shape, "shared": shared}
        for shape in ((1, 1), (5,), (1, 8), (2, 255), (3, 256), (3, 257), (2, 4104), (12001, 96))
        for shared in (False, True)
    ],
    empty=[{"shape": (0, 4)}, {"shape": (4, 0)}, {"shape": (0, 4), "shared": True}],
    strategies={
        "shape": st.lists(st.integers(1, 9), min_size=1, max_size=3).map(tuple),
        "shared": st.booleans(),
    },
    edges=edges("X", "W"),
    bad=[wrong_dtype("X"), wrong_dtype("W"), other_shape("W")],
    dtypes=WITH_BFLOAT16,
    error_scale=lambda case, args: np.abs(case.expected(args)[0]),
    inplace="X",
    peers={},
    # PyTorch's channels are the second axis.
    in_torch=lambda torch, X, W: torch.prelu(X.reshape(-1, X.shape[-1]), W).reshape(X.shape),
)

CASES = [
    forward,
    backprop(
        forward,
        backprop_prelu,
        lambda args, results, dY: {"dY": dY, **args},
        of=("X", "W"),
        edges=edges("dY", "X", "W"),
        bad=[*forward.bad, other_shape("dY")],
        error_scale=gradient_scale,
        nonfinite="X",
        inplace="dY",
    ),
]
