"""Joins lists of arrays, mostly in one launch, and splits them again into views."""

from collections.abc import Sequence
from itertools import accumulate, compress
from operator import attrgetter, mod

import numpy
from numpy.typing import DTypeLike
from thinc.backends import Ops
from thinc.types import Padded

from ..device.array_types import Array, Integers
from ..device.base import ALIGNMENT, Device, require_whole_items
from .support.array_lists import describe, dtype_of, require_alike, require_one_dtype, size_of
from .support.checks import F32, I32, I64, host_integers, on_host, whole_number
from .support.grid import ceil_div, matrix_launch
from .support.mixin import KernelMethods
from .support.sequences import listed_lengths

# Copying this many arrays one by one takes the host no longer than uploading a table of them.
FEW_ARRAYS = 4
# Past this many, reading each array in Python takes longer than all that our kernel's launch saves.
MANY_ARRAYS = 96
# From this many items in an average array, the speed of the kernel matters more than that Python.
LARGE_ARRAY_ITEMS = 2**16
# The rows that each thread of `flatten` copies.
_FLATTEN_ROWS = 4
_WIDEST_ITEM = 8
_itemsize_of = attrgetter("itemsize")


def _pad(device: Device, seqs: Sequence[Array], timesteps: int, time_first: bool) -> Array:
    shape, row_shape = (timesteps, len(seqs)) if time_first else (len(seqs), timesteps), seqs[0].shape[1:]
    Y = device.empty(shape + row_shape, seqs[0].dtype)
    sources = describe(device, seqs, row_shape)
    launch = matrix_launch(len(seqs) * timesteps, sources.width // sources.pack)
    kernel = ("batching", "pad", sources.unit, sources.pack, time_first)
    device.launch(kernel, *launch, device.address(Y), *sources.arguments, timesteps)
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


def flatten(device: Device, arrays: Sequence[Array], pad: int = 0) -> Array:
    """Joins arrays that are alike and not empty, with `pad` rows of zeros before, between and after them."""
    row_shape = arrays[0].shape[1:]
    sources = describe(device, arrays, row_shape, pad)
    Y = device.empty((sources.rows, *row_shape), arrays[0].dtype)
    launch = matrix_launch(ceil_div(sources.rows, _FLATTEN_ROWS), sources.width // sources.pack)
    kernel = ("batching", "flatten", sources.unit, sources.pack, _FLATTEN_ROWS)
    device.launch(kernel, *launch, device.address(Y), *sources.arguments, sources.rows, pad)
    return Y


def _suits_concatenate(device: Device, arrays: Sequence[Array], n_items: int) -> bool:
    """Whether the array library joins these sooner than `flatten`. It checks the list in compiled code."""
    n = len(arrays)
    # Its kernel for long lists counts rows in 32 bits.
    is_quicker = n <= FEW_ARRAYS or (n > MANY_ARRAYS and n_items < min(n * LARGE_ARRAY_ITEMS, 2**31))
    # `flatten` would first have to copy each array of the other two kinds.
    is_quicker = is_quicker or len(set(map(dtype_of, arrays))) > 1 or _has_deep_views(device, arrays)
    return is_quicker and _have_whole_items(device, arrays)


def _have_whole_items(device: Device, arrays: Sequence[Array]) -> bool:
    """The library's kernels need each item aligned, which arrays cut from a buffer of bytes may not have."""
    try:
        all_bits = numpy.bitwise_or.reduce(numpy.fromiter(map(device.address, arrays), I64, len(arrays)))
    except (AttributeError, TypeError):
        # One of them is not on the device.
        return False
    return all_bits % _WIDEST_ITEM == 0 or not any(
        map(mod, map(device.address, arrays), map(_itemsize_of, arrays))
    )


def _has_deep_views(device: Device, arrays: Sequence[Array]) -> bool:
    """Whether arrays of more than two axes are strided."""
    return arrays[0].ndim > 2 and not all(
        isinstance(array, device.array_type) and device.is_contiguous(array) for array in arrays
    )


def _concatenate(device: Device, arrays: Sequence[Array]) -> Array:
    try:
        return device.compute("concatenate", arrays)
    except (TypeError, ValueError):
        # Our own message names the argument.
        require_alike(device, "flatten", "X", arrays)
        raise


def _promote_and_flatten(device: Device, arrays: Sequence[Array], pad: int) -> Array:
    require_alike(device, "flatten", "X", arrays)
    if len(dtypes := set(map(dtype_of, arrays))) > 1:
        common = numpy.result_type(*dtypes)
        arrays = [device.cast(array, common) for array in arrays]
    return flatten(device, arrays, pad)


def _split(device: Device, X: Array, ends: list[int]) -> list[Array]:
    """spaCy also splits host arrays with a GPU backend."""
    if isinstance(X, device.array_type):
        return device.split(X, ends)
    return [X[start:end] for start, end in zip([0, *ends], ends, strict=False)]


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
        require_alike(device, "pad", "seqs", seqs)
        require_one_dtype("pad", "seqs", seqs)
        timesteps = max(map(len, seqs))
        timesteps += -timesteps % round_to
        if len(seqs) == 1:
            return _pad_only_array(device, seqs[0], timesteps)
        return _pad(device, seqs, timesteps, time_first=False)

    def unpad(self, padded: Array, lengths: Integers) -> list[Array]:
        lengths = listed_lengths(self._device, lengths)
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
        sizes = list(map(size_of, X))
        arrays = X if type(X) is list and all(sizes) else list(compress(X, sizes))
        if not arrays:
            return device.zeros(X[0].shape, dtype or X[0].dtype)
        if not any(isinstance(x, device.array_type) for x in arrays):
            # spaCy also joins host arrays with a GPU backend, and expects them to stay there.
            return Ops().flatten(arrays, dtype, pad)  # type: ignore[arg-type, return-value]
        if pad == 0 and _suits_concatenate(device, arrays, sum(sizes)):
            Y = _concatenate(device, arrays)
        else:
            Y = _promote_and_flatten(device, arrays, pad)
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
        require_alike(device, "pad", "seqs", seqs)
        require_one_dtype("pad", "seqs", seqs)
        lengths = numpy.fromiter(map(len, seqs), I64, len(seqs))
        # Longest first, and the later of two equals first, as in thinc.
        order = lengths.argsort(kind="stable")[::-1]
        lengths = lengths[order]
        timesteps = int(lengths[0])
        if len(seqs) == 1:
            # thinc gives a view too, which no copy could keep up with.
            data = seqs[0][:, None]
        else:
            data = _pad(device, [seqs[i] for i in order.tolist()], timesteps, time_first=True)
        size_at_t = len(seqs) - numpy.bincount(lengths)[:timesteps].cumsum()
        return _padded(data, *_upload_int32s(device, size_at_t, lengths, order))

    def padded2list(self, padded: Padded) -> list[Array]:
        device = self._device
        lengths = listed_lengths(device, padded.lengths)  # type: ignore[arg-type]
        order = host_integers("indices", on_host(device, padded.indices), 1).tolist()  # type: ignore[arg-type]
        n = len(lengths)
        if len(order) != n or not set(order).issuperset(range(n)):
            raise IndexError(f"indices must number the {n} sequences once each, got {numpy.array(order)}")
        data = self.asarray(padded.data).swapaxes(0, 1)  # type: ignore[attr-defined]
        sequences = self.unpad(data if device.is_contiguous(data) else device.dense(data), lengths)
        restored = sequences.copy()
        for place, sequence in zip(order, sequences, strict=True):
            restored[place] = sequence
        return restored
