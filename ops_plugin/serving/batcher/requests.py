"""One call of a batcher, and how its caller is woken."""

from asyncio import AbstractEventLoop, Future
from collections.abc import Callable, Iterable
from contextlib import suppress
from threading import Lock
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from spacy.tokens import Doc

Convert = Callable[["Doc"], object]

# After this long, Python would take its lock from a busy thread anyway.
_SECONDS_TO_RESUME = 0.005


class Handover:
    """Lets the threads of one batch resume before the next batch is taken.

    They need Python's lock to do so, and the batcher's thread would hardly let go of it. They would get their
    answers late, and their next requests would trickle in and make small batches.
    """

    def __init__(self, n_threads: int) -> None:
        self._left = list(range(n_threads))
        self._all_resumed = Lock()
        self._all_resumed.acquire()

    def resumed(self) -> None:
        # Popping is atomic, so exactly one thread gets the zero.
        if self._left.pop() == 0:
            self._all_resumed.release()

    def wait(self) -> None:
        self._all_resumed.acquire(timeout=_SECONDS_TO_RESUME)


class Request:
    """`signal` is a held lock that the calling thread waits for, or a future that the calling task awaits."""

    __slots__ = ("text", "convert", "signal", "result", "error", "handover", "is_answered", "is_withdrawn")

    def __init__(self, text: str, convert: Convert | None, signal: "Lock | Future[None]") -> None:
        self.text, self.convert, self.signal = text, convert, signal
        self.result: object = None
        self.error: BaseException | None = None
        self.handover: Handover | None = None
        self.is_answered = self.is_withdrawn = False

    def outcome(self) -> object:
        if self.handover:
            self.handover.resumed()
        if self.error is None:
            return self.result
        try:
            raise self.error
        finally:
            # The traceback leads back to this request, and a cycle would wait for the garbage collector.
            self.error = None


def answer(requests: Iterable[Request]) -> None:
    """Wakes the callers. Waking an event loop takes a system call, so each is woken once for them all."""
    by_loop: dict[AbstractEventLoop, list[Future[None]]] = {}
    threads: list[tuple[Request, Lock]] = []
    for request in requests:
        signal = request.signal
        if isinstance(signal, Future):
            request.is_answered = True
            by_loop.setdefault(signal.get_loop(), []).append(signal)
        elif not request.is_withdrawn:
            threads.append((request, signal))
    handover = Handover(len(threads)) if len(threads) > 1 else None
    for request, lock in threads:
        request.handover, request.is_answered = handover, True
        lock.release()
    for loop, futures in by_loop.items():
        # A loop that has been closed has nobody left to tell.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(wake_tasks, futures)
    if handover:
        handover.wait()


def wake_tasks(futures: Iterable[Future[None]]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
