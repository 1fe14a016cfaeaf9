"""The public class. This module loads without spaCy, as every public name of the package does."""

import asyncio
import atexit
import contextvars
import threading
import weakref
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, TypeVar, overload

from .errors import BatcherClosedError, TextTooLongError
from .queue import Lane, RequestQueue
from .requests import Convert, Request, answer, wake_tasks

if TYPE_CHECKING:
    from spacy.language import Language
    from spacy.tokens import Doc

    from .batches import BatchRunner

Result = TypeVar("Result")

# Python kills daemon threads as it exits, which can abort the process if one is in C++ code just then.
# This is time enough for a text of spaCy's greatest length to end first.
_SECONDS_AT_EXIT = 60.0


class Batcher:
    """Merges concurrent calls of a pipeline, from threads and from asyncio, into batches.

    A batch is whatever came while the last one ran, so no request waits for company.

    max_requests, max_chars: How much may wait. Past either, a call raises `BatcherFullError`.
    batch_chars: The most characters in a batch. Longer texts run one at a time, in a second thread.
    memory_zone: Run each batch in `nlp.memory_zone`. Docs die with it, so each call needs a `convert`
        function. Other threads' calls of the pipeline wait for the zone to end.
    independent: The names of components that you know never to let a doc affect another in its batch.
    """

    def __init__(
        self,
        nlp: "Language",
        *,
        max_requests: int = 1024,
        max_chars: int = 4_000_000,
        batch_chars: int = 20_000,
        memory_zone: bool = False,
        independent: Iterable[str] = (),
    ) -> None:
        from spacy.language import Language

        from .batches import BatchRunner

        if not isinstance(nlp, Language):
            raise TypeError(f"Batcher takes a spaCy Language, not {type(nlp).__name__}")
        _check_limits(max_requests=max_requests, max_chars=max_chars, batch_chars=batch_chars)
        names = {independent} if isinstance(independent, str) else set(independent)
        if unknown := names.difference(nlp.component_names):
            raise ValueError(
                f"independent names {sorted(unknown)}, but the pipeline has {nlp.component_names}"
            )
        self._nlp, self._max_chars, self._has_zone = nlp, max_chars, memory_zone
        self._queue = RequestQueue(max_requests, max_chars, batch_chars)
        self._runner = runner = BatchRunner(nlp, memory_zone, names)
        # The threads do not refer to the batcher, so they end when it is dropped without being closed.
        weakref.finalize(self, self._queue.close).atexit = False
        both_ended = threading.Barrier(2, runner.close)
        lanes = self._queue.short, self._queue.long
        self._threads = [_start(self._queue, lane, runner, both_ended) for lane in lanes]
        _ALL_BATCHERS.add(self)

    @overload
    def __call__(self, text: str, convert: None = None, *, timeout: float | None = None) -> "Doc": ...

    @overload
    def __call__(
        self, text: str, convert: Callable[["Doc"], Result], *, timeout: float | None = None
    ) -> Result: ...

    def __call__(self, text: str, convert: Convert | None = None, *, timeout: float | None = None) -> object:
        """The doc that `nlp(text)` gives, or what `convert` makes of it in the batcher's thread.

        Raises what either of them raises, or `TimeoutError` after `timeout` seconds.
        """
        self._check(text, convert, timeout)
        signal = threading.Lock()
        signal.acquire()
        request = Request(text, convert, signal)
        try:
            self._queue.put(request)
            signal.acquire(timeout=-1 if timeout is None else min(timeout, threading.TIMEOUT_MAX))
        except BaseException:
            self._queue.withdraw(request)
            raise
        return self._outcome(request, timeout)

    @overload
    async def call_async(self, text: str, convert: None = None, *, timeout: float | None = None) -> "Doc": ...

    @overload
    async def call_async(
        self, text: str, convert: Callable[["Doc"], Result], *, timeout: float | None = None
    ) -> Result: ...

    async def call_async(
        self, text: str, convert: Convert | None = None, *, timeout: float | None = None
    ) -> object:
        """As calling the batcher, without blocking the event loop. Cancelling withdraws the request."""
        self._check(text, convert, timeout)
        loop = asyncio.get_running_loop()
        signal: asyncio.Future[None] = loop.create_future()
        request = Request(text, convert, signal)
        timer = None if timeout is None else loop.call_later(timeout, wake_tasks, [signal])
        try:
            self._queue.put(request)
            await signal
        except BaseException:
            self._queue.withdraw(request)
            raise
        finally:
            if timer:
                timer.cancel()
        return self._outcome(request, timeout)

    def close(self) -> None:
        """Refuses new requests, and waits until all that were accepted have been answered."""
        self._close(is_exiting=False)

    def __enter__(self) -> "Batcher":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _check(self, text: object, convert: object, timeout: float | None) -> None:
        if not isinstance(text, str):
            raise TypeError(f"the text must be a string, not {type(text).__name__}")
        if convert is None and self._has_zone:
            raise TypeError("docs die with their memory zone, so pass a function: batcher(text, convert)")
        if convert is not None and not callable(convert):
            raise TypeError(f"convert must be a function of a doc, not {type(convert).__name__}")
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be None or a number of seconds from 0 up, not {timeout!r}")
        if len(text) > (limit := min(self._nlp.max_length, self._max_chars)):
            setting = "nlp.max_length" if limit == self._nlp.max_length else "max_chars"
            raise TextTooLongError(f"the text has {len(text):,} characters, and {setting} is {limit:,}")
        if threading.current_thread() in self._threads:
            raise RuntimeError("a component or convert function cannot call its own batcher: it would hang")
        if not self._threads[0].is_alive():
            cause = (
                "is closed" if self._queue.is_closed else "did not survive a fork: make one in each process"
            )
            raise BatcherClosedError(f"the batcher {cause}")
        self._runner.check(text)

    def _outcome(self, request: Request, timeout: float | None) -> object:
        if not request.is_answered:
            self._queue.withdraw(request)
            raise TimeoutError(f"the batcher gave no answer in {timeout} s")
        return request.outcome()

    def _close(self, is_exiting: bool) -> None:
        # After a fork there are no threads, and one of them may have taken the queue's lock with it.
        if any(thread.is_alive() for thread in self._threads):
            self._queue.close()
            if is_exiting:
                _refuse(self._queue.take_all(), "the process is exiting")
            if threading.current_thread() not in self._threads:
                for thread in self._threads:
                    thread.join(_SECONDS_AT_EXIT if is_exiting else None)


def _check_limits(**limits: object) -> None:
    for name, limit in limits.items():
        if isinstance(limit, bool) or not isinstance(limit, int) or limit < 1:
            raise ValueError(f"{name} must be a whole number from 1 up, not {limit!r}")


def _start(
    queue: RequestQueue, lane: Lane, runner: "BatchRunner", both_ended: threading.Barrier
) -> threading.Thread:
    # thinc keeps its current backend in a context variable, and would start a new thread on the CPU.
    serve = partial(contextvars.copy_context().run, _serve, queue, lane, runner, both_ended)
    thread = threading.Thread(target=serve, name="ops_plugin.Batcher", daemon=True)
    thread.start()
    return thread


def _serve(queue: RequestQueue, lane: Lane, runner: "BatchRunner", both_ended: threading.Barrier) -> None:
    requests: list[Request] = []
    try:
        while requests := queue.take(lane, runner.nlp.batch_size):
            runner.run(requests, is_long=lane is queue.long)
            answer(requests)
            # An idle thread must not keep the last batch's docs alive.
            requests.clear()
    except BaseException as error:
        # The pipeline's errors never come here. Whatever did, nobody may be left waiting for this thread.
        queue.close()
        unanswered = [request for request in requests if not request.is_answered]
        _refuse(unanswered + queue.take_all(), f"the batcher's thread failed with {error!r}")
    finally:
        both_ended.wait()


def _refuse(requests: list[Request], reason: str) -> None:
    for request in requests:
        request.error = BatcherClosedError(reason)
    answer(requests)


_ALL_BATCHERS: weakref.WeakSet[Batcher] = weakref.WeakSet()


@atexit.register
def _close_at_exit() -> None:
    for batcher in list(_ALL_BATCHERS):
        batcher._close(is_exiting=True)
