"""The part of an LSTM layer that has to go in order of time, and the two ways of running it."""

from typing import NamedTuple

import numpy

from ..device.array_types import Array, Shape
from ..device.base import Device, Matrix
from .support.grid import THREADS, ceil_div
from .support.schedule import Schedule

# GATES and TILE in kernels/lstm.cu.
GATES = _TILE = 4
# `padded_width` in kernels/lstm.cu rounds up to this.
_WIDTH_MULTIPLE = 16
# The most that a direction's hidden state may take for one launch to do all steps: WIDEST in kernels/lstm.cu,
# or 256 units of float32. Each block reads all the hidden weights at every step, which is a megabyte by then.
# For more than that, one multiprocessor needs longer than the host does to hand the step to the whole card.
WIDEST_STATE_BYTES = 1024
# A step with this many multiplications by hidden weights keeps a large card busy for about as long as
# the host takes to launch it. Its loop is then free, and cuBLAS shares each weight among more sequences.
BUSY_STEP = 2**29


class Layer(NamedTuple):
    """One layer of an LSTM. Each direction has input weights, a bias, hidden weights and another bias."""

    dtype: numpy.dtype
    directions: int
    width: int  # of each direction
    n_inputs: int
    start: int  # of its part of the flat parameters

    @property
    def n_params(self) -> int:
        return self.directions * GATES * self.width * (self.n_inputs + self.width + 2)

    def address(self, params: int, direction: int = 0) -> int:
        """Where a direction's part begins, given the address of the flat parameters or their gradient."""
        return params + (self.start + direction * self.n_params // self.directions) * self.dtype.itemsize

    def input_weights(self, params: int, direction: int, transposed: bool = False) -> Matrix:
        return self.address(params, direction), self.n_inputs, transposed

    def hidden_weights(self, params: int, direction: int, transposed: bool = False) -> Matrix:
        skipped = GATES * self.width * (self.n_inputs + 1) * self.dtype.itemsize
        return self.address(params, direction) + skipped, self.width, transposed

    def flat_launch(self, n_threads: int) -> tuple[Shape, Shape]:
        """This many threads for each direction."""
        return (ceil_div(n_threads, THREADS), self.directions), (THREADS,)


class Trace(NamedTuple):
    """A layer's arrays with a row for each row of the batch. Only training keeps the earlier states."""

    gates: Array
    H_before: Array | None
    C_before: Array | None


def _goes_in_one_launch(layer: Layer, schedule: Schedule) -> bool:
    multiplications = schedule.n_rows * layer.directions * GATES * layer.width**2
    is_narrow = layer.width * layer.dtype.itemsize <= WIDEST_STATE_BYTES
    return is_narrow and multiplications < BUSY_STEP * schedule.n_steps


def _tile_grid(layer: Layer, schedule: Schedule) -> Shape:
    return ceil_div(schedule.n_sequences, _TILE), layer.directions


def _each_direction(device: Device, array: Array) -> list[Matrix]:
    """The matrices of an array that is (directions, sequences, columns)."""
    return [(device.address(part), array.shape[2], False) for part in array]


def run_steps(
    device: Device, layer: Layer, params: int, first: tuple[Array, Array], trace: Trace, schedule: Schedule
) -> Array:
    """The layer's output. `first` is the hidden state and the cells, and the gates hold the input product."""
    dtype, directions, width, n_inputs, _ = layer
    Y = device.empty((schedule.n_rows, directions * width), dtype)
    if not Y.size:
        return Y
    weights, rows = (layer.address(params), n_inputs, width), (schedule.table, schedule.n_sequences)
    if _goes_in_one_launch(layer, schedule):
        padded = width + -width % _WIDTH_MULTIPLE
        arranged = device.empty((directions, padded * padded, GATES), dtype)
        launch = layer.flat_launch(padded * padded)
        device.launch(("lstm", "arrange_hidden_weights", dtype), *launch, arranged, *weights)
        arguments = Y, *trace, *map(device.address, first), arranged, *weights, *rows
        launch = _tile_grid(layer, schedule), (_TILE * padded,)
        device.launch(("lstm", "lstm_sequences", dtype), *launch, *arguments)
        return Y
    shape = directions, schedule.n_sequences, width
    H, C = (device.copy(device.compute("broadcast_to", state[:, None], shape)) for state in first)
    products = device.empty((*shape[:2], GATES * width), dtype)
    hidden_weights = [layer.hidden_weights(params, d, transposed=True) for d in range(directions)]
    factors = list(
        zip(_each_direction(device, products), _each_direction(device, H), hidden_weights, strict=True)
    )
    buffers = Y, *trace, H, C, products, *weights, *rows
    for step, n in enumerate(schedule.size_at_t.tolist()):
        for matrices in factors:
            device.gemm(dtype, n, GATES * width, width, *matrices)
        device.launch(("lstm", "lstm_step", dtype), *layer.flat_launch(n * width), *buffers, step, n)
    return Y


def backprop_steps(
    device: Device, layer: Layer, params: int, dY: Array, trace: Trace, schedule: Schedule
) -> Array:
    """The gradient of the gates before their activations. `dY` must not be empty."""
    dtype, directions, width, n_inputs, _ = layer
    d_gates = device.empty(trace.gates.shape, dtype)
    arrays, rows = (d_gates, dY, trace.gates, trace.C_before), (schedule.table, schedule.n_sequences)
    if _goes_in_one_launch(layer, schedule):
        arguments = *arrays, layer.address(params), n_inputs, width, *rows
        launch = _tile_grid(layer, schedule), (width, GATES)
        device.launch(("lstm", "backprop_lstm_sequences", dtype), *launch, *arguments)
        return d_gates
    shape = directions, schedule.n_sequences, width
    dH, dC = device.zeros(shape, dtype), device.zeros(shape, dtype)
    d_products = device.empty((*shape[:2], GATES * width), dtype)
    hidden_weights = [layer.hidden_weights(params, d) for d in range(directions)]
    factors = list(
        zip(_each_direction(device, dH), _each_direction(device, d_products), hidden_weights, strict=True)
    )
    buffers = *arrays, dH, dC, d_products, width, *rows
    for step, n in reversed(list(enumerate(schedule.size_at_t.tolist()))):
        device.launch(("lstm", "backprop_lstm_step", dtype), *layer.flat_launch(n * width), *buffers, step, n)
        for matrices in factors:
            device.gemm(dtype, n, width, GATES * width, *matrices)
    return d_gates
