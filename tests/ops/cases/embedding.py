"""Hashing ids, and reading and updating the rows of a table."""

import numpy as np
from hypothesis import strategies as st

from ..case import Bad, Case, sum_of_magnitudes
from .common import WIDTHS, float_indices, not_real, out_of_range, widths, wrong_dtype, wrong_rank

WORD = 2**64


def avalanche(word):
    for multiplier in (0xFF51AFD7ED558CCD, 0xC4CEB9FE1A85EC53):
        word = (word ^ word >> 33) * multiplier % WORD
    return word ^ word >> 33


def murmur3_x64_128(key, seed):
    """Of the eight bytes of `key`, in Python's unbounded integers."""
    block = key * 0x87C37B91114253D5 % WORD
    block = (block << 31 | block >> 33) * 0x4CF5AD432745937F % WORD
    low, high = seed ^ block ^ 8, seed ^ 8
    low, high = avalanche((low + high) % WORD), avalanche((low + 2 * high) % WORD)
    return (low + high) % WORD, (low + 2 * high) % WORD


def hash_ids(ids, seed):
    words = [murmur3_x64_128(key % WORD, seed) for key in ids.tolist()]
    return np.array(words, "<u8").reshape(len(ids), 2).view("<u4")


def make_ids(rng, count, below=WORD, seed=7):
    return {"ids": rng.integers(below, size=count, dtype="uint64"), "seed": seed}


hashes = Case(
    "hash",
    make_ids,
    hash_ids,
    # The typical ids fit every integer dtype.
    sizes=[{"count": 37, "below": 128}, {"count": 300}, {"count": 5, "seed": 2**32 - 1}],
    sweep=[{"count": count} for count in WIDTHS],
    empty=[{"count": 0}],
    strategies={"count": st.integers(1, 300), "seed": st.integers(0, 2**32 - 1)},
    edges={
        "extremes": lambda dtype: {"ids": np.array([0, 2**32, 2**63, WORD - 1], "uint64"), "seed": 0},
        "negative": lambda dtype: {"ids": np.array([-1, -(2**31), 5], "int32"), "seed": 1},
    },
    bad=[
        float_indices("ids"),
        Bad("nested_ids", lambda args: {"ids": args["ids"][None]}, ValueError, ["ids"]),
    ],
    dtypes=["uint64"],
    indices=["ids"],
    scalars={"seed": 11},
)


def make_gather(rng, rows, width, count, keys):
    indices = rng.integers(max(rows, 1), size=(count, keys), dtype="int32")
    return {"table": rng.normal(size=(rows, width)), "indices": indices}


def gather_add(table, indices):
    return sum((table[column] for column in indices.T), np.zeros((len(indices), table.shape[1])))


def gather_size(rows, width, count, keys=4):
    return {"rows": rows, "width": width, "count": count, "keys": keys}


gather = Case(
    "gather_add",
    make_gather,
    gather_add,
    sizes=[gather_size(11, 24, 9), gather_size(3, 5, 40, keys=3)],
    sweep=[
        *(gather_size(11, width, 5) for width in WIDTHS),
        *(gather_size(50, 8, 5, keys) for keys in (1, 2, 5, 8, 33)),
        gather_size(70_000, 1, 1100),
    ],
    empty=[gather_size(5, 4, 0), gather_size(5, 0, 3), gather_size(5, 4, 3, keys=0), gather_size(0, 4, 0)],
    strategies={"rows": st.integers(1, 50), "width": widths, "count": widths, "keys": st.integers(1, 5)},
    bad=[
        wrong_dtype("table"),
        wrong_rank("table"),
        wrong_rank("indices"),
        float_indices("indices"),
        *out_of_range("indices", [11, -1]),
        Bad("empty_table", lambda args: {"table": args["table"][:0]}, IndexError, ["indices"]),
    ],
    error_scale=sum_of_magnitudes,
    indices=["indices"],
    may_wait=True,
)


def make_scatter(rng, rows, row, ids, wrap=False):
    indices = rng.integers(-rows if wrap else 0, max(rows, 1), size=ids, dtype="int32")
    return {"table": rng.normal(size=(rows, *row)), "indices": indices, "values": rng.normal(size=ids + row)}


def scatter_add(table, indices, values):
    table = table.copy()
    for position in np.ndindex(indices.shape):
        table[indices[position]] += values[position]
    return table


def scatter_size(rows, width, count, wrap=False):
    return {"rows": rows, "row": (width,), "ids": (count,), "wrap": wrap}


def both_names_of_a_row(dtype):
    args = scatter.args(dtype, scatter_size(11, 8, 6))
    return {**args, "indices": np.array([-1, 10, -11, 0, -1, 10], "int32")}


scatter = Case(
    "scatter_add",
    make_scatter,
    scatter_add,
    sizes=[
        scatter_size(11, 24, 30),
        scatter_size(300, 5, 70, wrap=True),
        scatter_size(2, 8, 2100),
        {"rows": 5, "row": (), "ids": (9,)},
        {"rows": 5, "row": (2, 4), "ids": (3, 4)},
    ],
    sweep=[
        *(scatter_size(5, width, 9) for width in WIDTHS),
        # Around the sizes to which a block pads its sort, and the most ids that take one launch.
        *(scatter_size(rows, 8, n + d) for rows in (1, 40) for n in (1, 4, 64, 4096) for d in (-1, 0, 1)),
        scatter_size(70_000, 1, 600, wrap=True),
    ],
    empty=[scatter_size(5, 4, 0), scatter_size(5, 0, 3), scatter_size(0, 4, 0)],
    strategies={
        "rows": st.integers(1, 300),
        "row": st.tuples(widths),
        "ids": st.tuples(st.integers(1, 300)),
        "wrap": st.booleans(),
    },
    edges={"both_names_of_a_row": both_names_of_a_row},
    bad=[
        not_real("table"),
        not_real("values"),
        float_indices("indices"),
        *out_of_range("indices", [11, -12]),
        Bad("fewer_values", lambda args: {"values": args["values"][1:]}, ValueError, ["values", "29"]),
        Bad("narrower_values", lambda args: {"values": args["values"][:, 1:]}, ValueError, ["values", "23"]),
    ],
    result_dtype=lambda args: args["table"].dtype,
    error_scale=sum_of_magnitudes,
    nonfinite="values",
    indices=["indices"],
    mutates=["table"],
    may_wait=True,
)

CASES = [hashes, gather, scatter]
