"""A device that notes its work, so that the real one can replay it."""

import math
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, NoReturn

import numpy
from numpy.typing import DTypeLike

from .array_types import Array, Shape
from .base import ALIGNMENT, Argument, Device, Matrix
from .graph import Clear, Command, Copy, Launch
from .products import small_product
from .recording import Recording, room_for_recordings
from .source import Kernel

# The room for all that one replay uploads, and for all that it downloads.
_INPUT_BYTES, _OUTPUT_BYTES = 256 * 2**10, 64 * 2**10


class NotRecordable(Exception):
    """The work has to run in the usual way. None of it has run."""


class Mirrored(NamedTuple):
    """An array that each replay copies, in one direction or the other."""

    address: int
    on_host: numpy.ndarray


class _Exchange:
    """Room on both sides for arrays that cross in one copy."""

    def __init__(self, recorder: "Recorder", n_bytes: int) -> None:
        self.address = recorder.address(recorder.empty(n_bytes, numpy.uint8))
        self.on_host, self.n_used = recorder.pinned(n_bytes), 0
        self.on_host.fill(0)

    def take(self, shape: Shape, dtype: DTypeLike) -> Mirrored:
        start = self.n_used + -self.n_used % ALIGNMENT
        stop = start + math.prod(shape) * numpy.dtype(dtype).itemsize
        if stop > len(self.on_host):
            raise NotRecordable
        self.n_used = stop
        return Mirrored(self.address + start, numpy.ndarray(shape, dtype, self.on_host, start))


class Recorder(Device):
    """Its arrays last as long as the recording does. It keeps no others alive: callers watch those."""

    def __init__(self, device: Device) -> None:
        self.device, self.xp, self.array_type = device, device.xp, device.array_type
        self.multiprocessors = device.multiprocessors
        self.has_tf32, self.has_bfloat16 = device.has_tf32, device.has_bfloat16
        self.gpu_id = device.gpu_id
        self.commands: list[Command] = []
        self._memory: list[object] = []
        self._n_bytes, self._room = 0, room_for_recordings(device.pool_limit())
        self._inputs: _Exchange | None = None
        self._outputs: _Exchange | None = None

    def input(self, shape: Shape, dtype: DTypeLike) -> Mirrored:
        """The caller fills it on the host before each replay."""
        self._inputs = self._inputs or _Exchange(self, _INPUT_BYTES)
        return self._inputs.take(shape, dtype)

    def output(self, shape: Shape, dtype: DTypeLike) -> Mirrored:
        """Each replay starts it as zeros, and ends by downloading it."""
        self._outputs = self._outputs or _Exchange(self, _OUTPUT_BYTES)
        return self._outputs.take(shape, dtype)

    def finish(self) -> Recording:
        commands = list(self.commands)
        if inputs := self._inputs:
            commands.insert(0, Copy(inputs.address, inputs.on_host.ctypes.data, inputs.n_used, True))
        if outputs := self._outputs:
            commands.insert(0, Clear(outputs.address, outputs.n_used))
            commands.append(Copy(outputs.on_host.ctypes.data, outputs.address, outputs.n_used, False))
        try:
            graph = self.device.graph(commands)
        except RuntimeError as error:
            message = f"small batches are slower than they could be, since a CUDA graph failed: {error}"
            warnings.warn(f"{message}. Run `cuda-ops doctor`", RuntimeWarning, stacklevel=1)
            raise NotRecordable from error
        # Constants are on their way in this stream, and the first replay may be in another.
        graph.end_turn()
        return Recording(graph, self._memory, self._n_bytes)

    def launch(self, kernel: Kernel, grid: Shape, block: Shape, *arguments: Argument) -> None:
        if 0 not in grid:
            words = [a if a is None or isinstance(a, int | float) else self.address(a) for a in arguments]
            self.commands.append(Launch(kernel, grid, block, tuple(words)))

    def _keep(self, array: Array) -> Array:
        self._memory.append(array)
        self._n_bytes += array.nbytes
        if self._n_bytes > self._room:
            raise MemoryError("the recordings have taken all their room")
        return array

    def empty(self, shape: Shape | int, dtype: DTypeLike) -> Array:
        return self._keep(self.device.empty(shape, dtype))

    def zeros(self, shape: Shape | int, dtype: DTypeLike) -> Array:
        array = self.empty(shape, dtype)
        self.commands.append(Clear(self.address(array), array.nbytes))
        return array

    def upload(self, array: numpy.ndarray) -> Array:
        """Only for constants, since this happens once."""
        return self._keep(self.device.upload(array))

    def pinned(self, n_bytes: int) -> numpy.ndarray:
        self._memory.append(memory := self.device.pinned(n_bytes))
        return memory

    def address(self, array: Array) -> int:
        return self.device.address(array)

    def is_contiguous(self, array: Array) -> bool:
        return self.device.is_contiguous(array)

    def dense(self, array: Array) -> Array:
        return array if self.is_dense(array) else self._refuse()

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
        # A call to cuBLAS cannot be made into nodes, and our own kernel in its place would round differently.
        if dtype != numpy.float32 or not small_product(self, m, n, k, out, a, b, accumulate):
            self._refuse()

    def _refuse(self, *arguments: object, **options: object) -> NoReturn:
        raise NotRecordable

    assign = argsort = compute = download = graph = pool_limit = report = spanning_view = split = _refuse
    download_together = is_capturing = _refuse


class _Current(threading.local):
    recorder: Recorder | None = None


CURRENT = _Current()


@contextmanager
def recording_on(device: Device) -> Iterator[Recorder]:
    """Until this ends, the calling thread's fused layers plan their steps for the recorder."""
    try:
        recorder = CURRENT.recorder = Recorder(device)
        yield recorder
    finally:
        CURRENT.recorder = None


def refuse_to_record() -> None:
    """For where work leaves the fused steps, since a recorder would not see what happens to it."""
    if CURRENT.recorder:
        raise NotRecordable
