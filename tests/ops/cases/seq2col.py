"""Each row beside its nW neighbours on either side, with zeros past the ends of its sequence."""

import numpy as np
from hypothesis import strategies as st

from ..case import Bad, Case, backprop, sum_of_magnitudes
from .common import BAD_LENGTHS, BAD_SUMS, WIDTHS, length_lists, spans, widths, wrong_dtype, wrong_rank


def make(rng, lengths, width, nW, ragged=True):
    seq = rng.normal(size=(sum(lengths), width))
    return {"seq": seq, "nW": nW, "lengths": np.array(lengths, "int32") if ragged else None}


def neighbours(rows, nW, lengths):
    """Every (row, slot in its window, row that fills the slot)."""
    for start, end in spans([rows] if lengths is None else lengths):
        for row in range(start, end):
            for source in range(max(start, row - nW), min(end, row + nW + 1)):
                yield row, source - row + nW, source


def seq2col(seq, nW, lengths):
    rows, width = seq.shape
    windows = np.zeros((rows, 2 * nW + 1, width))
    for row, slot, source in neighbours(rows, nW, lengths):
        windows[row, slot] = seq[source]
    return windows.reshape(rows, (2 * nW + 1) * width)


def backprop_seq2col(dY, nW, lengths):
    rows, width = len(dY), dY.shape[1] // (2 * nW + 1)
    windows = dY.reshape(rows, 2 * nW + 1, width)
    d_seq = np.zeros((rows, width))
    for row, slot, source in neighbours(rows, nW, lengths):
        d_seq[source] += windows[row, slot]
    return d_seq


def size(lengths, width, nW=1, ragged=True):
    return {"lengths": lengths, "width": width, "nW": nW, "ragged": ragged}


BAD_WINDOWS = [*BAD_LENGTHS, *BAD_SUMS, Bad("negative_nW", lambda args: {"nW": -1}, ValueError, ["nW", "-1"])]

forward = Case(
    "seq2col",
    make,
    seq2col,
    sizes=[size([3, 1, 6, 2], 24), size([9], 8, ragged=False), size([0, 4, 0, 0, 1, 7, 0], 5, nW=2)],
    sweep=[
        *(size([3, 1, 4], width) for width in WIDTHS),
        *(size([2, 9, 1], 8, nW, ragged) for nW in (0, 2, 3, 4, 5, 20) for ragged in (True, False)),
        size([1, 0, 2] * 350, 8),
        size([1100], 8, ragged=False),
        size([0, 9, 0], 8),
        # Around the number of lengths past which the blocks that add them up take several each.
        *(size([0] * (16384 - 3 + extra) + [2, 1, 3], 8) for extra in (0, 1)),
        size([0, 1, 0, 0, 2] * 3500, 1),
    ],
    empty=[size([], 4), size([0, 0], 4), size([0], 4, ragged=False), size([2, 3], 0)],
    strategies={
        "lengths": length_lists(0),
        "width": widths,
        "nW": st.integers(1, 3),
        "ragged": st.booleans(),
    },
    bad=[wrong_dtype("seq"), wrong_rank("seq"), *BAD_WINDOWS],
    indices=["lengths"],
    scalars={"nW": 1},
    may_wait=True,
)
backward = backprop(
    forward,
    backprop_seq2col,
    lambda args, results, dY: {"dY": dY, "nW": args["nW"], "lengths": args["lengths"]},
    of=["seq"],
    bad=[
        wrong_dtype("dY"),
        wrong_rank("dY"),
        *BAD_WINDOWS,
        Bad("width_is_no_multiple", lambda args: {"dY": args["dY"][:, 1:]}, ValueError, ["dY", "71"]),
    ],
    error_scale=sum_of_magnitudes,
)

CASES = [forward, backward]
