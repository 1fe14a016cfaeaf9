"""The LSTM gives the output of NumpyOps and the gradients of PyTorch."""

from contextlib import nullcontext

import numpy as np
import pytest
from fusion.compare import counted
from thinc.api import NumpyOps

from .case import FLOATS
from .checks import assert_close
from .layouts import LAYOUTS
from .lstm import check_lstm, make, run, step_by_step

each_stack = pytest.mark.parametrize("depth, directions", [(1, 1), (3, 1), (1, 2), (2, 2)])


@pytest.fixture(params=[nullcontext, step_by_step], ids=["in one launch", "step by step"])
def each_way(request):
    with request.param():
        yield


@each_stack
@pytest.mark.parametrize("dtype", FLOATS)
def test_output_and_gradients_are_pytorchs(ops, each_way, depth, directions, dtype):
    check_lstm(ops, depth=depth, directions=directions, dtype=dtype)


@each_stack
def test_output_is_that_of_numpy_ops(ops, depth, directions):
    args, dY = make(depth, directions)
    assert_close(run(ops, args, dY)[0], NumpyOps().lstm_forward_inference(**args), 1.0, slack=2)


@pytest.mark.parametrize(
    "width, size_at_t", [(1, [1]), (8, [1] * 12), (33, [70, 64, 9]), (3, [6, 5, 1, 0, 0])], ids=str
)
def test_sizes(ops, each_way, width, size_at_t):
    check_lstm(ops, width=width, size_at_t=size_at_t, host=["size_at_t"])


@pytest.mark.parametrize(
    "width, dtype", [(256, "float32"), (257, "float32"), (128, "float64"), (129, "float64")]
)
def test_the_widest_layer_that_a_block_takes_and_the_next(ops, width, dtype):
    check_lstm(ops, depth=1, width=width, size_at_t=[5, 2, 1], dtype=dtype)


def test_a_sequence_gives_the_same_bits_at_any_place_in_a_tile(ops):
    args, dY = make(depth=1, width=37, nI=0, size_at_t=[5] * 4)
    Y = run(ops, args, dY)[0].reshape(4, 5, -1)
    np.testing.assert_array_equal(Y, np.broadcast_to(Y[:, :1], Y.shape))


def test_threads_may_run_in_any_order(emulator_ops, monkeypatch):
    monkeypatch.setattr(emulator_ops._device, "reverse", True)
    check_lstm(emulator_ops)


def test_launches_do_not_grow_with_the_steps(emulator_ops):
    short, long = (counted(lambda n=n: run(emulator_ops, *make(size_at_t=[2] * n))) for n in (2, 14))
    assert short == long


def test_widths_share_their_kernels(emulator_ops, monkeypatch):
    def kernels(width):
        monkeypatch.setattr(emulator_ops._device, "launched", set())
        run(emulator_ops, *make(width=width))
        return {kernel for kernel in emulator_ops._device.launched if kernel.family == "lstm"}

    assert kernels(1) == kernels(8) == kernels(37) != set()


@pytest.mark.parametrize("size", [{"nI": 0}, {"width": 0}], ids=str)
def test_no_columns(ops, size):
    args, dY = make(depth=1, **size)
    Y, dX, d_params = run(ops, args, dY)
    np.testing.assert_array_equal(dX, np.zeros_like(args["X"]), strict=True)
    assert (Y.shape, d_params.shape) == (dY.shape, args["params"].shape)
    assert np.isfinite(Y).all() and np.isfinite(d_params).all()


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


def test_same_bits_every_time(ops, each_way):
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
