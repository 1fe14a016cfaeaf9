"""The largest of P pieces, and which it was."""

import numpy as np
from hypothesis import strategies as st

from ..case import Bad, Case, backprop
from .common import WIDTHS, float_indices, out_of_range, widths, wrong_dtype, wrong_rank


def make(rng, rows, width, pieces):
    return {"X": rng.normal(size=(rows, width, pieces))}


def maxout(X):
    # NumPy's argmax takes the first of equals, and the first NaN.
    return X.max(axis=-1), X.argmax(axis=-1).astype("int32")


def backprop_maxout(dY, which, P):
    return np.where(which[..., None] == np.arange(P), dY[..., None], 0.0)


def ties(dtype):
    low, nan = -np.inf, np.nan
    pieces = [[1, 1, 1], [0, 2, 2], [low, low, low], [low, -6e4, low], [1, nan, nan], [nan, np.inf, 0]]
    return {"X": np.array([pieces] * 4, dtype)}


def ties_far_apart(dtype):
    X = np.zeros((1, 5, 300), dtype)
    X[0, 0, [37, 64, 290]] = 1
    X[0, 1, [5, 63, 96, 299]] = np.inf, np.nan, np.nan, np.nan
    X[0, 2:4] = -np.inf
    X[0, 3, -1] = -6e4
    return {"X": X}


def size(rows, width, pieces):
    return {"rows": rows, "width": width, "pieces": pieces}


forward = Case(
    "maxout",
    make,
    maxout,
    sizes=[size(7, 24, 3), size(9, 131, 2), size(9, 131, 9)],
    sweep=[size(3, width, 3) for width in WIDTHS] + [size(3, 8, pieces) for pieces in (1, 8, 9, 300)],
    empty=[size(0, 4, 3), size(4, 0, 3)],
    strategies={"rows": st.integers(1, 9), "width": widths, "pieces": st.sampled_from([2, 3, 9, 17])},
    edges={"ties": ties, "ties_far_apart": ties_far_apart},
    bad=[
        wrong_dtype("X"),
        wrong_rank("X"),
        Bad("no_pieces", lambda args: {"X": args["X"][..., :0]}, ValueError),
    ],
)
backward = backprop(
    forward,
    backprop_maxout,
    lambda args, results, dY: {"dY": dY, "which": results[1], "P": args["X"].shape[-1]},
    bad=[
        wrong_dtype("dY"),
        float_indices("which"),
        *out_of_range("which", [3, -1]),
        Bad("fewer_which", lambda args: {"which": args["which"][1:]}, ValueError, [r"\(6, 24\)"]),
        Bad("negative_P", lambda args: {"P": -1}, ValueError, ["P", "-1"]),
    ],
    indices=["which"],
    scalars={"P": 3},
    may_wait=True,
)

CASES = [forward, backward]
