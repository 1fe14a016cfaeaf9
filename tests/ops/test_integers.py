"""The ops that take integers as their data give exact results."""

import numpy as np
import pytest
from thinc.api import NumpyOps, registry

from .checks import download, upload
from .integers import check_threshold, check_trace


@pytest.mark.parametrize("check", [check_trace, check_threshold])
@pytest.mark.parametrize("dtype", ["int8", "uint8", "int64", "uint64"])
def test_the_whole_range_in_any_layout(ops, check, dtype):
    for layout in ("contiguous", "unaligned", "fortran"):
        check(ops, dtype, layout)


def test_trace_of_long_and_empty_diagonals(ops):
    for shape in ((2, 300, 301), (2, 0, 3)):
        check_trace(ops, shape=shape)


@pytest.mark.parametrize("threshold", [-1.5, -1, 0.5, 127, -128, -128.5, 1e30, np.inf, -np.inf, np.nan])
def test_the_threshold_layer_takes_any_limit(ops, threshold):
    X, dY = np.array([-128, -2, -1, 0, 1, 127], "int8"), np.full(6, np.inf, "float32")
    is_replaced = X.astype("float64") <= threshold
    layer = registry.layers.get("ops_plugin.Threshold.v1")(0, 7)
    layer.attrs["options"]["threshold"] = threshold
    for layer.ops in (ops, NumpyOps()):
        Y, backprop = layer.begin_update(layer.ops.asarray(X))
        dX = backprop(layer.ops.asarray(dY))
        np.testing.assert_array_equal(layer.ops.to_numpy(Y), np.where(is_replaced, 7, X), strict=True)
        np.testing.assert_array_equal(layer.ops.to_numpy(dX), np.where(is_replaced, 0, dY), strict=True)


@pytest.mark.parametrize("value", [0.5, 256, -1, np.nan, np.inf])
def test_a_value_that_the_dtype_cannot_hold_is_refused(ops, value):
    X = upload(ops, np.zeros(3, "uint8"))
    with pytest.raises(ValueError, match=f"value .* uint8 .* {value}"):
        ops.threshold(X, 1, value, inplace=True)
    assert not download(X).any()
