"""Runs the CUDA sources on the CPU, built to make their bugs show. NumPy arrays stand for device memory."""

import ctypes
import math
import mmap
from collections import Counter
from functools import cache
from typing import Any

import numpy

from ..arrays import Array, Shape
from ..base import ALIGNMENT, Device, Matrix
from ..report import Findings, Report
from ..source import Kernel, KernelId, identify
from .host_compiler import HostKernel

_MAX_THREADS = 1024
_MAX_GRID = (2**31 - 1, 65535)


@cache
def _mprotect() -> Any:
    mprotect = ctypes.CDLL(None).mprotect
    mprotect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    return mprotect


def _view(matrix: Matrix, dtype: numpy.dtype, rows: int, columns: int) -> numpy.ndarray:
    address, row_step, transposed = matrix
    if transposed:
        rows, columns = columns, rows
    if min(rows, columns) < 1 or row_step < columns:
        raise ValueError(f"cuBLAS refuses a matrix of {rows} x {columns} with rows {row_step} apart")
    memory: Any = (ctypes.c_char * (((rows - 1) * row_step + columns) * dtype.itemsize)).from_address(address)
    view = numpy.ndarray((rows, columns), dtype, memory, strides=(row_step * dtype.itemsize, dtype.itemsize))
    return view.T if transposed else view


def _to_tf32(values: numpy.ndarray) -> numpy.ndarray:
    return (values.view(numpy.uint32) + 0x1000 & 0xFFFFE000).view(numpy.float32)


class Emulator(Device):
    xp = numpy
    array_type = numpy.ndarray
    # Few, so that small inputs already make grid-stride loops go round.
    multiprocessors = 2

    def __init__(self) -> None:
        self.reverse = False
        self.counts: Counter[str] = Counter()
        self.launched: set[KernelId] = set()
        self._kernels: dict[Kernel, tuple[KernelId, HostKernel]] = {}

    def launch(self, kernel: Kernel, grid: Shape, block: Shape, *arguments: Any) -> None:
        if 0 in grid:
            return
        grid, block = (*grid, 1)[:2], (*block, 1)[:2]
        if not 0 < math.prod(block) <= _MAX_THREADS or grid[0] > _MAX_GRID[0] or grid[1] > _MAX_GRID[1]:
            raise ValueError(f"no card can launch {kernel} with grid {grid} and block {block}")
        if kernel not in self._kernels:
            self._kernels[kernel] = identify(kernel), HostKernel(identify(kernel))
        kernel_id, compiled = self._kernels[kernel]
        self.counts["launches"] += 1
        self.launched.add(kernel_id)
        compiled.run((*grid, *block), arguments, self.reverse)

    def empty(self, shape: Shape | int, dtype: Any) -> Array:
        """All ones (NaN, or -1), and ending at a page that cannot be touched."""
        size = math.prod(shape) if isinstance(shape, tuple) else shape
        n_bytes = size * numpy.dtype(dtype).itemsize
        guard = n_bytes + -n_bytes % mmap.PAGESIZE
        pages = numpy.frombuffer(mmap.mmap(-1, guard + mmap.PAGESIZE, flags=mmap.MAP_PRIVATE), numpy.uint8)
        _mprotect()(pages.ctypes.data + guard, mmap.PAGESIZE, 0)
        pages[:guard] = 0xFF
        start = (guard - n_bytes) // ALIGNMENT * ALIGNMENT
        return numpy.ndarray(shape, dtype, pages[start:guard].data)

    def zeros(self, shape: Shape | int, dtype: Any) -> Array:
        array = self.empty(shape, dtype)
        array.fill(0)
        return array

    def address(self, array: Array) -> int:
        return array.ctypes.data

    def is_contiguous(self, array: Array) -> bool:
        return array.flags.c_contiguous

    def dense(self, array: Array) -> Array:
        if array.flags.c_contiguous and array.ctypes.data % ALIGNMENT == 0:
            return array
        self.counts["launches"] += 1
        return self._copy(array)

    def assign(self, target: Array, values: Array) -> None:
        self.counts["launches"] += 1
        with numpy.errstate(over="ignore"):
            target[...] = values

    def compute(self, function: str, *arguments: object, **options: object) -> Array:
        self.counts["launches"] += 1
        return super().compute(function, *arguments, **options)

    def split(self, rows: Array, ends: list[int]) -> list[Array]:
        return [rows[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def spanning_view(self, first: Array, last: Array, shape: Shape) -> Array | None:
        if first is not last and (first.base is None or first.base is not last.base):
            return None
        strides = [first.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return numpy.lib.stride_tricks.as_strided(first, shape, strides)

    def upload(self, array: numpy.ndarray) -> Array:
        self.counts["uploads"] += 1
        return self._copy(array)

    def download(self, array: Array, pinned: bool = False) -> numpy.ndarray:
        self._wait()
        return numpy.array(array)

    def report(self) -> Report:
        words = self.empty(len(Findings._fields), numpy.int64)
        return Report(words, words.ctypes.data, self._wait)

    def argsort(self, keys: Array) -> Array:
        self.counts["launches"] += 1
        return self._copy(numpy.argsort(keys, kind="stable"))

    def gemm(
        self,
        dtype: numpy.dtype,
        m: int,
        n: int,
        k: int,
        out: Matrix,
        a: Matrix,
        b: Matrix,
        accumulate: bool = False,
        tf32: bool = False,
    ) -> None:
        self.counts["launches"] += 1
        result = _view(out, dtype, m, n)
        with numpy.errstate(all="ignore"):
            left, right = _view(a, dtype, m, k), _view(b, dtype, k, n)
            product = _to_tf32(left) @ _to_tf32(right) if tf32 else left @ right
            result[...] = result + product if accumulate else product

    def _wait(self) -> None:
        self.counts["waits"] += 1

    def _copy(self, array: numpy.ndarray) -> Array:
        copy = self.empty(array.shape, array.dtype)
        copy[...] = array
        return copy


@cache
def emulator() -> Emulator:
    return Emulator()
