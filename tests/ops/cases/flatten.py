"""A list of arrays joined end to end."""

import numpy as np
from hypothesis import strategies as st

from ..case import FLOATS, Bad, Case
from .common import WIDTHS, length_lists, widths


def make(rng, lengths, row, pad=0):
    return {"X": [rng.normal(size=(length, *row)) for length in lengths], "pad": pad}


def flatten(X, pad):
    if not any(x.size for x in X):
        return X[0]
    gap = np.zeros((pad, *X[0].shape[1:]), X[0].dtype)
    return np.concatenate([gap, *(part for x in X if x.size for part in (x, gap))])


def size(lengths, *row, pad=0):
    return {"lengths": lengths, "row": row, "pad": pad}


CASES = [
    Case(
        "flatten",
        make,
        flatten,
        sizes=[
            size([3, 1, 6, 2], 24, pad=1),
            size([0, 5, 0, 2], 3, pad=2),
            size([4, 2, 1, 1, 3]),
            size([2, 3, 1, 1, 2], 2, 5),
            size([4, 0, 2], 3),
        ],
        sweep=[
            *(size([3, 1, 4, 1, 2], width) for width in WIDTHS),
            # Around the lengths of list that fill a launch, with strides and without.
            *(size(([1, 2] * n)[:n], 4) for n in (124, 125, 249, 250)),
            size([1, 0, 2] * 100, 4, pad=1),
            size([1100, 1, 300, 2, 700], 8),
            size([1100, 1, 300, 2, 700]),
        ],
        empty=[size([0], 4), size([0, 0], 4, pad=2)],
        strategies={"lengths": length_lists(0), "row": st.tuples(widths), "pad": st.integers(0, 3)},
        bad=[
            Bad("negative_pad", lambda args: {"pad": -1}, ValueError, ["pad", "-1"]),
            Bad("widths_differ", lambda args: {"X": [args["X"][0], args["X"][1][:, 1:]]}, ValueError, ["X"]),
        ],
        dtypes=(*FLOATS, "int32", "uint64"),
        scalars={"pad": 2},
    )
]
