"""The bounded queue between a batcher's callers and its two threads."""

from collections import OrderedDict
from queue import SimpleQueue
from threading import RLock

from .errors import BatcherClosedError, BatcherFullError
from .requests import Request


class Lane:
    """The requests that wait for one thread, oldest first."""

    def __init__(self) -> None:
        self.waiting: OrderedDict[Request, None] = OrderedDict()
        self.is_asleep = False
        self.alarm: SimpleQueue[None] = SimpleQueue()

    def wake(self) -> None:
        if self.is_asleep:
            self.alarm.put(None)
            self.is_asleep = False


class RequestQueue:
    """Texts that are too long for a batch have a lane of their own. The limits are for both together."""

    def __init__(self, max_requests: int, max_chars: int, batch_chars: int) -> None:
        self.short, self.long = Lane(), Lane()
        self.is_closed = False
        self._max_requests, self._max_chars, self._batch_chars = max_requests, max_chars, batch_chars
        self._n_chars = 0
        # The garbage collector may call `close` in a thread that holds this lock.
        self._lock = RLock()

    def _lane_of(self, request: Request) -> Lane:
        return self.long if len(request.text) > self._batch_chars else self.short

    def put(self, request: Request) -> None:
        lane, size = self._lane_of(request), len(request.text)
        with self._lock:
            if self.is_closed:
                raise BatcherClosedError("the batcher is closed")
            if len(self.short.waiting) + len(self.long.waiting) >= self._max_requests:
                raise BatcherFullError(f"the queue has its max_requests of {self._max_requests:,} requests")
            if self._n_chars + size > self._max_chars:
                raise BatcherFullError(f"the queue would pass its max_chars of {self._max_chars:,}")
            lane.waiting[request] = None
            self._n_chars += size
            lane.wake()

    def withdraw(self, request: Request) -> None:
        """Frees the request's place at once, if it is still waiting."""
        request.is_withdrawn, lane = True, self._lane_of(request)
        with self._lock:
            if request in lane.waiting:
                del lane.waiting[request]
                self._n_chars -= len(request.text)

    def take(self, lane: Lane, most: int) -> list[Request]:
        """Sleeps only while the lane is empty. No requests means that it is empty and closed."""
        while True:
            with self._lock:
                if lane.waiting:
                    return self._pop_batch(lane, most)
                lane.is_asleep = True
                if self.is_closed:
                    return []
            lane.alarm.get()

    def take_all(self) -> list[Request]:
        with self._lock:
            requests = [*self.short.waiting, *self.long.waiting]
            for request in requests:
                del self._lane_of(request).waiting[request]
            self._n_chars = 0
            return requests

    def _pop_batch(self, lane: Lane, most: int) -> list[Request]:
        batch: list[Request] = []
        n_chars = 0
        for request in lane.waiting:
            if batch and (len(batch) >= most or n_chars + len(request.text) > self._batch_chars):
                break
            batch.append(request)
            n_chars += len(request.text)
        for request in batch:
            del lane.waiting[request]
        self._n_chars -= n_chars
        return batch

    def close(self) -> None:
        with self._lock:
            self.is_closed = True
            self.short.wake()
            self.long.wake()
