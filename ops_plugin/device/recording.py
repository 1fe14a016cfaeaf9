"""Recorded device work, with the memory that it runs in. All recordings share one bound on that memory."""

import threading
import weakref
from collections.abc import Sequence
from types import TracebackType

from .graph import Graph

MOST_BYTES = 256 * 2**20
# Under a limit on the memory pool, the recordings may take this share of it.
_SHARE_OF_LIMIT = 1 / 8

_ALL: "weakref.WeakSet[Recording]" = weakref.WeakSet()
# A weak set cannot be read while another thread adds to it.
_LISTING = threading.Lock()


class Recording:
    """A context manager, which gives the graph to one thread at a time. It gives None once it is released."""

    def __init__(self, graph: Graph, memory: Sequence[object], n_bytes: int) -> None:
        self._graph: Graph | None = graph
        self._memory, self.n_bytes, self._turn = memory, n_bytes, threading.Lock()
        with _LISTING:
            _ALL.add(self)

    def __enter__(self) -> Graph | None:
        self._turn.acquire()
        try:
            if self._graph:
                self._graph.start_turn()
        except BaseException:
            self._turn.release()
            raise
        return self._graph

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        try:
            if self._graph:
                self._graph.end_turn()
                if kind:
                    # The graph may have yet to read the inputs that the next turn will overwrite.
                    self._graph.wait()
        finally:
            self._turn.release()

    def release(self) -> None:
        """Frees the memory, unless a turn is using it."""
        if self._turn.acquire(blocking=False):
            try:
                self._graph = None
                self._memory, self.n_bytes = (), 0
            finally:
                self._turn.release()


def _live_recordings() -> list[Recording]:
    with _LISTING:
        return list(_ALL)


def room_for_recordings(pool_limit: int | None) -> int:
    """The bytes that one more recording may take."""
    bound = min(MOST_BYTES, int(pool_limit * _SHARE_OF_LIMIT)) if pool_limit else MOST_BYTES
    return bound - sum(recording.n_bytes for recording in _live_recordings())


def release_recordings() -> None:
    """For when memory has run out. They are made again if they are needed."""
    for recording in _live_recordings():
        recording.release()
