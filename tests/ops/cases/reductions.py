"""Sum, mean and max over the rows of each sequence."""

import numpy as np

from ..case import Bad, Case, backprop, sum_of_magnitudes, with_entry
from .common import (
    BAD_LENGTHS,
    BAD_SUMS,
    WIDTHS,
    first_length,
    float_indices,
    length_lists,
    out_of_range,
    spans,
    widths,
    wrong_dtype,
    wrong_rank,
)


def make(rng, lengths, width, mean=0.0):
    return {"X": rng.normal(mean, size=(sum(lengths), width)), "lengths": np.array(lengths, "int32")}


def per_sequence(function, X, lengths, dtype="float64"):
    # NumPy sums pairwise only along a contiguous axis.
    results = [function(np.ascontiguousarray(X[start:end].T)) for start, end in spans(lengths)]
    return np.array(results, dtype).reshape(len(lengths), X.shape[1])


def reduce_sum(X, lengths):
    return per_sequence(lambda columns: columns.sum(axis=1), X, lengths)


def reduce_mean(X, lengths):
    return per_sequence(lambda columns: (columns / columns.shape[1]).sum(axis=1), X, lengths)


def reduce_max(X, lengths):
    maxes = per_sequence(lambda columns: columns.max(axis=1), X, lengths)
    return maxes, per_sequence(lambda columns: columns.argmax(axis=1), X, lengths, "int32")


def backprop_reduce_sum(d_sums, lengths):
    return np.repeat(d_sums, lengths.astype("int64"), axis=0)


def backprop_reduce_mean(d_means, lengths):
    return backprop_reduce_sum(d_means / lengths[:, None], lengths)


def backprop_reduce_max(d_maxes, which, lengths):
    dX = np.zeros((int(lengths.sum()), d_maxes.shape[1]))
    for (start, end), rows, gradient in zip(spans(lengths), which, d_maxes, strict=True):
        dX[start:end][rows, np.arange(len(rows))] = gradient
    return dX


def one_sequence(column):
    return lambda dtype: {
        "X": np.repeat(np.array(column, dtype)[:, None], 8, axis=1),
        "lengths": np.array([len(column)], "int32"),
    }


def near_the_largest(dtype):
    return one_sequence([np.finfo(dtype).max / 2] * 6)(dtype)


def size(lengths, width, **rest):
    return {"lengths": lengths, "width": width, **rest}


def shared(shortest):
    """What the three forward cases have in common. Max takes no empty sequence."""
    return dict(
        sizes=[
            size([3, 1, 6, 2], 24),
            size([shortest, 40, shortest, shortest, 1], 5),
            size([300, 3, 200], 8),
        ],
        sweep=[
            *(size([3, 1, 9], width) for width in WIDTHS),
            # Around the lengths at which a sequence is shared among more threads, and then among blocks.
            *(size([n + d], 8) for n in (4, 32, 128, 256, 8192) for d in (-1, 0, 1)),
            # Around the number of lengths that one block adds up.
            *(size([1, shortest, 2] * 170 + [1] * extra, 8) for extra in (1, 2, 3)),
            size([128, 129, 127, shortest, 256, 1, 130], 5),
            size([1] * 40 + [3000] + [shortest] * 40, 8),
            size([700, shortest, 1300], 130),
        ],
        empty=[size([], 4), size([2, 3], 0), *([size([0, 0], 4)] if shortest == 0 else [])],
        strategies={"lengths": length_lists(shortest), "width": widths},
        indices=["lengths"],
        may_wait=True,
    )


def bad_gradient(name):
    fewer = Bad("fewer_rows", lambda args: {name: args[name][1:]}, ValueError, [name])
    return [wrong_dtype(name), wrong_rank(name), fewer, *BAD_LENGTHS]


BAD_INPUT = [wrong_dtype("X"), wrong_rank("X"), *BAD_LENGTHS, *BAD_SUMS]
ZERO_LENGTH = Bad("zero_length", first_length(0), ValueError, ["length", "0"])

sums = Case(
    "reduce_sum",
    make,
    reduce_sum,
    **shared(0),
    edges={"partial_sums_past_float16": one_sequence([6e4] * 40 + [-6e4] * 39)},
    bad=BAD_INPUT,
    error_scale=sum_of_magnitudes,
)
means = Case(
    "reduce_mean",
    make,
    reduce_mean,
    **shared(0),
    edges={
        "near_the_largest": near_the_largest,
        "200000_rows": lambda dtype: means.args(dtype, size([200_000], 2, mean=10.0)),
    },
    bad=BAD_INPUT,
    error_scale=sum_of_magnitudes,
)
maxes = Case(
    "reduce_max",
    make,
    reduce_max,
    **shared(1),
    edges={
        "ties_far_apart": one_sequence([0] * 37 + [1, 0, 1] * 1500),
        "nans_far_apart": one_sequence([np.inf] * 37 + [np.nan, 0, 1] * 1500),
        "all_minus_infinity": one_sequence([-np.inf] * 2100),
        "all_negative": one_sequence([-6e4, -5e4, -6e4]),
    },
    bad=[*BAD_INPUT, ZERO_LENGTH],
)

CASES = [
    sums,
    means,
    maxes,
    backprop(
        sums,
        backprop_reduce_sum,
        lambda args, results, dY: {"d_sums": dY, "lengths": args["lengths"]},
        bad=bad_gradient("d_sums"),
        error_scale=None,
    ),
    backprop(
        means,
        backprop_reduce_mean,
        lambda args, results, dY: {"d_means": dY, "lengths": args["lengths"]},
        bad=bad_gradient("d_means"),
    ),
    backprop(
        maxes,
        backprop_reduce_max,
        lambda args, results, dY: {"d_maxes": dY, "which": results[1], "lengths": args["lengths"]},
        bad=[
            *bad_gradient("d_maxes"),
            ZERO_LENGTH,
            float_indices("which"),
            # The last sequence has two rows, so 2 is in range only for others.
            *out_of_range("which", [2, -1]),
            Bad("narrower_which", lambda args: {"which": args["which"][:, 1:]}, ValueError, ["which"]),
            Bad(
                "lengths_before_which",
                lambda args: {**first_length(0)(args), "which": with_entry(args["which"], 0, 99)},
                ValueError,
                ["length"],
            ),
        ],
        indices=["which", "lengths"],
    ),
]
