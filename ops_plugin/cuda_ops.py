"""The GPU backend."""

from typing import Any

from thinc.backends.cupy_ops import CupyOps

from .device import gpu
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


if _SEVERAL_CARDS:
    for _name in dir(AllMethods):
        if not _name.startswith("_"):
            setattr(CudaOps, _name, gpu.on_own_card(getattr(AllMethods, _name)))
