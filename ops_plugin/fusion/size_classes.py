"""Small batches are padded to one of a few sizes, so that one recording serves a whole size class."""

import threading
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from ..ops.support.streaming import power_of_two

# A larger batch keeps the card busy for longer than the host needs to launch its kernels.
MOST_ROWS = 1024
# For one model. Each arrangement of the components behind it has size classes of its own.
MOST_RECORDINGS = 16

ReplayT = TypeVar("ReplayT")


class SizeClass:
    """Stands in for a list of objects, such as docs, while the work on them is recorded."""


def padded_rows(n_rows: int, fewest: int) -> int | None:
    """None for a batch that is too large."""
    return max(power_of_two(n_rows), fewest) if n_rows <= MOST_ROWS else None


class Shelf(Generic[ReplayT]):
    """Keeps what was recorded for the keys that came last. A copy or a pickle of it is empty."""

    def __init__(self) -> None:
        self._items: dict[Hashable, ReplayT | None] = {}
        self._changing = threading.Lock()

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return Shelf, ()

    def find(self, key: Hashable, record: Callable[[], ReplayT]) -> ReplayT | None:
        """Gives None the first time that a key comes, since a lone batch would not repay its recording."""
        item = self._items.get(key)
        if item is None:
            item = record() if key in self._items else None
            with self._changing:
                self._items[key] = item
                if len(self._items) > MOST_RECORDINGS:
                    del self._items[next(iter(self._items))]
        return item

    def clear(self) -> None:
        with self._changing:
            self._items.clear()
