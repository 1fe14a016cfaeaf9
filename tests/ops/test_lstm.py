"""The LSTM gives the output of NumpyOps and the gradients of PyTorch."""

import numpy as np
import pytest
from thinc.api import NumpyOps

from .case import FLOATS
from .checks import assert_close
from .layouts import LAYOUTS
from .lstm import check_lstm, make, run

each_stack = pytest.mark.parametrize("depth, directions", [(1, 1), (3, 1), (1, 2), (2, 2)])


@each_stack
@pytest.mark.parametrize("dtype", FLOATS)
def test_output_and_gradients_are_pytorchs(ops, depth, directions, dtype):
    check_lstm(ops, depth=depth, directions=directions, dtype=dtype)


@each_stack
def test_output_is_that_of_numpy_ops(ops, depth, directions):
    args, dY = make(depth, directions)
    assert_close(run(ops, args, dY)[0], NumpyOps().lstm_forward_inference(**args), 1.0, slack=2)


@pytest.mark.parametrize("width, size_at_t", [(1, [1]), (8, [1] * 12), (33, [70, 64, 9])], ids=str)
def test_sizes(ops, width, size_at_t):
    check_lstm(ops, width=width, size_at_t=size_at_t, host=["size_at_t"])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(ops, layout):
    check_lstm(ops, layout)


def test_no_rows(ops):
    args, dY = make(size_at_t=[])
    Y, dX, d_params = run(ops, args, dY)
    assert (Y.shape, dX.shape) == (dY.shape, args["X"].shape)
    np.testing.assert_array_equal(d_params, np.zeros_like(args["params"]), strict=True)


def test_saturated_gates_do_not_overflow(ops):
    args, dY = make()
    assert all(np.isfinite(result).all() for result in run(ops, {**args, "X": args["X"] * 1e20}, dY))


def test_same_bits_every_time(ops):
    first, second = ([result.tobytes() for result in run(ops, *make(width=33))] for _ in range(2))
    assert first == second


@pytest.mark.parametrize(
    "name, change, error, mention",
    [
        ("params", lambda params: params[1:], ValueError, "params"),
        ("C0", lambda C0: C0[1:], ValueError, "C0"),
        ("X", lambda X: X.astype("int32"), TypeError, "X"),
        ("X", lambda X: X[1:], IndexError, "rows"),
        ("size_at_t", lambda sizes: sizes[::-1], ValueError, "size_at_t"),
        ("dY", lambda dY: dY[:, 1:], ValueError, "dY"),
    ],
)
def test_bad_arguments(ops, name, change, error, mention):
    args, dY = make()
    changed = {**args, "dY": dY}
    changed[name] = change(changed[name])
    dY = changed.pop("dY")
    with pytest.raises(error, match=mention):
        run(ops, changed, dY)
