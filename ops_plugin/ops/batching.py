"""Joins lists of arrays in one launch, and splits them again into views."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy
from numpy.typing import DTypeLike
from thinc.backends import Ops
from thinc.types import Padded

from ..device.arrays import Array, Integers
from ..device.base import ALIGNMENT, Device
from .support.base import KernelMethods
from .support.checks import F32, I32, I64, host_integers, on_host, require_array, whole_number
from .support.grid import matrix_launch
from .support.sequences import check_host_lengths, offsets_of


class _Sources(NamedTuple):
    table: numpy.ndarray  # a `Source` of kernels/batching.cu per array
    arrays: list[Array]  # keeps any copies alive until the launch
    unit: str
    pack: int
    width: int  # in units


def _describe(device: Device, arrays: Sequence[Array]) -> _Sources:
    itemsize, row_bytes = arrays[0].itemsize, arrays[0].itemsize * math.prod(arrays[0].shape[1:])
    address, contiguous = device.address, device.is_contiguous
    # Two strides describe any layout of one or two axes. Others need a copy.
    arrays = [a if contiguous(a) or (a.ndim <= 2 and itemsize <= 8) else device.dense(a) for a in arrays]
    table = numpy.array(
        [
            (address(a), len(a), row_bytes, itemsize)
            if contiguous(a)
            else (address(a), len(a), a.strides[0], a.strides[1] if row_bytes > itemsize else itemsize)
            for a in arrays
        ],
        I64,
    )
    if (table[:, 3] != itemsize).any():
        step = itemsize
        if (table[:, [0, 2, 3]] % itemsize).any():
            return _describe(device, [device.dense(a) for a in arrays])
    else:
        bits = int(numpy.bitwise_or.reduce(table[:, ::2], axis=None)) | row_bytes | ALIGNMENT
        step = table[:, 3] = bits & -bits
    unit = min(step, 8)
    return _Sources(table, arrays, f"u{8 * unit}", step // unit, row_bytes // unit)


def _require_alike(device: Device, verb: str, name: str, arrays: Sequence[Array]) -> None:
    for array in {type(array): array for array in arrays}.values():
        require_array(device, f"each of {name}", array)
    kinds = {(array.ndim, array.dtype, array.shape[1:]) for array in arrays}
    differences = "with different ndims", "with different dtypes", "that differ on other dimensions"
    for difference, values in zip(differences, zip(*kinds, strict=True), strict=True):
        if len(set(values)) > 1:
            raise ValueError(
                f"Cannot {verb} sequences {difference}: {name} has {sorted(set(map(str, values)))}"
            )
    if arrays[0].ndim == 0:
        raise ValueError(f"Cannot {verb} scalars: each of {name} needs at least one dimension")


def _pad(device: Device, seqs: Sequence[Array], timesteps: int, time_first: bool) -> Array:
    shape = (timesteps, len(seqs)) if time_first else (len(seqs), timesteps)
    Y = device.empty(shape + seqs[0].shape[1:], seqs[0].dtype)
    sources = _describe(device, seqs)
    launch = matrix_launch(len(seqs) * timesteps, sources.width // sources.pack)
    kernel = ("batching", "pad", sources.unit, sources.pack, time_first)
    device.launch(
        kernel, *launch, device.address(Y), device.upload(sources.table), len(seqs), timesteps, sources.width
    )
    return Y


def flatten(device: Device, arrays: Sequence[Array], pad: int = 0) -> Array:
    """Joins arrays that are alike and not empty, with `pad` rows of zeros before, between and after them."""
    sources = _describe(device, arrays)
    starts = offsets_of(sources.table[:, 1] + pad) + pad
    rows = int(starts[-1])
    Y = device.empty((rows, *arrays[0].shape[1:]), arrays[0].dtype)
    packed = device.upload(numpy.concatenate([sources.table.ravel(), starts]))
    table = device.address(packed)
    launch = matrix_launch(rows, sources.width // sources.pack)
    kernel = ("batching", "flatten", sources.unit, sources.pack)
    device.launch(
        kernel,
        *launch,
        device.address(Y),
        table,
        table + sources.table.nbytes,
        len(arrays),
        rows,
        sources.width,
    )
    return Y


def _padded(*arrays: Array) -> Padded:
    # thinc has its own names for the types of these arrays.
    return Padded(*arrays)  # type: ignore[arg-type]


def _lengths_and_order(
    device: Device, lengths: Integers, indices: Integers
) -> tuple[Integers, numpy.ndarray]:
    """Waits once if both are on the device."""
    if isinstance(lengths, device.array_type) and isinstance(indices, device.array_type):
        if lengths.dtype != indices.dtype:
            lengths, indices = device.cast(lengths, I64), device.cast(indices, I64)
        both = device.download(device.compute("concatenate", [lengths, indices]))
        return both[: len(lengths)].tolist(), both[len(lengths) :]
    return lengths, host_integers("indices", on_host(device, indices), 1)


class BatchingMethods(KernelMethods):
    def pad(self, seqs: Sequence[Array], round_to: int = 1) -> Array:
        round_to = whole_number("round_to", round_to)
        if round_to < 1:
            raise ValueError(f"Rounding for padding must at least be 1, but round_to is {round_to}")
        if len(seqs) == 0:
            raise ValueError("Cannot pad empty sequence: seqs has no arrays")
        _require_alike(self._device, "pad", "seqs", seqs)
        timesteps = max(map(len, seqs))
        return _pad(self._device, seqs, timesteps + -timesteps % round_to, time_first=False)

    def unpad(self, padded: Array, lengths: Integers) -> list[Array]:
        lengths = check_host_lengths(on_host(self._device, lengths)).tolist()
        if len(lengths) > len(padded) or (lengths and max(lengths) > padded.shape[1]):
            raise IndexError(
                f"{len(lengths)} lengths of up to {max(lengths)} do not fit padded, of shape {padded.shape}"
            )
        return [padded[i, :length] for i, length in enumerate(lengths)]

    def flatten(
        self, X: Sequence[Array], dtype: DTypeLike | None = None, pad: int = 0, ndim_if_empty: int = 2
    ) -> Array:
        device = self._device
        pad = whole_number("pad", pad, 0)
        if X is None or len(X) == 0:
            return device.zeros((0,) * ndim_if_empty, dtype or F32)
        arrays = [x for x in X if x.size]
        if not arrays:
            return device.zeros(X[0].shape, dtype or X[0].dtype)
        if not any(isinstance(x, device.array_type) for x in arrays):
            # spaCy also joins host arrays with a GPU backend, and expects them to stay there.
            return Ops().flatten(arrays, dtype, pad)  # type: ignore[arg-type, return-value]
        if len(dtypes := {x.dtype for x in arrays}) > 1:
            arrays = [device.cast(x, numpy.result_type(*dtypes)) for x in arrays]
        _require_alike(device, "flatten", "X", arrays)
        Y = flatten(device, arrays, pad)
        return Y if dtype is None else device.cast(Y, numpy.dtype(dtype))

    def unflatten(self, X: Array, lengths: Integers, pad: int = 0) -> list[Array]:
        lengths, pad = check_host_lengths(on_host(self._device, lengths)), whole_number("pad", pad, 0)
        ends = numpy.cumsum(lengths + pad * (lengths > 0)).tolist()
        rows = ends[-1] if ends else 0
        if len(X) not in (rows, rows + pad):
            raise IndexError(
                f"lengths must sum up to the number of rows, {len(X)}, but with {pad=} they need {rows + pad}"
            )
        return [X[end - length : end] for end, length in zip(ends, lengths.tolist(), strict=True)]

    def list2padded(self, seqs: Sequence[Array]) -> Padded:
        device = self._device
        if len(seqs) == 0:
            return _padded(device.zeros((0, 0, 0), F32), *(device.zeros(0, I32) for _ in range(3)))
        if (
            len(seqs) == 1
            and not isinstance(seqs[0], device.array_type)
            and isinstance(seqs[0], numpy.ndarray)
        ):
            # thinc's own only reshapes a lone sequence, wherever it is.
            return Ops.list2padded(self, list(seqs))  # type: ignore[arg-type]
        _require_alike(device, "pad", "seqs", seqs)
        lengths = numpy.array([len(seq) for seq in seqs])
        # Longest first, and the later of two equals first, as in thinc.
        order = numpy.argsort(lengths, kind="stable")[::-1]
        timesteps = int(lengths.max())
        size_at_t = len(seqs) - numpy.cumsum(numpy.bincount(lengths))[:timesteps]
        data = _pad(device, [seqs[i] for i in order], timesteps, time_first=True)
        return _padded(
            data, *(device.upload(ints.astype(I32)) for ints in (size_at_t, lengths[order], order))
        )

    def padded2list(self, padded: Padded) -> list[Array]:
        device = self._device
        lengths, order = _lengths_and_order(device, padded.lengths, padded.indices)  # type: ignore[arg-type]
        if not numpy.array_equal(numpy.sort(order), numpy.arange(len(lengths))):
            raise IndexError(f"indices must number the {len(lengths)} sequences once each, got {order}")
        sequences = self.unpad(device.dense(self.asarray(padded.data).swapaxes(0, 1)), lengths)  # type: ignore[attr-defined]
        return [sequences[i] for i in numpy.argsort(order)]
