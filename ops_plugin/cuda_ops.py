"""The GPU backend."""

import os
from contextlib import AbstractContextManager
from typing import Any

from thinc.backends.cupy_ops import CupyOps

from .device.arrays import Array
from .device.cuda import gpu
from .ops.methods import AllMethods

_SEVERAL_CARDS = gpu.has_several_cards()


class _FindDevice:
    """With one card the answer never changes, so it replaces this descriptor: small calls feel the lookup."""

    def __get__(self, ops: object, owner: type) -> Any:
        if ops is None:
            return self
        device = gpu.current_device()
        if not _SEVERAL_CARDS:
            CudaOps._device = device
        return device


class CudaOps(AllMethods, CupyOps):  # type: ignore[misc]
    """thinc's `CupyOps`, on kernels that are fast, right for any layout, and repeatable bit for bit."""

    name = "cuda"
    _device: Any = _FindDevice()
    _has_several_cards = _SEVERAL_CARDS

    def _on_card_of(self, array: Array | None) -> AbstractContextManager[object]:
        return self.xp.cuda.Device(self.device_id) if array is None else self.xp.cuda.Device(array.device.id)


def _disable_in_forked_child() -> None:
    # CUDA's own error there does not mention the fork.
    if gpu.is_forked():
        CudaOps._device = property(gpu.refuse_after_fork)
        CudaOps.asarray = CudaOps.alloc = gpu.refuse_after_fork  # type: ignore[method-assign]


os.register_at_fork(after_in_child=_disable_in_forked_child)

if _SEVERAL_CARDS:
    for _name in dir(AllMethods):
        if not _name.startswith("_"):
            setattr(CudaOps, _name, gpu.on_own_card(getattr(AllMethods, _name)))
