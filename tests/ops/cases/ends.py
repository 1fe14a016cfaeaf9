"""The first and last row of each sequence."""

import numpy as np

from ..case import Bad, Case, backprop, with_entry
from .common import BAD_LENGTHS, BAD_SUMS, WIDTHS, float_indices, length_lists, widths, wrong_rank
from .reductions import ZERO_LENGTH, make, size


def reduce_first(X, lengths):
    bounds = np.cumsum([0, *lengths.tolist()] if len(lengths) else [], dtype="int32")
    return X[bounds[:-1]], bounds


def reduce_last(X, lengths):
    lasts = np.cumsum(lengths, dtype="int64") - 1
    return X[lasts], lasts


def spread(dY, rows, count):
    dX = np.zeros((count, dY.shape[1]))
    dX[rows] = dY
    return dX


def forward(name, reference):
    return Case(
        name,
        make,
        reference,
        sizes=[size([3, 1, 6, 2], 24), size([1, 40, 1], 5)],
        sweep=[*(size([3, 1, 2], width) for width in WIDTHS), size([1, 2] * 300, 8)],
        empty=[size([], 4), size([2, 3], 0)],
        strategies={"lengths": length_lists(1), "width": widths},
        bad=[ZERO_LENGTH, *BAD_LENGTHS, *BAD_SUMS],
        indices=["lengths"],
        may_wait=True,
    )


def backward(case, reference, gradient, marks):
    return backprop(
        case,
        reference,
        lambda args, results, dY: {gradient: dY, marks: results[1]},
        bad=[
            wrong_rank(gradient),
            float_indices(marks),
            Bad("fewer_rows", lambda args: {gradient: args[gradient][1:]}, ValueError, [marks]),
            Bad("negative", lambda args: {marks: with_entry(args[marks], 0, -1)}, ValueError, [marks, "-1"]),
            Bad("past_the_end", lambda args: {marks: with_entry(args[marks], 1, 99)}, ValueError, [marks]),
            Bad(
                "repeated",
                lambda args: {marks: with_entry(args[marks], 2, args[marks][1])},
                ValueError,
                [marks],
            ),
            Bad(
                "last_wraps_int64",
                lambda args: {marks: with_entry(args[marks], -1, 2**64 - 1, "uint64")},
                ValueError,
                [marks, str(2**64 - 1)],
            ),
        ],
        indices=[marks],
    )


firsts, lasts = forward("reduce_first", reduce_first), forward("reduce_last", reduce_last)

CASES = [
    firsts,
    lasts,
    backward(
        firsts,
        lambda d_firsts, starts_ends: spread(
            d_firsts, starts_ends[:-1], max(starts_ends.tolist(), default=0)
        ),
        "d_firsts",
        "starts_ends",
    ),
    backward(
        lasts,
        lambda d_lasts, lasts: spread(d_lasts, lasts, max(lasts.tolist(), default=-1) + 1),
        "d_lasts",
        "lasts",
    ),
]
