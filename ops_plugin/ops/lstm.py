"""LSTMs over a packed batch: all rows of timestep 0, then of timestep 1, and so on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy

from ..device.arrays import Array, Integers, Shape
from ..device.base import Device
from .gemm import matmul
from .reduce import column_sums
from .support.base import KernelMethods
from .support.checks import floats, on_host, promote, require_shape, wide
from .support.grid import flat_launch
from .support.sequences import check_host_lengths, offsets_of

Timesteps = list[tuple[int, int]]  # the first row and the number of rows


class _Weights(NamedTuple):
    input: Array
    input_bias: Array
    hidden: Array
    hidden_bias: Array


class _Tape(NamedTuple):
    """What one direction of one layer keeps for the backward pass."""

    X: Array
    gates: Array
    H_before: Array | None
    C_before: Array | None


class _ForwardState(NamedTuple):
    """What `backprop_lstm` needs from the forward pass."""

    shape: Shape  # depth, directions and width
    dtype: numpy.dtype
    tapes: list[_Tape]


def _split(params: Array, depth: int, directions: int, width: int, nI: int) -> Iterator[_Weights]:
    """Views of thinc's flat parameters, by layer and then direction."""
    inputs = [nI if layer == 0 else width * directions for layer in range(depth) for _ in range(directions)]
    needed = sum(4 * width * (n + width + 2) for n in inputs)
    if params.size != needed:
        raise ValueError(f"params has {params.size} values, but an LSTM of these shapes has {needed}")
    start = 0
    for n in inputs:
        parts = []
        for shape in ((4 * width, n), (4 * width,), (4 * width, width), (4 * width,)):
            size = int(numpy.prod(shape))
            parts.append(params[start : start + size].reshape(shape))
            start += size
        yield _Weights(*parts)


def _timesteps(device: Device, name: str, size_at_t: Integers, rows: int) -> Timesteps:
    sizes = check_host_lengths(on_host(device, size_at_t), rows)
    if (sizes[1:] > sizes[:-1]).any():
        raise ValueError(f"{name} must never grow from one step to the next, got {sizes}")
    return [(first, n) for first, n in zip(offsets_of(sizes).tolist(), sizes.tolist(), strict=False) if n]


def _run(
    device: Device,
    Y: Array,
    X: Array,
    weights: _Weights,
    h: Array,
    c: Array,
    timesteps: Timesteps,
    direction: int,
    is_train: bool,
) -> _Tape:
    width, batch = len(h), timesteps[0][1] if timesteps else 0
    H, C = (device.copy(device.compute("broadcast_to", state, (batch, width))) for state in (h, c))
    gates = matmul(device, X, weights.input, trans_b=True)
    before = [device.empty((len(X), width), X.dtype) if is_train else None for _ in range(2)]
    buffers = Y, gates, H, C, *before, weights.input_bias, weights.hidden_bias
    for first, n in timesteps[::-1] if direction else timesteps:
        matmul(device, H[:n], weights.hidden, trans_b=True, out=gates[first : first + n], accumulate=True)
        sizes = first, n, width, Y.shape[1] // max(width, 1), direction
        device.launch(("lstm", "lstm_step", X.dtype), *flat_launch(n * width), *buffers, *sizes)
    return _Tape(X, gates, *before)


def _backprop(
    device: Device,
    dX: Array,
    gradients: _Weights,
    dY: Array,
    tape: _Tape,
    weights: _Weights,
    timesteps: Timesteps,
    direction: int,
) -> None:
    width, batch = weights.hidden.shape[1], timesteps[0][1] if timesteps else 0
    assert tape.H_before is not None
    dH, dC = device.zeros((batch, width), dY.dtype), device.zeros((batch, width), dY.dtype)
    d_gates = device.empty(tape.gates.shape, dY.dtype)
    buffers = d_gates, dC, dH, dY, tape.gates, tape.C_before
    for first, n in timesteps if direction else timesteps[::-1]:
        sizes = first, n, width, dY.shape[1] // max(width, 1), direction
        device.launch(("lstm", "backprop_lstm_step", dY.dtype), *flat_launch(n * width), *buffers, *sizes)
        matmul(device, d_gates[first : first + n], weights.hidden, out=dH)
    matmul(device, d_gates, tape.X, trans_a=True, out=gradients.input)
    matmul(device, d_gates, tape.H_before, trans_a=True, out=gradients.hidden)
    matmul(device, d_gates, weights.input, out=dX, accumulate=direction > 0)
    d_bias = column_sums(device, d_gates)
    device.assign(gradients.input_bias, d_bias)
    device.assign(gradients.hidden_bias, d_bias)


class LstmMethods(KernelMethods):
    def _lstm(
        self, params: Array, H0: Array, C0: Array, X: Array, size_at_t: Integers, is_train: bool
    ) -> tuple[Array, _ForwardState]:
        device = self._device
        arrays = promote(
            device,
            floats(device, "params", params, 1),
            floats(device, "H0", H0, 3),
            floats(device, "C0", C0, 3),
            floats(device, "X", X, 2),
        )
        dtype = arrays[0].dtype
        params, H0, C0, X = (device.cast(array, wide(dtype)) for array in arrays)
        require_shape("H0", H0, "C0", C0.shape)
        depth, directions, width = H0.shape
        if depth < 1 or directions not in (1, 2):
            raise ValueError(f"H0 must be (depth, 1 or 2 directions, width), got shape {H0.shape}")
        all_weights = list(_split(params, depth, directions, width, X.shape[1]))
        timesteps, tapes = _timesteps(device, "size_at_t", size_at_t, len(X)), []
        for layer in range(depth):
            Y = device.empty((len(X), directions * width), X.dtype)
            for d in range(directions):
                # NumpyOps starts the hidden state from C0 and the cells from H0, and saved models follow it.
                tape = _run(
                    device,
                    Y,
                    X,
                    all_weights[layer * directions + d],
                    C0[layer, d],
                    H0[layer, d],
                    timesteps,
                    d,
                    is_train,
                )
                tapes += [tape] if is_train else []
            X = Y
        return device.cast(X, dtype), _ForwardState(H0.shape, dtype, tapes)

    def lstm_forward_training(
        self, params: Array, H0: Array, C0: Array, X: Array, size_at_t: Integers
    ) -> tuple[Array, _ForwardState]:
        return self._lstm(params, H0, C0, X, size_at_t, True)

    def lstm_forward_inference(
        self, params: Array, H0: Array, C0: Array, X: Array, size_at_t: Integers
    ) -> Array:
        return self._lstm(params, H0, C0, X, size_at_t, False)[0]

    def backprop_lstm(
        self, dY: Array, lengths: Integers, params: Array, fwd_state: _ForwardState
    ) -> tuple[Array, Array]:
        device = self._device
        (depth, directions, width), dtype, tapes = fwd_state
        dY, params = (
            device.cast(floats(device, "dY", dY), wide(dtype)),
            device.cast(floats(device, "params", params, 1), wide(dtype)),
        )
        rows, nI = tapes[0].X.shape
        require_shape("dY", dY, "the output", (rows, directions * width))
        d_params = device.empty(params.shape, params.dtype)
        all_weights, gradients = (
            list(_split(flat, depth, directions, width, nI)) for flat in (params, d_params)
        )
        timesteps = _timesteps(device, "lengths", lengths, rows)
        for first in reversed(range(0, len(tapes), directions)):
            dX = device.empty(tapes[first].X.shape, dY.dtype)
            for d in range(directions):
                _backprop(
                    device,
                    dX,
                    gradients[first + d],
                    dY,
                    tapes[first + d],
                    all_weights[first + d],
                    timesteps,
                    d,
                )
            dY = dX
        return device.cast(dY, dtype), device.cast(d_params, dtype)
