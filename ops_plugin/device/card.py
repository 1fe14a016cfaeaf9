"""One CUDA card, driven through CuPy."""

import threading
from typing import Any

import cupy
import numpy
from cupy.cuda import get_current_stream, runtime

from .base import ALIGNMENT, Array, Device, Shape
from .nvrtc import compile_kernel
from .report import Findings, Report
from .source import Kernel, identify

# The driver copies up to this much pageable memory into its command stream, without waiting. That is
# quicker than borrowing a pinned buffer from CuPy, which larger uploads do.
_INLINE_UPLOAD_BYTES = 64 * 1024


class Card(Device):
    xp = cupy
    array_type = cupy.ndarray

    def __init__(self, gpu_id: int) -> None:
        card = cupy.cuda.Device(gpu_id)
        self.arch = int(card.compute_capability)
        self.multiprocessors = runtime.deviceGetAttribute(runtime.cudaDevAttrMultiProcessorCount, gpu_id)
        self._functions: dict[Kernel, Any] = {}
        self._per_thread = threading.local()

    def launch(self, kernel: Kernel, grid: Shape, block: Shape, *arguments: Any) -> None:
        # CuPy would turn an empty grid into one block.
        if 0 not in grid:
            (self._functions.get(kernel) or self._load(kernel))(grid, block, arguments)

    def _load(self, kernel: Kernel) -> Any:
        code, name = compile_kernel(identify(kernel), self.arch)
        module = cupy.cuda.Module()
        module.load(code)
        return self._functions.setdefault(kernel, module.get_function(name))

    def empty(self, shape: Shape | int, dtype: Any) -> Array:
        return cupy.ndarray(shape, dtype)

    def zeros(self, shape: Shape | int, dtype: Any) -> Array:
        return cupy.zeros(shape, dtype)

    def address(self, array: Array) -> int:
        return array.data.ptr

    def dense(self, array: Array) -> Array:
        if not array.flags.c_contiguous:
            return array.copy(order="C")
        if array.data.ptr % ALIGNMENT == 0:
            return array
        aligned = cupy.ndarray(array.shape, array.dtype)
        self.assign(aligned, array)
        return aligned

    def assign(self, target: Array, values: Array) -> None:
        # A byte copy works at any address. CuPy's copy kernels need whole items to be aligned.
        if target.flags.c_contiguous and target.dtype == values.dtype:
            target.data.copy_from_device_async(values.data, values.nbytes)
        else:
            target[...] = values

    def upload(self, array: numpy.ndarray) -> Array:
        array = numpy.asarray(array, order="C")
        if array.nbytes > _INLINE_UPLOAD_BYTES:
            return cupy.asarray(array)
        uploaded = cupy.ndarray(array.shape, array.dtype)
        uploaded.data.copy_from_host_async(array.ctypes.data, array.nbytes)
        return uploaded

    def download(self, array: Array) -> numpy.ndarray:
        return array.get()

    def report(self) -> Report:
        state = self._per_thread
        if not hasattr(state, "words"):
            state.pinned = cupy.cuda.alloc_pinned_memory(8 * len(Findings._fields))
            state.words = numpy.frombuffer(state.pinned, numpy.int64, len(Findings._fields))
        return Report(state.words, state.pinned.ptr, get_current_stream().synchronize)

    def argsort(self, keys: Array) -> Array:
        return keys.argsort()
