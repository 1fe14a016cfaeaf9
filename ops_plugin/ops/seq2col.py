"""Windows over the rows of sequences."""

from ..device.arrays import Array, Integers
from ..device.base import Device
from .support.base import KernelMethods
from .support.checks import floats, whole_number
from .support.grid import matrix_launch, pack_size
from .support.sequences import check_lengths, find_owners


def seq2col(device: Device, X: Array, window: int, owners: Array | None = None) -> Array:
    rows, width = X.shape
    return _launch(device, "seq2col", (rows, (2 * window + 1) * width), X, width, window, owners)


def backprop_seq2col(device: Device, dY: Array, window: int, owners: Array | None = None) -> Array:
    width = dY.shape[1] // (2 * window + 1)
    return _launch(device, "backprop_seq2col", (len(dY), width), dY, width, window, owners)


def _launch(
    device: Device,
    name: str,
    shape: tuple[int, int],
    source: Array,
    width: int,
    window: int,
    owners: Array | None,
) -> Array:
    out = device.empty(shape, source.dtype)
    V = pack_size(width, source)
    launch = matrix_launch(shape[0], width // V)
    device.launch(("seq2col", name, source.dtype, V), *launch, out, source, owners, shape[0], width, window)
    return out


def _check_owners(device: Device, lengths: Integers | None, rows: int) -> Array | None:
    return None if lengths is None else find_owners(device, check_lengths(device, lengths, rows))


class Seq2colMethods(KernelMethods):
    def seq2col(self, seq: Array, nW: int, *, lengths: Integers | None = None) -> Array:
        device = self._device
        X, window = floats(device, "seq", seq, 2), whole_number("nW", nW, 0)
        return seq2col(device, X, window, _check_owners(device, lengths, len(X)))

    def backprop_seq2col(self, dY: Array, nW: int, *, lengths: Integers | None = None) -> Array:
        device = self._device
        dY, window = floats(device, "dY", dY, 2), whole_number("nW", nW, 0)
        if dY.shape[1] % (2 * window + 1):
            raise ValueError(
                f"the width of dY, {dY.shape[1]}, is no multiple of 2 * nW + 1 = {2 * window + 1}"
            )
        return backprop_seq2col(device, dY, window, _check_owners(device, lengths, len(dY)))
