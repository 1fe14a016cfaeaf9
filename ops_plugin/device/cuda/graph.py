"""CUDA graphs."""

import weakref
from collections.abc import Callable, Sequence

import cupy
from cupy.cuda import get_current_stream, runtime

from ..graph import Clear, Command, Copy, Graph, without_collection


class CudaGraph(Graph):
    def __init__(self, commands: Sequence[Command], launch: Callable[..., None]) -> None:
        """The kernels must be loaded already, since nothing but the commands may happen during a capture."""
        # A blocking stream could not be captured while another thread uses the default one.
        with cupy.cuda.Stream(non_blocking=True) as stream, without_collection():
            stream.begin_capture()
            try:
                for command in commands:
                    _issue(command, stream.ptr, launch)
            finally:
                self._graph = stream.end_capture()
        self._turn_is_over = cupy.cuda.Event(disable_timing=True)
        # The graph's memory goes back to the pool with it, and the pool knows nothing of other streams.
        weakref.finalize(self, self._turn_is_over.synchronize).atexit = False

    def start_turn(self) -> None:
        get_current_stream().wait_event(self._turn_is_over)

    def launch(self) -> None:
        self._graph.launch(get_current_stream())

    def wait(self) -> None:
        get_current_stream().synchronize()

    def end_turn(self) -> None:
        self._turn_is_over.record(get_current_stream())


def _issue(command: Command, stream: int, launch: Callable[..., None]) -> None:
    if isinstance(command, Clear):
        runtime.memsetAsync(command.address, 0, command.n_bytes, stream)
    elif isinstance(command, Copy):
        runtime.memcpyAsync(command.target, command.source, command.n_bytes, runtime.memcpyDefault, stream)
    else:
        launch(command.kernel, command.grid, command.block, *command.arguments)
