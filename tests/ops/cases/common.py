"""Sizes, strategies and bad input that several families share."""

import numpy as np
from hypothesis import strategies as st

from ..case import Bad, with_entry

# Around each vector width (2, 4 and 8 elements), a warp, and 64 and 256 vectors of each width.
WIDTHS = (1, 2, 3, 4, 5, 7, 8, 9, 16, 31, 32, 33, 63, 64, 65, 96, 128, 130, 255, 256, 257, 260, 300)
WIDTHS += (512, 514, 520, 1023, 1024, 1028, 2048, 2056)

# For ops/support/slices.py. A row goes to one thread, a warp (512) or a block, and is held in registers up to
# 4096 values, or 8192 with vector loads. Every plan is one more kernel to compile, so these are few.
SLICE_WIDTHS = (1, 512, 520, 4095, 4097, 8192, 8200)
# The longest of two slices side by side that one team streams, and the shortest that several share.
STREAMED_SIZES = (8192, 8193)
slice_widths = st.sampled_from([1, 24, 512, 520])

widths = st.integers(1, 70)


def length_lists(shortest):
    return st.lists(st.integers(shortest, 40), min_size=1, max_size=8)


def huge(dtype):
    """A size of value whose square overflows, in all but float64."""
    return 1e4 if dtype == "float16" else 1e20


def spans(lengths):
    ends = np.cumsum(lengths, dtype="int64")
    return [(int(end) - int(length), int(end)) for length, end in zip(lengths, ends, strict=True)]


def wrong_dtype(name):
    return Bad(f"integer_{name}", lambda args: {name: args[name].astype("int32")}, TypeError, [name, "int32"])


def not_real(name):
    return Bad(f"complex_{name}", lambda args: {name: args[name] * 1j}, TypeError, [name, "complex"])


def not_numbers(name):
    return Bad(f"boolean_{name}", lambda args: {name: args[name] > 0}, TypeError, [name, "bool"])


def bad_scalar(name, value):
    return Bad(f"{name}={value}", lambda args: {name: value}, ValueError, [name, str(value)])


def other_shape(name):
    return Bad(f"narrow_{name}", lambda args: {name: args[name][..., 1:]}, ValueError, [name])


def wrong_rank(name):
    return Bad(f"flat_{name}", lambda args: {name: args[name].ravel()}, ValueError, [name])


def float_indices(name):
    return Bad(f"float_{name}", lambda args: {name: args[name] + 0.5}, TypeError, [name, "float"])


def out_of_range(name, values):
    """Each value in the last entry, where a kernel that checks as it goes has already written."""

    def bad(value):
        dtype = "uint64" if value >= 2**63 else "int32" if abs(value) < 2**31 else "int64"
        return Bad(
            f"{name}={value}",
            lambda args: {name: with_entry(args[name], -1, value, dtype)},
            IndexError,
            [name, str(value)],
        )

    # The wide values are valid once narrowed to 32 bits, or taken as signed.
    return [bad(value) for value in (*values, 2**32, -(2**32), 2**64 - 1)]


def _shift(args, first, second, dtype="int32"):
    lengths = args["lengths"].tolist()
    return {"lengths": np.array([lengths[0] + first, lengths[1] + second, *lengths[2:]], dtype)}


def first_length(value):
    """Set the first length and keep the sum."""
    return lambda args: _shift(args, value - int(args["lengths"][0]), int(args["lengths"][0]) - value)


BAD_LENGTHS = (
    Bad("negative_length", first_length(-2), ValueError, ["length", "-2"]),
    Bad("nested_lengths", lambda args: {"lengths": args["lengths"][None]}, ValueError, ["lengths"]),
    float_indices("lengths"),
)
BAD_SUMS = (
    Bad("lengths_short", lambda args: _shift(args, -1, 0), IndexError, ["lengths"]),
    Bad("lengths_long", lambda args: _shift(args, 0, 10**6), IndexError, ["lengths"]),
    Bad("length_wraps_int32", lambda args: _shift(args, 2**32, 0, "int64"), IndexError, ["lengths"]),
    Bad("sum_wraps_uint64", lambda args: _shift(args, 2**63, 2**63, "uint64"), IndexError, ["lengths"]),
)
