"""The row work of parametric attention, on dense float32 matrices."""

from ...device.array_types import Array
from ...device.base import Device
from ..softmax import SEQUENCE_LIMIT
from ..support.checks import F32
from ..support.grid import THREADS, WARP, flat_launch, matrix_launch, pack_size
from ..support.sequences import Sequences
from ..support.slices import Slicing, hold_or_stream

# A block keeps a number for each row of its sequence in shared memory.
_LONGEST_IN_A_BLOCK = 1024
# Past this many values in a sequence, one block takes longer than the launches that it saves.
_MOST_VALUES_IN_A_BLOCK = 2**17


def row_dots(device: Device, X: Array, dY: Array) -> Array:
    dots, each_row = device.empty((len(X), 1), F32), Slicing(len(X), 1, 1, X.shape[1])
    hold_or_stream(device, ("attention", "row_dots"), each_row, X, 1, dots, X, dY)
    return dots


def softmax_of_short_sequences(device: Device, scores: Array, sequences: Sequences) -> None:
    """In place. The order of a sequence's sum does not depend on the batch, so padding changes no bit."""
    arguments = scores, sequences.offsets, sequences.n, SEQUENCE_LIMIT
    device.launch(("attention", "softmax_of_short_sequences"), *flat_launch(WARP * sequences.n), *arguments)


def weigh_rows(
    device: Device, X: Array, weights: Array, scores: Array | None = None, Q: Array | None = None
) -> Array:
    """Each row times its weight, and perhaps plus its score times Q."""
    (rows, width), Y = X.shape, device.empty(X.shape, F32)
    V = pack_size(width, Y)
    launch = matrix_launch(rows, width // V)
    device.launch(("attention", "weigh_rows", V), *launch, Y, X, weights, scores, Q, rows, width)
    return Y


def fits_in_blocks(sequences: Sequences, width: int) -> bool:
    """Whether the sequences suit `attend_and_sum`."""
    return sequences.longest <= min(_LONGEST_IN_A_BLOCK, _MOST_VALUES_IN_A_BLOCK // width)


def attend_and_sum(device: Device, X: Array, Q: Array, sequences: Sequences) -> tuple[Array, Array]:
    """Each sequence's weighted sum, and each row's weight."""
    rows, width = X.shape
    Y, weights = device.empty((sequences.n, width), F32), device.empty(rows, F32)
    kernel = "attention", "attend_and_sum", THREADS, _LONGEST_IN_A_BLOCK
    arguments = Y, weights, X, Q, sequences.offsets, width, SEQUENCE_LIMIT
    device.launch(kernel, (sequences.n,), (THREADS,), *arguments)
    return Y, weights


def backprop_attend_and_sum(
    device: Device, dY: Array, weights: Array, X: Array, Q: Array, sequences: Sequences
) -> tuple[Array, Array]:
    """The gradient of X, and rows that add up to the gradient of Q."""
    dX, dQ_terms = device.empty(X.shape, F32), device.empty(dY.shape, F32)
    kernel = "attention", "backprop_attend_and_sum", THREADS, _LONGEST_IN_A_BLOCK
    arguments = dX, dQ_terms, dY, weights, X, Q, sequences.offsets, X.shape[1]
    device.launch(kernel, (sequences.n,), (THREADS,), *arguments)
    return dX, dQ_terms
