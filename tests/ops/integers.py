"""`trace`, `threshold` and `scatter_add` on integers, at values that no float holds."""

import numpy as np
from thinc.api import NumpyOps

from .checks import download, upload
from .layouts import embed


def full_range(dtype, shape):
    limits = np.iinfo(dtype)
    return np.random.default_rng(0).integers(limits.min, limits.max, shape, dtype, endpoint=True)


def placed(ops, array, layout):
    base, view = embed(array, layout)
    return view(upload(ops, base))


def check_trace(ops, dtype="int64", layout="contiguous", shape=(3, 5, 7)):
    X = full_range(dtype, shape)
    traces = ops.trace(placed(ops, X, layout))
    expected = np.trace(X, axis1=-2, axis2=-1)
    np.testing.assert_array_equal(download(traces), expected, strict=True)
    diagonals = expected[:, None, None] * np.eye(*shape[1:], dtype=expected.dtype)
    np.testing.assert_array_equal(download(ops.backprop_trace(traces, shape)), diagonals, strict=True)


def check_threshold(ops, dtype="int64", layout="contiguous"):
    X = full_range(dtype, (9, 31))
    limit, value = np.iinfo(dtype).max // 3 * 2, np.iinfo(dtype).max - 1
    X[0, :3] = limit - 1, limit, limit + 1
    for inplace in (False, True):
        x = placed(ops, X, layout)
        Y = ops.threshold(x, limit, value, inplace=inplace)
        assert (Y is x) == inplace
        np.testing.assert_array_equal(download(Y), np.where(limit >= X, value, X), strict=True)
        dY = placed(ops, X[::-1], layout)
        dX = ops.backprop_threshold(dY, placed(ops, X, layout), limit, value, inplace=inplace)
        assert (dX is dY) == inplace
        np.testing.assert_array_equal(download(dX), np.where(limit >= X, 0, X[::-1]), strict=True)


def check_scatter_add(ops, dtype="int64", layout="contiguous"):
    expected, ids = full_range(dtype, (7, 5)), np.random.default_rng(0).integers(-7, 7, 300)
    table = placed(ops, expected.copy(), layout)
    for values, indices in (full_range(dtype, (300, 5)), ids), (full_range("uint8", (5,)), upload(ops, ids)):
        assert ops.scatter_add(table, indices, upload(ops, values)) is table
        NumpyOps().scatter_add(expected, ids, values)
        np.testing.assert_array_equal(download(table), expected, strict=True)
