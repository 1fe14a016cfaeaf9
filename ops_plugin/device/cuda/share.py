"""Keeps a process within a share of its card's memory, whether CuPy or PyTorch allocates it."""

from thinc import compat
from thinc.backends import context_pools, use_pytorch_for_gpu_memory


def limit_memory(share: float) -> None:
    """Call it again after any work in which PyTorch may have begun to allocate.

    Each library can limit only its own pool. So once PyTorch holds memory, CuPy draws on PyTorch's pool,
    and one limit covers both. Until then CuPy keeps its own, and relies on nothing of PyTorch's.
    """
    cupy, torch = compat.cupy, compat.torch
    _, card_bytes = cupy.cuda.Device().mem_info
    limit = int(share * card_bytes)
    own_pool = cupy.get_default_memory_pool()
    own_pool.set_limit(size=limit)
    if torch is None or not torch.cuda.is_available():
        return
    if torch.cuda.memory_reserved():
        # thinc does this for its PyTorch layers, but not for a component that calls PyTorch itself.
        use_pytorch_for_gpu_memory()
        own_pool.free_all_blocks()
        # The room for recordings is a part of the limit of whichever pool is in use.
        context_pools.get()["pytorch"].set_limit(size=limit)
    # Arrays that are still in CuPy's own pool count against the share, unseen by PyTorch.
    torch.cuda.set_per_process_memory_fraction(max(limit - own_pool.total_bytes(), 0) / card_bytes)
