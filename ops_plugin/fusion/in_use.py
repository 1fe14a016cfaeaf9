"""Lets `restore` wait for other threads' calls, which would fail if their classes changed in mid-call."""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from threading import RLock, get_ident

# A new call lets a change go first for this long at most, since an older call may be waiting for it.
_SECONDS_TO_GIVE_WAY = 5.0
# Changes are rare, so they look again and again, and calls need not tell anyone that they have ended.
_SECONDS_BETWEEN_LOOKS = 0.001

_USES: set["InUse"] = set()
# By thread, the ids of the objects that it is waiting to change.
_WANTED: dict[int, set[int]] = {}
# Held during a change, so that no call begins.
_LOCK = RLock()


class InUse:
    """A block in which no other thread restores this pipeline, component or layer. Blocks may nest.

    It may have been restored just before, so look at it only inside. Never yield from within the block.
    """

    __slots__ = ("target", "thread")

    def __init__(self, target: object) -> None:
        self.target, self.thread = id(target), get_ident()

    def __enter__(self) -> None:
        if _WANTED and not any(use.thread == self.thread for use in _USES.copy()):
            self._give_way()
        with _LOCK:
            _USES.add(self)

    def __exit__(self, *exception: object) -> None:
        _USES.discard(self)

    def _give_way(self) -> None:
        deadline = time.monotonic() + _SECONDS_TO_GIVE_WAY
        while any(self.target in ids for ids in _WANTED.copy().values()) and time.monotonic() < deadline:
            time.sleep(_SECONDS_BETWEEN_LOOKS)


@contextmanager
def between_uses(targets: Iterable[object]) -> Iterator[None]:
    """Waits until no other thread is using any of these, and holds back new calls until the block ends."""
    thread, ids = get_ident(), set(map(id, targets))
    try:
        _WANTED[thread] = ids
        while True:
            with _LOCK:
                # A thread that restores from within a call would otherwise wait for itself.
                if not any(use.target in ids and use.thread not in _WANTED for use in _USES.copy()):
                    yield
                    return
            time.sleep(_SECONDS_BETWEEN_LOOKS)
    finally:
        _WANTED.pop(thread, None)


def _forget_other_threads() -> None:
    global _LOCK
    _LOCK = RLock()
    _USES.clear()
    _WANTED.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)
