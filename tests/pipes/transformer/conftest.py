import functools
import gc

import catalogue
import pytest
from fusion.conftest import on_cpu_before_and_after
from thinc.backends import context_pools

__all__ = ["on_cpu_before_and_after"]

_entry_points = functools.cache(catalogue.Registry._get_entry_points)


@pytest.fixture(autouse=True)
def quick_loading(monkeypatch):
    """Most of the time to load a tiny pipeline goes on entry points, and on collecting among the imports."""
    monkeypatch.setattr(catalogue.Registry, "_get_entry_points", _entry_points)
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.fixture(autouse=True)
def transformers_in_subprocesses(quick_subprocesses, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", quick_subprocesses)


@pytest.fixture(autouse=True)
def own_allocator(ops):
    """On a card, building a `PyTorchShim` makes CuPy take its memory from PyTorch, for the whole process."""
    if ops.name == "cuda-emulator":
        yield
        return
    allocator, pools = ops.xp.cuda.get_allocator(), dict(context_pools.get())
    yield
    ops.xp.cuda.set_allocator(allocator)
    context_pools.set(pools)
