"""thinc's LSTM in terms of PyTorch's, in float64."""

from unittest.mock import patch

import numpy as np

from ops_plugin.ops import lstm_steps

from .case import cast
from .checks import Call, assert_close, download

SIZE_AT_T = (4, 4, 3, 1, 1)


def weight_shapes(depth, directions, width, nI):
    for layer in range(depth):
        inputs = width * directions if layer else nI
        yield from [(4 * width, inputs), (4 * width,), (4 * width, width), (4 * width,)] * directions


def make(depth=2, directions=2, width=5, nI=3, size_at_t=SIZE_AT_T, dtype="float32"):
    """The forward arguments, and a gradient of the output."""
    rng, rows = np.random.default_rng(0), sum(size_at_t)
    count = sum(np.prod(shape) for shape in weight_shapes(depth, directions, width, nI))
    H0, C0 = rng.normal(size=(2, depth, directions, width))
    args = {
        "params": rng.normal(size=count) / width**0.5,
        "H0": H0,
        "C0": C0,
        "X": rng.normal(size=(rows, nI)),
    }
    args["size_at_t"] = np.array(size_at_t, "int32")
    return cast(args, dtype), rng.normal(size=(rows, directions * width)).astype(dtype)


def by_torch(args, dY):
    """Y, dX and d_params."""
    import torch

    params, H0, C0, X = (torch.tensor(args[name].astype("float64")) for name in ("params", "H0", "C0", "X"))
    params.requires_grad_(), X.requires_grad_()
    (depth, directions, width), nI = H0.shape, X.shape[1]
    shapes = list(weight_shapes(depth, directions, width, nI))
    # thinc orders the gates forget, input, output, cell; PyTorch input, forget, cell, output.
    rows = torch.arange(4 * width).reshape(4, width)[[1, 0, 3, 2]].ravel()
    parts = params.split([int(np.prod(shape)) for shape in shapes])
    names = [
        f"{kind}_l{layer}{suffix}"
        for layer in range(depth)
        for suffix in ("", "_reverse")[:directions]
        for kind in ("weight_ih", "bias_ih", "weight_hh", "bias_hh")
    ]
    weights = {
        name: part.reshape(shape)[rows] for name, part, shape in zip(names, parts, shapes, strict=True)
    }
    sizes = torch.tensor(args["size_at_t"].tolist())
    # NumpyOps starts the hidden state from C0, and the cells from H0.
    start = tuple(state.reshape(-1, 1, width).repeat(1, int(sizes[0]), 1) for state in (C0, H0))
    lstm = torch.nn.LSTM(nI, width, depth, bidirectional=directions == 2, dtype=torch.float64)
    Y = torch.func.functional_call(lstm, weights, (torch.nn.utils.rnn.PackedSequence(X, sizes), start))[
        0
    ].data
    gradients = torch.autograd.grad(Y, (X, params), torch.tensor(dY.astype("float64")))
    return [tensor.detach().numpy() for tensor in (Y, *gradients)]


def run(ops, args, dY, layout="contiguous", host=()):
    """Y, dX and d_params, on the host."""
    call = Call(ops, None, {**args, "dY": dY}, layout, host)
    placed = dict(call.args)
    dY = placed.pop("dY")
    Y, state = ops.lstm_forward_training(**placed)
    results = [Y, *ops.backprop_lstm(dY, placed["size_at_t"], placed["params"], state)]
    np.testing.assert_array_equal(download(ops.lstm_forward_inference(**placed)), download(Y))
    call.assert_unchanged()
    return [download(result) for result in results]


def check_lstm(ops, layout="contiguous", host=(), **size):
    args, dY = make(**size)
    for actual, expected in zip(run(ops, args, dY, layout, host), by_torch(args, dY), strict=True):
        assert actual.dtype == dY.dtype
        # Each entry is a sum of terms that are about as large as the largest result.
        assert_close(actual, expected, np.abs(expected).max())


def step_by_step():
    """Makes small layers run as those do whose every step fills a card."""
    return patch.object(lstm_steps, "BUSY_STEP", 0)


def check_both_ways(ops):
    check_lstm(ops)
    with step_by_step():
        check_lstm(ops)
