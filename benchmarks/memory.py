"""Measuring GPU memory."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def fresh_pool(dry_run: bool, limit: int = 0) -> Iterator[Callable[[], float]]:
    """An empty memory pool for what is allocated from now on. Yields a function for its size in MiB."""
    if dry_run:
        yield lambda: 1.0
        return
    import cupy

    pool = cupy.cuda.MemoryPool()
    pool.set_limit(size=limit)
    with cupy.cuda.using_allocator(pool.malloc):
        yield lambda: pool.total_bytes() / 2**20
