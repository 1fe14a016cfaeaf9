"""The ops that take integers as their data give exact results, or those of `NumpyOps`."""

import numpy as np
import pytest
from thinc.api import NumpyOps, registry

from .case import as_tuple, is_float, map_arrays
from .cases import CASES
from .checks import download, upload
from .integers import check_scatter_add, check_threshold, check_trace


@pytest.mark.parametrize("check", [check_trace, check_threshold, check_scatter_add])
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


@pytest.mark.parametrize("table_dtype", ["bool", "int16", "int32", "uint32", "float32"])
@pytest.mark.parametrize("values_dtype", ["bool", "int64", "float64"])
@pytest.mark.parametrize("indices", [[2, 0, 2, -1], [True] * 4], ids=["ids", "mask"])
def test_scatter_add_with_any_two_dtypes(ops, table_dtype, values_dtype, indices):
    expected, indices = np.array([0, 1, 0, 5]).astype(table_dtype), np.array(indices)
    values = np.array([1.5, 0, 2.5, -1]).astype(values_dtype)
    table = ops.scatter_add(*(upload(ops, array.copy()) for array in (expected, indices, values)))
    NumpyOps().scatter_add(expected, indices, values)
    np.testing.assert_array_equal(download(table), expected, strict=True)


@pytest.mark.parametrize("value", [1, 1.0])
def test_a_stray_id_leaves_an_integer_table_unchanged(ops, value):
    table = upload(ops, np.zeros(3, "int32"))
    with pytest.raises(IndexError, match="indices holds 3"):
        ops.scatter_add(table, upload(ops, np.array([0, 3])), value)
    assert download(ops.scatter_add(table, [1, 1], value)).tolist() == [0, 2, 0]


def on_whole_numbers(ops, case, dtype):
    args = map_arrays(lambda X: X.astype("int32").astype(dtype) if is_float(X) else X.copy(), case.args())
    if case.name == "backprop_swish":
        args["Y"] = NumpyOps().swish(args["X"])
    args = map_arrays(ops.asarray, args)
    result = getattr(ops, case.name)(**args)
    return ops.to_numpy(args["table"] if case.name == "scatter_add" else as_tuple(result)[0])


def numpy_ops_takes_integers(case):
    try:
        on_whole_numbers(NumpyOps(), case, "int32")
    except (AssertionError, AttributeError, TypeError, ValueError):
        return False
    return True


# NumpyOps stores these results in the input's dtype, which cuts off their fractions.
TRUNCATED = {"gelu_approx", "backprop_mish", "backprop_clipped_linear", "backprop_hard_sigmoid"}


@pytest.mark.parametrize("case", list(filter(numpy_ops_takes_integers, CASES)), ids=str)
def test_an_op_takes_integers_if_numpy_ops_does(ops, case):
    expected = on_whole_numbers(NumpyOps(), case, "float64" if case.name in TRUNCATED else "int32")
    np.testing.assert_allclose(on_whole_numbers(ops, case, "int32"), expected, rtol=1e-5, atol=1e-5)


def test_relu_keeps_an_integer_dtype(ops):
    X = np.array([-3, 0, 2**62 + 1])
    np.testing.assert_array_equal(download(ops.relu(upload(ops, X))), NumpyOps().relu(X), strict=True)


def test_integers_cannot_take_a_float_result_in_place(ops):
    X = upload(ops, np.ones(3, "int32"))
    with pytest.raises(TypeError, match="X .* int32"):
        ops.sigmoid(X, inplace=True)
    with pytest.raises(TypeError, match="dY .* int32"):
        ops.backprop_gelu(X, X, inplace=True)


def test_averages_of_integers(ops):
    expected, weights = np.ones(3, "float32"), np.arange(3)
    ema = upload(ops, expected.copy())
    ops.update_averages(ema, upload(ops, weights), 2)
    NumpyOps().update_averages(expected, weights, 2)
    np.testing.assert_allclose(download(ema), expected, rtol=1e-6)


def test_a_layer_takes_integers_on_every_backend(ops):
    X, layer = np.array([[-2, 0, 3]]), registry.layers.get("ops_plugin.LeakyReLU.v1")(0.5)
    for layer.ops in (ops, NumpyOps()):
        Y, backprop = layer.begin_update(layer.ops.asarray(X))
        assert (Y.tolist(), backprop(layer.ops.asarray(X)).tolist()) == ([[-1, 0, 3]], [[-1, 0, 3]])
