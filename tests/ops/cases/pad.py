"""A list of arrays, stacked and filled with zeros to one length."""

import numpy as np
from hypothesis import strategies as st

from ..case import FLOATS, Bad, Case
from .common import WIDTHS, length_lists, widths


def make(rng, lengths, row, round_to=1):
    return {"seqs": [rng.normal(size=(length, *row)) for length in lengths], "round_to": round_to}


def pad(seqs, round_to):
    steps = -(-max(map(len, seqs)) // round_to) * round_to
    return np.stack([np.pad(seq, [(0, steps - len(seq))] + [(0, 0)] * (seq.ndim - 1)) for seq in seqs])


def size(lengths, *row, round_to=1):
    return {"lengths": lengths, "row": row, "round_to": round_to}


def last_seq(change):
    return lambda args: {"seqs": [*args["seqs"][:-1], change(args["seqs"][-1])]}


CASES = [
    Case(
        "pad",
        make,
        pad,
        sizes=[size([3, 1, 6, 2], 24), size([0, 5, 0, 2], 3, round_to=4), size([4, 2]), size([2, 3], 2, 5)],
        sweep=[
            *(size([3, 1, 4], width) for width in WIDTHS),
            *(size([8, 3], 4, round_to=multiple) for multiple in (2, 7, 8, 9)),
            size([1, 0, 2] * 100, 4),
            size([1100, 1], 8),
            size([5], 3),
            size([5], 3, round_to=4),
        ],
        empty=[size([0], 4), size([0, 0], 4, round_to=8), size([2, 3], 0)],
        strategies={"lengths": length_lists(0), "row": st.tuples(widths), "round_to": st.integers(1, 9)},
        bad=[
            Bad("no_seqs", lambda args: {"seqs": []}, ValueError, ["empty"]),
            Bad("round_to=0", lambda args: {"round_to": 0}, ValueError, ["0"]),
            Bad("ranks_differ", last_seq(lambda seq: seq[..., None]), ValueError, ["ndim"]),
            Bad("dtypes_differ", last_seq(lambda seq: seq.astype("float64")), ValueError, ["dtype"]),
            Bad("widths_differ", last_seq(lambda seq: seq[:, 1:]), ValueError, ["dimension"]),
        ],
        dtypes=(*FLOATS, "int8", "int16", "int32", "int64", "uint64"),
        scalars={"round_to": 4},
    )
]
