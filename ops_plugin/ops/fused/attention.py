"""The row work of parametric attention, on dense float32 matrices."""

from ...device.array_types import Array
from ...device.base import Device
from ..softmax import SEQUENCE_LIMIT
from ..support.checks import F32
from ..support.grid import WARP, flat_launch, matrix_launch, pack_size
from ..support.sequences import Sequences
from ..support.slices import Slicing, hold_or_stream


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
