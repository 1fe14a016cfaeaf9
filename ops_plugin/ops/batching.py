"""Joins lists of arrays, mostly in one launch, and splits them again into views."""

import math
from collections.abc import Sequence
from itertools import accumulate, chain

import numpy
from numpy.typing import DTypeLike
from thinc.backends import Ops
from thinc.types import Padded

from ..device.array_types import Array, Integers
from ..device.base import ALIGNMENT, Device, require_whole_items
from .support.array_lists import (
    checked_lengths,
    describe,
    dtype_of,
    lengths_if_alike,
    require_alike,
    row_units,
)
from .support.checks import F32, I32, host_integers, on_host, whole_number
from .support.grid import ceil_div, matrix_launch
from .support.mixin import KernelMethods
from .support.sequences import listed_lengths

# The rows that each thread of `flatten` copies.
_FLATTEN_ROWS = 4


def _pad(
    device: Device, seqs: Sequence[Array], lengths: list[int], timesteps: int, time_first: bool
) -> Array:
    n, row_shape, dtype = len(seqs), seqs[0].shape[1:], seqs[0].dtype
    Y = device.empty(((timesteps, n) if time_first else (n, timesteps)) + row_shape, dtype)
    unit, pack, width = row_units(row_shape, dtype.itemsize)
    kernel = ("batching", "pad", unit, pack, time_first)
    for first, stop, is_strided, table in describe(device, seqs, list(accumulate(lengths, initial=0))):
        launch = matrix_launch((stop - first) * timesteps, width // pack)
        arguments = device.address(Y), width, timesteps, first, n, stop - first, is_strided
        device.launch_with_table(kernel, *launch, arguments, table)
    return Y


def _pad_only_array(device: Device, seq: Array, timesteps: int) -> Array:
    """One plain copy needs no table."""
    allocate = device.zeros if timesteps > len(seq) else device.empty
    Y = allocate((1, timesteps, *seq.shape[1:]), seq.dtype)
    if device.is_contiguous(seq):
        device.assign(Y[0, : len(seq)], seq)
    else:
        require_whole_items(device, seq)
        device.compute("copyto", Y[0, : len(seq)], seq)
    return Y


def _unpad(padded: Array, lengths: list[int]) -> list[Array]:
    if len(lengths) > len(padded) or (lengths and max(lengths) > padded.shape[1]):
        raise IndexError(
            f"{len(lengths)} lengths of up to {max(lengths)} do not fit padded, of shape {padded.shape}"
        )
    return [padded[i, :length] for i, length in enumerate(lengths)]


def flatten(device: Device, arrays: Sequence[Array], pad: int = 0, lengths: list[int] | None = None) -> Array:
    """Joins arrays that are alike, with `pad` rows of zeros before, between and after them."""
    lengths, row_shape, dtype = lengths or list(map(len, arrays)), arrays[0].shape[1:], arrays[0].dtype
    starts = list(accumulate([length + pad for length in lengths] if pad else lengths, initial=pad))
    Y = device.empty((starts[-1], *row_shape), dtype)
    unit, pack, width = row_units(row_shape, dtype.itemsize)
    kernel = ("batching", "flatten", unit, pack, _FLATTEN_ROWS)
    for first, stop, is_strided, table in describe(device, arrays, starts):
        rows = pad + starts[stop] - starts[first]
        grid, block = matrix_launch(ceil_div(rows, _FLATTEN_ROWS), width // pack)
        arguments = device.address(Y), width, pad, stop - first, is_strided
        device.launch_with_table(kernel, grid, block, arguments, table)
    return Y


def _are_aligned_views(device: Device, arrays: Sequence[Array]) -> bool:
    """The array library's kernels need each item aligned, which a cut from a buffer of bytes may not be."""
    if all(map(device.is_contiguous, arrays)):
        return False
    steps = chain.from_iterable(array.strides for array in arrays)
    return math.gcd(*map(device.address, arrays), *steps) % arrays[0].itemsize == 0


def _flatten_any(device: Device, X: Sequence[Array], pad: int) -> Array:
    """As in thinc, empty arrays are left out whatever their shape, and dtypes are promoted."""
    if not (arrays := [x for x in X if x.size]):
        return device.zeros(X[0].shape, X[0].dtype)
    require_alike(device, "flatten", "X", arrays)
    if len(dtypes := set(map(dtype_of, arrays))) > 1:
        common = numpy.result_type(*dtypes)
        arrays = [x if x.dtype == common else device.cast(device.dense(x), common) for x in arrays]
    return flatten(device, arrays, pad)


def _split(device: Device, X: Array, ends: list[int]) -> list[Array]:
    """spaCy also splits host arrays with a GPU backend."""
    if isinstance(X, device.array_type):
        return device.split(X, ends)
    return [X[start:end] for start, end in zip([0, *ends], ends, strict=False)]


def _on_host_together(device: Device, first: Integers, second: Integers) -> Sequence[Integers]:
    if isinstance(first, device.array_type) and isinstance(second, device.array_type):
        return device.download_together(device.dense(first), device.dense(second))
    return on_host(device, first), on_host(device, second)


def _padded(*arrays: Array) -> Padded:
    # thinc has its own names for the types of these arrays.
    return Padded(*arrays)  # type: ignore[arg-type]


def _upload_int32s(device: Device, *parts: numpy.ndarray) -> list[Array]:
    """Dense views of one upload."""
    per_pack = ALIGNMENT // I32.itemsize
    starts = list(accumulate((len(part) + -len(part) % per_pack for part in parts), initial=0))
    spans = [slice(start, start + len(part)) for start, part in zip(starts, parts, strict=False)]
    packed = numpy.zeros(starts[-1], I32)
    for span, part in zip(spans, parts, strict=True):
        packed[span] = part
    uploaded = device.upload(packed)
    return [uploaded[span] for span in spans]


class BatchingMethods(KernelMethods):
    def pad(self, seqs: Sequence[Array], round_to: int = 1) -> Array:
        round_to = whole_number("round_to", round_to)
        if round_to < 1:
            raise ValueError(f"Rounding for padding must at least be 1, but round_to is {round_to}")
        if len(seqs) == 0:
            raise ValueError("Cannot pad empty sequence: seqs has no arrays")
        device = self._device
        lengths = checked_lengths(device, "pad", "seqs", seqs)
        timesteps = max(lengths)
        timesteps += -timesteps % round_to
        if len(seqs) == 1:
            return _pad_only_array(device, seqs[0], timesteps)
        return _pad(device, seqs, lengths, timesteps, time_first=False)

    def unpad(self, padded: Array, lengths: Integers) -> list[Array]:
        return _unpad(padded, listed_lengths(self._device, lengths))

    def flatten(
        self, X: Sequence[Array], dtype: DTypeLike | None = None, pad: int = 0, ndim_if_empty: int = 2
    ) -> Array:
        device = self._device
        pad = whole_number("pad", pad, 0)
        if X is None or len(X) == 0:
            return device.zeros((0,) * ndim_if_empty, dtype or F32)
        X = X if type(X) is list else list(X)
        if not pad and (lengths := lengths_if_alike(device, X)) and X[0].size:
            is_deep = X[0].ndim > 2 and _are_aligned_views(device, X)
            # `flatten` would first have to copy each view of more than two axes.
            Y = device.compute("concatenate", X) if is_deep else flatten(device, X, 0, lengths)
        elif any(x.size for x in X) and not any(x.size and isinstance(x, device.array_type) for x in X):
            # spaCy also joins host arrays with a GPU backend, and expects them to stay there.
            return Ops().flatten([x for x in X if x.size], dtype, pad)  # type: ignore[misc, arg-type, return-value]
        else:
            Y = _flatten_any(device, X, pad)
        return Y if dtype is None else device.cast(Y, numpy.dtype(dtype))

    def unflatten(self, X: Array, lengths: Integers, pad: int = 0) -> list[Array]:
        device = self._device
        lengths, pad = listed_lengths(device, lengths), whole_number("pad", pad, 0)
        # With padding, each sequence is cut in two: its zeros, and its rows.
        runs = [run for length in lengths for run in (pad if length else 0, length)] if pad else lengths
        ends = list(accumulate(runs))
        rows = ends[-1] if ends else 0
        if len(X) not in (rows, rows + pad):
            raise IndexError(
                f"lengths must sum up to the number of rows, {len(X)}, but with {pad=} they need {rows + pad}"
            )
        return _split(device, X, [*ends, len(X)])[1::2] if pad else _split(device, X, ends)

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
        lengths = numpy.array(checked_lengths(device, "pad", "seqs", seqs))
        # Longest first, and the later of two equals first, as in thinc.
        order = lengths.argsort(kind="stable")[::-1]
        lengths = lengths[order]
        timesteps = int(lengths[0])
        if len(seqs) == 1:
            # thinc gives a view too, which no copy could keep up with.
            data = seqs[0][:, None]
        else:
            data = _pad(
                device, [seqs[i] for i in order.tolist()], lengths.tolist(), timesteps, time_first=True
            )
        size_at_t = len(seqs) - numpy.bincount(lengths)[:timesteps].cumsum()
        return _padded(data, *_upload_int32s(device, size_at_t, lengths, order))

    def padded2list(self, padded: Padded) -> list[Array]:
        device = self._device
        lengths, indices = _on_host_together(device, padded.lengths, padded.indices)  # type: ignore[arg-type]
        lengths, order = listed_lengths(device, lengths), host_integers("indices", indices, 1).tolist()
        n = len(lengths)
        if len(order) != n or not set(order).issuperset(range(n)):
            raise IndexError(f"indices must number the {n} sequences once each, got {numpy.array(order)}")
        data = self.asarray(padded.data).swapaxes(0, 1)  # type: ignore[attr-defined]
        sequences = _unpad(data if device.is_contiguous(data) else device.dense(data), lengths)
        restored = sequences.copy()
        for place, sequence in zip(order, sequences, strict=True):
            restored[place] = sequence
        return restored
