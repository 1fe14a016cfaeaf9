"""Softmax along an axis, and down the rows of each sequence."""

import numpy as np
from hypothesis import strategies as st

from ..case import WITH_BFLOAT16, Case, backprop, cast
from .common import (
    BAD_LENGTHS,
    BAD_SUMS,
    SLICE_WIDTHS,
    STREAMED_SIZES,
    bad_scalar,
    huge,
    length_lists,
    not_real,
    other_shape,
    slice_widths,
    spans,
)


def exponents(x, axis=-1, temperature=1.0):
    top = x.max(axis, keepdims=True, initial=-np.inf)
    return np.where(x == np.inf, 0, x - top) / temperature


def total(x, axis):
    """NumPy adds down a leading axis one row at a time, which loses digits over a long one."""
    return x.sum(axis, keepdims=True, dtype=np.longdouble).astype(np.float64)


def softmax(x, axis=-1, temperature=1.0):
    weights = np.exp(exponents(x, axis, temperature))
    return weights / total(weights, axis)


def softmax_scale(x, **options):
    """An exponent's rounding error grows with its size. Weights below float32's range may be flushed."""
    return softmax(x, **options) * (1 + np.minimum(-exponents(x, **options), 1000)) + 1e-30


def backprop_softmax(Y, dY, axis=-1, temperature=1.0):
    return Y * (dY - total(Y * dY, axis)) / temperature


def gradient_scale(Y, dY, axis=-1, temperature=1.0):
    return np.abs(Y) * (np.abs(dY) + np.abs(Y * dY).sum(axis, keepdims=True)) / temperature


def scale_by(function):
    return lambda case, args: function(**cast(args, "float64"))


def per_sequence(function, lengths, *arrays):
    result = np.empty_like(arrays[0])
    for start, end in spans(lengths):
        result[start:end] = function(*(array[start:end] for array in arrays), axis=0)
    return result


def forward_by_sequence(function):
    return lambda Xs, lengths: per_sequence(function, lengths, np.clip(Xs, -20, 20))


def backward_by_sequence(function):
    return lambda dY, Y, lengths: per_sequence(function, lengths, Y, dY)


def limits(dtype):
    x = np.random.default_rng(0).normal(size=(6, 24))
    x[0] *= huge(dtype)
    x[1] += 1e4
    x[2, ::2] = x[3, 1:] = -np.inf
    x[4, 5] = x[5, :3] = np.inf
    return {"x": x.astype(dtype)}


def make_sequences(rng, lengths, width):
    return {"Xs": rng.normal(scale=3, size=(sum(lengths), width)), "lengths": np.array(lengths, "int32")}


along_axis = Case(
    "softmax",
    lambda rng, shape, **options: {"x": rng.normal(scale=3, size=shape), **options},
    softmax,
    sizes=[
        {"shape": (7, 24)},
        {"shape": (3, 2, 520), "temperature": 0.5},
        {"shape": (24,)},
        {"shape": (5, 3), "axis": 0},
        {"shape": (2, 37, 3), "axis": -2, "temperature": 3.0},
    ],
    sweep=[{"shape": (3, width)} for width in SLICE_WIDTHS]
    + [{"shape": (size, 2), "axis": 0} for size in STREAMED_SIZES],
    empty=[{"shape": (0, 4)}, {"shape": (4, 0)}],
    strategies={"shape": st.tuples(st.integers(1, 9), slice_widths)},
    edges={"limits": limits},
    bad=[not_real("x"), bad_scalar("axis", 2), bad_scalar("temperature", 0)],
    dtypes=WITH_BFLOAT16,
    error_scale=scale_by(softmax_scale),
    scalars={"temperature": 2},
    in_torch=lambda torch, x, axis=-1, temperature=1.0: torch.softmax(x / temperature, axis),
)

down_sequences = Case(
    "softmax_sequences",
    make_sequences,
    forward_by_sequence(softmax),
    sizes=[{"lengths": [3, 1, 5], "width": 24}, {"lengths": [0, 70, 0, 1, 33], "width": 1}],
    sweep=[{"lengths": [2, size, 1], "width": 1} for size in STREAMED_SIZES],
    empty=[{"lengths": [], "width": 4}, {"lengths": [0, 0], "width": 4}, {"lengths": [2], "width": 0}],
    strategies={"lengths": length_lists(0), "width": st.integers(1, 5)},
    edges={
        "clipped": lambda dtype: {
            "Xs": np.array([[19, -19], [20, -25], [50, -20], [np.inf, -np.inf]], dtype),
            "lengths": np.array([4]),
        }
    },
    bad=[not_real("Xs"), *BAD_LENGTHS, *BAD_SUMS],
    dtypes=WITH_BFLOAT16,
    error_scale=scale_by(forward_by_sequence(softmax_scale)),
    indices=["lengths"],
    may_wait=True,
    in_torch=lambda torch, Xs, lengths: torch.cat([X.softmax(0) for X in Xs.split(lengths.tolist())]),
)

CASES = [
    along_axis,
    backprop(
        along_axis,
        backprop_softmax,
        lambda args, results, dY: {"Y": results[0], "dY": dY, **{n: v for n, v in args.items() if n != "x"}},
        of=("x",),
        bad=[not_real("Y"), other_shape("dY"), *along_axis.bad[1:]],
        error_scale=scale_by(gradient_scale),
        nonfinite="dY",
    ),
    down_sequences,
    backprop(
        down_sequences,
        backward_by_sequence(backprop_softmax),
        lambda args, results, dY: {"dY": dY, "Y": results[0], "lengths": args["lengths"]},
        of=("Xs",),
        bad=[not_real("Y"), other_shape("dY"), *BAD_LENGTHS, *BAD_SUMS],
        error_scale=scale_by(backward_by_sequence(gradient_scale)),
    ),
]
