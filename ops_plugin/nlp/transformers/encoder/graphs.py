"""The encoder's work on one size class, captured by PyTorch. Our own recorder cannot take cuBLAS."""

import gc
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache

import torch
from torch import Tensor

from ....device.array_types import Array
from ....device.base import Device
from ....device.graph import Graph
from ....parent_watcher import WATCHER_NAME
from .tensors import is_card

Work = Callable[[], list[Tensor]]

# These packages' threads only redraw progress bars. tqdm's stays after its first bar, which loading may show.
_PROGRESS_BARS = "rich", "tqdm"


class EncoderGraph(Graph):
    """`work` reads `inputs`, and each launch leaves its results in `outputs`.

    This form is the emulator's, which has no streams and just does the work again.
    """

    def __init__(self, device: Device, inputs: Array, work: Work) -> None:
        self.inputs, self._work = inputs, work
        self.outputs = work()

    def launch(self) -> None:
        for output, values in zip(self.outputs, self._work(), strict=True):
            output.copy_(values)

    def start_turn(self) -> None:
        pass

    wait = end_turn = start_turn


@contextmanager
def _without_collection() -> Iterator[None]:
    """Collecting a dead graph waits for the card, which would spoil a capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class _CaptureStream:
    """cuBLAS has a workspace for each stream, which all graphs from that stream use. So they take turns."""

    def __init__(self, device: Device) -> None:
        self.stream, self.lock = torch.cuda.Stream(), threading.Lock()
        self.is_free = device.xp.cuda.Event(disable_timing=True)


_capture_stream_of = cache(_CaptureStream)


class _CudaEncoderGraph(EncoderGraph):
    def __init__(self, device: Device, inputs: Array, work: Work) -> None:
        self.inputs, self._work, self._graph = inputs, work, torch.cuda.CUDAGraph()
        self._current_stream, self._shared = device.xp.cuda.get_current_stream, _capture_stream_of(device)
        with self._shared.lock, torch.cuda.stream(self._shared.stream), _without_collection():
            self._shared.is_free.synchronize()
            self.wait()
            # cuBLAS sets itself up for a stream at its first call, which a capture would refuse.
            work()
            self._shared.stream.synchronize()
            self._graph.capture_begin(capture_error_mode="thread_local")
            try:
                self.outputs = work()
            finally:
                self._graph.capture_end()
        self._turn_is_over = device.xp.cuda.Event(disable_timing=True)
        # The graph's memory is freed with it, and the allocator knows nothing of other streams.
        weakref.finalize(self, self._turn_is_over.synchronize).atexit = False

    def start_turn(self) -> None:
        self._current_stream().wait_event(self._turn_is_over)

    def launch(self) -> None:
        stream = self._current_stream()
        with self._shared.lock:
            stream.wait_event(self._shared.is_free)
            self._graph.replay()
            self._shared.is_free.record(stream)

    def wait(self) -> None:
        self._current_stream().synchronize()

    def end_turn(self) -> None:
        self._turn_is_over.record(self._current_stream())


def _is_helper(thread: threading.Thread) -> bool:
    """A Batcher's threads are not helpers, since they run the program's components."""
    return type(thread).__module__.partition(".")[0] in _PROGRESS_BARS or thread.name == WATCHER_NAME


def is_only_thread() -> bool:
    """Whether the program has no thread of its own but the caller's. Then none can start unasked, either."""
    current = threading.current_thread()
    return all(thread is current or _is_helper(thread) for thread in threading.enumerate())


def may_record(device: Device) -> bool:
    """Until a capture ends, CUDA refuses every other thread's wait for the card."""
    return not is_card(device) or is_only_thread()


def record(device: Device, inputs: Array, work: Work) -> EncoderGraph:
    return (_CudaEncoderGraph if is_card(device) else EncoderGraph)(device, inputs, work)
