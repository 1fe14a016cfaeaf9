"""One CUDA card, driven through CuPy."""

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from operator import attrgetter
from typing import Any, TypeAlias

import cupy
import numpy
from cupy.cuda import cublas, get_cublas_handle, get_current_stream, runtime
from numpy.typing import DTypeLike

from ..array_types import Shape
from ..base import ALIGNMENT, MAX_PARAMETERS, TABLE_WORDS, Argument, Device, Matrix, require_whole_items
from ..errors import add_memory_advice, is_out_of_memory
from ..graph import Command, Graph, Launch
from ..products import small_product
from ..report import Findings, Report, ReportMemory
from ..source import Kernel, identify
from .graph import CudaGraph
from .nvrtc import compile_kernel

_CupyArray: TypeAlias = cupy.ndarray
_launch_kernel = cupy.cuda.driver.launchKernel
# CuPy's constructor calls this and then `_init`, and spends half as long again on passing its arguments on.
_new_array = cupy.ndarray.__base__.__new__

# The driver copies up to this much pageable memory into its command stream, without waiting. That is
# quicker than borrowing a pinned buffer from CuPy, which larger uploads do.
_INLINE_UPLOAD_BYTES = 64 * 1024

_FLOAT, _HALF = runtime.CUDA_R_32F, runtime.CUDA_R_16F
# CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION. Without it, the parts of a long sum may meet in float16.
_WIDE_REDUCTIONS = 16
# cuBLAS takes its scalars by address.
_SINGLES, _DOUBLES = numpy.array([0, 1], "float32"), numpy.array([0, 1], "float64")


def _half_gemm(handle: int, *arguments: int) -> None:
    """Takes what `cublas.sgemm` does, with matrices of float16."""
    *shapes_and_alpha, a, a_step, b, b_step, beta, out, out_step = arguments
    matrices = a, _HALF, a_step, b, _HALF, b_step, beta, out, _HALF, out_step
    # The handle is CuPy's too, so it goes back as it was.
    mode = cublas.getMathMode(handle)
    cublas.setMathMode(handle, mode | _WIDE_REDUCTIONS)
    try:
        cublas.gemmEx(
            handle, *shapes_and_alpha, *matrices, cublas.CUBLAS_COMPUTE_32F, cublas.CUBLAS_GEMM_DEFAULT
        )
    finally:
        cublas.setMathMode(handle, mode)


_GEMMS = {
    numpy.dtype("float16"): (_half_gemm, _SINGLES.ctypes.data, _SINGLES[1:].ctypes.data),
    _SINGLES.dtype: (cublas.sgemm, _SINGLES.ctypes.data, _SINGLES[1:].ctypes.data),
    _DOUBLES.dtype: (cublas.dgemm, _DOUBLES.ctypes.data, _DOUBLES[1:].ctypes.data),
}


def _layout(arguments: Sequence[Argument]) -> struct.Struct:
    # "n" is a signed word, as "q" is, but Python packs it sooner.
    return struct.Struct("".join("d" if type(a) is float else "n" for a in arguments))


def _pinned_array(size: int, dtype: DTypeLike) -> numpy.ndarray:
    """A flat host array that the card can reach directly. Its memory goes back to CuPy's pool with it."""
    memory = cupy.cuda.alloc_pinned_memory(size * numpy.dtype(dtype).itemsize)
    # The pool rounds sizes up, so the buffer may be longer than the array.
    return numpy.frombuffer(memory, dtype, size)


def _pool_in_use() -> cupy.cuda.MemoryPool | None:
    pool = getattr(cupy.cuda.get_allocator(), "__self__", None)
    return pool if isinstance(pool, cupy.cuda.MemoryPool) else None


class _PerThread(threading.local):
    """Room for a launch's arguments, pinned memory for a report, and CuPy's handle for cuBLAS."""

    def __init__(self) -> None:
        # The driver's own calls need a context, which the runtime gives a thread at its first call.
        runtime.free(0)
        words = ctypes.create_string_buffer(8 * (MAX_PARAMETERS + TABLE_WORDS))
        first = ctypes.addressof(words)
        self._pointers = (ctypes.c_void_p * MAX_PARAMETERS)(*range(first, first + 8 * MAX_PARAMETERS, 8))
        # The words, and the address of the pointers to them, which is what the driver takes.
        self.arguments = words, ctypes.addressof(self._pointers)
        findings = _pinned_array(len(Findings._fields), numpy.int64)
        self.report_memory = ReportMemory(findings, findings.ctypes.data, runtime.deviceSynchronize)

    @cached_property
    def cublas(self) -> int:
        return get_cublas_handle()


class Card(Device):
    xp = cupy
    array_type = cupy.ndarray

    def __init__(self, gpu_id: int) -> None:
        card = cupy.cuda.Device(gpu_id)
        self.gpu_id = gpu_id
        self.arch = int(card.compute_capability)
        self.has_tf32 = self.has_bfloat16 = self.arch >= 80
        self.multiprocessors = runtime.deviceGetAttribute(runtime.cudaDevAttrMultiProcessorCount, gpu_id)
        # Each kernel's handle, with the module that keeps it valid, and with what packs its arguments.
        self._functions: dict[Kernel, tuple[int, object]] = {}
        self._launchers: dict[Kernel, tuple[int, Callable[..., bytes]]] = {}
        self._per_thread = _PerThread()

    def launch(self, kernel: Kernel, grid: Shape, block: Shape, *arguments: Any) -> None:
        numbers = [
            a if type(a) is int else 0 if a is None else a if type(a) is float else a.data.ptr
            for a in arguments
        ]
        self.launch_numbers(kernel, grid, block, numbers)

    def launch_numbers(self, kernel: Kernel, grid: Shape, block: Shape, numbers: Sequence[float]) -> None:
        # Every argument is one 64-bit word, so packing them here is quicker than CuPy's general conversion.
        if 0 in grid:
            return
        if not (launcher := self._launchers.get(kernel)):
            launcher = self._launchers[kernel] = self._function(kernel), _layout(numbers).pack
        (function, pack), (words, parameters) = launcher, self._per_thread.arguments
        words.raw = pack(*numbers)
        y, down = grid[1] if len(grid) == 2 else 1, block[1] if len(block) == 2 else 1
        _launch_kernel(function, grid[0], y, 1, block[0], down, 1, 0, get_current_stream().ptr, parameters, 0)

    def launch_with_table(
        self, kernel: Kernel, grid: Shape, block: Shape, numbers: Sequence[int], table: list[int]
    ) -> None:
        # The driver copies a whole `Table` from where the word after the other arguments lies.
        struct.pack_into(f"{len(table)}n", self._per_thread.arguments[0], 8 * len(numbers), *table)
        self.launch_numbers(kernel, grid, block, numbers)

    def _function(self, kernel: Kernel) -> int:
        if kernel not in self._functions:
            code, name = compile_kernel(identify(kernel), self.arch)
            module = cupy.cuda.Module()
            module.load(code)
            self._functions.setdefault(kernel, (module.get_function(name).ptr, module))
        return self._functions[kernel][0]

    def empty(self, shape: Shape | int, dtype: DTypeLike) -> _CupyArray:
        # Small calls would feel the cost of `_allocating`, so that comes only after a failure.
        try:
            array = _new_array(_CupyArray)
            array._init(shape, dtype)
            return array
        except (MemoryError, RuntimeError):
            pass
        return self._allocating(_CupyArray, shape, dtype)

    def _allocating(self, make: Callable[..., _CupyArray], *arguments: object) -> _CupyArray:
        """If memory has run out, what can be spared is freed for a second try."""
        try:
            return make(*arguments)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        self.release_spare_memory()
        try:
            return make(*arguments)
        except Exception as error:
            add_memory_advice(error)
            raise

    def zeros(self, shape: Shape | int, dtype: DTypeLike) -> _CupyArray:
        array = self.empty(shape, dtype)
        array.data.memset_async(0, array.nbytes)
        return array

    address = staticmethod(attrgetter("data.ptr"))  # type: ignore[assignment]
    # CuPy builds `flags` afresh on each read.
    is_contiguous = staticmethod(attrgetter("_c_contiguous"))  # type: ignore[assignment]

    def is_dense(self, array: _CupyArray) -> bool:
        return array._c_contiguous and array.data.ptr % ALIGNMENT == 0

    def dense(self, array: _CupyArray) -> _CupyArray:
        if array._c_contiguous and array.data.ptr % ALIGNMENT == 0:
            return array
        if array._c_contiguous:
            copy = self.empty(array.shape, array.dtype)
            copy.data.copy_from_device_async(array.data, array.nbytes)
            return copy
        require_whole_items(self, array)
        return self._allocating(array.copy)

    def assign(self, target: _CupyArray, values: _CupyArray) -> None:
        # A byte copy works at any address. CuPy's copy kernels need whole items to be aligned.
        if target.flags.c_contiguous and target.dtype == values.dtype:
            target.data.copy_from_device_async(values.data, values.nbytes)
        else:
            require_whole_items(self, target)
            target[...] = values

    def split(self, rows: _CupyArray, ends: list[int]) -> list[_CupyArray]:
        # CuPy's split makes views much sooner than its slicing does.
        return cupy.split(rows, ends[:-1]) if len(ends) > 1 else [rows[:] for _ in ends]

    def spanning_view(self, first: _CupyArray, last: _CupyArray, shape: Shape) -> _CupyArray | None:
        return _CupyArray(shape, first.dtype, first.data) if first.data.mem is last.data.mem else None

    def staging(self, n_bytes: int) -> numpy.ndarray:
        if n_bytes > _INLINE_UPLOAD_BYTES:
            # CuPy sends pinned memory without a copy, and holds on to it until it has gone.
            # If there is none left, it warns when it uploads the ordinary kind.
            with suppress(runtime.CUDARuntimeError):
                return _pinned_array(n_bytes, numpy.uint8)
        return numpy.empty(n_bytes, numpy.uint8)

    def pinned(self, n_bytes: int) -> numpy.ndarray:
        return _pinned_array(n_bytes, numpy.uint8)

    def graph(self, commands: Sequence[Command]) -> Graph:
        # The driver needs a context, which a thread gets along with its room for arguments.
        words, parameters = self._per_thread.arguments

        def prepare(launch: Launch) -> tuple[int, int]:
            kernel, _, _, arguments = launch
            _layout(arguments).pack_into(words, 0, *[0 if a is None else a for a in arguments])
            return self._function(kernel), parameters

        return CudaGraph(commands, prepare)

    def is_capturing(self) -> bool:
        stream = get_current_stream()
        return stream.ptr != 0 and stream.is_capturing()

    def pool_limit(self) -> int | None:
        pool = _pool_in_use()
        return pool.get_limit() or None if pool else None

    def release_spare_memory(self) -> None:
        super().release_spare_memory()
        # A pool that takes its blocks from PyTorch does not free the idle ones by itself when that runs out.
        if pool := _pool_in_use():
            pool.free_all_blocks()

    def upload(self, array: numpy.ndarray) -> _CupyArray:
        array = numpy.asarray(array, order="C")
        if array.nbytes > _INLINE_UPLOAD_BYTES:
            return self._allocating(cupy.asarray, array)
        # The caller's own memory may be pinned, and the driver would read that later.
        array = array if array.flags.owndata else array.copy()
        uploaded = self.empty(array.shape, array.dtype)
        uploaded.data.copy_from_host_async(array.ctypes.data, array.nbytes)
        return uploaded

    def download(self, array: _CupyArray, pinned: bool = False) -> numpy.ndarray:
        if not pinned:
            return array.get()
        return array.get(out=_pinned_array(array.size, array.dtype).reshape(array.shape))

    def download_together(self, *arrays: _CupyArray) -> list[numpy.ndarray]:
        copies = [_pinned_array(array.size, array.dtype).reshape(array.shape) for array in arrays]
        try:
            for array, copy in zip(arrays, copies, strict=True):
                array.data.copy_to_host_async(copy.ctypes.data, copy.nbytes)
        finally:
            # Even after Ctrl-C, the memory must not go back to its pool while the card is writing to it.
            get_current_stream().synchronize()
        return copies

    def report(self) -> Report:
        return self._per_thread.report_memory.new_report(get_current_stream().synchronize)

    def argsort(self, keys: _CupyArray) -> _CupyArray:
        return self._allocating(keys.argsort)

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
        if dtype == _SINGLES.dtype and small_product(self, m, n, k, out, a, b, accumulate):
            return
        # cupy.dot takes twice as long to make the same call. cuBLAS is column-major, so this is b.T @ a.T.
        gemm, zero, one = _GEMMS[dtype]
        beta = one if accumulate else zero
        shapes = self._per_thread.cublas, b[2], a[2], n, m, k
        if tf32:
            matrices = b[0], _FLOAT, b[1], a[0], _FLOAT, a[1], beta, out[0], _FLOAT, out[1]
            cublas.gemmEx(
                *shapes, one, *matrices, cublas.CUBLAS_COMPUTE_32F_FAST_TF32, cublas.CUBLAS_GEMM_DEFAULT
            )
        else:
            gemm(*shapes, one, b[0], b[1], a[0], a[1], beta, out[0], out[1])
