"""Permutations, diagonals, triangles and tiles."""

import math

import numpy
from numpy.typing import DTypeLike

from ..device.array_types import Array, Integers
from ..device.base import ALIGNMENT, Device
from .reduce import column_sums
from .support.checks import (
    bits_of,
    floats,
    integers,
    require_array,
    require_numbers,
    require_shape,
    whole_number,
    wide,
)
from .support.grid import THREADS, ceil_div, flat_launch, matrix_launch, pack_size
from .support.mixin import KernelMethods

# IN_FLIGHT of the triu kernel.
_TRIU_PACKS = 4
# Enough stores in flight to match the driver's own fill.
_DIAGONAL_PACKS = 4
# One thread adds up to this many repeats. More are summed in stages, so that more threads share them.
_MOST_REPEATS = 128


def _require_matrices(name: str, shape: tuple[int, ...]) -> None:
    if len(shape) < 2:
        raise ValueError(f"{name} must have at least 2 dimensions, got shape {shape}")


def _diagonal(
    device: Device, shape: tuple[int, ...], dtype: numpy.dtype, values: Array | None, constant: int = 0
) -> Array:
    Y = device.empty(shape, dtype)
    if Y.size:
        V, source = pack_size(Y.size, Y), None if values is None else device.address(values)
        kernel = ("transforms", "diagonal", bits_of(dtype), V, _DIAGONAL_PACKS)
        launch = flat_launch(ceil_div(Y.size // V, _DIAGONAL_PACKS))
        device.launch(kernel, *launch, device.address(Y), source, constant, Y.size, *shape[-2:])
    return Y


def _triu(device: Device, name: str, X: Array, k: int) -> Array:
    require_array(device, name, X)
    _require_matrices(name, X.shape)
    X, (height, width) = device.dense(X), X.shape[-2:]
    k = max(-height, min(whole_number("k", k), width))
    Y = device.empty(X.shape, X.dtype)
    if X.size:
        rows, V = X.size // width, pack_size(width, X)
        launch = matrix_launch(rows, max(ceil_div(width // V, _TRIU_PACKS), min(width // V, 8)))
        kernel = ("transforms", "triu", bits_of(X.dtype), V)
        device.launch(kernel, *launch, device.address(Y), device.address(X), rows, height, width, k)
    return Y


def _fold(device: Device, X: Array, shape: tuple[int, ...], length: int, folded: int, V: int) -> Array:
    Y = device.empty(shape, X.dtype)
    device.launch(
        ("transforms", "sum_repeats", X.dtype, V), *flat_launch(Y.size // V), Y, X, Y.size, length, folded
    )
    return Y


def sum_repeats(device: Device, X: Array, axis: int, repeats: int) -> Array:
    """Adds up the `repeats` equal parts of an axis."""
    outer, length, inner = math.prod(X.shape[:axis]), X.shape[axis], math.prod(X.shape[axis + 1 :])
    shape, inner = (*X.shape[:axis], length // repeats, *X.shape[axis + 1 :]), inner * length // repeats
    if repeats <= _MOST_REPEATS:
        return _fold(device, X, shape, repeats * inner, inner, pack_size(inner, X))
    if outer == 1:
        return column_sums(device, X.reshape(repeats, inner)).reshape(shape)
    # 16-bit floats are rounded once, at the end.
    fewer, sums = ceil_div(repeats, _MOST_REPEATS), device.cast(X, wide(X.dtype))
    sums = _fold(device, sums, (outer, fewer * inner), repeats * inner, fewer * inner, pack_size(inner, sums))
    return device.cast(sum_repeats(device, sums, 1, fewer), X.dtype).reshape(shape)


class TransformMethods(KernelMethods):
    def invert_permutation(self, p: Integers) -> Array:
        device = self._device
        on_device = isinstance(p, device.array_type)
        if not on_device and not numpy.array_equal(numpy.sort(numpy.asarray(p)), numpy.arange(len(p))):
            raise ValueError(f"p is not a permutation of 0 to {len(p) - 1}: {numpy.asarray(p)}")
        p = integers(device, "p", p, 1)
        n = len(p)
        if n - 1 > numpy.iinfo(p.dtype).max:
            raise ValueError(f"p is not a permutation: {p.dtype} cannot number its {n} entries")
        inverse, report = device.zeros(n, p.dtype), device.report()
        device.launch(
            ("transforms", "invert_permutation", p.dtype), *flat_launch(n), inverse, report.address, p, n
        )
        if on_device and n:
            launch = flat_launch(ceil_div(p.nbytes, ALIGNMENT))
            device.launch(("transforms", "find_gap", p.dtype), *launch, report.address, inverse, p, n)
            found = report.read()
            if found.has_bad_index or found.total:
                fault = f"holds {found.bad_index}" if found.has_bad_index else f"lacks {found.total - 1}"
                raise ValueError(f"p is not a permutation of 0 to {n - 1}: it {fault}")
        else:
            report.dismiss()
        return inverse

    def trace(self, X: Array) -> Array:
        device = self._device
        require_numbers(device, "X", X)
        _require_matrices("X", X.shape)
        (rows, columns), kind = X.shape[-2:], X.dtype.kind
        Y, length = device.empty(X.shape[:-2], f"{kind}8" if kind in "iu" else X.dtype), min(rows, columns)
        if device.is_dense(X):
            steps = rows * columns, columns + 1
        else:
            # Only the diagonals are worth copying.
            X, steps = device.dense(X.diagonal(0, -2, -1)), (length, 1)
        team = 4 if length <= 16 else 32 if length <= 256 else THREADS
        kernel = ("transforms", "trace", Y.dtype, X.dtype, team, kind in "iu")
        device.launch(kernel, *flat_launch(Y.size * team), Y, X, Y.size, length, *steps)
        return Y

    def backprop_trace(self, dY: Array, shape: tuple[int, ...]) -> Array:
        device = self._device
        require_numbers(device, "dY", dY)
        dY, shape = device.dense(dY), tuple(whole_number("shape", n, 0) for n in shape)
        _require_matrices("shape", shape)
        require_shape("dY", dY, "the trace of `shape`", shape[:-2])
        return _diagonal(device, shape, dY.dtype, dY)

    def eye(self, n: int, m: int | None = None, dtype: DTypeLike = "float32") -> Array:
        shape = whole_number("n", n, 0), whole_number("m", n if m is None else m, 0)
        one = numpy.ones(1, dtype)
        return _diagonal(self._device, shape, one.dtype, None, int.from_bytes(one.tobytes(), "little"))

    def triu(self, X: Array, k: int = 0) -> Array:
        return _triu(self._device, "X", X, k)

    def backprop_triu(self, dY: Array, k: int = 0) -> Array:
        return _triu(self._device, "dY", dY, k)

    def backprop_tile(self, dY: Array, reps: int | tuple[int, ...]) -> Array:
        device = self._device
        dY = floats(device, "dY", dY)
        counts = [whole_number("reps", count, 1) for count in numpy.ravel(reps).tolist()]
        counts = [1] * (dY.ndim - len(counts)) + counts
        if len(counts) > dY.ndim or any(
            length % count for length, count in zip(dY.shape, counts, strict=True)
        ):
            raise ValueError(f"dY has shape {dY.shape}, which no array tiled by reps={reps} has")
        axes = [axis for axis, count in enumerate(counts) if count > 1]
        if not axes:
            return device.copy(dY)
        # 16-bit floats are rounded once, at the end.
        dX = device.cast(dY, wide(dY.dtype)) if len(axes) > 1 else dY
        for axis in axes:
            dX = sum_repeats(device, dX, axis, counts[axis])
        return device.cast(dX, dY.dtype)
