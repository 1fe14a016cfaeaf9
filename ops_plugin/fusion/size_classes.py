"""Small batches are padded to one of a few sizes, so that one recording serves a whole size class."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from ..device.errors import is_out_of_memory
from ..ops.support.streaming import power_of_two

# A larger batch keeps the card busy for longer than the host needs to launch its kernels.
MOST_ROWS = 1024
# The bound is for one model. Each arrangement of the components behind it has size classes of its own.
MOST_RECORDINGS = 16
# A recording that found no memory waits this long, since a try costs as much as a few batches do.
BATCHES_BETWEEN_TRIES = 256
# One thread records at a time, so that each knows how much room is left. The others do not wait for it.
_RECORDING = threading.Lock()

ReplayT = TypeVar("ReplayT")
ValueT = TypeVar("ValueT")


def padded_rows(n_rows: int, fewest: int) -> int | None:
    """None for a batch that is too large."""
    return max(power_of_two(n_rows), fewest) if n_rows <= MOST_ROWS else None


class RecordingCache(Generic[ReplayT]):
    """Keeps what was recorded for the keys that came last. A copy or a pickle of it is empty."""

    def __init__(self) -> None:
        self._recorded: dict[Hashable, ReplayT] = {}
        # For a key that is not recorded yet, how many more of its batches go the usual way before a try.
        self._countdowns: dict[Hashable, int] = {}
        self._changing = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return RecordingCache, ()

    def get(self, key: Hashable) -> ReplayT | None:
        """What is recorded already. This does not count as one of the key's batches."""
        return self._recorded.get(key)

    def find(
        self, key: Hashable, record: Callable[[], ReplayT], may_record: Callable[[], bool] = lambda: True
    ) -> ReplayT | None:
        """Gives None the first time that a key comes, since a lone batch would not repay its recording.

        If `may_record` says no, it is asked again at the key's next batch.
        """
        if key not in self._recorded:
            if countdown := self._countdowns.get(key, 1):
                self._put(self._countdowns, key, countdown - 1)
            elif may_record() and _RECORDING.acquire(blocking=False):
                try:
                    self._record(key, record)
                finally:
                    _RECORDING.release()
        return self._recorded.get(key)

    def _record(self, key: Hashable, record: Callable[[], ReplayT]) -> None:
        try:
            # Another thread may have just finished this recording.
            if key not in self._recorded:
                self._put(self._recorded, key, record())
            self._put(self._countdowns, key, 1)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
            self._put(self._countdowns, key, BATCHES_BETWEEN_TRIES)

    def _put(self, table: dict[Hashable, ValueT], key: Hashable, value: ValueT) -> None:
        with self._changing:
            table[key] = value
            if len(table) > MOST_RECORDINGS:
                del table[next(iter(table))]

    def clear(self) -> None:
        with self._changing:
            self._recorded.clear()
            self._countdowns.clear()
