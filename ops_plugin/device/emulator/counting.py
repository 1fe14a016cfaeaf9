"""Counts the work that a card would be asked for.

The keys are "launches", "uploads", "waits" and "replays". A replay is also one launch. The strict form adds
"stray_launches": array work for which CuPy would launch a kernel, and which did not go through `Device`.
"""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

COUNTS: Counter[str] = Counter()
_inside_device = ContextVar("inside_device", default=False)


def count_wait() -> None:
    COUNTS["waits"] += 1


def count_stray_launch() -> None:
    if not _inside_device.get():
        COUNTS["stray_launches"] += 1


@contextmanager
def as_one_launch() -> Iterator[None]:
    """Counts the array work in this block as one of the device's own launches."""
    COUNTS["launches"] += 1
    token = _inside_device.set(True)
    try:
        yield
    finally:
        _inside_device.reset(token)
