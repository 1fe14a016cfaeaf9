"""The GPU backend. Every program that calls `get_ops` imports this, so importing it only defines names."""

import os
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

from thinc.backends import CupyOps
from thinc.types import DeviceTypes

from .device.array_types import Array
from .device.base import Device
from .device.cuda import gpu
from .ops.methods import AllMethods
from .upstream.pytorch_pool import keep_pytorch_pool_on_card


class _FindDevice:
    """With one card the answer never changes, so it replaces this descriptor: small calls feel the lookup."""

    def __get__(self, ops: "CudaOps | None", owner: type) -> "Device | _FindDevice":
        if ops is None:
            return self
        device = gpu.current_device()
        if not ops._has_several_cards:
            CudaOps._device = device
        return device


class CudaOps(AllMethods, CupyOps):  # type: ignore[misc]
    """thinc's `CupyOps`, on kernels that are fast, right for any layout, and repeatable bit for bit."""

    name = "cuda"
    _device: Any = _FindDevice()

    def __init__(self, device_type: DeviceTypes = "gpu", device_id: int = 0, **kwargs: object) -> None:
        _fit_to_this_machine()
        super().__init__(device_type, device_id, **kwargs)

    def __setstate__(self, state: dict[str, object]) -> None:
        # A process may get its first instance from a pickle, which does not call __init__.
        _fit_to_this_machine()
        vars(self).update(state)

    def _on_card_of(self, array: Array | None) -> AbstractContextManager[object]:
        return self.xp.cuda.Device(self.device_id if array is None else gpu.card_of(array))


@cache
def _fit_to_this_machine() -> None:
    """Completes the class before its first instance is used."""
    keep_pytorch_pool_on_card()
    if gpu.has_several_cards():
        CudaOps._has_several_cards = True
        for name in dir(AllMethods):
            if not name.startswith("_"):
                setattr(CudaOps, name, gpu.on_own_card(getattr(AllMethods, name)))
    _disable_in_forked_child()
    # Windows cannot fork.
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_disable_in_forked_child)


def _disable_in_forked_child() -> None:
    # CUDA's own error there does not mention the fork.
    if gpu.is_forked():
        CudaOps._device = property(gpu.refuse_after_fork)
        for name in ("asarray", "alloc"):
            setattr(CudaOps, name, gpu.refuse_after_fork)
