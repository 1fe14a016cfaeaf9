"""Limiting the norm of each slice along an axis."""

import numpy as np
from hypothesis import strategies as st

from ..case import WITH_BFLOAT16, Case, backprop, cast
from .common import SLICE_WIDTHS, STREAMED_SIZES, bad_scalar, huge, other_shape, slice_widths, wrong_dtype

POWERS = (2.0, 1.0, np.inf, 3.0, 0.5)


def other_axes(X, axis):
    return tuple(i for i in range(X.ndim) if i != axis % X.ndim)


def norm_and_direction(X, p, axis):
    """n and X / n. Infinite entries share the direction, which is the limit."""
    axes = other_axes(X, axis)

    def norm(values):
        if p == np.inf:
            return np.abs(values).max(axes, keepdims=True, initial=0)
        return (np.abs(values) ** p).sum(axes, keepdims=True) ** (1 / p)

    n = norm(X)
    finite = np.where(np.isinf(n), np.sign(X) * np.isinf(X), X)
    return n, finite / norm(finite)


def norm_slope(direction, p, axis):
    if p != np.inf:
        return np.where(direction == 0, 0, np.sign(direction) * np.abs(direction) ** (p - 1))
    peaks = np.moveaxis(np.abs(direction) == 1, axis, 0)
    first = peaks & (peaks.reshape(len(peaks), -1).cumsum(1).reshape(peaks.shape) == 1)
    return np.sign(direction) * np.moveaxis(first, 0, axis)


def renorm(X, max_norm, p=2.0, axis=0):
    n, direction = norm_and_direction(X, p, axis)
    return np.where(n > max_norm, direction * max_norm, X)


def backprop_renorm(dY, X, max_norm, p=2.0, axis=0):
    n, direction = norm_and_direction(X, p, axis)
    along = (dY * direction).sum(other_axes(X, axis), keepdims=True)
    dX = np.where(n > max_norm, max_norm / n * (dY - along * norm_slope(direction, p, axis)), dY)
    return np.where(np.isnan(X), np.nan, dX)


def gradient_scale(dY, X, max_norm, p=2.0, axis=0):
    n, direction = norm_and_direction(X, p, axis)
    along = np.abs(dY * direction).sum(other_axes(X, axis), keepdims=True)
    return np.where(
        n > max_norm, max_norm / n * (np.abs(dY) + along * np.abs(norm_slope(direction, p, axis))), 0
    )


def make(rng, shape, **options):
    """Every other slice is below the limit."""
    X = rng.normal(scale=3, size=shape)
    np.moveaxis(X, options.get("axis", 0), 0)[1::2] /= 1000
    return {"X": X, "max_norm": 2.5, **options}


def edge(p, max_norm=2.25):
    def build(dtype):
        X = np.random.default_rng(0).normal(size=(8, 24))
        X[0] *= huge(dtype)
        X[1] = X[2, ::2] = X[3] = 0
        X[3, 5] = 2.25  # On the limit, where nothing changes. Its square root is exact.
        X[4, [3, 9, 20]] = -8, 8, 8  # A tie for the max norm.
        X[5, 2] = np.inf
        X[6, 7] = np.nan
        return {"X": X.astype(dtype), "max_norm": max_norm, "p": p}

    return build


def with_gradient(build):
    return lambda dtype: {"dY": np.random.default_rng(1).normal(size=(8, 24)).astype(dtype), **build(dtype)}


forward = Case(
    "renorm",
    make,
    renorm,
    sizes=[
        *({"shape": (7, 24), "p": p} for p in POWERS),
        {"shape": (5, 2, 12), "axis": -3},
        {"shape": (37, 4), "axis": -1},
        {"shape": (3, 4, 5), "axis": 1, "p": np.inf},
    ],
    sweep=[{"shape": (3, width)} for width in SLICE_WIDTHS]
    + [{"shape": (size, 2), "axis": 1} for size in STREAMED_SIZES]
    + [{"shape": (9,)}],
    empty=[{"shape": (0, 4)}, {"shape": (4, 0)}],
    strategies={"shape": st.tuples(st.integers(1, 9), slice_widths)},
    edges={**{f"p={p}": edge(p) for p in POWERS}, "max_norm=0": edge(2.0, 0.0)},
    bad=[wrong_dtype("X"), *map(bad_scalar, ("p", "p", "max_norm", "axis"), (0, -1, -1, -3))],
    dtypes=WITH_BFLOAT16,
    error_scale=lambda case, args: np.abs(case.expected(args)[0]),
    scalars={"max_norm": 3, "p": 1},
    inplace="X",
    peers={},
    in_torch=lambda torch, X, max_norm, p=2.0, axis=0: torch.renorm(X, p, axis, max_norm),
)

CASES = [
    forward,
    backprop(
        forward,
        backprop_renorm,
        lambda args, results, dY: {"dY": dY, **args},
        edges={label: with_gradient(build) for label, build in forward.edges.items()},
        bad=[*forward.bad, other_shape("dY")],
        error_scale=lambda case, args: gradient_scale(**cast(args, "float64")),
        nonfinite="X",
        inplace="dY",
    ),
]
