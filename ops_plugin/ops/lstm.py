"""LSTMs of any depth. The products that no earlier step affects are done here, for all rows at once."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy

from ..device.array_types import Array, Integers, Shape
from ..device.base import Device, Matrix
from .lstm_steps import GATES, Layer, Trace, backprop_steps, run_steps
from .reduce import column_sums
from .support.checks import floats, promote, require_shape, wide
from .support.mixin import KernelMethods
from .support.schedule import Schedule, schedule_packed


class Recorded(NamedTuple):
    """What one layer keeps for the backward pass."""

    layer: Layer
    X: Array
    trace: Trace


class _ForwardState(NamedTuple):
    """What `backprop_lstm` needs from the forward pass."""

    dtype: numpy.dtype
    tape: list[Recorded]


def layers_of(dtype: numpy.dtype, shape: Shape, n_inputs: int) -> list[Layer]:
    """For first states of this shape, which is the depth, the directions and the width."""
    depth, directions, width = shape
    layers, start = [], 0
    for _ in range(depth):
        layers.append(Layer(dtype, directions, width, n_inputs, start))
        start, n_inputs = start + layers[-1].n_params, directions * width
    return layers


def count_params(layers: Sequence[Layer]) -> int:
    return layers[-1].start + layers[-1].n_params


def _columns(device: Device, array: Array, width: int, direction: int, transposed: bool = False) -> Matrix:
    """One direction's columns, where each direction has `width` of them."""
    return device.address(array) + direction * width * array.itemsize, array.shape[1], transposed


def _input_product(device: Device, layer: Layer, params: int, X: Array, tf32: bool) -> Array:
    n_rows, n_gates = len(X), GATES * layer.width
    shape = n_rows, layer.directions * n_gates
    if not (X.size and n_gates):
        return device.zeros(shape, layer.dtype)
    gates, inputs = device.empty(shape, layer.dtype), (device.address(X), layer.n_inputs, False)
    for d in range(layer.directions):
        out, weights = _columns(device, gates, n_gates, d), layer.input_weights(params, d, transposed=True)
        device.gemm(layer.dtype, n_rows, n_gates, layer.n_inputs, out, inputs, weights, False, tf32)
    return gates


def run_lstm(
    device: Device,
    layers: Sequence[Layer],
    params: Array,
    H0: Array,
    C0: Array,
    X: Array,
    schedule: Schedule,
    tape: list[Recorded] | None,
    tf32: bool = False,
) -> Array:
    """Unchecked, for contiguous arrays in the layers' dtype. Training gives a `tape` to add to."""
    address = device.address(params)
    for i, layer in enumerate(layers):
        trace = Trace(_input_product(device, layer, address, X, tf32), None, None)
        if tape is not None:
            shape = len(X), layer.directions * layer.width
            trace = Trace(trace.gates, device.empty(shape, layer.dtype), device.empty(shape, layer.dtype))
            tape.append(Recorded(layer, X, trace))
        # NumpyOps starts the hidden state from C0 and the cells from H0, and saved models follow it.
        X = run_steps(device, layer, address, (C0[i], H0[i]), trace, schedule)
        # In prediction, the next layer's gates can then reuse this one's memory.
        del trace
    return X


def backprop_layers(
    device: Device,
    tape: Sequence[Recorded],
    params: Array,
    d_params: Array,
    dY: Array,
    schedule: Schedule,
    tf32: bool = False,
) -> Array:
    """Adds to `d_params`, and gives the gradient of the input. Unchecked, as `run_lstm` is."""
    if not dY.size:
        return device.zeros(tape[0].X.shape, dY.dtype)
    weights, gradients = device.address(params), device.address(d_params)
    for recorded in reversed(tape):
        d_gates = backprop_steps(device, recorded.layer, weights, dY, recorded.trace, schedule)
        _add_hidden_gradients(device, recorded, gradients, d_gates, tf32)
        dY = _backprop_input_product(device, recorded, weights, gradients, d_gates, tf32)
        del d_gates
    return dY


def _add_hidden_gradients(
    device: Device, recorded: Recorded, d_params: int, d_gates: Array, tf32: bool
) -> None:
    """Those of the hidden weights and of both biases."""
    layer, H_before = recorded.layer, recorded.trace.H_before
    assert H_before is not None
    dtype, width, n_gates = layer.dtype, layer.width, GATES * layer.width
    for d in range(layer.directions):
        factors = _columns(device, d_gates, n_gates, d, transposed=True), _columns(device, H_before, width, d)
        device.gemm(
            dtype, n_gates, width, len(d_gates), layer.hidden_weights(d_params, d), *factors, True, tf32
        )
    arguments = layer.address(d_params), column_sums(device, d_gates), layer.n_inputs, width
    device.launch(("lstm", "add_bias_gradients", dtype), *layer.flat_launch(n_gates), *arguments)


def _backprop_input_product(
    device: Device, recorded: Recorded, params: int, d_params: int, d_gates: Array, tf32: bool
) -> Array:
    layer, X = recorded.layer, recorded.X
    dtype, n_gates, (n_rows, n_inputs) = layer.dtype, GATES * layer.width, X.shape
    dX = device.empty(X.shape, dtype)
    if not n_inputs:
        return dX
    inputs, d_inputs = (device.address(X), n_inputs, False), (device.address(dX), n_inputs, False)
    for d in range(layer.directions):
        factors = _columns(device, d_gates, n_gates, d, transposed=True), inputs
        device.gemm(dtype, n_gates, n_inputs, n_rows, layer.input_weights(d_params, d), *factors, True, tf32)
        factors = _columns(device, d_gates, n_gates, d), layer.input_weights(params, d)
        device.gemm(dtype, n_rows, n_inputs, n_gates, d_inputs, *factors, d > 0, tf32)
    return dX


def _require_params(params: Array, layers: Sequence[Layer]) -> None:
    if params.size != (needed := count_params(layers)):
        raise ValueError(
            f"params has {params.size} values, but an LSTM of these shapes has {needed}: "
            f"its input is {layers[0].n_inputs} wide"
        )


class LstmMethods(KernelMethods):
    """The rows are packed: all those of time 0, then those of time 1, and so on."""

    def _lstm(
        self, params: Array, H0: Array, C0: Array, X: Array, size_at_t: Integers, tape: list[Recorded] | None
    ) -> Array:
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
        if len(H0) < 1 or H0.shape[1] not in (1, 2):
            raise ValueError(f"H0 must be (depth, 1 or 2 directions, width), got shape {H0.shape}")
        layers = layers_of(X.dtype, H0.shape, X.shape[1])
        _require_params(params, layers)
        schedule = schedule_packed(device, "size_at_t", size_at_t, len(X))
        return device.cast(run_lstm(device, layers, params, H0, C0, X, schedule, tape), dtype)

    def lstm_forward_training(
        self, params: Array, H0: Array, C0: Array, X: Array, size_at_t: Integers
    ) -> tuple[Array, _ForwardState]:
        tape: list[Recorded] = []
        Y = self._lstm(params, H0, C0, X, size_at_t, tape)
        return Y, _ForwardState(Y.dtype, tape)

    def lstm_forward_inference(
        self, params: Array, H0: Array, C0: Array, X: Array, size_at_t: Integers
    ) -> Array:
        return self._lstm(params, H0, C0, X, size_at_t, None)

    def backprop_lstm(
        self, dY: Array, lengths: Integers, params: Array, fwd_state: _ForwardState
    ) -> tuple[Array, Array]:
        device, (dtype, tape) = self._device, fwd_state
        dY = device.cast(floats(device, "dY", dY), wide(dtype))
        params = device.cast(floats(device, "params", params, 1), wide(dtype))
        last = tape[-1]
        require_shape("dY", dY, "the output", (len(last.X), last.layer.directions * last.layer.width))
        _require_params(params, [recorded.layer for recorded in tape])
        schedule = schedule_packed(device, "lengths", lengths, len(dY))
        d_params = device.zeros(params.shape, params.dtype)
        dX = backprop_layers(device, tape, params, d_params, dY, schedule)
        return device.cast(dX, dtype), device.cast(d_params, dtype)
