"""Windows over the rows of sequences."""

from ..device.array_types import Array, Integers
from ..device.base import Device
from .support.checks import floats, whole_number
from .support.grid import matrix_launch, pack_size
from .support.mixin import KernelMethods
from .support.sequences import Sequences, check_lengths, find_owners, one_sequence, tile_launch

# Up to this many neighbours on each side, a thread is soon done with all the slots of a window.
MAX_NARROW_WINDOW = 8
# The loads that each thread of the forward pass has in flight.
_TILE_PACKS = 8


def _owners(device: Device, sequences: Sequences) -> Array | None:
    return find_owners(device, sequences) if sequences.n > 1 else None


def seq2col(device: Device, X: Array, window: int, sequences: Sequences) -> Array:
    rows, width = X.shape
    shape, V = (rows, (2 * window + 1) * width), pack_size(width, X)
    if window <= MAX_NARROW_WINDOW:
        Y = device.empty(shape, X.dtype)
        packs, launch = tile_launch(rows, shape[1] // V, _TILE_PACKS)
        kernel = ("seq2col", "seq2col", X.dtype, V, packs)
        device.launch(kernel, *launch, Y, X, sequences.offsets, sequences.n, rows, width, window)
        return Y
    # Where no sequence can fill half of a window, clearing the memory is the quickest way to write the rest.
    if 0 < sequences.longest <= window // 2:
        Y, reach = device.zeros(shape, X.dtype), sequences.longest - 1
    else:
        Y, reach = device.empty(shape, X.dtype), window
    launch = matrix_launch(rows, (2 * reach + 1) * width // V)
    arguments = Y, X, _owners(device, sequences), sequences.offsets, rows, width, window, reach
    device.launch(("seq2col", "seq2col_wide", X.dtype, V), *launch, *arguments)
    return Y


def backprop_seq2col(device: Device, dY: Array, window: int, sequences: Sequences) -> Array:
    rows, width = len(dY), dY.shape[1] // (2 * window + 1)
    dX, V, owners = device.empty((rows, width), dY.dtype), pack_size(width, dY), _owners(device, sequences)
    launch, sizes = matrix_launch(rows, width // V), (rows, width, window)
    if window <= MAX_NARROW_WINDOW:
        device.launch(("seq2col", "backprop_seq2col", dY.dtype, V), *launch, dX, dY, owners, *sizes)
    else:
        kernel = ("seq2col", "backprop_seq2col_wide", dY.dtype, V)
        device.launch(kernel, *launch, dX, dY, owners, sequences.offsets, *sizes)
    return dX


def _sequences(device: Device, lengths: Integers | None, rows: int) -> Sequences:
    return one_sequence(rows) if lengths is None else check_lengths(device, lengths, rows)


class Seq2colMethods(KernelMethods):
    def seq2col(self, seq: Array, nW: int, *, lengths: Integers | None = None) -> Array:
        device = self._device
        X, window = floats(device, "seq", seq, 2), whole_number("nW", nW, 0)
        return seq2col(device, X, window, _sequences(device, lengths, len(X)))

    def backprop_seq2col(self, dY: Array, nW: int, *, lengths: Integers | None = None) -> Array:
        device = self._device
        dY, window = floats(device, "dY", dY, 2), whole_number("nW", nW, 0)
        if dY.shape[1] % (2 * window + 1):
            raise ValueError(
                f"the width of dY, {dY.shape[1]}, is no multiple of 2 * nW + 1 = {2 * window + 1}"
            )
        return backprop_seq2col(device, dY, window, _sequences(device, lengths, len(dY)))
