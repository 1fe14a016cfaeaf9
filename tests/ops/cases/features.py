"""Hashed n-grams and position encodings."""

import numpy as np
from hypothesis import strategies as st
from thinc.api import NumpyOps

from ..case import Bad, Case
from .common import float_indices, widths


def make_keys(rng, count, n, below=2**64):
    return {"n": n, "keys": rng.integers(below, size=count, dtype="uint64")}


ngrams = Case(
    "ngrams",
    make_keys,
    # The hash is defined as whatever NumpyOps gives, since trained tables are indexed by it.
    lambda n, keys: NumpyOps().ngrams(n, keys.astype("uint64")) if len(keys) else keys,
    # The typical keys fit every integer dtype.
    sizes=[{"count": 37, "n": 2, "below": 128}, {"count": 300, "n": 3}, {"count": 4, "n": 4}],
    sweep=[{"count": count, "n": 1} for count in (1, 255, 256, 257)],
    empty=[{"count": 0, "n": 2}, {"count": 2, "n": 5}, {"count": 5, "n": 0}, {"count": 5, "n": -1}],
    strategies={"count": widths, "n": st.integers(1, 6)},
    bad=[
        float_indices("keys"),
        Bad("nested", lambda args: {"keys": args["keys"][None]}, ValueError, ["keys"]),
    ],
    dtypes=["uint64"],
    indices=["keys"],
    scalars={"n": 3},
    peers={},
)


def position_encode(N, D, period):
    Y, exponent = np.empty((N, D)), 0.0
    for column in range(0, D, 2):
        # A last column without a partner keeps the exponent of the pair before it.
        exponent = 2 * column / D if column + 1 < D else exponent
        angles = np.arange(N) / period**exponent
        Y[:, column : column + 2] = np.stack([np.sin(angles), np.cos(angles)], axis=1)[:, : D - column]
    return Y


positions = Case(
    "position_encode",
    lambda rng, N, D, period=10000: {"N": N, "D": D, "period": period},
    position_encode,
    sizes=[{"N": 9, "D": 7}, {"N": 20, "D": 24, "period": 50}],
    sweep=[*({"N": 8, "D": D} for D in (1, 2, 3, 33, 300)), {"N": 5000, "D": 4}],
    empty=[{"N": 0, "D": 4}, {"N": 4, "D": 0}],
    strategies={"N": widths, "D": widths},
    bad=[
        Bad("negative_N", lambda args: {"N": -1}, ValueError, ["N", "-1"]),
        Bad("period=0", lambda args: {"period": 0}, ValueError, ["period"]),
    ],
    dtypes=["float32"],
    result_dtype=lambda args: np.dtype("float32"),
    error_scale=lambda case, args: 1.0,
    scalars={"N": 5, "D": 6, "period": 100},
)

CASES = [ngrams, positions]
