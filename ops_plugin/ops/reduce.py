"""Sums, means and maxima over the rows of each sequence."""

from ..device.array_types import Array, Integers, Shape
from ..device.base import Argument, Device
from ..device.source import Kernel
from .support.checks import I32, I64, floats, integers, outside, require_shape
from .support.grid import THREADS, WARP, ceil_div, matrix_launch, pack_size
from .support.mixin import KernelMethods
from .support.sequences import (
    Sequences,
    check_host_lengths,
    check_lengths,
    one_sequence,
    tile_launch,
    upload_lengths,
)

# CHUNK in kernels/reduce.cu.
CHUNK = 128
# Room for a value and its row, in the widest of the kernel's states.
_STATE_BYTES = 16
# A typical sequence has a few dozen rows: more threads down the block than this would mostly idle.
_ROW_SHARES = 2
# With this many threads down a block, the partial results of 64 chunks are read in one trip to memory.
_MERGE_SHARES = 8
_MAX_GRID_Y = 65535
# In a backward pass, each thread writes this many packs, which pays for its block's search among the offsets.
_TILE_PACKS = 8
# Fewer blocks than this are all on the card at once, so it costs nothing to give each sequence its own.
MANY_SEQUENCES = 4096
# A block for fewer packs than this takes longer to start than to do its work.
SHORT_PACKS = 256


def _are_short(sequences: Sequences, packs_per_row: int) -> bool:
    """Whether first chunks should share blocks, with a thread for each pack of a row."""
    return sequences.n >= MANY_SEQUENCES and sequences.rows * packs_per_row <= SHORT_PACKS * sequences.n


def _column_block(packs_per_row: int, shares: int) -> Shape:
    """`shares` threads go down the block, or more if it would not fill a warp."""
    across = ceil_div(packs_per_row, ceil_div(packs_per_row, THREADS // shares))
    return across, max(shares, WARP // across)


def _launch_columns(
    device: Device, kernel: Kernel, V: int, n_blocks: int, block: Shape, width: int, *arguments: Argument
) -> None:
    """A grid has room for millions of columns. Wider rows take several launches."""
    per_block = block[0] * V
    for first in range(0, width, per_block * _MAX_GRID_Y):
        grid = n_blocks, min(ceil_div(width - first, per_block), _MAX_GRID_Y)
        device.launch(kernel, grid, block, *arguments, first)


def reduce_rows(device: Device, reduction: str, X: Array, sequences: Sequences) -> tuple[Array, Array | None]:
    """Applies "Sum", "Mean" or "Max". The second result is the winning rows, for "Max" only."""
    rows, width = X.shape
    Y = device.empty((sequences.n, width), X.dtype)
    which = device.empty(Y.shape, I32) if reduction == "Max" else None
    if Y.size == 0:
        return Y, which
    V, offsets = pack_size(width, X), sequences.offsets
    n_slots = ceil_div(rows, CHUNK) if sequences.longest > CHUNK else 0
    partials = device.empty(2 * n_slots * width * _STATE_BYTES // 8, I64) if n_slots else None
    # The merge takes a block for each sequence or for each slot, whichever are fewer.
    merges = device.empty(n_slots, I64) if 0 < n_slots < sequences.n else None
    outputs = Y, which, partials, merges

    n_blocks = n_slots
    if _are_short(sequences, width // V):
        launch = matrix_launch(sequences.n, width // V)
        short = ("reduce", "reduce_short", reduction, X.dtype, V)
        device.launch(short, *launch, Y, which, partials, X, offsets, sequences.n, width)
    else:
        n_blocks += sequences.n

    block = _column_block(width // V, _ROW_SHARES)
    kernel = ("reduce", "reduce_chunks", reduction, X.dtype, V)
    inputs = X, offsets, sequences.n, rows, width, n_slots
    _launch_columns(device, kernel, V, n_blocks, block, width, *outputs, *inputs)

    block = _column_block(width // V, _MERGE_SHARES)
    # Very long sequences have many partial results and few blocks, so those blocks are narrow and tall.
    if sequences.longest > 64 * CHUNK:
        across = min(block[0], 8)
        block = across, THREADS // across
    kernel, n_blocks = ("reduce", "merge_chunks", reduction, X.dtype, V), min(n_slots, sequences.n)
    _launch_columns(device, kernel, V, n_blocks, block, width, *outputs, offsets, rows, width)
    return Y, which


def column_sums(device: Device, X: Array) -> Array:
    return reduce_rows(device, "Sum", X, one_sequence(len(X)))[0].reshape(X.shape[1])


def spread_rows(
    device: Device, reduction: str, dY: Array, sequences: Sequences, which: Array | None = None
) -> Array:
    """The gradient of `reduce_rows`, given its second result as `which`."""
    width = dY.shape[1]
    dX = device.empty((sequences.rows, width), dY.dtype)
    V, sizes = pack_size(width, dY), (sequences.offsets, sequences.n, sequences.rows, width)
    # A pack of float16 has twice the values to hold in registers.
    packs, launch = tile_launch(sequences.rows, width // V, _TILE_PACKS // ceil_div(V, 4))
    if which is None:
        kernel: Kernel = ("reduce", "backprop_reduce_sum", dY.dtype, V, reduction == "Mean", packs)
        device.launch(kernel, *launch, dX, dY, *sizes)
    else:
        kernel = ("reduce", "backprop_reduce_max", dY.dtype, V, which.dtype, packs)
        device.launch(kernel, *launch, dX, dY, which, *sizes)
    return dX


def _require_row_per_sequence(name: str, dY: Array, n_sequences: int) -> None:
    if len(dY) != n_sequences:
        raise ValueError(f"{name} has shape {dY.shape}, but there are {n_sequences} lengths")


def _check_which(device: Device, which: Array, lengths: Array) -> tuple[Sequences, int | None]:
    """Both checks write to one report, so that there is one wait."""
    _require_row_per_sequence("d_maxes", which, len(lengths))
    report, V = device.report(), pack_size(which.shape[1], which)
    launch = matrix_launch(len(which), which.shape[1] // V)
    device.launch(
        ("reduce", "check_which", which.dtype, V, lengths.dtype),
        *launch,
        report.address,
        which,
        lengths,
        *which.shape,
    )
    return check_lengths(device, lengths, allow_empty=False, report=report), report.rejected(which.dtype)


class ReduceMethods(KernelMethods):
    def _reduce(self, reduction: str, X: Array, lengths: Integers) -> tuple[Array, Array | None]:
        device = self._device
        X = floats(device, "X", X, 2)
        sequences = check_lengths(device, lengths, len(X), allow_empty=reduction != "Max")
        if reduction == "Max" and sequences.longest >= 2**31:
            raise ValueError(f"lengths holds {sequences.longest}, more rows than an int32 `which` can number")
        return reduce_rows(device, reduction, X, sequences)

    def _spread(self, reduction: str, name: str, dY: Array, lengths: Integers) -> Array:
        device = self._device
        dY, sequences = floats(device, name, dY, 2), check_lengths(device, lengths)
        _require_row_per_sequence(name, dY, sequences.n)
        return spread_rows(device, reduction, dY, sequences)

    def reduce_sum(self, X: Array, lengths: Integers) -> Array:
        return self._reduce("Sum", X, lengths)[0]

    def reduce_mean(self, X: Array, lengths: Integers) -> Array:
        return self._reduce("Mean", X, lengths)[0]

    def reduce_max(self, X: Array, lengths: Integers) -> tuple[Array, Array]:
        Y, which = self._reduce("Max", X, lengths)
        assert which is not None
        return Y, which

    def backprop_reduce_sum(self, d_sums: Array, lengths: Integers) -> Array:
        return self._spread("Sum", "d_sums", d_sums, lengths)

    def backprop_reduce_mean(self, d_means: Array, lengths: Integers) -> Array:
        return self._spread("Mean", "d_means", d_means, lengths)

    def backprop_reduce_max(self, d_maxes: Array, which: Integers, lengths: Integers) -> Array:
        device = self._device
        dY, winners = floats(device, "d_maxes", d_maxes, 2), integers(device, "which", which)
        require_shape("which", winners, "d_maxes", dY.shape)
        if isinstance(which, device.array_type) or isinstance(lengths, device.array_type):
            sequences, stray = _check_which(device, winners, integers(device, "lengths", lengths, 1))
        else:
            lengths = check_host_lengths(lengths, allow_empty=False)
            _require_row_per_sequence("d_maxes", dY, len(lengths))
            sequences, stray = upload_lengths(device, lengths), outside(which, 0, lengths[:, None])
        if stray is not None:
            raise IndexError(f"which holds {stray}, out of range for its sequence")
        return spread_rows(device, "Max", dY, sequences, winners)
