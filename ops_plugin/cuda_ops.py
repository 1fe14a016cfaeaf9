"""The GPU backend."""

from thinc.backends.cupy_ops import CupyOps

from .device import gpu
from .device.base import Device
from .ops.methods import AllMethods


class CudaOps(AllMethods, CupyOps):  # type: ignore[misc]
    """thinc's `CupyOps`, on kernels that are fast, right for any layout, and repeatable bit for bit."""

    name = "cuda"

    @property
    def _device(self) -> Device:
        return gpu.current_device()


for _name in dir(AllMethods):
    if not _name.startswith("_"):
        setattr(CudaOps, _name, gpu.on_own_card(getattr(AllMethods, _name)))
