"""A leaky relu with learned slopes."""

import numpy as np
from hypothesis import strategies as st

from ..case import WITH_BFLOAT16, Case, backprop, cast
from .activations import extremes, kinks, times
from .common import bad_scalar, other_shape, wrong_dtype


def make(rng, shape, shared=False, axis=-1):
    return {
        "X": rng.normal(scale=3, size=shape),
        "W": rng.normal(size=1 if shared else shape[axis]),
        "axis": axis,
    }


def along(W, X, axis):
    return W.reshape(-1, *[1] * (X.ndim - 1 - axis % X.ndim))


def prelu(X, W, axis=-1):
    return np.where(np.isnan(X) | (X > 0), X, times(X, along(W, X, axis)))


def per_slope(terms, W, axis):
    if W.size == 1:
        return terms.sum(keepdims=True).ravel()
    return np.moveaxis(terms, axis, -1).sum(tuple(range(terms.ndim - 1)))


def backprop_prelu(dY, X, W, axis=-1):
    dX = np.where(np.isnan(X), np.nan, dY * np.where(X > 0, 1, along(W, X, axis)))
    return dX, per_slope(np.where(X > 0, 0, dY * X), W, axis)


def gradient_scale(case, args):
    wide = cast(args, "float64")
    terms = np.abs(wide["dY"] * np.minimum(wide["X"], 0))
    return np.abs(case.expected(args)[0]), per_slope(terms, wide["W"], args.get("axis", -1))


def in_torch(torch, X, W, axis=-1):
    """PyTorch's channels are the second axis."""
    return torch.prelu(X[None].movedim(axis % X.ndim + 1, 1), W).movedim(1, axis % X.ndim + 1)[0]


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
    + [{"shape": shape, "shared": shared} for shape in ((3, 5, 281), (9, 40)) for shared in (False, True)]
    + [{"shape": shape, "axis": 1} for shape in ((3, 8, 3), (3, 5, 4, 10))],
    # The tallest make each thread of the backward pass take several strides, on a large card too.
    sweep=[
        {"shape": shape, "shared": shared}
        for shape in ((1, 1), (5,), (1, 8), (2, 255), (3, 256), (3, 257), (2, 4104), (12001, 96))
        for shared in (False, True)
    ]
    # Around the run at which a block keeps to one slope, and runs that several blocks share.
    + [{"shape": (3, 5, run), "axis": -2} for run in (1, 2, 31, 32, 33, 1001, 6000)]
    + [
        {"shape": (4, 3, 8), "axis": 0},
        {"shape": (700, 8, 3), "axis": 1},
        # Each slope has enough partial sums for a large block.
        {"shape": (2100, 2, 3), "axis": 1},
        {"shape": (2, 3, 40), "axis": 1, "shared": True},
    ],
    empty=[
        {"shape": (0, 4)},
        {"shape": (4, 0)},
        {"shape": (0, 4), "shared": True},
        {"shape": (2, 4, 0), "axis": 1},
    ],
    strategies={
        "shape": st.lists(st.integers(1, 9), min_size=1, max_size=3).map(tuple),
        "shared": st.booleans(),
        "axis": st.sampled_from([-1, 0]),
    },
    edges=edges("X", "W"),
    bad=[wrong_dtype("X"), wrong_dtype("W"), other_shape("W"), bad_scalar("axis", 2), bad_scalar("axis", 0)],
    dtypes=WITH_BFLOAT16,
    error_scale=lambda case, args: np.abs(case.expected(args)[0]),
    inplace="X",
    peers={},
    in_torch=in_torch,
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
