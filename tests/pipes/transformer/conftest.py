import pytest
from fusion.conftest import on_cpu_before_and_after
from thinc.backends import context_pools

__all__ = ["on_cpu_before_and_after"]


@pytest.fixture(autouse=True)
def quick_loading(quick_loading):
    """Every test here loads several pipelines."""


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
