"""The most GPU memory that one copy of a pipeline takes, in a process that has had other copies.

CuPy's default pool gives no block back unless it is asked to, so its size after a pass is its peak. Once
thinc has built a PyTorch layer, CuPy uses a second pool instead, whose blocks are PyTorch's tensors.
PyTorch's peak therefore includes that pool.
"""

import gc
from types import ModuleType

from thinc import compat
from thinc.backends import context_pools

_MIB = 2**20


class MemoryMeter:
    """Make one just before the pipeline is loaded. What the process holds by then is not counted."""

    def __init__(self) -> None:
        self._default_pool = compat.cupy.get_default_memory_pool()
        self.forget_peak()
        self._earlier_bytes = self._default_pool.used_bytes()
        if torch := _torch_on_card():
            # A block that is partly in use cannot be given back. The pipeline may use the rest of it.
            pool = context_pools.get().get("pytorch")
            self._earlier_bytes += torch.cuda.memory_allocated() - (pool.free_bytes() if pool else 0)

    def forget_peak(self) -> None:
        """Gives back all idle blocks, such as those that loading has left."""
        gc.collect()
        for pool in (self._default_pool, *context_pools.get().values()):
            pool.free_all_blocks()
        if torch := _torch_on_card():
            torch.cuda.empty_cache()
            torch.cuda.reset_peak_memory_stats()

    def peak_mib(self) -> float:
        torch = _torch_on_card()
        torch_peak = torch.cuda.max_memory_allocated() if torch else 0
        return (self._default_pool.total_bytes() + torch_peak - self._earlier_bytes) / _MIB


def _torch_on_card() -> ModuleType | None:
    """PyTorch, if it has started to use the card. Resetting its peak would fail in a build for the CPU."""
    return compat.torch if compat.has_torch and compat.torch.cuda.is_initialized() else None
