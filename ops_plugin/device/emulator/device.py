"""Runs the CUDA sources on the CPU, built to make their bugs show."""

import ctypes
import math
import mmap
import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, cast

import numpy
from numpy.typing import DTypeLike

from ..array_types import Array, Shape
from ..base import ALIGNMENT, Device, Matrix, require_whole_items
from ..graph import Clear, Command, Copy, Graph
from ..products import small_product
from ..report import Findings, Report
from ..source import Kernel, KernelId, identify
from . import STRICT, xp
from .array import DeviceArray, unwrap, wrap
from .counting import COUNTS, as_one_launch, count_wait
from .host_compiler import HostKernel
from .introductions import introduce_to_spacy

_MAX_THREADS = 1024
_MAX_GRID = (2**31 - 1, 65535)
_ARRAYS = DeviceArray, numpy.ndarray


class EmulatedGraph(Graph):
    """As on a card, a graph knows its memory only by its addresses."""

    def __init__(self, commands: Sequence[Command], run_kernel: Callable[..., None]) -> None:
        self._commands, self._run_kernel = commands, run_kernel

    def start_turn(self) -> None:
        """The emulator has no streams, and finishes all work at once."""

    def launch(self) -> None:
        COUNTS.update(["launches", "replays"])
        for command in self._commands:
            if isinstance(command, Clear):
                ctypes.memset(command.address, 0, command.n_bytes)
            elif isinstance(command, Copy):
                COUNTS["uploads"] += command.is_upload
                ctypes.memmove(command.target, command.source, command.n_bytes)
            else:
                self._run_kernel(*command)

    def wait(self) -> None:
        count_wait()

    end_turn = start_turn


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


def _guarded(shape: Shape | int, dtype: DTypeLike) -> numpy.ndarray:
    """All ones (NaN, or -1), and ending at a page that cannot be touched."""
    sizes = shape if isinstance(shape, tuple) else (shape,)
    n_bytes = math.prod(map(operator.index, sizes)) * numpy.dtype(dtype).itemsize
    guard = n_bytes + -n_bytes % mmap.PAGESIZE
    pages = numpy.frombuffer(mmap.mmap(-1, guard + mmap.PAGESIZE, flags=mmap.MAP_PRIVATE), numpy.uint8)
    _mprotect()(pages.ctypes.data + guard, mmap.PAGESIZE, 0)
    pages[:guard] = 0xFF
    start = (guard - n_bytes) // ALIGNMENT * ALIGNMENT
    return numpy.ndarray(shape, dtype, pages[start:guard].data)


def _memory_of(array: object) -> numpy.ndarray:
    """NumPy's view of a device array's memory."""
    if not isinstance(array, Emulator.array_type):
        raise TypeError(f"the device was given a {type(array).__name__} on the host: upload it first")
    return unwrap(array)


def _on_device(memory: numpy.ndarray) -> Array:
    return wrap(memory) if STRICT else cast(Array, memory)


def _copy_to_device(values: numpy.ndarray) -> Array:
    memory = _guarded(values.shape, values.dtype)
    memory[...] = values
    return _on_device(memory)


class Emulator(Device):
    """Its arrays are NumPy's own, except in the strict form."""

    xp = xp if STRICT else numpy
    array_type = cast(type[Array], DeviceArray if STRICT else numpy.ndarray)
    # Few, so that small inputs already make grid-stride loops go round.
    multiprocessors = 2
    counts = COUNTS

    def __init__(self) -> None:
        self.reverse = False
        self.launched: set[KernelId] = set()
        self._kernels: dict[Kernel, tuple[KernelId, HostKernel]] = {}

    def launch(self, kernel: Kernel, grid: Shape, block: Shape, *arguments: Any) -> None:
        arguments = tuple(_memory_of(a) if isinstance(a, _ARRAYS) else a for a in arguments)
        if 0 not in grid:
            self.counts["launches"] += 1
            self._run(kernel, grid, block, arguments)

    def launch_numbers(self, kernel: Kernel, grid: Shape, block: Shape, numbers: Sequence[float]) -> None:
        if not all(type(number) in (int, float) for number in numbers):
            raise TypeError(f"a card could not pack the arguments of {kernel}: not all are numbers")
        self.launch(kernel, grid, block, *numbers)

    def _run(self, kernel: Kernel, grid: Shape, block: Shape, arguments: tuple[object, ...]) -> None:
        grid, block = (*grid, 1)[:2], (*block, 1)[:2]
        if not 0 < math.prod(block) <= _MAX_THREADS or grid[0] > _MAX_GRID[0] or grid[1] > _MAX_GRID[1]:
            raise ValueError(f"no card can launch {kernel} with grid {grid} and block {block}")
        if kernel not in self._kernels:
            self._kernels[kernel] = identify(kernel), HostKernel(identify(kernel))
        kernel_id, compiled = self._kernels[kernel]
        self.launched.add(kernel_id)
        compiled.run((*grid, *block), arguments, self.reverse)

    def empty(self, shape: Shape | int, dtype: DTypeLike) -> Array:
        return _on_device(_guarded(shape, dtype))

    def zeros(self, shape: Shape | int, dtype: DTypeLike) -> Array:
        memory = _guarded(shape, dtype)
        memory.fill(0)
        return _on_device(memory)

    def address(self, array: Array) -> int:
        return _memory_of(array).ctypes.data

    def is_contiguous(self, array: Array) -> bool:
        return _memory_of(array).flags.c_contiguous

    def dense(self, array: Array) -> Array:
        memory = _memory_of(array)
        if memory.flags.c_contiguous and memory.ctypes.data % ALIGNMENT == 0:
            return array
        if STRICT and not memory.flags.c_contiguous:
            require_whole_items(self, array)
        self.counts["launches"] += 1
        return _copy_to_device(memory)

    def assign(self, target: Array, values: Array) -> None:
        self.counts["launches"] += 1
        with numpy.errstate(over="ignore"):
            _memory_of(target)[...] = _memory_of(values)

    def compute(self, function: str, *arguments: object, **options: object) -> Array:
        with as_one_launch():
            return super().compute(function, *arguments, **options)

    def split(self, rows: Array, ends: list[int]) -> list[Array]:
        _memory_of(rows)
        return [rows[start:end] for start, end in zip([0, *ends], ends, strict=False)]

    def spanning_view(self, first: Array, last: Array, shape: Shape) -> Array | None:
        start, end = _memory_of(first), _memory_of(last)
        if start is not end and (start.base is None or start.base is not end.base):
            return None
        strides = [first.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
        return _on_device(numpy.lib.stride_tricks.as_strided(start, shape, strides))

    def pinned(self, n_bytes: int) -> numpy.ndarray:
        return _guarded(n_bytes, numpy.uint8)

    def graph(self, commands: Sequence[Command]) -> Graph:
        return EmulatedGraph(commands, self._run)

    def upload(self, array: numpy.ndarray) -> Array:
        values = numpy.asarray(array)
        self.counts["uploads"] += 1
        return _copy_to_device(values)

    def download(self, array: Array, pinned: bool = False) -> numpy.ndarray:
        memory = _memory_of(array)
        count_wait()
        return memory.copy()

    def download_together(self, *arrays: Array) -> list[numpy.ndarray]:
        memories = list(map(_memory_of, arrays))
        if not all(memory.flags.c_contiguous for memory in memories):
            raise ValueError("a card would copy these bytes as they lie, whatever their strides")
        count_wait()
        return [memory.copy() for memory in memories]

    def report(self) -> Report:
        words = _guarded(len(Findings._fields), numpy.int64)
        return Report(words, words.ctypes.data, count_wait)

    def argsort(self, keys: Array) -> Array:
        self.counts["launches"] += 1
        return _copy_to_device(numpy.argsort(_memory_of(keys), kind="stable"))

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
        if dtype == numpy.float32 and small_product(self, m, n, k, out, a, b, accumulate):
            return
        self.counts["launches"] += 1
        result = _view(out, dtype, m, n)
        with numpy.errstate(all="ignore"):
            left, right = _view(a, dtype, m, k), _view(b, dtype, k, n)
            if dtype == numpy.float16:
                left, right = left.astype(numpy.float32), right.astype(numpy.float32)
            product = _to_tf32(left) @ _to_tf32(right) if tf32 else left @ right
            result[...] = result + product if accumulate else product


_EMULATOR = Emulator()


def emulator() -> Emulator:
    if STRICT:
        # spaCy may have been imported since the last call, and its models run ops before they need this.
        introduce_to_spacy()
    return _EMULATOR
