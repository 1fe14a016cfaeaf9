"""CUDA graphs."""

import weakref
from collections.abc import Sequence

from cupy.cuda import Event, get_current_stream, runtime

from ..graph import Command, Graph
from .graph_nodes import PrepareLaunch, build_graph


class CudaGraph(Graph):
    def __init__(self, commands: Sequence[Command], prepare: PrepareLaunch) -> None:
        self._turn_is_over = Event(disable_timing=True)
        self._graph = build_graph(commands, prepare)
        weakref.finalize(self, _destroy, self._graph, self._turn_is_over).atexit = False

    def start_turn(self) -> None:
        get_current_stream().wait_event(self._turn_is_over)

    def launch(self) -> None:
        runtime.graphLaunch(self._graph, get_current_stream().ptr)

    def wait(self) -> None:
        get_current_stream().synchronize()

    def end_turn(self) -> None:
        self._turn_is_over.record(get_current_stream())


def _destroy(graph: int, turn_is_over: Event) -> None:
    # The graph's memory goes back to the pool with it, and the pool knows nothing of other streams.
    turn_is_over.synchronize()
    runtime.graphExecDestroy(graph)
