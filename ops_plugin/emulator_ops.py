"""The GPU backend's kernels and launch code, run on the CPU."""

from typing import TYPE_CHECKING

from .device.base import Device
from .device.emulator import STRICT
from .ops.methods import AllMethods

if STRICT and not TYPE_CHECKING:
    from .device.emulator.backend import StrictOps as _ArrayOps
else:
    from thinc.backends import NumpyOps as _ArrayOps


class EmulatorOps(AllMethods, _ArrayOps):
    """For tests and debugging. It says nothing about a card's speed or rounding."""

    name = "cuda-emulator"

    @property
    def _device(self) -> Device:
        from .device.emulator.device import emulator

        return emulator()
