"""The GPU backend's kernels and launch code, run on the CPU."""

from thinc.backends.numpy_ops import NumpyOps

from .device.base import Device
from .ops.methods import AllMethods


class EmulatorOps(AllMethods, NumpyOps):
    """For tests and debugging. It says nothing about a card's speed or rounding."""

    name = "cuda-emulator"

    @property
    def _device(self) -> Device:
        from .device.emulator.device import emulator

        return emulator()
