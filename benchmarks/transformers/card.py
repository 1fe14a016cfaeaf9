"""Waiting for the card and measuring its memory, in a process that has both PyTorch and CuPy."""

import gc
import time
from collections.abc import Callable
from typing import NamedTuple

import torch
from thinc.backends import context_pools


class Peak(NamedTuple):
    """In MiB. What is reserved includes the free blocks that PyTorch keeps, such as those of CUDA graphs."""

    allocated: float
    reserved: float


def seconds_for(work: Callable[[], object], on_gpu: bool) -> float:
    wait = torch.cuda.synchronize if on_gpu else lambda: None
    wait()
    start = time.perf_counter()
    work()
    wait()
    return time.perf_counter() - start


def forget_peak(on_gpu: bool) -> None:
    """Also gives back the blocks that loading and warming up have left in the pools."""
    gc.collect()
    if on_gpu:
        import cupy

        for pool in (cupy.get_default_memory_pool(), *context_pools.get().values()):
            pool.free_all_blocks()
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()


def peak(on_gpu: bool) -> Peak:
    """thinc has CuPy take its blocks from PyTorch, but for those that were allocated before that."""
    if not on_gpu:
        return Peak(1, 1)
    import cupy

    earlier = cupy.get_default_memory_pool().total_bytes()
    sizes = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
    return Peak(*(round((size + earlier) / 2**20) for size in sizes))
